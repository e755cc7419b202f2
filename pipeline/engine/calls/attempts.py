"""What follows a failed call: more tries, a smaller pack, or a row's stated reason.

A call that succeeds never gets here. A row is blamed only if it goes on failing between two answers of the service.
"""

import asyncio
import logging
import random
from collections.abc import Callable
from math import ceil, inf

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type, wait_random_exponential

from pipeline.clock import Clock
from pipeline.engine.calls import circuit_breaker
from pipeline.engine.calls.circuit_breaker import CircuitBreaker
from pipeline.engine.calls.dispatch import Dispatcher
from pipeline.engine.calls.failures import Failures
from pipeline.engine.calls.queue import WorkQueue
from pipeline.engine.calls.request_size import RequestSizes
from pipeline.engine.calls.service_check import ServiceCheck
from pipeline.engine.calls.work import Call, split
from pipeline.engine.tasks import Tasks
from pipeline.errors import BudgetReached, CallError, Malformed, PassingError, RateLimited, RowError

TRIES = 8
UNKNOWN_CALLS = 3
BACKOFF = wait_random_exponential(multiplier=0.5, min=0.05, max=8)
_PACK_TRIES = 2
_PARTS_AFTER_REFUSALS = 8
_ASKED_WAITS_S = 65.0
_ASKED_WAITS_AGAIN_S = 30.0
_REFUSED_S = 15.0
_REFUSED_AGAIN_S = 65.0  # longer than a quota that is counted by the minute takes to come back

log = logging.getLogger(__name__)


