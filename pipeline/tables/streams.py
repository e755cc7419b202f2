"""An Arrow stream as a source: a DuckDB query, a Polars frame, an Iceberg scan or a database cursor."""

import threading
from collections.abc import Iterator, Sized
from itertools import count
from typing import Any

import pyarrow as pa

from pipeline.errors import JobError, RunStopped, printable
from pipeline.job.schema import Job
from pipeline.tables.batches import gathered, split, view_free_schema, without_views
from pipeline.tables.files.location import location_of
from pipeline.tables.formats.pandas_index import RangeIndex, is_implied, with_range_index, without_absent_index
from pipeline.tables.sources import Chunk, Source
from pipeline.tables.sources.columns import needed_columns
from pipeline.tables.spool import Spool

_BATCH_ROWS = 1 << 16
_LEAST_BATCH_ROWS = 1024
"""A run spends about a millisecond on a batch of any size, and a cursor may give a row at a time."""


def stream_source(job: Job, stream: Any) -> Source:
    """`stream` is anything with `__arrow_c_stream__`. It is read once, however many passes the run makes."""
    try:
        reader = pa.RecordBatchReader.from_stream(stream)
    except Exception as error:  # the producer raises errors of its own
        raise JobError(f"`input`: cannot open the Arrow stream: {printable(str(error), 300)}") from error
    schema, index = reader.schema, None
    if b"pandas" in (schema.metadata or {}) and isinstance(stream, Sized):
        schema, index = with_range_index(schema, len(stream))
    header = pa.schema([field for field in schema if not is_implied(field)], schema.metadata)
    needed = needed_columns(job, header)
    names = [name for name in header.names if name in needed]
    if twice := [name for name in needed if names.count(name) > 1]:
        raise JobError(f"`input`: the stream has more than one column named {printable(twice[0])!r}. Rename one.")
    batches = gathered(_pieces(reader, names, index), _LEAST_BATCH_ROWS)
    source = _StreamSource(pa.schema(map(header.field, names), header.metadata), batches)
    if location_of(job.output.path).ending == ".xlsx":  # Excel's limits are checked in a pass of their own
        source.will_reread()
    return source


class _StreamSource(Source):
    def __init__(self, schema: pa.Schema, batches: Iterator[pa.RecordBatch]) -> None:
        self.schema = without_absent_index(view_free_schema(schema))
        self._batches = _Replay(batches)

    def will_reread(self) -> None:
        self._batches.keep()

    def chunks(self, max_rows: int) -> Iterator[Chunk]:
        rows = 0
        for number in count():
            if (batch := self._batches.get(number)) is None:
                break
            rows += batch.num_rows
            yield from map(Chunk, split(batch.select(self.schema.names), max_rows))
        self.rows_estimate = rows


def _pieces(reader: pa.RecordBatchReader, names: list[str], index: RangeIndex | None) -> Iterator[pa.RecordBatch]:
    rows = 0
    try:
        for batch in reader:
            if index:
                batch = batch.append_column(index.name, index.column(rows, batch.num_rows))
                rows += batch.num_rows
            for start in range(0, batch.num_rows, _BATCH_ROWS):
                yield from split(without_views(batch.select(names).slice(start, _BATCH_ROWS)), _BATCH_ROWS)
    except (pa.ArrowException, OSError) as error:
        reason = printable(str(error), 300).rstrip(".")
        raise RunStopped(f"The input stream failed: {reason}. Run it again; stored answers are reused.") from error


class _Replay:
    """Batches by number, for any thread. If asked to, it keeps those that have passed in a temporary file."""

    def __init__(self, batches: Iterator[pa.RecordBatch]) -> None:
        self._batches = batches
        self._lock = threading.Lock()
        self._taken = 0
        self._failure: RunStopped | None = None
        self._spool: Spool | None = None

    def keep(self) -> None:
        if self._spool is None and not self._taken:
            self._spool = Spool()

    def get(self, number: int) -> pa.RecordBatch | None:
        """None past the end."""
        with self._lock:
            if self._failure:  # or to a later pass, the stream would seem to have ended
                raise self._failure
            try:
                return self._kept(number) if number < self._taken else self._take()
            except RunStopped as error:
                self._failure = error
                raise

    def _take(self) -> pa.RecordBatch | None:
        if (batch := next(self._batches, None)) is None:
            return None
        self._taken += 1
        if self._spool is not None:
            with pa.ipc.new_stream(content := pa.BufferOutputStream(), batch.schema) as writer:
                writer.write_batch(batch)
            self._spool.append(content.getvalue())
        return batch

    def _kept(self, number: int) -> pa.RecordBatch:
        if self._spool is None:
            raise RuntimeError("A stream was read twice without `will_reread`.")
        return pa.ipc.open_stream(self._spool[number]).read_next_batch()
