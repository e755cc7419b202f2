"""The units of work. `Work` is what is being asked about one state, and a `Call` carries the work of one or more."""

import asyncio
from collections.abc import Sequence
from enum import StrEnum
from operator import itemgetter
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from pipeline.engine.calls.request_size import RequestSizes
from pipeline.engine.limits.rate_estimator import Departure
from pipeline.errors import CallError, PipelineError
from pipeline.job.calls import Layout
from pipeline.providers.base import Request
from pipeline.providers.tokens import REQUEST_TOKENS
from pipeline.store import Form


class Purpose(StrEnum):
    LABEL = "label"
    AUDIT = "audit"
    """A packed row asked again alone, to compare the two answers."""
    RECHECK = "recheck"
    """A packed row's unsure or retracted questions, asked again alone."""
    CHECK = "check"
    """The check of the service: the job's questions about a fixed state."""


class Purchase(Struct, frozen=True, gc=False):
    """One row's part of a call. Usage is NaN where unknown. Without a `form`, it brought no answer to keep."""

    input_tokens: float
    output_tokens: float
    cost_usd: float
    form: Form | None = None
    request_id: str | None = None
    numbers: bytes = b""
    """The record as the store keeps it."""


class PastFailure(Struct, frozen=True):
    """How a state failed in an earlier run."""

    first_run: int
    is_own: bool
    """Whether the failure is known to be the row's own, so that it says nothing about the service."""


class Work(Struct, eq=False, gc=False):
    """Shared by every row with this state, until its answers can be found in the store."""

    digest: bytes
    state_tokens: float
    state: bytes = b""
    questions: tuple[str, ...] = ()
    """What is being asked now. Empty while nothing is."""
    purpose: Purpose = Purpose.LABEL
    past_failure: PastFailure | None = None
    unknown_calls: int = 0
    """Its calls that may have been billed without an answer."""

    is_audited: bool = False
    packed_answers: NDArray[np.float64] | None = None
    """An audited row's answers from its pack, which are compared and then dropped."""

    purchases: tuple[Purchase, ...] = ()
    claimed: int = 0
    """How many of the purchases are in some row's usage columns already."""
    error: CallError | None = None
    given_up: tuple[str, ...] = ()
    """The questions that failed, or that the budget could not pay for."""
    batches: int = 0
    """How many batches of rows still use it."""
    _waiter: asyncio.Event | None = None

    def finish(self) -> None:
        self.questions, self.state = (), b""
        if self._waiter is not None:
            self._waiter.set()
            self._waiter = None

    def give_up(self, error: CallError | None) -> None:
        """Without an error, its rows are left pending."""
        self.error = error or self.error
        self.given_up += self.questions
        self.finish()

    async def finished(self) -> None:
        if self.questions:
            self._waiter = self._waiter or asyncio.Event()
            await self._waiter.wait()


async def all_finished(work: Sequence[Work]) -> None:
    for each in reversed(work):  # last first, so that this wakes once and not for each
        if each.questions:
            await each.finished()


class Call(Struct, eq=False, gc=False):
    work: Sequence[Work]
    request: Request
    purpose: Purpose
    tokens: float
    """The estimate."""
    most_tokens: float
    """What it could be billed: no byte of a state takes more than a token."""

    reserved_usd: float = 0.0
    departure: Departure | None = None
    landed_at: float = 0.0
    landed: Any = None
    """What the provider's `send` returned."""
    error: PipelineError | None = None
    refusals: int = 0
    faults: int = 0
    outcome: asyncio.Future[None] | None = None
    """Set while someone waits for this attempt, which only happens for a retry or a check."""

    @property
    def is_pack(self) -> bool:
        return len(self.work) > 1

    @property
    def sent_at(self) -> float:
        assert self.departure is not None
        return self.departure.time


def lone_calls(work: Sequence[Work], sizes: RequestSizes) -> list[Call]:
    """A call for each."""
    calls = []
    names: tuple[str, ...] = ()
    overhead = 0.0
    for each in work:
        if each.questions is not names:
            names, overhead = each.questions, sizes.overhead(each.questions)
        request = Request((each.state,), names)
        calls.append(Call((each,), request, each.purpose, overhead + each.state_tokens, overhead + len(each.state)))
    return calls


def call_for(work: Sequence[Work], layout: Layout, sizes: RequestSizes) -> Call:
    """One call for work that asks the same questions. A single row always goes unpacked."""
    if len(work) == 1:
        return lone_calls(work, sizes)[0]
    names, states = work[0].questions, tuple([each.state for each in work])
    row = sizes.row(names, layout)
    overhead = REQUEST_TOKENS + len(work) * row.tokens
    tokens = overhead + row.copies * sum([each.state_tokens for each in work])
    most_tokens = overhead + row.copies * sum(map(len, states))
    return Call(work, Request(states, names, layout), Purpose.LABEL, tokens, most_tokens)


def split(call: Call, sizes: RequestSizes, *, rows: int | None = None) -> list[Call]:
    """A pack as calls of at most `rows` rows, or in halves."""
    rows = rows or (len(call.work) + 1) // 2
    parts = [call.work[start : start + rows] for start in range(0, len(call.work), rows)]
    return [call_for(part, call.request.layout, sizes) for part in parts]


def row_patterns(flags: NDArray[np.bool_]) -> list[tuple[list[bool], list[int]]]:
    """Each distinct row of a matrix, with the positions of the rows like it."""
    if not len(flags):
        return []
    if (flags == flags[0]).all():
        return [(flags[0].tolist(), list(range(len(flags))))]
    packed = np.packbits(flags, axis=1)
    keys = np.ascontiguousarray(packed).view(f"V{packed.shape[1]}").ravel()
    order = np.argsort(keys, kind="stable")
    groups = np.split(order, 1 + np.flatnonzero(keys[order][1:] != keys[order][:-1]))
    groups.sort(key=itemgetter(0))
    return [(flags[alike[0]].tolist(), alike.tolist()) for alike in groups]
