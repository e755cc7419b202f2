"""The engine's one step: settle every call that has landed, then send as many as the limits and the budget allow."""

import asyncio
import logging
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from math import inf

from pipeline.clock import Clock
from pipeline.engine.calls.admission import Admission
from pipeline.engine.calls.queue import WorkQueue
from pipeline.engine.calls.reservations import Reservations
from pipeline.engine.calls.senders import Senders
from pipeline.engine.calls.settlement import Settlement
from pipeline.engine.calls.spend import Spend
from pipeline.engine.calls.work import Call, Purpose, Work
from pipeline.engine.limits.rate import Wait
from pipeline.errors import BudgetReached, CallError, PassingError, RateLimited, RowError
from pipeline.providers.base import Provider

_GATHER_S_PER_CALL = 2e-5
_SHORTEST_GATHER_S = 0.002
_LONGEST_GATHER_S = 0.016
_SHORTEST_SLEEP_S = 0.001

log = logging.getLogger(__name__)


class Dispatcher:
    def __init__(
        self,
        provider: Provider,
        clock: Clock,
        queue: WorkQueue,
        admission: Admission,
        reservations: Reservations,
        settlement: Settlement,
        spend: Spend,
    ) -> None:
        self.on_answers: Callable[[Sequence[Call]], None] = lambda _: None
        self.on_fault: Callable[[Call, CallError], None] = lambda *_: None
        """Called for a first attempt that failed. Later attempts are awaited by whoever asks for them."""
        self.waited_s: defaultdict[str, float] = defaultdict(float)
        """How long calls were held back, by cause."""
        self._clock, self._queue, self._admission = clock, queue, admission
        self._reservations, self._settlement, self._spend = reservations, settlement, spend
        self._has_news = asyncio.Event()
        self._senders = Senders(provider, clock, on_landing=self._has_news.set)
        self._ready: deque[Call] = deque()

    @property
    def is_busy(self) -> bool:
        return bool(self._senders.in_flight or self._ready or self._queue)

    def wake(self) -> None:
        self._has_news.set()

    def submit(self, work: Sequence[Work]) -> None:
        self._queue.add(work)
        self.wake()

    def submit_calls(self, calls: Sequence[Call]) -> None:
        self._ready.extend(calls)
        self.wake()

    async def attempt(self, call: Call) -> None:
        """Send the call ahead of new work, and wait until it is settled. Raises a CallError or BudgetReached."""
        call.error = None
        call.outcome = outcome = asyncio.get_running_loop().create_future()
        if call.purpose is Purpose.CHECK:
            self._ready.appendleft(call)
        else:
            self._ready.append(call)
        self.wake()
        await outcome

    async def keep_stepping(self) -> None:
        """Until cancelled. Raises what stops the run."""
        while True:
            self._has_news.clear()
            self._settle_landed()
            wait = self._send_what_may_go()
            started = self._clock.now()
            await self._sleep(wait.until - started if wait else inf)
            if wait:
                self.waited_s[wait.cause] += self._clock.now() - started

    async def _sleep(self, most_s: float) -> None:
        timer = None if most_s == inf else self._clock.call_later(max(most_s, _SHORTEST_SLEEP_S), self.wake)
        await self._has_news.wait()
        if timer:
            timer.cancel()
        # A step has a fixed cost, so with many calls in flight it waits for more of them to land.
        gather_s = min(self._senders.in_flight * _GATHER_S_PER_CALL, _LONGEST_GATHER_S)
        if gather_s >= _SHORTEST_GATHER_S:
            await self._clock.sleep(gather_s)

    async def wind_down(self, patience_s: float) -> None:
        """Once the stepping has ended: settle the calls that land in time, and count the others as maybe billed."""
        deadline = self._clock.now() + patience_s
        try:
            while self._senders.in_flight and self._clock.now() < deadline:
                await self._clock.sleep(0.01)
                self._enter(self._senders.collect())
        finally:
            for call in await self._senders.close():
                self._spend.enter_lost(call)
            self._enter(self._senders.collect())

    def _settle_landed(self) -> None:
        in_flight, now = self._senders.in_flight, self._clock.now()
        if not (landed := self._senders.collect()):
            return
        self._enter(landed)
        if answered := [call for call in landed if call.error is None]:
            self._admission.answered(now, answered, in_flight)
            self.on_answers(answered)
        for call in landed:
            if call.error is not None:
                self._pass_on_fault(call, now)
            elif call.outcome is not None and not call.outcome.done():
                call.outcome.set_result(None)
        self._settlement.judge()

    def _enter(self, landed: Sequence[Call]) -> None:
        """Put answers and charges into the next commit. Nothing here stops the run, so no billed call is missed."""
        for settled in self._settlement.settle([call for call in landed if call.error is None]):
            self._queue.add(settled.follow_on)
            self._admission.pacer.billed(len(landed), settled.estimated_tokens, settled.billed_tokens)
        for call in landed:
            if isinstance(call.error, PassingError):
                self._spend.retries_by_cause[call.error.code] += 1
                if call.error.maybe_billed:
                    self._spend.enter_lost(call)
                    for each in call.work:
                        each.unknown_calls += 1
        self._reservations.release(landed)

    def _pass_on_fault(self, call: Call, now: float) -> None:
        fault = call.error
        if not isinstance(fault, CallError):
            assert fault is not None
            raise fault
        log.debug("A call for %d rows failed: %s", len(call.work), fault.code)
        if isinstance(fault, RateLimited):
            call.refusals += 1
        else:
            call.faults += 1
        if isinstance(fault, RowError):
            self._admission.sign_of_life(now)
        else:
            self._admission.failed(now, call, fault)
        if call.outcome is None:
            self.on_fault(call, fault)
        elif not call.outcome.done():
            call.outcome.set_exception(fault)

    def _send_what_may_go(self) -> Wait | None:
        """Returns what holds the next call back, or None if there is none to send."""
        while self._ready or self._queue:
            now, in_flight = self._clock.now(), self._senders.in_flight
            is_check = bool(self._ready) and self._ready[0].purpose is Purpose.CHECK
            room = self._admission.room(now, in_flight, is_check=is_check)
            if isinstance(room, Wait):
                return room
            if self._reservations.awaits_first_bill:
                if in_flight:
                    return Wait(inf, "latency")
                room = 1
            self._ready.extend(self._queue.take(max(0, room - len(self._ready))))
            if calls := self._reservations.reserve(self._ready, room):
                self._admission.sent(now, calls)
                self._spend.count_sent(calls)
                self._senders.send(calls)
            elif self._reservations.can_wait_for(self._ready[0]):
                return Wait(inf, "machine")
            else:
                self._turn_away(self._ready.popleft())
        return None

    def _turn_away(self, call: Call) -> None:
        """The budget cannot pay for this call, but may for a part of it or for the next one."""
        self._ready.extendleft(reversed(self._reservations.turn_away(call)))
        if call.outcome is not None and not call.outcome.done():
            call.outcome.set_exception(self._reservations.shortfall or BudgetReached())
