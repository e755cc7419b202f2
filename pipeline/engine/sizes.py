"""The estimated size of a job's requests."""

from collections.abc import Mapping
from functools import cache

from msgspec import Struct, json
from msgspec.structs import astuple

from pipeline.job.calls import Layout
from pipeline.providers.base import Provider
from pipeline.providers.layouts import packed_question, question_id
from pipeline.providers.tokens import REQUEST_TOKENS, question_tokens, value_tokens
from pipeline.questions import Question

_TYPICAL_POSITION = 10
_ITEM_TOKENS = value_tokens({f"item_{_TYPICAL_POSITION}": ""}) + 1


class Size(Struct, frozen=True, gc=False):
    state_tokens: float
    question_tokens: float
    longest_question_tokens: float
    bytes: int

    @property
    def tokens(self) -> float:
        return self.state_tokens + self.question_tokens

    def __add__(self, other: "Size") -> "Size":
        return Size(
            self.state_tokens + other.state_tokens,
            self.question_tokens + other.question_tokens,
            max(self.longest_question_tokens, other.longest_question_tokens),
            self.bytes + other.bytes,
        )

    def fits(self, provider: Provider, *, margin: float = 1) -> bool:
        return provider.fits(
            state_tokens=self.state_tokens * margin,
            question_tokens=self.question_tokens * margin,
            longest_question_tokens=self.longest_question_tokens * margin,
        )


class Sizes:
    def __init__(self, questions: Mapping[str, Question]) -> None:
        self._questions = questions
        self._without_state = cache(self._measure)

    def _measure(self, names: tuple[str, ...], layout: Layout) -> Size:
        asked = {question_id(name, layout, _TYPICAL_POSITION): self._questions[name].asked() for name in names}
        packed = [
            each if layout == "none" else packed_question(each, layout, _TYPICAL_POSITION) for each in asked.values()
        ]
        tokens = [question_tokens(each) for each in packed]
        size = len(json.encode(dict(zip(asked, packed, strict=True))))
        return Size(_ITEM_TOKENS * (layout == "shared"), sum(tokens), max(tokens), size + 12)

    def row(self, names: tuple[str, ...], layout: Layout, state_tokens: float, state_bytes: int = 0) -> Size:
        """What one row adds to a request."""
        in_state, in_questions, longest, size = astuple(self._without_state(names, layout))
        if layout == "isolated":
            copies = len(names)
            return Size(0, in_questions + copies * state_tokens, longest + state_tokens, size + copies * state_bytes)
        return Size(in_state + state_tokens, in_questions, longest, size + state_bytes)

    def alone(self, names: tuple[str, ...], state_tokens: float) -> float:
        """The tokens of a request for one row."""
        return REQUEST_TOKENS + state_tokens + self._without_state(names, "none").question_tokens

    def shares(self, names: tuple[str, ...]) -> list[float]:
        """Each question's share of a request's cost."""
        tokens = [self._without_state((name,), "none").question_tokens for name in names]
        return [each / sum(tokens) for each in tokens]
