"""Sizing record batches."""

from collections.abc import Iterator

import pyarrow as pa

CHUNK_BYTES = 4 << 20


def weight(rows: pa.RecordBatch) -> int:
    """About how many bytes the rows hold. A dictionary counts as its values spelled out."""
    total = 0
    for column in rows.columns:
        if isinstance(column, pa.DictionaryArray):
            total += len(column) * (4 + _bytes(column.dictionary) // max(len(column.dictionary), 1))
        else:
            total += _bytes(column)
    return total


def _bytes(array: pa.Array) -> int:
    try:
        return int(array.nbytes)
    except pa.ArrowException:  # not every layout can tell the size of a slice
        return int(array.get_total_buffer_size())


def split(rows: pa.RecordBatch, max_rows: int) -> Iterator[pa.RecordBatch]:
    """Even slices of at most `max_rows` rows and about CHUNK_BYTES; none for no rows."""
    if count := rows.num_rows:
        slices = max(-(-count // max_rows), -(-weight(rows) // CHUNK_BYTES))
        step = -(-count // slices)
        yield from (rows.slice(start, step) for start in range(0, count, step))
