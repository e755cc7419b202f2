"""How rows and questions are laid out in a request's body."""

import re
from collections.abc import Mapping
from functools import lru_cache
from itertools import repeat
from typing import Any

from msgspec import Raw, json

from pipeline.job.calls import Layout
from pipeline.providers.base import Request

type WireQuestion = Mapping[str, Any]

_REFERENCE = re.compile(r"`([^`.\[]*)([^`]*)`")
_ROW = Raw(b"\0")  # JSON text never holds a bare NUL, so it can mark where the row goes


def question_id(name: str, layout: Layout, position: int) -> str:
    """The key of a question, and of its answer, for the row at this position."""
    return name if layout == "none" else f"{position}_{name}"


def packed_question(
    question: WireQuestion, layout: Layout, position: int, *, row: Any = "", fields: frozenset[str] = frozenset()
) -> WireQuestion:
    """A question as a pack asks it about one row, whose top-level `fields` the question may name in backticks."""
    home = "state" if layout == "isolated" else f"item_{position}"
    own = question["instructions"]
    own_keys = own.keys() if isinstance(own, dict) else frozenset[str]()
    # An object's keys stay at the top, beside the row, so that backticked references to them still resolve.
    stays_on_top = layout == "isolated" and isinstance(own, dict) and "state" not in own
    prefixes = dict.fromkeys(fields, f"{home}.") | dict.fromkeys(own_keys, "" if stays_on_top else "question.")
    moved = {key: _repoint(value, home, prefixes) for key, value in question.items()}
    asked = moved["instructions"]
    if stays_on_top:
        return moved | {"instructions": {"state": row, **asked}}
    if layout == "isolated":
        return moved | {"instructions": {"state": row, "question": asked}}
    if isinstance(asked, str):
        return moved | {"instructions": f"`{home}`: {asked}"}
    return moved | {"instructions": {"about": f"`{home}`", "question": asked}}


def _repoint(value: Any, home: str, prefixes: Mapping[str, str]) -> Any:
    """Make backticked paths start at their place in the pack: the whole row at `home`, a key after its prefix."""

    def moved(reference: re.Match[str]) -> str:
        first, rest = reference.groups()
        if first in prefixes:
            return f"`{prefixes[first]}{first}{rest}`"
        is_whole_row = first == "state" or (not first and rest.startswith("["))
        return f"`{home}{rest}`" if is_whole_row else reference[0]

    if isinstance(value, dict):
        return {key: _repoint(item, home, prefixes) for key, item in value.items()}
    if isinstance(value, list):
        return [_repoint(item, home, prefixes) for item in value]
    return _REFERENCE.sub(moved, value) if isinstance(value, str) else value


class Bodies:
    """Builds request bodies around states that are already JSON. Each question is serialised once."""

    def __init__(self, model: str, questions: Mapping[str, WireQuestion], options: Mapping[str, Any]) -> None:
        self._opening = json.encode({"model": model, **options}).removesuffix(b"}") + b',"state":'
        self._questions = questions
        self._has_references = b"`" in json.encode(questions)
        self._closing = lru_cache(maxsize=1024)(self._close_alone)
        self._pieces = lru_cache(maxsize=2048)(self._serialise)

    def build(self, request: Request) -> bytes:
        states, names, layout = request.states, request.questions, request.layout
        if layout == "none":
            return self._opening + states[0] + self._closing(names)
        fields = self._fields(states) if self._has_references else frozenset()
        pieces = map(self._pieces, repeat(names), repeat(layout), range(len(states)), repeat(fields))
        questions = b",".join(map(bytes.join, states, pieces, strict=True))
        if layout == "shared":
            state = b"{%b}" % b",".join([b'"item_%d":%b' % item for item in enumerate(states)])
        else:
            state = b'""'
        return b'%b%b,"questions":{%b}}' % (self._opening, state, questions)

    def _close_alone(self, names: tuple[str, ...]) -> bytes:
        return b',"questions":%b}' % json.encode({name: self._questions[name] for name in names})

    def _serialise(self, names: tuple[str, ...], layout: Layout, position: int, fields: frozenset[str]) -> list[bytes]:
        """One row's packed questions as members of a JSON object, cut wherever the row itself belongs."""
        asked = {
            question_id(name, layout, position): packed_question(
                self._questions[name], layout, position, row=_ROW, fields=fields
            )
            for name in names
        }
        return json.encode(asked)[1:-1].split(b"\0")

    @staticmethod
    def _fields(states: tuple[bytes, ...]) -> frozenset[str]:
        objects = [json.decode(state, type=dict[str, Raw]) for state in states if state.startswith(b"{")]
        return frozenset().union(*objects)
