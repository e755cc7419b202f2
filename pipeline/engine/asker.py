"""Sees each ask through to an answer or a stated reason."""

import asyncio
from collections.abc import Callable, Sequence
from math import nan

from pipeline.engine.asks import Ask, Call
from pipeline.engine.billing import Billing
from pipeline.engine.caller import Caller, Ticket
from pipeline.engine.health import Health
from pipeline.engine.sizes import Sizes
from pipeline.errors import BudgetReached, CallError
from pipeline.job.calls import Layout
from pipeline.providers.base import Reply
from pipeline.questions import REFUSED


class Asker:
    def __init__(self, caller: Caller, billing: Billing, health: Health, sizes: Sizes) -> None:
        self.finished = 0
        self.on_reply: Callable[[Call, Reply], None] | None = None
        self.tasks: set[asyncio.Task[None]] = set()
        self._caller, self._billing, self._health, self._sizes = caller, billing, health, sizes

    async def submit(self, asks: Sequence[Ask], layout: Layout = "none") -> None:
        """Start one call for these asks. Returns as soon as it is on its way."""
        call = Call.of(asks, layout, self._sizes)
        try:
            ticket = await self._caller.admit(call)
        except BudgetReached:
            if len(asks) == 1:
                raise
            await self._halve(call)
        else:
            task = asyncio.create_task(self._see_through(call, ticket))
            self.tasks.add(task)
            task.add_done_callback(self.tasks.discard)

    async def _halve(self, call: Call) -> None:
        middle = len(call.asks) // 2
        for half in (call.asks[:middle], call.asks[middle:]):
            await self.submit(half, call.request.layout)

    async def _see_through(self, call: Call, ticket: Ticket) -> None:
        try:
            try:
                reply = await self._caller.call(call, ticket)
            except CallError as error:
                await self._failed(call, error)
            except BudgetReached:
                await self.submit(call.asks, call.request.layout)
            else:
                for ask in self._answered(call, reply):
                    await self.submit([ask])
        except asyncio.CancelledError:
            if call.faults and not call.asks[0].is_done:
                self._billing.note_failure(call.asks[0], "stopped")
            raise
        except Exception as error:
            self._caller.stop(error)

    async def _failed(self, call: Call, error: CallError) -> None:
        if len(call.asks) > 1:
            await self._halve(call)  # until the guilty row fails alone
            return
        (ask,) = call.asks
        if call.maybe_billed:
            ask.input_tokens = ask.output_tokens = ask.cost_usd = nan
        self._finish(ask, str(error))
        self._judge(call, ask.error)

    def _answered(self, call: Call, reply: Reply) -> list[Ask]:
        """Returns the audited asks, which are now to be asked alone."""
        if self.on_reply is not None:
            self.on_reply(call, reply)
        to_audit = []
        for position, ask in enumerate(call.asks):
            if ask.is_audited and call.request.layout != "none":
                to_audit.append(ask)
            else:
                fault = reply.faults.get(position)
                self._finish(ask, fault and f"malformed: {fault}")
        if len(to_audit) == len(call.asks):
            return to_audit  # the audit is their judge
        if len(reply.faults) == len(call.asks):
            self._judge(call, f"malformed: {reply.faults[0]}")
        else:
            is_refused = all(REFUSED in answers for answers in reply.answers)
            self._judge(call, "refused: the model declines to answer" if is_refused else None)
        return to_audit

    def _finish(self, ask: Ask, error: str | None) -> None:
        if error is not None:
            ask.error = error
            self._billing.note_failure(ask, error.partition(":")[0])
        ask.finish()
        self.finished += 1

    def _judge(self, call: Call, error: str | None) -> None:
        if new_rows := sum([not ask.failed_before for ask in call.asks]):
            self._health.judge_rows(new_rows, error)
