"""How rows and questions are laid out in a request's body."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from msgspec import Raw, json

from pipeline.job.calls import Layout
from pipeline.providers.base import Request

WireQuestion = Mapping[str, Any]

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
    moved = {key: _repoint(value, home, fields) for key, value in question.items()}
    asked = moved["instructions"]
    if layout == "isolated":
        return moved | {"instructions": {"state": row, "question": asked}}
    if isinstance(asked, str):
        return moved | {"instructions": f"`{home}`: {asked}"}
    return moved | {"instructions": {"about": f"`{home}`", "question": asked}}


def _repoint(value: Any, home: str, fields: frozenset[str]) -> Any:
    """Make backticked paths into the row start at its place in the pack."""

    def moved(reference: re.Match[str]) -> str:
        first, rest = reference.groups()
        if first in fields:
            return f"`{home}.{first}{rest}`"
        return f"`{home}{rest}`" if first == "state" or (not first and rest.startswith("[")) else reference[0]

    if isinstance(value, dict):
        return {key: _repoint(item, home, fields) for key, item in value.items()}
    if isinstance(value, list):
        return [_repoint(item, home, fields) for item in value]
    return _REFERENCE.sub(moved, value) if isinstance(value, str) else value


class Bodies:
    """Builds request bodies around states that are already JSON. Each question is serialised once."""

    def __init__(self, model: str, questions: Mapping[str, WireQuestion]) -> None:
        self._opening = b'{"model":%b,"state":' % json.encode(model)
        self._questions = questions
        self._has_references = b"`" in json.encode(questions)
        self._pieces = lru_cache(maxsize=2048)(self._serialise)

    def build(self, request: Request) -> bytes:
        states, layout = request.states, request.layout
        fields = self._fields(states) if self._has_references and layout != "none" else frozenset()
        questions = b",".join(
            [row.join(self._pieces(request.questions, layout, position, fields)) for position, row in enumerate(states)]
        )
        if layout == "shared":
            state = b"{%b}" % b",".join([b'"item_%d":%b' % item for item in enumerate(states)])
        else:
            state = states[0] if layout == "none" else b'""'
        return b'%b%b,"questions":{%b}}' % (self._opening, state, questions)

    def _serialise(self, names: tuple[str, ...], layout: Layout, position: int, fields: frozenset[str]) -> list[bytes]:
        """One row's questions as members of a JSON object, cut wherever the row itself belongs."""
        asked = {
            question_id(name, layout, position): self._questions[name]
            if layout == "none"
            else packed_question(self._questions[name], layout, position, row=_ROW, fields=fields)
            for name in names
        }
        return json.encode(asked)[1:-1].split(b"\0")

    @staticmethod
    def _fields(states: tuple[bytes, ...]) -> frozenset[str]:
        objects = [json.decode(state, type=dict[str, Raw]) for state in states if state.startswith(b"{")]
        return frozenset().union(*objects)
