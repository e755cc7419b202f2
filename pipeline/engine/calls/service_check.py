"""The one way to tell a row's fault from the service's: whether the service answers something else meanwhile.

Any other call's answer will do. Where there is none, the job's questions are asked about a tiny fixed state. That call
is reserved and entered like any other, and its usage is shown on the row that needed it.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Sequence
from math import ceil, inf
from operator import attrgetter
from typing import NamedTuple

from msgspec import json

from pipeline.clock import Clock
from pipeline.engine.calls.circuit_breaker import CircuitBreaker, nearly_all_failing
from pipeline.engine.calls.dispatch import Dispatcher
from pipeline.engine.calls.request_size import RequestSizes
from pipeline.engine.calls.work import Call, Purpose, Work, lone_calls
from pipeline.errors import CallError, Malformed, PassingError, RateLimited, RunStopped

_WORD = "hello "  # one token
_GRACE_S = 5.0
_POLL_S = 0.02
_FIRST_GAP_S = 0.25
_LONGEST_GAP_S = 2.0
_LONGEST_BILLED_GAP_S = 15.0
_FIRST_QUIET_S = 10.0

log = logging.getLogger(__name__)


class _Answer(NamedTuple):
    sent_at: float
    tokens: float


class ServiceCheck:
    def __init__(self, dispatcher: Dispatcher, breaker: CircuitBreaker, sizes: RequestSizes, clock: Clock) -> None:
        self.limited_at = -inf
        """When a rate limit last showed itself: a refused call got through, or a check was refused."""
        self._dispatcher, self._breaker, self._sizes, self._clock = dispatcher, breaker, sizes, clock
        self._answers: deque[_Answer] = deque(maxlen=64)
        self._one_at_a_time = asyncio.Lock()
        self._failed_checks = 0
        self._next_check_at, self._gap_s = -inf, _FIRST_GAP_S
        self._quiet_s = _FIRST_QUIET_S

    @property
    def sees_a_limit(self) -> bool:
        """While it does, refusals need no other explanation, and a check would only take a row's place."""
        return self._clock.now() - self.limited_at < self._quiet_s

    def note_answers(self, calls: Sequence[Call]) -> None:
        for call in (calls[-1], max(calls, key=attrgetter("tokens"))):
            self._answers.append(_Answer(call.sent_at, call.tokens))
        if any(map(attrgetter("refusals"), calls)):
            self.limited_at = self._clock.now()

    async def answers(self, suspect: Call, *, since: float, tokens: float = 0) -> bool:
        """Whether the service answers a call of at least `tokens` that was sent after `since`.

        Raises RunStopped if the job's own request is at fault, and BudgetReached if a check cannot be paid for.
        """
        failed_checks, deadline = self._failed_checks, self._clock.now() + _GRACE_S

        def is_known() -> bool:
            return self._has_answered(since, tokens) or self._failed_checks > failed_checks

        while not is_known() and self._may_learn_for_free() and self._clock.now() < deadline:
            await self._clock.sleep(_POLL_S)
        async with self._one_at_a_time:
            if not is_known():
                await self._clock.sleep(max(0.0, self._next_check_at - self._clock.now()))
            if not is_known():
                await self._check(suspect, tokens)
        return self._failed_checks == failed_checks

    async def outlast_outage(self, suspect: Call) -> None:
        """Check until the service answers. The circuit breaker stops the run if that takes too long."""
        while not await self.answers(suspect, since=self._clock.now()):
            pass

    def _has_answered(self, since: float, tokens: float) -> bool:
        return any(answer.sent_at >= since and answer.tokens >= tokens for answer in self._answers)

    def _may_learn_for_free(self) -> bool:
        return self._dispatcher.is_busy and not self._breaker.is_open

    async def _check(self, suspect: Call, tokens: float) -> None:
        names = suspect.request.questions
        words = max(1, ceil(tokens - self._sizes.overhead(names)))
        work = Work(b"", words, json.encode((_WORD * words).strip()), names, Purpose.CHECK)
        (call,) = lone_calls([work], self._sizes)
        if tokens:
            self._quiet_s *= 2
        log.info("Checking whether the service answers a fixed state")
        try:
            await self._dispatcher.attempt(call)
        except PassingError as fault:
            self._note_failure(call, fault)
        except CallError as error:
            raise _jobs_own_fault(error) from None
        else:
            self._gap_s = _FIRST_GAP_S
        finally:
            suspect.work[0].purchases += work.purchases
        self._next_check_at = self._clock.now() + self._gap_s

    def _note_failure(self, call: Call, fault: PassingError) -> None:
        self._failed_checks += 1
        self._breaker.check_failed(fault, call.sent_at)
        if isinstance(fault, RateLimited):
            self.limited_at = self._clock.now()
        longest_s = _LONGEST_BILLED_GAP_S if fault.maybe_billed else _LONGEST_GAP_S
        self._gap_s = max(min(2 * self._gap_s, longest_s), fault.wait_s or 0)


def _jobs_own_fault(error: CallError) -> RunStopped:
    if isinstance(error, Malformed):
        return nearly_all_failing(error)
    return RunStopped(
        "The service rejects the request itself, whatever the row. "
        f"Check the job's `questions` and `provider`. ({error.reason})"
    )
