"""Labeling a run's rows: a packed job's first audit, a pass over the rows, and another after a retraction."""

import asyncio
import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa

from pipeline.engine.calls.buyer import Buyer
from pipeline.engine.calls.queue import WorkQueue
from pipeline.engine.calls.work import Work
from pipeline.engine.packing.audit import Audit
from pipeline.engine.packing.packer import Packer
from pipeline.engine.packing.recheck import Recheck
from pipeline.engine.packing.trial import SAMPLE_ROWS, Trial, draw_sample
from pipeline.engine.prepare import Prepared
from pipeline.engine.rows.answers import RunNumbers
from pipeline.engine.rows.labels import Labeler
from pipeline.engine.rows.open_work import OpenWork, WorkMaker
from pipeline.engine.rows.stream import Stream, Threads
from pipeline.engine.rows.usage import EarlierUsage
from pipeline.engine.tasks import Tasks
from pipeline.providers.base import Provider
from pipeline.questions import Flags
from pipeline.tables.sources import Chunk

log = logging.getLogger(__name__)


class Labeling:
    def __init__(self, prepared: Prepared, provider: Provider, runs: RunNumbers, tasks: Tasks) -> None:
        job, options, sizes, forms = prepared.job, prepared.options, prepared.sizes, prepared.forms
        self._prepared, self._runs, self._tasks = prepared, runs, tasks
        is_packed = job.packing.layout != "none" and provider.can_pack and not options.offline
        packer = Packer(job.packing, job.limits, provider, sizes) if is_packed else None
        self.buyer = Buyer(
            job,
            provider,
            sizes,
            forms,
            WorkQueue(sizes) if packer is None else packer,
            prepared.store,
            tasks,
            options.clock,
            run=runs.this,
            is_refresh=options.refresh,
            rows=prepared.source.rows_estimate or 0,
        )
        self.audit: Audit | None = None
        self._trial: Trial | None = None
        self._earlier_usage: EarlierUsage | None = None
        if packer is not None:
            self.buyer.settlement.reviewer = self.audit = Audit(job.packing, packer, forms, sizes, Recheck(job))
            self._trial = Trial(job.packing, provider, sizes, packer, self.audit, self.buyer, options.clock)
            self._earlier_usage = EarlierUsage()
        self.lookup = prepared.lookup(runs)
        self._maker = WorkMaker(provider, sizes, forms)
        self._open_work = OpenWork(self._maker, forms)
        self._labeler = Labeler(job, prepared.label_schema, forms, prepared.follow_ups, runs)
        self._threads = Threads(ThreadPoolExecutor(1, "reader"), ThreadPoolExecutor(1, "writer"))
        self._retracted_from_store: set[str] = set()
        self._retracting: asyncio.Task[None] | None = None
        self.stream = self._new_stream()

    def _new_stream(self) -> Stream:
        return Stream(
            self._open_work,
            self.buyer,
            self._labeler,
            self._tasks,
            self._threads,
            is_offline=self._prepared.options.offline,
            earlier_usage=self._earlier_usage,
        )

    async def run(self) -> None:
        """Returns once every row is written. Raises BudgetReached if some had to be left pending."""
        await self.buyer.start()
        if self._trial is not None and self.audit is not None:
            await self._try_packing(self._trial)
            await self._retract_from_store(self.audit.distrusted)  # what a stopped run of this job had packed
            self._retracting = self._tasks.start(self._retract_at_once(self.audit))
        await self._pass_over_rows()
        if self.audit is not None:
            self.audit.end_bulk()
            if self.audit.retracted:
                await self._label_again(self.audit)
        if shortfall := self.buyer.reservations.shortfall:
            raise shortfall

    async def _try_packing(self, trial: Trial) -> None:
        self._prepared.source.will_reread()
        loop = asyncio.get_running_loop()
        sample = await loop.run_in_executor(self._threads.reader, draw_sample, self._work_below, SAMPLE_ROWS)

        def submit(work: Sequence[Work]) -> None:
            self._open_work.adopt(work)
            self.buyer.submit(work)

        await trial.run(sample, submit)
        self._tasks.start(trial.time_the_bulk())

    def _work_below(self, ceiling: Callable[[], bytes | None]) -> Iterator[list[Work]]:
        for opened in self.lookup.read(self._prepared.source):
            lacking = opened.lacking()
            if highest := ceiling():
                digests = opened.batch.digests
                lacking &= np.fromiter(map(highest.__gt__, digests), bool, len(digests))[:, None]
            for names, slots in self._maker.groups(lacking):
                yield self._maker.make(opened, names, slots)

    async def _pass_over_rows(self, *, is_again: bool = False) -> None:
        def write(chunk: Chunk, labels: pa.RecordBatch, is_new: Flags) -> None:
            is_doomed = not is_again and self.audit is not None and bool(self.audit.retracted)
            if not is_doomed:
                self._prepared.output.write(chunk, labels, is_new)

        await self.stream.run(self.lookup.read(self._prepared.source), write)

    async def _label_again(self, audit: Audit) -> None:
        log.info("Labeling the rows again, without the packed answers that were retracted")
        assert self._retracting is not None and self._earlier_usage is not None
        self._retracting.cancel()
        audit.give_up("packed answers were retracted")
        await self._retract(audit)
        self._earlier_usage.rewind()
        self.stream = self._new_stream()
        await self._pass_over_rows(is_again=True)

    async def _retract_at_once(self, audit: Audit) -> None:
        """Should the run be killed before its end, the next one must not publish what this one found wrong."""
        while True:
            await audit.has_new_proof.wait()
            audit.has_new_proof.clear()
            await self._retract(audit)

    async def _retract(self, audit: Audit) -> None:
        """From the output, whose published partitions become due again, and from the store."""
        names = set(audit.distrusted)  # no packed answer to these is added from here on
        await asyncio.get_running_loop().run_in_executor(self._threads.writer, self._prepared.output.restart)
        await self.buyer.writer.commit()
        await self._retract_from_store(names)

    async def _retract_from_store(self, names: set[str]) -> None:
        """These questions' packed answers must all have been committed."""
        if names <= self._retracted_from_store:
            return
        job = self._prepared.job
        keys = {self._prepared.forms.keys[name] for name in names}
        await self._prepared.store.retract(job.name, self._runs.this, keys, job.packing.request_layout)
        self._retracted_from_store |= names

    async def wind_down(self) -> None:
        """Once the run's tasks have ended, however they did: store all that was paid for."""
        self.lookup.is_closed = True
        self.buyer.spend.enter_reuse(self.stream.reused_usd)
        try:
            await self.buyer.wind_down()
            if self.audit is not None and not self.audit.distrusted <= self._retracted_from_store:
                self._prepared.output.restart()
                await self._retract_from_store(self.audit.distrusted)
        finally:
            for thread in self._threads:
                thread.shutdown(cancel_futures=True)
            if self._earlier_usage is not None:
                self._earlier_usage.close()
