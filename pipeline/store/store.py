"""`Store`: its two connections, its thread and its locks."""

import asyncio
import time
from collections.abc import Callable, Iterator, Sequence, Set
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from datetime import date, timedelta
from itertools import islice
from secrets import token_hex
from threading import Event, Thread
from typing import Self

from pipeline.clock import Clock
from pipeline.errors import JobError, RunStopped
from pipeline.job.schema import Job
from pipeline.store import allowances, batches, damage, forms, ledger, marks, runs, sums, upkeep
from pipeline.store.answers import Form
from pipeline.store.commits import Commit, Grant, RunWriter
from pipeline.store.dialects.base import Connection, Database, Row
from pipeline.store.dialects.sqlite import empty_store
from pipeline.store.finder import Finder
from pipeline.store.location import StoreLocation, database_at
from pipeline.store.session import Patience, Session, persist

_OPEN_WITHIN_S = 10.0
_WATCH_EVERY_S = 0.25
_COPIED_AT_ONCE = 5000
_SYSTEM_CLOCK = Clock()


class Store:
    """Async methods work on the store's own thread. The others block, and any thread may call them.

    Every method raises RunStopped, and never a driver's error, if the store cannot be used.
    """

    def __init__(self, database: Database, db: Connection | None, clock: Clock, *, read_only: bool) -> None:
        self.location = database.location
        """The folder or URL, without any password."""
        self.was_created = database.was_created
        self.is_remote = database.is_remote
        self.exists = db is not None
        self.read_only = read_only
        self._clock = clock
        self._patience = Patience()
        self._writer = Session(database, self._patience, db or empty_store())
        # Reads have a connection of their own, so that they never wait for a commit.
        self._reader = self._writer if read_only else Session(database, self._patience)
        self._thread = ThreadPoolExecutor(1, "store")
        self._run_writers: dict[int, RunWriter] = {}
        self._refresh_targets: dict[int, str] = {}
        self._closed = Event()
        if database.is_remote:
            Thread(target=self._watch, name="store-watch", daemon=True).start()

    @classmethod
    def open(cls, location: StoreLocation, clock: Clock = _SYSTEM_CLOCK, read_only: bool = False) -> Self:
        """Blocks for about ten seconds at most. Read-only, it creates nothing, and a missing store is an empty one."""
        database = database_at(location, read_only=read_only)
        deadline = time.monotonic() + _OPEN_WITHIN_S
        db = persist(database, database.open, give_up=lambda _: time.monotonic() > deadline)
        return cls(database, db, clock, read_only=read_only)

    @classmethod
    def open_existing(cls, location: StoreLocation, clock: Clock = _SYSTEM_CLOCK, read_only: bool = True) -> Self:
        """For commands that have nothing to say without a store."""
        store = cls.open(location, clock, read_only=True)
        if not store.exists:
            store.close()
            raise JobError(f"There is no store in {store.location}. Run a job first, or name the store with --store.")
        if read_only:
            return store
        store.close()
        return cls.open(location, clock)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.give_up_waiting(0)
        self._thread.shutdown()
        self._reader.close()
        self._writer.close()
        self._closed.set()

    # Waiting

    def give_up_waiting(self, within_s: float) -> None:
        """Bound every wait for a lock or a server, now and later. One that starts too late gets two seconds."""
        self._patience.give_up(within_s)

    @property
    def waiting_for(self) -> str | None:
        """The lock or server that the store is waiting for, or last gave up on."""
        return self._writer.waiting_for or self._reader.waiting_for

    def _watch(self) -> None:
        while not self._closed.wait(_WATCH_EVERY_S):
            self._writer.interrupt_if_overdue()
            self._reader.interrupt_if_overdue()

    async def _on_thread[Result](self, work: Callable[[], Result]) -> Result:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)

    async def _write[Result](self, work: Callable[[Connection], Result]) -> Result:
        return await self._on_thread(lambda: self._writer.run(work))

    # A run

    async def start_run(
        self, job: Job, kind: runs.Kind, *, provider: str, refresh_target: str, refresh: bool
    ) -> runs.RunStart:
        now, token = self._clock.utc(), token_hex(16)
        await self._write(batches.index_leftovers)
        start = await self._write(
            lambda db: runs.start_run(
                db, job, kind, now, token=token, provider=provider, target=refresh_target, refresh=refresh
            )
        )
        # A day early, in case the clock is set back during the run.
        self._run_writers[start.id] = RunWriter(job.name, start.id, job.budget.caps, now.date() - timedelta(days=1))
        self._refresh_targets[start.id] = refresh_target
        return start

    def finder(self, accepts: Callable[[Form], bool], first_run: int = 0) -> Finder:
        return Finder(self._reader, accepts, first_run)

    async def commit(self, run: int, commit: Commit) -> Grant:
        """If it raises, send its content again with the next commit; nothing is entered twice.

        If it returns, the run still has its locks.
        """
        return await self._on_thread(lambda: self._commit(self._run_writers[run], commit))

    def _commit(self, writer: RunWriter, commit: Commit) -> Grant:
        grant = self._writer.run(lambda db: writer.write(db, commit, self.today()))
        self._require_locks()
        writer.confirm()
        return grant

    async def retract(self, job: str, run: int, keys: Set[str], layout: str) -> None:
        """Withdraw these questions' answers in this layout, as far as the job has bought and not published them."""

        def withdraw(db: Connection) -> None:
            self._run_writers[run].flush(db)
            forms.retract(db, runs.unpublished_runs(db, job, run), keys, layout)

        await self._write(withdraw)

    async def end_run(self, run: int, outcome: str, summary_json: str | bytes, refresh_done: bool) -> None:
        summary = summary_json.decode() if isinstance(summary_json, bytes) else summary_json
        refreshed = self._refresh_targets[run] if refresh_done else None
        await self._write(lambda db: runs.end_run(db, run, outcome, summary, refreshed=refreshed))

    # Locks

    async def try_lock(self, name: str) -> bool:
        """Hold a lock among all who use this store, until `unlock`, `close` or death. False if another has it."""
        return await self._on_thread(lambda: self._writer.try_lock(name))

    async def unlock(self, name: str) -> None:
        await self._on_thread(lambda: self._writer.unlock(name))

    def confirm_locks(self) -> None:
        """Raise unless every lock is still held. A server that restarts forgets them, and they are taken again."""
        self._writer.run(lambda db: db.query("SELECT 1"))
        self._require_locks()

    def _require_locks(self) -> None:
        if self._writer.has_lost_a_lock:
            raise RunStopped(
                f"The connection to the store {self.location} was lost, and another run took this run's lock "
                "meanwhile. What was paid for is stored. Run the same command once that run has ended."
            )

    # Spend and history

    def today(self) -> date:
        return self._clock.utc().date()

    def snapshot(self) -> AbstractContextManager[None]:
        """All that this thread reads inside the block is of one moment."""
        return self._reader.snapshot()

    def budget_used(self, job: str, run: int | None) -> dict[str, float]:
        """Dollars that count against each cap now, by the cap's key."""
        return self._reader.run(lambda db: ledger.used_by_cap(db, job, run, self.today()))

    def stopped_refresh(self, job: str, target: str) -> int | None:
        """The run that a refresh would carry on from."""
        return self._reader.run(lambda db: runs.resumable_refresh(db, job, target, self._clock.utc()))

    def list_runs(
        self,
        job: str | None = None,
        *,
        kind: runs.Kind | None = None,
        published: bool = False,
        limit: int | None = None,
    ) -> list[runs.PastRun]:
        """Newest first. With `published`, only those that replaced their output."""
        return self._reader.run(lambda db: runs.list_runs(db, job, kind=kind, published=published, limit=limit))

    def job_names(self) -> list[str]:
        return self._reader.run(sums.job_names)

    def sum_ledger(self, by: Sequence[str], scope: sums.Scope) -> list[sums.Spend]:
        """A line for each group, in order. With nothing in `by`, the one total, unless nothing was spent."""
        return self._reader.run(lambda db: sums.sum_ledger(db, by, scope))

    def list_allowances(self, job: str | None, caps: dict[str, float] | None = None) -> list[allowances.Allowance]:
        """For one job or all. Unless `caps` are given, they are those of each job's latest run."""
        return self._reader.run(lambda db: allowances.read_allowances(db, job, caps, self.today()))

    def projected_month_usd(self, job: str) -> float:
        return self._reader.run(lambda db: allowances.project_month(db, job, self.today()))

    def tag_names(self, scope: sums.Scope) -> list[str]:
        return self._reader.run(lambda db: sums.tag_names(db, scope))

    # The mark that outputs record

    def mark(self, job: str) -> marks.StoreMark:
        """An output asks for it just before it publishes, so this also confirms the locks."""
        self.confirm_locks()
        return self._reader.run(lambda db: marks.read_mark(db, job, self.today()))

    def compare_mark(self, job: str, mark: marks.StoreMark) -> marks.Mismatch | None:
        return self._reader.run(lambda db: marks.compare(db, job, mark))

    def carry_over(self, job: str, mark: marks.StoreMark) -> None:
        self._writer.run(lambda db: marks.carry_over(db, job, mark))

    # Upkeep

    def describe(self) -> upkeep.StoreInfo:
        return self._reader.run(lambda db: upkeep.describe(db, self.location), is_long=True)

    def check(self) -> None:
        """Read all of the store. Raises StoreDamaged with what is wrong."""
        with self.snapshot():
            self._reader.run(damage.check)

    def prune(self, older_than_days: float) -> upkeep.Pruning:
        """Drop the answers of runs that started longer ago than this. A read-only store only counts them."""
        cutoff = self._clock.utc() - timedelta(older_than_days)
        return self._writer.run(lambda db: upkeep.prune(db, cutoff, dry_run=self.read_only), is_long=True)

    def copy_from(self, source: Store) -> None:
        """Become a copy of `source` as it is at one moment. Raises JobError if this store holds anything."""
        with source.snapshot():
            self._writer.run(lambda db: upkeep.replace_contents(db, self.location, source._stream), is_long=True)

    def _stream(self, sql: str) -> Iterator[Row]:
        """Each batch is read through the session, so that an error names this store and not the one written to."""
        rows = self._reader.run(lambda db: db.stream(sql))
        while batch := self._reader.run(lambda _: list(islice(rows, _COPIED_AT_ONCE))):
            yield from batch
