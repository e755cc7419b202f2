"""The estimated size of a job's requests."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

from msgspec import json

from pipeline.job.calls import Layout
from pipeline.providers.base import Provider
from pipeline.providers.layouts import packed_question, question_id
from pipeline.providers.tokens import REQUEST_TOKENS, question_tokens, value_tokens
from pipeline.questions import Asked

_TYPICAL_POSITION = 10
_ITEM_TOKENS = value_tokens({f"item_{_TYPICAL_POSITION}": ""}) + 1
_ITEM_BYTES = 12
_ESTIMATE_MARGIN = 1.1
_MANY_QUESTION_TOKENS = 2000


class RowSize(NamedTuple):
    """What one row adds to a request, apart from its state, which is sent `copies` times."""

    item_tokens: float
    question_tokens: float
    longest_question_tokens: float
    bytes: int
    copies: int

    @property
    def tokens(self) -> float:
        return self.item_tokens + self.question_tokens


class RequestSizes:
    def __init__(self, questions: Mapping[str, Asked], provider: Provider) -> None:
        self._questions, self._provider = questions, provider
        self.row = cache(self._measure)

    def _measure(self, names: tuple[str, ...], layout: Layout) -> RowSize:
        asked = {question_id(name, layout, _TYPICAL_POSITION): self._questions[name].asked() for name in names}
        if layout != "none":
            asked = {key: dict(packed_question(each, layout, _TYPICAL_POSITION)) for key, each in asked.items()}
        tokens = [question_tokens(each) for each in asked.values()]
        return RowSize(
            item_tokens=_ITEM_TOKENS if layout == "shared" else 0,
            question_tokens=sum(tokens),
            longest_question_tokens=max(tokens),
            bytes=len(json.encode(asked)) + _ITEM_BYTES,
            copies=len(names) if layout == "isolated" else 1,
        )

    def overhead(self, names: tuple[str, ...]) -> float:
        """The tokens of a request for one row, less its state."""
        return REQUEST_TOKENS + self.row(names, "none").question_tokens

    def shares(self, names: tuple[str, ...]) -> list[float]:
        """Each question's share of a request's cost."""
        tokens = [self.row((name,), "none").question_tokens for name in names]
        return [each / sum(tokens) for each in tokens]

    def fits_alone(self, names: tuple[str, ...], state_tokens: float, *, scale: float = 1) -> bool:
        """Whether the model reads a request for one row, were it `scale` times its estimate."""
        row = self.row(names, "none")
        return self._provider.fits(
            state_tokens=scale * state_tokens,
            question_tokens=scale * row.question_tokens,
            longest_question_tokens=scale * row.longest_question_tokens,
        )

    def is_far_too_long(self, names: tuple[str, ...], state_tokens: float) -> bool:
        """At twice a known limit, no error in the estimate could let the request pass."""
        return self._provider.max_request_tokens is not None and not self.fits_alone(names, state_tokens, scale=0.5)

    def must_divide(self, names: tuple[str, ...], state_tokens: float) -> bool:
        """Whether the questions need several requests. A few short ones never do: the state would be paid again."""
        is_many = self.row(names, "none").question_tokens > _MANY_QUESTION_TOKENS
        return is_many and not self.fits_alone(names, state_tokens, scale=_ESTIMATE_MARGIN)

    def divided(self, names: tuple[str, ...], state_tokens: float) -> list[tuple[str, ...]]:
        """The questions of each request that this state needs."""
        if not self.must_divide(names, state_tokens):
            return [names]

        def is_too_many(count: int) -> bool:
            return not self.fits_alone(names[:count], state_tokens, scale=_ESTIMATE_MARGIN)

        fitting = bisect_left(range(1, len(names)), True, key=is_too_many)
        return [names[:fitting], *self.divided(names[fitting:], state_tokens)] if fitting else [names]

    def fits_packed(self, names: tuple[str, ...], layout: Layout, state_tokens: Sequence[float]) -> bool:
        row, rows = self.row(names, layout), len(state_tokens)
        in_state = REQUEST_TOKENS + rows * row.item_tokens
        in_questions = rows * row.question_tokens
        longest = row.longest_question_tokens
        if layout == "isolated":
            in_questions += row.copies * sum(state_tokens)
            longest += max(state_tokens)
        else:
            in_state += sum(state_tokens)
        return self._provider.fits(
            state_tokens=_ESTIMATE_MARGIN * in_state,
            question_tokens=_ESTIMATE_MARGIN * in_questions,
            longest_question_tokens=_ESTIMATE_MARGIN * longest,
        )
