"""The run's writes to the store. Each commit holds answers, their ledger lines and the renewed hold on the budget."""

import asyncio
from collections import defaultdict
from collections.abc import Callable

from pipeline.clock import Clock
from pipeline.engine.limits.budget import Budget
from pipeline.store import Commit, Heading, Hold, Line, Records, Store

_COMMIT_WITHIN_S = 0.025


class StoreWriter:
    """Add to `records` and `lines` with no await between them, and they commit together."""

    def __init__(self, store: Store, run: int, budget: Budget, clock: Clock, *, hold: Heading, price: float | None):
        self.records: list[Records] = []
        self.lines: defaultdict[Heading, Line] = defaultdict(Line)
        self.on_renewed: Callable[[], None] = lambda: None
        self._store, self._run, self._budget, self._clock = store, run, budget, clock
        self._hold, self._price = hold, price
        self._one_at_a_time = asyncio.Lock()
        self._is_due = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None

    def commit_soon(self) -> None:
        if self._timer is None:
            self._timer = self._clock.call_later(_COMMIT_WITHIN_S, self._is_due.set)

    def commit_now(self) -> None:
        """Unless one is under way: `on_renewed` then gives the caller its turn to ask again."""
        if not self._one_at_a_time.locked():
            self._is_due.set()

    async def keep_committing(self) -> None:
        """Until cancelled."""
        while True:
            await self._is_due.wait()
            await self.commit()

    async def commit(self, *, is_last: bool = False) -> None:
        """Store all that has been added so far. A caller that is cancelled does not undo it."""
        task = asyncio.create_task(self._commit(is_last))
        # If its caller is gone, a failure is left to the next commit to report. A shield would log a traceback.
        task.add_done_callback(lambda done: done.cancelled() or done.exception())
        await asyncio.wait([task])
        task.result()

    async def _commit(self, is_last: bool) -> None:
        async with self._one_at_a_time:
            self._is_due.clear()
            if self._timer is not None:
                self._timer.cancel()
                self._timer = None
            records, lines = self.records, self.lines
            self.records, self.lines = [], defaultdict(Line)
            wanted = self._budget.begin_renewal()
            hold = None if is_last else Hold(self._hold, wanted.calls, wanted.wanted_usd, wanted.taken_usd)
            try:
                grant = await self._store.commit(self._run, Commit(records, lines, self._price, hold))
            except Exception:
                self._put_back(records, lines)
                raise
            self._budget.end_renewal(wanted.calls, grant.held_usd, grant.left_usd, grant.tightest_cap)
        self.on_renewed()

    def _put_back(self, records: list[Records], lines: dict[Heading, Line]) -> None:
        """The next commit must not release the hold without what a failed one held."""
        self.records = records + self.records
        for heading, line in lines.items():
            self.lines[heading] += line
