"""Rows from the source to the output, in order, through a bounded window of open batches."""

import asyncio
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from math import inf
from typing import NamedTuple

import pyarrow as pa

from pipeline.engine.calls.buyer import Buyer
from pipeline.engine.calls.work import all_finished
from pipeline.engine.rows.labels import Labeled, Labeler, Status
from pipeline.engine.rows.lookup import OpenBatch
from pipeline.engine.rows.open_work import OpenWork, Wave
from pipeline.engine.rows.usage import EarlierUsage, claim_usage
from pipeline.engine.tasks import Tasks
from pipeline.questions import Flags, Numbers
from pipeline.tables.sources import Chunk

_WINDOW_BYTES = 32 << 20
_WORK_BYTES = 800

type Write = Callable[[Chunk, pa.RecordBatch, Flags], None]


class Threads(NamedTuple):
    reader: ThreadPoolExecutor
    writer: ThreadPoolExecutor


class _Waiting(NamedTuple):
    opened: OpenBatch
    answered: asyncio.Task[None] | None
    weight_bytes: int


class Stream:
    """One pass over the rows. Offline, they get only what the store has."""

    def __init__(
        self,
        open_work: OpenWork,
        buyer: Buyer,
        labeler: Labeler,
        tasks: Tasks,
        threads: Threads,
        *,
        is_offline: bool,
        earlier_usage: EarlierUsage | None,
    ) -> None:
        self.rows_read = self.reused_rows = 0
        self.reused_usd: defaultdict[tuple[str, str], float] = defaultdict(float)
        self.has_read_all = False
        self._open_work, self._buyer, self._labeler, self._tasks = open_work, buyer, labeler, tasks
        self._threads, self._is_offline, self._earlier_usage = threads, is_offline, earlier_usage
        self._window: deque[_Waiting] = deque()
        self._has_room, self._has_batches = asyncio.Event(), asyncio.Event()
        self._batches_read = 0

    @property
    def rows_done(self) -> int:
        unfinished = sum([1 for each in self._window for work in each.opened.work.values() if work.questions])
        return self.rows_read - unfinished

    def count_unwritten(self) -> Counter[Status]:
        """How the rows stand that were read and not written, for a run that stops."""
        counts: Counter[Status] = Counter()
        for waiting in self._window:
            waiting.opened.answers.take_purchases(waiting.opened.work)
            counts.update(map(Status, self._labeler.outcomes(waiting.opened).statuses.tolist()))
        return counts

    async def run(self, batches: Iterator[OpenBatch], write: Write) -> None:
        """Returns when all that was read is written: every row, unless the budget ran out."""
        feeding = self._tasks.start(self._feed(batches))
        feeding.add_done_callback(lambda _: self._has_batches.set())
        written = 0
        while self._window or not feeding.done():
            if not self._window:
                self._has_batches.clear()
                await self._has_batches.wait()
                continue
            await self._write_first(write)
            written += 1
            self._open_work.release(written)
        feeding.result()
        self._open_work.release(inf)

    async def _feed(self, batches: Iterator[OpenBatch]) -> None:
        loop = asyncio.get_running_loop()
        upcoming = loop.run_in_executor(self._threads.reader, next, batches, None)
        try:
            while opened := await upcoming:
                if self._buyer.reservations.is_exhausted:
                    return
                upcoming = loop.run_in_executor(self._threads.reader, next, batches, None)
                self._open(opened)
                while sum(waiting.weight_bytes for waiting in self._window) > _WINDOW_BYTES:
                    self._has_room.clear()
                    await self._has_room.wait()
            self.has_read_all = True
        finally:
            upcoming.cancel()

    def _open(self, opened: OpenBatch) -> None:
        self._batches_read += 1
        self.rows_read += len(opened.batch.slots)
        answered = None
        if not self._is_offline:
            self._open_work.attach(opened)
            if not opened.has_follow_ups:  # it now has all the work that it will ever share
                self._open_work.release(self._batches_read)
            wave = self._open_work.next_wave(opened)
            answered = self._tasks.start(self._answer(opened, wave)) if wave.to_await else None
        work_bytes = len(opened.work) * (_WORK_BYTES + opened.answers.numbers[0].nbytes)
        weight_bytes = opened.batch.weight_bytes() + opened.answers.weight_bytes() + work_bytes
        self._window.append(_Waiting(opened, answered, weight_bytes))
        self._has_batches.set()

    async def _answer(self, opened: OpenBatch, wave: Wave) -> None:
        """Ask in waves: what comes back decides what is asked next."""
        while wave.to_await:
            self._buyer.submit(wave.to_submit)
            await all_finished(wave.to_await)
            wave = self._open_work.next_wave(opened)

    async def _write_first(self, write: Write) -> None:
        opened, answered, _ = self._window[0]
        if answered is not None:
            await answered
        usage = claim_usage(opened.work, states=len(opened.batch.digests))
        if opened.work:
            await self._buyer.writer.commit()  # an output never shows what the store could still lose
            self._open_work.stored(opened, last_unaware_batch=self._batches_read + 1)
        writing = asyncio.get_running_loop().run_in_executor(self._threads.writer, self._write, opened, usage, write)
        self._window.popleft()
        labeled = await writing
        self._has_room.set()
        self.reused_rows += labeled.reused_rows
        for key, usd in labeled.reused_usd.items():
            self.reused_usd[key] += usd

    def _write(self, opened: OpenBatch, usage_by_slot: Numbers, write: Write) -> Labeled:
        outcomes = self._labeler.outcomes(opened)
        usage = self._labeler.usage_by_row(opened, outcomes, usage_by_slot)
        if self._earlier_usage is not None:
            usage = self._earlier_usage.add(usage)
        labeled = self._labeler.label(opened, outcomes, usage)
        start = 0
        for chunk in opened.batch.chunks:
            end = start + chunk.rows.num_rows
            write(chunk, labeled.columns.slice(start, end - start), labeled.is_new[start:end])
            start = end
        return labeled
