"""Sizing record batches."""

from collections.abc import Iterable, Iterator

import pyarrow as pa
from pyarrow import types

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


def gathered(batches: Iterable[pa.RecordBatch], least_rows: int) -> Iterator[pa.RecordBatch]:
    """The same rows, with small batches joined until they have `least_rows` rows or CHUNK_BYTES."""
    held: list[pa.RecordBatch] = []
    rows = size = 0
    for batch in batches:
        held.append(batch)
        rows, size = rows + len(batch), size + weight(batch)
        if rows >= least_rows or size >= CHUNK_BYTES:
            yield from _joined(held)
            held, rows, size = [], 0, 0
    yield from _joined(held)


def _joined(batches: list[pa.RecordBatch]) -> list[pa.RecordBatch]:
    try:
        return [pa.concat_batches(batches)] if len(batches) > 1 else batches
    except pa.ArrowException:  # dictionaries that have no common one
        return batches


def view_free_schema(schema: pa.Schema) -> pa.Schema:
    return pa.schema(map(_view_free, schema), schema.metadata)


def without_views(rows: pa.RecordBatch) -> pa.RecordBatch:
    """Arrow cannot filter string views, and a slice of them weighs as much as the whole."""
    schema = view_free_schema(rows.schema)
    return rows if schema == rows.schema else rows.cast(schema)


def _view_free(field: pa.Field) -> pa.Field:
    kind = field.type
    if types.is_string_view(kind):
        kind = pa.large_string()
    elif types.is_binary_view(kind):
        kind = pa.large_binary()
    elif types.is_struct(kind):
        kind = pa.struct(list(map(_view_free, kind)))
    elif types.is_list(kind):
        kind = pa.list_(_view_free(kind.value_field))
    elif types.is_large_list(kind):
        kind = pa.large_list(_view_free(kind.value_field))
    elif types.is_dictionary(kind):
        kind = pa.dictionary(kind.index_type, _view_free(pa.field("", kind.value_type)).type, kind.ordered)
    return field.with_type(kind)
