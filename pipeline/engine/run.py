"""One run, from opening its provider to publishing its output or saying why it stopped."""

import asyncio
import logging
from collections.abc import Coroutine
from contextlib import AsyncExitStack, suppress
from math import inf
from time import process_time
from typing import Any

from msgspec import json, to_builtins

from pipeline.engine.calls.buyer import LANDING_S
from pipeline.engine.labeling import Labeling
from pipeline.engine.prepare import Options, Prepared
from pipeline.engine.rows.answers import RunNumbers
from pipeline.engine.run_lock import QuestionLocks
from pipeline.engine.summarizing import summarize
from pipeline.engine.summary import Progress, Summary
from pipeline.engine.sync import EngineThread
from pipeline.engine.tasks import Tasks
from pipeline.errors import Interrupted, RunStopped, require_extra
from pipeline.job.schema import Job
from pipeline.providers.base import Provider
from pipeline.store import RunStart

_TICK_S = 0.2
_STORE_PATIENCE_S = LANDING_S + 1

log = logging.getLogger(__name__)


def run_job(job: Job, options: Options) -> Summary:
    """Label the job's rows. Raises JobError, or RunStopped with the summary so far.

    A signal's exception lets the calls in flight land, briefly, and stores them.
    """
    with Prepared(job, options, is_run=True) as prepared:
        run = Run(prepared)
        try:
            return EngineThread(run.complete(), on_cancel=run.hurry).wait()
        except Interrupted as interruption:
            interruption.summary, interruption.trouble = run.last_summary, run.store_trouble or ""
            raise


async def run_job_async(job: Job, options: Options) -> Summary:
    """The same, without ever blocking the caller's loop. Cancelling it is like a signal."""
    runs: list[Run] = []

    async def prepare_and_run() -> Summary:
        with Prepared(job, options, is_run=True) as prepared:
            runs.append(Run(prepared))
            return await runs[0].complete()

    def hurry() -> None:
        for run in runs:
            run.hurry()

    return await EngineThread(prepare_and_run(), on_cancel=hurry).wait_async()


class Run:
    def __init__(self, prepared: Prepared) -> None:
        self.last_summary: Summary | None = None
        self.store_trouble: str | None = None
        """Why the store could not take the run's last writes."""
        self._prepared, self._job, self._options = prepared, prepared.job, prepared.options
        self._store, self._output, self._clock = prepared.store, prepared.output, prepared.options.clock
        self._started_cpu = process_time()
        self._locks = QuestionLocks(self._store, self._clock)
        self._start: RunStart | None = None
        self._labeling: Labeling | None = None

    def hurry(self) -> None:
        """From any thread: the run is to end soon, even if another process keeps the store locked."""
        self._store.give_up_waiting(_STORE_PATIENCE_S)

    async def complete(self) -> Summary:
        async with AsyncExitStack() as stack:
            provider = self._provider()
            if not self._options.offline:
                await provider.open()
                stack.push_async_callback(provider.close)
            try:
                await self._label(provider)
                self._output.publish()
            except BaseException as error:
                self._output.stopped()
                if self.store_trouble is None:
                    self._output.record_spend()
                summary = await self._end(*_outcome_of(error))
                if isinstance(error, RunStopped):
                    error.summary = summary
                raise
            facts = self._output.facts()
            outcome = "pending" if facts["pending"] else "failed_rows" if facts["failed"] else "complete"
            return await self._end(outcome, None)

    def _provider(self) -> Provider:
        cluster = self._options.cluster or self._job.cluster
        if not cluster or self._options.offline:
            return self._prepared.provider
        require_extra("cluster", "distributed")
        from pipeline.engine.cluster.driver import Cluster

        return Cluster(self._job, self._prepared.provider, self._prepared.examples, cluster)

    async def _label(self, provider: Provider) -> None:
        tasks = Tasks()
        tasks.start(self._watch())
        try:
            await tasks.run(self._begin_and_label(provider, tasks))
        except BaseException as error:
            await self._wind_down_after(error)
            raise
        assert self._labeling is not None
        await self._labeling.wind_down()

    async def _begin_and_label(self, provider: Provider, tasks: Tasks) -> None:
        job, options, prepared = self._job, self._options, self._prepared
        self._start = start = await self._store.start_run(
            job,
            options.kind,
            provider=job.provider.name,
            refresh_target=prepared.refresh_target,
            refresh=options.refresh,
        )
        log.info("Run %d of %r began, on the store %s", start.id, job.name, self._store.location)
        self._output.last_summary = start.last_summary
        self._output.store_mark = lambda: to_builtins(self._store.mark(job.name))
        if not options.offline:
            await self._locks.take(prepared.input_identity, prepared.forms)
        runs = RunNumbers(start.id, start.first_run, start.last_published_run)
        self._labeling = Labeling(prepared, provider, runs, tasks)
        await self._labeling.run()

    async def _wind_down_after(self, error: BaseException) -> None:
        """If the store fails as well, the message says both."""
        try:
            if self._labeling is not None:
                await self._labeling.wind_down()
        except RunStopped as trouble:
            self.store_trouble = str(trouble)
        if self.store_trouble is None and (lock := self._store.waiting_for):
            self.store_trouble = f"The run was waiting for {lock}."
        if self.store_trouble and isinstance(error, RunStopped) and str(error) != self.store_trouble:
            raise RunStopped(f"{error} {self.store_trouble}") from None

    async def _watch(self) -> None:
        minutes = self._job.limits.max_minutes
        while self._clock.now() - self._prepared.started < 60 * (minutes or inf):
            if self._options.on_progress is not None:
                self._report(self._summary("running", None))
            await self._clock.sleep(_TICK_S)
        self.hurry()
        raise RunStopped(f"Out of time after `limits.max_minutes` of {minutes:g}. Run the same command to go on.")

    async def _end(self, outcome: str, message: str | None) -> Summary:
        summary = self._summary(outcome, message)
        log.info("The run ended as %s, after %d requests", outcome, summary.requests)
        if self._start is not None and self.store_trouble is None:
            is_refresh_done = self._options.refresh and outcome in {"complete", "failed_rows"}
            # Answers and spend are in the store already; failing to add this note must not change how the run ended.
            with suppress(RunStopped):
                await _uninterrupted(self._store.end_run(summary.run, outcome, json.encode(summary), is_refresh_done))
        self.last_summary = summary
        self._report(summary)
        return summary

    def _report(self, summary: Summary) -> None:
        if self._options.on_progress is None:
            return
        rows_done, fault = 0, None
        if self._labeling is not None:
            rows_done, fault = self._labeling.stream.rows_done, self._labeling.buyer.admission.breaker.last_fault
        trouble = self._store.waiting_for or (None if fault is None else str(fault))
        if self._locks.is_waiting:
            trouble = "another run that asks the same of this input"
        self._options.on_progress(Progress(summary, rows_done, self._prepared.source.rows_estimate, trouble))

    def _summary(self, outcome: str, message: str | None) -> Summary:
        return summarize(
            self._prepared, self._start, self._labeling, outcome, message, process_time() - self._started_cpu
        )


def _outcome_of(error: BaseException) -> tuple[str, str]:
    if isinstance(error, asyncio.CancelledError):
        return Interrupted.outcome, str(Interrupted(0))
    return getattr(error, "outcome", "stopped"), str(error) or repr(error)


async def _uninterrupted(work: Coroutine[Any, Any, None]) -> None:
    """A cancellation that comes now is too late to change the outcome."""
    task = asyncio.create_task(work)
    while not task.done():
        with suppress(asyncio.CancelledError):
            await asyncio.wait([task])
    task.result()
