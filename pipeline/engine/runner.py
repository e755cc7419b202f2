"""One run, from opening what it needs to publishing its output or saying why it stopped."""

import asyncio
import sqlite3
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, closing, suppress
from dataclasses import dataclass
from time import monotonic, process_time
from typing import Any

from msgspec import json

from pipeline.engine.asker import Asker
from pipeline.engine.audit import Audit
from pipeline.engine.billing import Billing
from pipeline.engine.books import Books
from pipeline.engine.caller import Caller
from pipeline.engine.drift import describe_changes
from pipeline.engine.flow import Flow
from pipeline.engine.health import Health
from pipeline.engine.packs import Packs
from pipeline.engine.pages import Corrections, Pages, scope_of
from pipeline.engine.sizes import Sizes
from pipeline.engine.summary import Progress, Summary
from pipeline.engine.turns import Turn
from pipeline.errors import JobError, RunStopped, require_extra
from pipeline.job.schema import Job
from pipeline.providers.base import Provider
from pipeline.providers.registry import build_provider
from pipeline.store import runs
from pipeline.store.database import open_store, store_file, store_trouble
from pipeline.tables.labels.corrections import read_corrections
from pipeline.tables.sinks import Sink
from pipeline.tables.sources import Source

LANDING_S = 5.0
_TICK_S = 0.2
_FAILURES_ALWAYS_ALLOWED = 10


@dataclass(frozen=True, kw_only=True)
class Options:
    kind: runs.Kind = "run"
    offline: bool = False
    refresh: bool = False
    table: str = ""
    """Tells one table in memory from another, so that a stopped refresh resumes only for its own."""
    on_progress: Callable[[Progress], None] | None = None
    cluster: Any = None
    """A scheduler's address or a `distributed.Client`, in place of the job's `cluster`."""


async def label_rows(job: Job, source: Source, sink: Sink, options: Options) -> Summary:
    """Label the source into the sink. Raises JobError, or RunStopped with the summary so far.

    Cancelling it lets the calls in flight land, briefly, and stores them.
    """
    if options.offline and options.refresh:
        raise JobError("`refresh` asks everything again and `offline` asks nothing. Choose one.")
    provider = build_provider(job)
    corrections = read_corrections(job)
    if (cluster := options.cluster or job.cluster) and not options.offline:
        require_extra("cluster", "distributed")
        from pipeline.engine.cluster import Cluster

        provider = Cluster(job, provider, cluster)
    file = store_file(job.store)
    async with AsyncExitStack() as stack:
        if not options.offline:
            await provider.open()
            stack.push_async_callback(provider.close)
        summary = Summary(job=job.name, store=str(file.parent), created_store=not file.exists())
        # Look-ups have a connection of their own, so that they never wait for a commit.
        db, lookups = stack.enter_context(open_store(file)), stack.enter_context(open_store(file))
        store_thread = stack.enter_context(ThreadPoolExecutor(1, "store"))
        run = _Run(job, source, options, provider, summary, db, lookups, store_thread)
        with closing(run.flow):
            return await run.complete(sink, corrections)


