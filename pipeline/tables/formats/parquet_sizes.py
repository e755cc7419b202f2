"""How many rows of a Parquet file fit in memory at once. A few bytes of it can stand for gigabytes."""

from collections.abc import Callable, Collection
from math import ceil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.errors import JobError, printable
from pipeline.tables import arrays
from pipeline.tables.files.location import Location

MAX_BATCH_ROWS = 8192
MAX_EXPANSION = 1000
MAX_ROW_BYTES = 32 << 20
MAX_COLUMN_BYTES = 64 << 20
"""Past one of these sizes, a column of a row group is refused if it also expands over MAX_EXPANSION times."""

_BATCH_BYTES = 32 << 20
_VALUE_BYTES = 8


class GroupSize:
    """`open_dictionaries` opens the file so that the given leaf columns are read as dictionaries."""

    def __init__(
        self,
        place: Location,
        file: pq.ParquetFile,
        number: int,
        leaves: Collection[int],
        open_dictionaries: Callable[[list[int]], pq.ParquetFile],
    ) -> None:
        group = file.metadata.row_group(number)
        rows = max(group.num_rows, 1)
        row_bytes = unseen_bytes = 0
        for leaf in leaves:
            chunk = group.column(leaf)
            values_a_row, page_bytes = ceil(chunk.num_values / rows), chunk.total_uncompressed_size
            value_bytes = max(file.schema.column(leaf).length, _VALUE_BYTES)
            list_bytes = value_bytes * max(chunk.num_values - rows, 0)
            _check(place, chunk, page_bytes + list_bytes, MAX_COLUMN_BYTES)
            _check(place, chunk, page_bytes // rows, MAX_ROW_BYTES)
            if chunk.physical_type == "BYTE_ARRAY" and page_bytes * chunk.num_values > _BATCH_BYTES:
                if "DELTA_BYTE_ARRAY" in chunk.encodings:  # each value may repeat all of the one before it
                    unseen_bytes += page_bytes
                elif any("DICTIONARY" in encoding for encoding in chunk.encodings):
                    value_bytes = max(value_bytes, _longest_entry(open_dictionaries([leaf]), number, leaf))
            decoded = max(value_bytes * values_a_row, page_bytes // rows)
            _check(place, chunk, decoded, MAX_ROW_BYTES)
            row_bytes += decoded
        self.most_rows = min(MAX_BATCH_ROWS, 1 + _BATCH_BYTES // max(row_bytes, 1))
        self.first_rows = min(self.most_rows, 1 + _BATCH_BYTES // max(row_bytes + unseen_bytes, 1))


def _check(place: Location, chunk: pq.ColumnChunkMetaData, decoded_bytes: int, limit: int) -> None:
    if decoded_bytes > max(limit, MAX_EXPANSION * chunk.total_compressed_size):
        raise JobError(
            f"{place}: the column {printable(chunk.path_in_schema)!r} expands over {MAX_EXPANSION:,} times, past the "
            f"limit of {MAX_ROW_BYTES >> 20} MB a row or {MAX_COLUMN_BYTES >> 20} MB a row group. Shorten its values, "
            "write smaller row groups, or leave it out with `output.keep`."
        )


def _longest_entry(file: pq.ParquetFile, group: int, leaf: int) -> int:
    """Arrow hands over the whole dictionary page with the first row that has a value."""
    for rows in file.reader.iter_batches(64, [group], column_indices=[leaf], use_threads=False):
        for array in arrays.leaves(rows.column(0)):
            if isinstance(array, pa.DictionaryArray) and len(array.dictionary):
                return _longest(array.dictionary)
            if not isinstance(array, pa.DictionaryArray):  # an extension type; no entry is longer than all pages
                return int(file.metadata.row_group(group).column(leaf).total_uncompressed_size)
        file.reader.set_batch_size(MAX_BATCH_ROWS)
    return 0


def _longest(entries: pa.Array) -> int:
    """From the offsets, since importing Arrow's kernels takes longer than reading a small file."""
    if entries.type not in (pa.string(), pa.binary()):
        entries = entries.cast(pa.binary())
    return int(np.diff(np.frombuffer(entries.buffers()[1], np.int32, entries.offset + len(entries) + 1)).max())