class Attempts:
    def __init__(
        self,
        dispatcher: Dispatcher,
        breaker: CircuitBreaker,
        check: ServiceCheck,
        failures: Failures,
        queue: WorkQueue,
        sizes: RequestSizes,
        clock: Clock,
        tasks: Tasks,
    ) -> None:
        self._dispatcher, self._breaker, self._check, self._failures = dispatcher, breaker, check, failures
        self._queue, self._sizes, self._clock, self._tasks = queue, sizes, clock, tasks
        self._latest: Call | None = None
        self._pause_check: asyncio.Task[None] | None = None

    def recover(self, call: Call, fault: CallError) -> None:
        """Take over a call whose first attempt failed."""
        self._tasks.start(self._recover(call, fault))
        self._latest = call

    def end_pause(self) -> None:
        """While the circuit breaker awaits a check, keep one going."""
        is_checking = self._pause_check is not None and not self._pause_check.done()
        if self._breaker.awaits_check and not is_checking and self._latest is not None:
            self._pause_check = self._tasks.start(self._check.outlast_outage(self._latest))

    async def _recover(self, call: Call, fault: CallError) -> None:
        try:
            if call.is_pack:
                await self._recover_pack(call, fault)
            else:
                await self._recover_row(call, fault)
        except BudgetReached:
            if call.error is not None:  # it was the check that could not be paid for
                for each in call.work:
                    each.give_up(None)

    async def _recover_pack(self, pack: Call, fault: CallError | None) -> None:
        """Split it, until the row that is at fault fails alone. An outage is waited out first."""

        def is_spent(fault: PassingError) -> bool:
            if isinstance(fault, RateLimited):
                return pack.refusals >= TRIES  # it may be more than the service takes at once
            return fault.maybe_billed or pack.faults >= _PACK_TRIES or _is_put_off(fault)

        while fault := await self._try_again(pack, fault, is_spent):
            if isinstance(fault, RowError | RateLimited):
                break
            if await self._check.answers(pack, since=pack.landed_at):
                if fault.code == "timeout":
                    self._queue.pack_timed_out(pack)
                break
            await self._check.outlast_outage(pack)
            if not isinstance(fault, PassingError) or fault.maybe_billed:
                break
            pack.faults = 0
        else:
            return
        # A row's last call of unknown billing must be its own, so that no neighbour can waste it.
        is_last_chance = any(each.unknown_calls >= UNKNOWN_CALLS - 1 for each in pack.work)
        rows = 1 if is_last_chance else self._queue.rows_after_split(pack)
        if isinstance(fault, RateLimited):  # each split waits out its refusals, so there must be few
            rows = min(rows, ceil(len(pack.work) / _PARTS_AFTER_REFUSALS))
        self._dispatcher.submit_calls(split(pack, self._sizes, rows=rows))

    async def _recover_row(self, call: Call, fault: CallError | None) -> None:
        (work,) = call.work
        answered_at: float | None = None  # when the service was last seen to answer, while this row was failing
        while fault := await self._try_again(call, fault, self._patience(call, answered_at), must=bool(answered_at)):
            if isinstance(fault, RowError):
                break
            is_answering = await self._is_answering(call, fault, answered_at)
            is_beyond_trying = isinstance(fault, Malformed) or work.unknown_calls >= UNKNOWN_CALLS or _is_put_off(fault)
            if is_answering and (answered_at is not None or is_beyond_trying):
                break
            if not is_answering and isinstance(fault, RateLimited):
                answered_at = None
                continue
            if not is_answering:
                await self._check.outlast_outage(call)
                call.faults = 0
            if is_beyond_trying:
                self._failures.fail(call.work, fault, is_own=False)
                return
            answered_at = self._clock.now()
        else:
            return
        log.info("A row failed by its own fault: %s", fault.code)
        self._failures.fail(call.work, fault, is_own=True)

    def _patience(self, call: Call, answered_at: float | None) -> Callable[[PassingError], bool]:
        """When to stop trying a row. Before the service has been checked, some tries are kept for afterwards."""
        (work,) = call.work
        started, refusals_before = self._clock.now(), call.refusals
        is_expected = work.past_failure is not None and work.past_failure.is_own
        tries_kept = 1 if answered_at is None else 0
        longest_s = _ASKED_WAITS_S if answered_at is None else _ASKED_WAITS_AGAIN_S

        def is_spent(fault: PassingError) -> bool:
            until_next_try_s = self._clock.now() - started + (fault.wait_s or 0)
            if isinstance(fault, RateLimited):
                if answered_at is None:
                    return call.refusals > refusals_before and until_next_try_s >= _REFUSED_S
                return is_expected or until_next_try_s >= _REFUSED_AGAIN_S
            has_waited_enough = bool(fault.wait_s) and call.faults > 1 and until_next_try_s >= longest_s
            if has_waited_enough or _is_put_off(fault):
                return True
            return call.faults + tries_kept >= TRIES or work.unknown_calls + tries_kept >= UNKNOWN_CALLS

        return is_spent

    async def _is_answering(self, call: Call, fault: CallError, answered_at: float | None) -> bool:
        check = self._check
        if isinstance(fault, Malformed):  # it was answered, so any usable answer of this run tells them apart
            return await check.answers(call, since=-inf)
        if not isinstance(fault, RateLimited):
            return await check.answers(call, since=call.landed_at)
        # Only a call as large as the row's shows that no token limit is the cause.
        if check.sees_a_limit or not await check.answers(call, since=call.landed_at, tokens=call.tokens):
            return False
        return answered_at is None or check.limited_at < answered_at

    async def _try_again(
        self, call: Call, fault: CallError | None, is_spent: Callable[[PassingError], bool], *, must: bool = False
    ) -> CallError | None:
        """Send the call until it is answered, and return None, or until its patience is spent, and return the fault."""
        if not must and (not isinstance(fault, PassingError) or is_spent(fault)):
            return fault
        policy = AsyncRetrying(
            retry=retry_if_exception_type(PassingError),
            stop=lambda _: isinstance(call.error, PassingError) and is_spent(call.error),
            wait=lambda state: _wait_s(call, state),
            sleep=lambda seconds: self._sleep(call, seconds),
            reraise=True,
        )
        await self._sleep(call, _wait_s(call, RetryCallState(policy, None, (), {})))
        try:
            await policy(self._dispatcher.attempt, call)
        except CallError as last_fault:
            return last_fault
        return None

    async def _sleep(self, call: Call, seconds: float) -> None:
        longest_s = circuit_breaker.NO_SUCCESS_S
        await self._clock.sleep(min(seconds, longest_s))
        if seconds > longest_s + 1 and isinstance(call.error, CallError):
            raise circuit_breaker.no_answer(call.error, longest_s)


def _is_put_off(fault: CallError) -> bool:
    """Whether a fault, other than a refusal, asks for a longer wait than any run has."""
    if isinstance(fault, RateLimited) or not isinstance(fault, PassingError):
        return False
    return (fault.wait_s or 0) > circuit_breaker.NO_SUCCESS_S


def _wait_s(call: Call, state: RetryCallState) -> float:
    if isinstance(call.error, PassingError) and call.error.wait_s:
        return call.error.wait_s + random.uniform(0, 0.1)
    return BACKOFF(state)
