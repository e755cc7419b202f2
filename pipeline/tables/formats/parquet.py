"""Parquet."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.job.input import Input
from pipeline.tables.batches import CHUNK_BYTES, weight
from pipeline.tables.files.location import Location
from pipeline.tables.formats.base import Reader, Writer

_FIRST_BATCH_ROWS = 256
_MAX_BATCH_ROWS = 8192
_GROUP_BYTES = 16 << 20


class ParquetReader(Reader):
    """Legacy INT96 timestamps have no unit. They are nanoseconds, or microseconds if one lies outside 1677 to 2262."""

    def __init__(self, place: Location, settings: Input, expected: Collection[str]) -> None:
        self._place = place
        with self._open() as file:
            self.schema = self._fine = file.schema_arrow
            # The footer's own total can be wrong.
            self.rows_estimate = sum(file.metadata.row_group(n).num_rows for n in range(file.num_row_groups))
            legacy = [column.path for column in file.schema if column.physical_type == "INT96"]
        self._coarse: dict[str, pa.DataType] = {}
        """The type in microseconds of each column that holds INT96."""
        if legacy:
            with self._open("us") as file:
                self._coarse = {field.name: field.type for field in file.schema_arrow if field not in self._fine}
                if not self._fit_nanoseconds(file, legacy):
                    self.schema = file.schema_arrow

    @property
    def rounds_timestamps(self) -> bool:
        return self.schema is not self._fine

    @contextmanager
    def _open(self, int96_unit: str = "ns") -> Iterator[pq.ParquetFile]:
        with self._place.system.open_input_file(self._place.path) as raw:
            yield pq.ParquetFile(
                raw,
                # Pre-buffering keeps the whole file in memory, and no buffer at all a whole row group.
                pre_buffer=False,
                buffer_size=1 << (16 if self._place.is_local else 20),
                page_checksum_verification=True,
                coerce_int96_timestamp_unit=int96_unit,
            )

    def _fit_nanoseconds(self, coarse: pq.ParquetFile, paths: list[str]) -> bool:
        """Read as nanoseconds, a time that does not fit would silently become another."""
        with self._open() as fine:
            wanted = fine.read_row_groups([], paths).schema
        for rows in coarse.iter_batches(_MAX_BATCH_ROWS, columns=paths, use_threads=False):
            try:
                rows.cast(wanted)
            except pa.ArrowInvalid:
                return False
        return True

    def common_type(self, one: pa.DataType, other: pa.DataType) -> pa.DataType | None:
        for name, coarse in self._coarse.items():
            if {one, other} == {self._fine.field(name).type, coarse}:
                return coarse
        return super().common_type(one, other)

    def batches(self, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        size = _FIRST_BATCH_ROWS
        is_coarse = any(schema.field(name).type == kind for name, kind in self._coarse.items() if name in schema.names)
        with self._open("us" if is_coarse else "ns") as file:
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
