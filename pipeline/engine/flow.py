"""Rows from the source to the sink, in order, through a bounded window of open pages."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from math import isnan

import numpy as np
import pyarrow as pa
from msgspec import json

from pipeline.engine.asker import Asker
from pipeline.engine.asks import Ask
from pipeline.engine.audit import Audit
from pipeline.engine.books import Books
from pipeline.engine.packs import Packs
from pipeline.engine.pages import Corrections, Labeled, Page, Pages
from pipeline.engine.summary import Summary, add_count
from pipeline.store.ledger import Heading
from pipeline.tables.labels.columns import label_indexes
from pipeline.tables.sinks import Sink
from pipeline.tables.sources import Source

_WINDOW_BYTES = 32 << 20


class Flow:
    """Without an `asker` it is offline: rows get what the store has."""

    def __init__(
        self, source: Source, pages: Pages, packs: Packs, asker: Asker | None, books: Books, summary: Summary
    ) -> None:
        self._source, self._pages, self._packs = source, pages, packs
        self._asker, self._books, self._summary = asker, books, summary
        self._reader, self._writer = ThreadPoolExecutor(1, "reader"), ThreadPoolExecutor(1, "writer")
        self._open_pages: asyncio.Queue[tuple[Page, int] | None] = asyncio.Queue()
        self._open_bytes = 0
        self._has_room = asyncio.Event()
        self._open_asks: dict[bytes, Ask] = {}
        self._stored: list[bytes] = []
        self._rows_read = self._asks_made = 0

    @property
    def rows_done(self) -> int:
        return max(0, self._rows_read - self._asks_made + (self._asker.finished if self._asker else 0))

    def close(self) -> None:
        self._pages.is_closed = True
        for thread in (self._reader, self._writer):
            thread.shutdown(cancel_futures=True)

    async def audit_first(self, audit: Audit) -> None:
        """Ask samples both ways. Their rows find these asks open when their turn comes, and take their bills."""
        loop = asyncio.get_running_loop()
        await self._books.commit()  # which finds what the budget has left
        arguments = self._pages, self._source, self._books.left_usd
        for sample in await loop.run_in_executor(self._reader, audit.draw_rounds, *arguments):
            for ask in sample:
                ask.is_audited, ask.has_payer = True, False
                self._open_asks[ask.digest] = ask
            await self._send(sample, None)
            await self._flush()
            for ask in sample:
                await ask.finished()
            if not audit.evidence.is_undecided():
                break
        audit.begin_bulk()

    async def feed(self, audit: Audit | None) -> None:
        loop, pages = asyncio.get_running_loop(), self._pages.read(self._source)
        upcoming = loop.run_in_executor(self._reader, next, pages, None)
        try:
            while page := await upcoming:
                asks = page.new_asks(self._open_asks) if self._asker else []
                # Only now: this page was looked up before these were stored, and the next one will be after.
                while self._stored:
                    del self._open_asks[self._stored.pop()]
                upcoming = loop.run_in_executor(self._reader, next, pages, None)
                self._rows_read += len(page.slots)
                self._open_bytes += (weight := page.weight_bytes())
                self._open_pages.put_nowait((page, weight))
                await self._send(asks, audit)
                while self._open_bytes > _WINDOW_BYTES:
                    self._has_room.clear()
                    await self._flush()
                    await self._has_room.wait()
        finally:
            upcoming.cancel()
        await self._flush()
        self._open_pages.put_nowait(None)

    async def _send(self, asks: Sequence[Ask], audit: Audit | None) -> None:
        self._asks_made += len(asks)
        for ask in asks:
            if audit is not None:
                ask.is_audited = audit.picks(ask)
            if group := self._packs.add(ask):
                await self._submit(group)

    async def _flush(self) -> None:
        for group in self._packs.flush():
            await self._submit(group)

    async def _submit(self, group: Sequence[Ask]) -> None:
        assert self._asker is not None
        if (layout := self._packs.layout) != "none":
            await self._asker.submit(group, layout)
        else:
            for ask in group:
                await self._asker.submit((ask,))

    async def drain(self, sink: Sink, corrections: Corrections) -> None:
        """Write each page once its asks are done. Returns when the input has been written."""

        def write(page: Page) -> Labeled:
            labeled, start = page.finish(corrections), 0
            for chunk in page.chunks:
                sink.write(chunk, labeled.columns.slice(start, chunk.rows.num_rows))
                start += chunk.rows.num_rows
            return labeled

        while (opened := await self._open_pages.get()) is not None:
            page, weight = opened
            for ask in reversed(page.asks.values()):  # last first, so that this wakes once and not for each
                await ask.finished()
            self._tally(await asyncio.get_running_loop().run_in_executor(self._writer, write, page))
            if page.asks:
                await self._books.commit()
                self._stored += [ask.digest for ask in page.paid_asks()]
            self._open_bytes -= weight
            self._has_room.set()

    def _tally(self, labeled: Labeled) -> None:
        summary, columns = self._summary, labeled.columns
        summary.rows += columns.num_rows
        summary.reused += labeled.reused_rows
        for status, count in _counted(columns["jev_status"]):
            setattr(summary, status, getattr(summary, status) + count)
        for models, count in _counted(columns["jev_model"]):
            for model in models.split(","):
                add_count(summary.models, model, count)
        for error, count in _counted(columns["jev_error"]):
            add_count(summary.failures, code := error.partition(":")[0], count)
            summary.first_errors.setdefault(code, error)
        for name, question in self._pages.job.questions.items():
            if self._pages.job.corrections:
                summary.corrected = (summary.corrected or 0) + columns[f"{name}_corrected"].true_count
            indexes, labels = label_indexes(question, labeled.answers[name]), question.labels
            counts = np.bincount(indexes[~np.isnan(indexes)].astype(int), minlength=len(labels))
            for label, count in zip(labels, counts.tolist(), strict=True):
                add_count(summary.distributions.setdefault(name, {}), label, count)
        for (model, name), usd in labeled.saved_usd.items():
            if isnan(usd):
                summary.saved_usd = None
            elif usd:
                summary.saved_usd = None if summary.saved_usd is None else summary.saved_usd + usd
                self._books.lines[Heading("reused", "label", model, json.encode({name: 1}).decode())].saved_usd += usd


def _counted(column: pa.Array) -> list[tuple[str, int]]:
    return [(each["values"], each["counts"]) for each in column.drop_null().value_counts().to_pylist()]
