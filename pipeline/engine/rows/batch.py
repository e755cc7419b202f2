"""Rows that travel together, and their distinct states."""

from collections.abc import Iterator
from itertools import chain

import numpy as np
import pyarrow as pa

from pipeline.job.schema import Job
from pipeline.tables.batches import CHUNK_BYTES, weight
from pipeline.tables.sinks.parts import LastChunk
from pipeline.tables.sources import Chunk, Source
from pipeline.tables.states import cut_states, digest_state

EMPTY_SLOT = -1
_BATCH_ROWS = 8192
_BATCH_NUMBERS = 1 << 19
_COLUMN_BYTES = 256
_STATE_BYTES = 250


class Batch:
    """Each distinct state has a slot, and `slots` has each row's.

    Arrays that go by slot have one more, the last, for the empty rows: `EMPTY_SLOT` indexes it.
    """

    def __init__(self, chunks: list[Chunk], job: Job) -> None:
        self.chunks = chunks
        states, is_truncated = zip(*(cut_states(chunk.rows, job) for chunk in chunks), strict=True)
        self.is_truncated = np.concatenate(is_truncated)
        slot_of: dict[bytes | None, int] = {None: EMPTY_SLOT}
        self.slots = np.array([slot_of.setdefault(state, len(slot_of) - 1) for state in chain(*states)], np.int64)
        self.states: list[bytes] = list(filter(None, slot_of))
        self.digests = list(map(digest_state, self.states))

    @property
    def rows(self) -> list[pa.RecordBatch]:
        return [chunk.rows for chunk in self.chunks]

    def weight_bytes(self) -> int:
        """Roughly the memory that it holds."""
        return sum(map(_chunk_bytes, self.chunks)) + sum(map(len, self.states)) + _STATE_BYTES * len(self.digests)


def read_batches(source: Source, job: Job, *, numbers_per_row: int) -> Iterator[Batch]:
    """A batch has a fixed cost, so the chunks of small files share one."""
    max_rows = max(1, min(_BATCH_ROWS, _BATCH_NUMBERS // numbers_per_row))
    chunks: list[Chunk] = []
    rows = size = 0
    for chunk in source.chunks(max_rows):
        chunks.append(chunk)
        rows += chunk.rows.num_rows
        size += _chunk_bytes(chunk)
        ends_a_partition = isinstance(chunk, LastChunk)  # which must not wait for the next one's answers
        if ends_a_partition or 2 * rows >= max_rows or 4 * size >= CHUNK_BYTES:
            yield Batch(chunks, job)
            chunks, rows, size = [], 0, 0
    if chunks:
        yield Batch(chunks, job)


def _chunk_bytes(chunk: Chunk) -> int:
    return weight(chunk.rows) + _COLUMN_BYTES * len(chunk.rows.schema)
