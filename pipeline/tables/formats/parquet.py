"""Parquet."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.job.schema import Input
from pipeline.tables.batches import CHUNK_BYTES, weight
from pipeline.tables.formats.base import Reader, Writer
from pipeline.tables.places import Place

_FIRST_BATCH_ROWS = 256
_MAX_BATCH_ROWS = 8192
_GROUP_BYTES = 16 << 20


class ParquetReader(Reader):
    def __init__(self, place: Place, settings: Input, expected: Collection[str]) -> None:
        self._place = place
        with self._open() as file:
            self.schema = file.schema_arrow
            # The footer's own total can be wrong.
            self.rows_estimate = sum(file.metadata.row_group(n).num_rows for n in range(file.num_row_groups))

    @contextmanager
    def _open(self) -> Iterator[pq.ParquetFile]:
        with self._place.system.open_input_file(self._place.path) as raw:
            # Pre-buffering keeps the whole file in memory, and no buffer at all a whole row group.
            buffer_size = 1 << (16 if self._place.is_local else 20)
            yield pq.ParquetFile(raw, pre_buffer=False, buffer_size=buffer_size, page_checksum_verification=True)

    def batches(self, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        size = _FIRST_BATCH_ROWS
        with self._open() as file:
            # A batch that spans row groups cannot hold nested dictionaries.
            for number in range(file.num_row_groups):
                group = file.metadata.row_group(number)
                most = min(_MAX_BATCH_ROWS, 1 + CHUNK_BYTES * group.num_rows // max(group.total_byte_size, 1))
                for rows in file.iter_batches(min(size, most), [number], schema.names, use_threads=False):
                    # The footer's sizes are of encoded values, and repeated texts are far larger once decoded.
                    size = 1 + CHUNK_BYTES * rows.num_rows // max(weight(rows), 1)
                    file.reader.set_batch_size(min(size, most))
                    for column in rows.columns:
                        # Arrow passes on a damaged file's stray dictionary index, and later crashes on it.
                        column.validate(full=isinstance(column, pa.DictionaryArray))
                    yield rows


def wraps_timestamps(place: Place) -> bool:
    """Whether the file has legacy INT96 timestamps outside the years that nanoseconds, as they are read, can hold."""
    with place.system.open_input_file(place.path) as raw:
        file = pq.ParquetFile(raw, pre_buffer=False, coerce_int96_timestamp_unit="ms")
        for name in {column.path for column in file.schema if column.physical_type == "INT96"} & {
            *file.schema_arrow.names
        }:
            for rows in file.iter_batches(columns=[name]):
                try:
                    rows.column(0).cast(pa.timestamp("ns"))
                except pa.ArrowInvalid:
                    return True
    return False


class ParquetWriter(Writer):
    def __init__(self, stream: pa.NativeFile, schema: pa.Schema) -> None:
        self._writer = pq.ParquetWriter(stream, schema)
        self._held: list[pa.RecordBatch] = []
        self._held_bytes = 0

    def write(self, rows: pa.RecordBatch) -> None:
        self._held.append(rows)
        # A tiny batch costs more in bookkeeping than in values.
        self._held_bytes += weight(rows) + 256 * rows.num_columns
        if self._held_bytes >= _GROUP_BYTES:
            self._flush()

    def close(self) -> None:
        with self._writer:
            self._flush()

    def _flush(self) -> None:
        held, self._held, self._held_bytes = self._held, [], 0
        if held:
            self._writer.write_table(pa.Table.from_batches(held))
