"""One call from its turn to its reply. Every attempt passes the window, the pacer and the budget."""

import asyncio
import random
from collections import defaultdict
from time import monotonic
from typing import NamedTuple

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type, wait_random_exponential

from pipeline.engine.asks import Call
from pipeline.engine.billing import Billing
from pipeline.engine.books import Books
from pipeline.engine.health import Health
from pipeline.engine.hidden_limit import Mark
from pipeline.engine.pacing import Pacer
from pipeline.engine.summary import Summary, add_count
from pipeline.engine.window import FIRST_SIZE, Window
from pipeline.errors import PassingError, RateLimited, RowError
from pipeline.job.schema import Job
from pipeline.providers.base import Provider, Reply

TRIES = 8
BACKOFF = wait_random_exponential(multiplier=0.25, min=0.05, max=8)
_LONG_PAUSE_S = 2.0  # after one, what was learned of the service is stale


class Ticket(NamedTuple):
    mark: Mark
    reserved_usd: float


class Caller:
    def __init__(
        self, job: Job, provider: Provider, books: Books, billing: Billing, health: Health, summary: Summary
    ) -> None:
        self.pacer = Pacer(job.limits)
        self.window = Window(job.limits)
        self.in_flight = 0
        self.stopped: asyncio.Future[BaseException | None] = asyncio.get_running_loop().create_future()
        """Resolves when the run ends, to the error that ended it, if any."""
        self.waited_s: defaultdict[str, float] = defaultdict(float)
        self._provider, self._books, self._billing = provider, books, billing
        self._health, self._summary = health, summary
        self._has_budget = bool(job.budget.caps)
        self._concurrency = job.limits.concurrency
        self._admitted = 0
        self._turn = asyncio.Lock()
        self._landed = asyncio.Event()

    async def admit(self, call: Call) -> Ticket:
        """Wait, in turn, until the call may go. Raises BudgetReached."""
        async with self._turn:
            while True:
                now = monotonic()
                turn_at, cause = self.pacer.next_turn()
                if self.window.free_at > turn_at and not self._provider.batch_rows:
                    turn_at, cause = self.window.free_at, "latency"
                if self._health.paused_until > now:
                    turn_at = self._health.paused_until
                    cause = "429" if isinstance(self._health.last_fault, RateLimited) else "faults"
                if self.stopped.done() or self._admitted >= self._room():
                    cause = "concurrency" if self.window.size == self._concurrency else "latency"
                    self._landed.clear()
                    await self._landed.wait()
                elif turn_at > now:
                    await asyncio.sleep(min(max(turn_at - now, 0.001), 0.1))
                elif self._books.reserve(reserved_usd := self._billing.reservation_usd(call)):
                    self._admitted += 1
                    self._health.sent(now)
                    self.window.sent(now)
                    return Ticket(self.pacer.sent(now, call.tokens), reserved_usd)
                else:
                    cause = "machine"
                    await self._books.get_credit()
                self.waited_s[cause] += monotonic() - now

    def _room(self) -> int:
        if batch_rows := self._provider.batch_rows:
            return min(batch_rows, self._concurrency or batch_rows)
        # Under a budget the first call goes alone: its bill shows how far the reservations can be trusted.
        return 1 if self._has_budget and not self._billing.has_seen_a_bill else int(self.window.size)

    async def call(self, call: Call, ticket: Ticket) -> Reply:
        """Send an admitted call, and again after each passing fault. A PassingError means that its tries ran out."""
        self._summary.requests += 1
        try:
            return await self._attempt(call, ticket)
        except PassingError as fault:
            unseen = [fault]

        async def again() -> Reply:
            if unseen:  # tenacity is set up only now, since most calls never need it, so it is shown the first fault
                raise unseen.pop()
            ticket = await self.admit(call)
            self._summary.retries += 1
            return await self._attempt(call, ticket)

        policy = AsyncRetrying(
            retry=retry_if_exception_type(PassingError),
            stop=lambda _: call.tries_used >= TRIES,
            wait=_wait_s,
            reraise=True,
        )
        return await policy(again)

    async def _attempt(self, call: Call, ticket: Ticket) -> Reply:
        if self.stopped.done():
            raise asyncio.CancelledError
        self.in_flight += 1
        try:
            reply = await self._provider.ask(call.request)
        except PassingError as fault:
            self._note_fault(call, ticket, fault)
            raise
        except RowError:
            self._note_answer()
            raise
        except asyncio.CancelledError:
            self._billing.settle_unknown(call, ticket.reserved_usd)
            raise
        else:
            self._billing.settle(call, reply, ticket.reserved_usd)
            self.pacer.accepted(ticket.mark, reply.input_tokens)
            self.window.landed(self._note_answer() - ticket.mark.time, self._admitted)
            return reply
        finally:
            self.in_flight -= 1
            self._admitted -= 1
            self._books.release(ticket.reserved_usd)
            self._landed.set()

    def _note_answer(self) -> float:
        now = monotonic()
        if self._health.answered(now) > _LONG_PAUSE_S:
            self.start_over()
        return now

    def start_over(self, *, window: int = FIRST_SIZE) -> None:
        """Find the service's limit afresh."""
        self.pacer.start_over()
        self.window.start_over(window)

    def _note_fault(self, call: Call, ticket: Ticket, fault: PassingError) -> None:
        now = monotonic()
        add_count(self._summary.retries_by_cause, fault.code)
        if fault.maybe_billed:
            call.maybe_billed = True
            self._billing.settle_unknown(call, ticket.reserved_usd)
        is_refusal = isinstance(fault, RateLimited)
        if is_refusal and not self._health.is_paused:  # a storm says nothing about the usual limit
            self.pacer.limit.refused(ticket.mark, now)
        elif fault.code == "timeout":
            self.window.shrink(0.9 if self._health.has_answered else 0.5)  # a slow server may be queueing them
        call.tries_used += self._health.failed(
            fault, now, is_first_fault=call.faults == 0, failed_before=bool(call.asks[0].failed_before)
        )
        call.faults += not is_refusal
        call.tries_used += is_refusal and len(call.asks) > 1  # a pack may be more than the service takes at once

    def stop(self, error: BaseException | None) -> None:
        """Send nothing more. The first reason stands."""
        if not self.stopped.done():
            self.stopped.set_result(error)


def _wait_s(state: RetryCallState) -> float:
    fault = state.outcome and state.outcome.exception()
    if isinstance(fault, PassingError) and fault.wait_s:
        return fault.wait_s + random.uniform(0, 0.1)
    return BACKOFF(state)