class _Run:
    def __init__(
        self,
        job: Job,
        source: Source,
        options: Options,
        provider: Provider,
        summary: Summary,
        db: sqlite3.Connection,
        lookups: sqlite3.Connection,
        store_thread: ThreadPoolExecutor,
    ) -> None:
        self._job, self._source, self._options, self._summary, self._db = job, source, options, summary, db
        self._started, self._started_cpu = monotonic(), process_time()
        self._is_local = bool(provider.batch_rows)
        self._refreshed = runs.refresh_target(options.kind, options.table or job.output.path)
        price, sizes = provider.usd_per_million_input_tokens, Sizes(job.distinct_questions)
        run = summary.run = runs.start_run(db, job, options.kind)
        first_run = runs.begin_refresh(db, job.name, self._refreshed, run) if options.refresh else 0
        summary.resumed_refresh = 0 < first_run < run

        self._books = Books(db, store_thread, job, run, model=provider.model, price=price)
        self._health = Health(tolerable_failures=job.max_failed_share * (source.rows_estimate or 0))
        self._turn, self._scope = Turn(), scope_of(job, provider)
        billing = Billing(job, provider, self._scope, sizes, self._books, summary, is_refresh=options.refresh)
        self._caller = Caller(job, provider, self._books, billing, self._health, summary)
        self._asker = Asker(self._caller, billing, self._health, sizes)
        packs = Packs(job, job.packing.layout, provider, sizes)
        self._audit = None if packs.layout == "none" or options.offline else Audit(job, provider, sizes, packs)
        self._asker.on_reply = self._audit.note if self._audit else None
        pages = Pages(job, provider, lookups, run=run, first_run=first_run)
        self.flow = Flow(source, pages, packs, None if options.offline else self._asker, self._books, summary)

    async def complete(self, sink: Sink, corrections: Corrections) -> Summary:
        summary = self._summary
        try:
            with self._turn:
                await self._label(sink, corrections)
            self._check_enough_labeled()
            summary.output = sink.publish(beside="partial" if summary.pending else None)
        except sqlite3.Error as error:
            raise self._stopped(store_trouble(store_file(self._job.store), error)) from None
        except BaseException as error:
            self._stopped(error)
            raise
        self._record("pending" if summary.pending else "failed_rows" if summary.failed else "complete")
        return summary

    async def _label(self, sink: Sink, corrections: Corrections) -> None:
        stages = [self._start(self._feed()), self._start(self._books.keep()), self._start(self._watch())]
        stages.append(self._start(self.flow.drain(sink, corrections), is_last=True))
        try:
            if error := await asyncio.shield(self._caller.stopped):
                raise error
        finally:
            self._caller.stop(None)
            try:
                deadline = monotonic() + (0 if self._is_local else LANDING_S)
                while self._caller.in_flight and monotonic() < deadline:
                    await asyncio.sleep(0.01)
            finally:
                for task in (tasks := [*stages, *self._asker.tasks]):
                    task.cancel()
                await asyncio.wait(tasks)
                await self._books.commit(is_last=True)

    def _start(self, stage: Coroutine[Any, Any, None], *, is_last: bool = False) -> asyncio.Task[None]:
        def ended(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and (task.exception() or is_last):
                self._caller.stop(task.exception())

        task = asyncio.create_task(stage)
        task.add_done_callback(ended)
        return task

    async def _feed(self) -> None:
        if self._options.kind == "run" and not self._options.offline:
            await self._turn.take(self._job, self._scope, store_file(self._job.store))
        if self._audit:
            await self.flow.audit_first(self._audit)
            if self._caller.pacer.limit.is_known and not self._audit.summary.unpacked_because:
                self._caller.start_over(window=2)  # what lone rows showed of the limit does not hold for packs
        await self.flow.feed(self._audit)

    async def _watch(self) -> None:
        minutes = self._job.limits.max_minutes
        while True:
            self._report()
            await asyncio.sleep(_TICK_S)
            self._health.check(monotonic())
            if minutes and monotonic() - self._started > 60 * minutes:
                raise RunStopped(
                    f"Out of time after `limits.max_minutes` of {minutes:g}. Run the same command to go on."
                )

    def _report(self) -> None:
        if self._options.on_progress:
            trouble = str(self._health.last_fault) if self._health.last_fault else None
            trouble = "another run that asks the same of this input" if self._turn.is_waiting else trouble
            self._options.on_progress(Progress(self._summary, self.flow.rows_done, self._source.rows_estimate, trouble))

    def _check_enough_labeled(self) -> None:
        summary, share = self._summary, self._job.max_failed_share
        if summary.pending or not summary.rows:
            return
        if summary.empty == summary.rows:
            raise RunStopped("Every row's state is empty, so the output was not replaced. Check `state` and the input.")
        if not summary.ok or summary.failed > max(_FAILURES_ALWAYS_ALLOWED, share * (summary.rows - summary.empty)):
            commonest = summary.first_errors[max(summary.failures, key=summary.failures.__getitem__)]
            raise RunStopped(
                f"{summary.failed:,} of {summary.rows - summary.empty:,} rows failed, so the output was not replaced. "
                f"Mend the cause ({commonest}){' or raise `max_failed_share`' if summary.ok else ''}."
            )

    def _stopped(self, error: BaseException) -> BaseException:
        self._summary.message = str(error) or None
        if isinstance(error, RunStopped):
            error.summary = self._summary
        self._record(
            "interrupted" if isinstance(error, asyncio.CancelledError) else getattr(error, "outcome", "stopped")
        )
        return error

    def _record(self, outcome: str) -> None:
        summary, name = self._summary, self._job.name
        summary.outcome, summary.seconds = outcome, monotonic() - self._started
        summary.skipped_lines, summary.bound_by = self._source.skipped_lines, self._bound_by()
        summary.packing = self._audit.conclude(summary.cost_usd) if self._audit else None
        if summary.unknown_calls and not summary.input_tokens and not summary.cost_usd:
            summary.cost_usd = None
        # Answers and spend are in the store already; failing to add this note must not change how the run ended.
        with suppress(sqlite3.Error):
            if outcome in {"complete", "failed_rows"}:
                for last in runs.finished_runs(self._db, name, limit=1 if self._options.kind == "run" else 0):
                    summary.changes = describe_changes(json.decode(last.summary, type=Summary), summary)
                runs.end_refresh(self._db, name, self._refreshed, is_done=self._options.refresh)
            runs.end_run(self._db, summary.run, outcome, json.encode(summary))
        self._report()

    def _bound_by(self) -> str:
        seconds, waited_s = self._summary.seconds, self._caller.waited_s
        cause = max(waited_s, key=waited_s.__getitem__, default="latency")
        cause = cause if waited_s[cause] > seconds / 4 else "latency"
        is_busy = self._is_local or process_time() - self._started_cpu > 0.75 * seconds
        is_limit = cause != "latency" and waited_s[cause] > seconds / 2
        return "machine" if not self._summary.requests or (is_busy and not is_limit) else cause
