"""The run's writes to the store, and the budget that rests on them.

A call goes out only on credit that the store already shows as held, so a killed run leaves its open calls counted.
Each commit stores answers with their ledger lines and renews the hold, a small block ahead of the calls in flight.
"""

import asyncio
import sqlite3
from collections import defaultdict
from concurrent.futures import Executor
from contextlib import suppress
from math import inf

from msgspec import json

from pipeline.errors import BudgetReached
from pipeline.job.schema import Job
from pipeline.store import ledger
from pipeline.store.answers import Form, Record, save_answers
from pipeline.store.database import transaction
from pipeline.store.ledger import Heading, Line

_COMMIT_WITHIN_S = 0.025


class Books:
    """Add to `records` and `lines` with no await between them, and they commit together."""

    def __init__(
        self, db: sqlite3.Connection, thread: Executor, job: Job, run: int, *, model: str, price: float | None
    ) -> None:
        self.records: defaultdict[Form, list[Record]] = defaultdict(list)
        self.lines: defaultdict[Heading, Line] = defaultdict(Line)
        self._db, self._thread, self._job, self._run, self._price = db, thread, job, run, price
        # What a failed commit held goes with the next one, which must not release the hold without it.
        self._unwritten: list[tuple[dict[Form, list[Record]], dict[Heading, Line]]] = []
        self._caps = job.budget.caps
        names = job.distinct_questions
        self._hold = Heading("held", "label", model, json.encode(dict.fromkeys(names, 1 / len(names))).decode())
        self._first_day = ledger.now().date().isoformat()
        self._open_calls = self._peak_calls = self._spare_calls = 0
        self._open_usd = self._spare_usd = self._next_usd = 0.0
        self.left_usd, self._tightest_cap = inf, ""
        self._is_short = False
        self._turn = asyncio.Lock()
        self._changed, self._is_low = asyncio.Event(), asyncio.Event()

    def reserve(self, usd: float) -> bool:
        """Take credit for one call, if there is enough at hand."""
        self._next_usd = usd
        if self._spare_calls < 1 or usd > self._spare_usd:
            return False
        self._spare_calls -= 1
        self._spare_usd -= usd
        self._open_calls += 1
        self._open_usd += usd
        self._peak_calls = max(self._peak_calls, self._open_calls)
        if 2 * self._spare_calls < self._open_calls:
            self._is_low.set()
        return True

    def release(self, usd: float) -> None:
        """The call is over, and its charge is in `lines`."""
        self._open_calls -= 1
        self._open_usd = self._open_usd - usd if self._open_calls else 0.0
        self._changed.set()

    async def get_credit(self) -> None:
        """Ask the store for what the last `reserve` lacked. Raises BudgetReached if waiting cannot help."""
        was_idle = self._open_calls == 0
        await self.commit()
        if self._is_short and self._next_usd > self._spare_usd:
            if was_idle:
                raise BudgetReached(
                    f"`budget.{self._tightest_cap}` of ${self._caps[self._tightest_cap]:g} is reached: the "
                    f"next call could cost ${self._next_usd:.6f}, and ${max(self.left_usd, 0):.6f} is left. "
                    "Run the same command when the budget allows, or raise it, and it carries on."
                )
            await asyncio.sleep(_COMMIT_WITHIN_S)  # open calls usually settle for less than they reserved

    async def keep(self) -> None:
        """Commit in groups until cancelled: soon after a change, and before the credit runs out."""
        while True:
            await self._changed.wait()
            with suppress(TimeoutError):
                async with asyncio.timeout(_COMMIT_WITHIN_S):
                    await self._is_low.wait()
            await self.commit()

    async def commit(self, *, is_last: bool = False) -> None:
        """Store all that has been added so far. A caller that is cancelled does not undo it."""
        task = asyncio.create_task(self._commit(is_last))
        # If its caller is gone, a failure is left to the next commit to report. A shield would log a traceback.
        task.add_done_callback(lambda done: done.cancelled() or done.exception())
        await asyncio.wait([task])
        task.result()

    async def _commit(self, is_last: bool) -> None:
        async with self._turn:
            self._changed.clear()
            self._unwritten.append((self.records, self.lines))
            self.records, self.lines = defaultdict(list), defaultdict(Line)
            # The block stays within the calls in flight, so a kill wastes at most twice as many as those.
            block = max(self._peak_calls, 1)
            self._peak_calls = self._open_calls
            block_usd = max(self._next_usd, self._open_usd / max(self._open_calls, 1)) * block
            calls_at_hand = self._spare_calls = min(self._spare_calls, block)
            usd_at_hand = self._spare_usd = min(self._spare_usd, block_usd)
            taken_usd, wanted_usd = self._open_usd + usd_at_hand, self._open_usd + block_usd
            hold = None if is_last else Line(requests=self._open_calls + block, charged_usd=wanted_usd)
            await asyncio.get_running_loop().run_in_executor(self._thread, self._write, hold, taken_usd)
            self._unwritten.clear()
            if hold is not None:
                self._is_short = hold.charged_usd < wanted_usd
                self._is_low.clear()
                self._spare_calls += block - calls_at_hand
                self._spare_usd += (hold.charged_usd - taken_usd) if self._is_short else (block_usd - usd_at_hand)

    def _write(self, hold: Line | None, taken_usd: float) -> None:
        """Runs on the store's thread. Cuts `hold` down to what the caps leave, but never below `taken_usd`."""
        db, name, run = self._db, self._job.name, self._run
        with transaction(db):
            for records, lines in self._unwritten:
                save_answers(db, run, records)
                ledger.add_lines(db, name, run, self._price, lines)
            ledger.release_hold(db, name, run, since_day=self._first_day)
            if hold is not None:
                if self._caps:
                    used = ledger.budget_used(db, name, run)
                    self.left_usd, self._tightest_cap = min((cap - used[key], key) for key, cap in self._caps.items())
                hold.charged_usd = max(taken_usd, min(hold.charged_usd, self.left_usd))
                ledger.add_lines(db, name, run, self._price, {self._hold: hold})
