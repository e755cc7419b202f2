"""Parquet."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from pipeline.job.input import Input
from pipeline.tables import arrays, pandas_types
from pipeline.tables.batches import CHUNK_BYTES, weight
from pipeline.tables.files.location import Location
from pipeline.tables.formats.base import NoTable, Reader, Writer
from pipeline.tables.formats.pandas_index import with_range_index
from pipeline.tables.formats.parquet_sizes import GroupSize

_FIRST_BATCH_ROWS = 256
_GROUP_BYTES = 16 << 20
_ONE_REQUEST_BYTES = 8 << 20
_TYPE_NOT_IN_ARROW = re.compile(r"field_id=-?\d+ (.+) \((Variant|Interval|BSON|Geometry|Geography)\b")


class ParquetReader(Reader):
    """Legacy INT96 timestamps have no unit. They are microseconds, unless they have finer digits and all fit."""

    def __init__(self, place: Location, settings: Input, expected: Collection[str]) -> None:
        self._place, self._int96_unit = place, "us"
        self.rounds_timestamps = False
        """Whether it has INT96 timestamps outside the years 1677 to 2262, which nanoseconds cannot hold."""
        if not place.ending and not settings.format:
            with place.system.open_input_file(place.path) as raw:
                if raw.read(4) != b"PAR1":
                    raise NoTable("has no ending and is not Parquet. Set `input.format`.")
        with self._open() as raw:
            file = self._parquet(raw)
            if pandas_types.register_for(bytes(file.schema_arrow.serialize())):
                file = self._parquet(raw)
            # The footer's own total can be wrong.
            self.rows_estimate = sum(file.metadata.row_group(n).num_rows for n in range(file.num_row_groups))
            self.notes = _changed_types(file)
            if legacy := [n for n, column in enumerate(file.schema) if column.physical_type == "INT96"]:
                self._choose_int96_unit(raw, legacy)
                file = self._parquet(raw)
            self.schema, self._index = with_range_index(file.schema_arrow, self.rows_estimate)

    @contextmanager
    def _open(self, *, for_rows: bool = False) -> Iterator[pa.NativeFile]:
        with self._place.system.open_input_file(self._place.path) as raw:
            in_one_request = for_rows and not self._place.is_local and raw.size() <= _ONE_REQUEST_BYTES
            yield pa.BufferReader(raw.read_buffer()) if in_one_request else raw

    def _parquet(self, raw: pa.NativeFile, int96_unit: str | None = None, **options: Any) -> pq.ParquetFile:
        return pq.ParquetFile(
            raw,
            # Pre-buffering keeps the whole file in memory, and no buffer at all a whole row group.
            pre_buffer=False,
            buffer_size=1 << (16 if self._place.is_local else 20),
            page_checksum_verification=True,
            coerce_int96_timestamp_unit=int96_unit or self._int96_unit,
            **options,
        )

    def _choose_int96_unit(self, raw: pa.NativeFile, leaves: list[int]) -> None:
        """Spark cannot read nanoseconds back, and a time that does not fit them would silently become another."""
        files = [self._parquet(raw, unit) for unit in ("us", "ns")]
        finer = set()
        for number in range(files[0].num_row_groups):
            most = GroupSize(
                self._place, files[0], number, leaves, partial(self._dictionaries, raw, files[0])
            ).most_rows
            readings = (file.reader.iter_batches(most, [number], leaves, use_threads=False) for file in files)
            for coarse, fine in zip(*readings, strict=True):
                for name, in_us, in_ns in zip(coarse.schema.names, coarse.columns, fine.columns, strict=True):
                    micros, nanos = _ticks(in_us), _ticks(in_ns)
                    self.rounds_timestamps |= bool((np.abs(micros) >= 2**63 // 1000).any())
                    if (micros * 1000 != nanos).any():  # past the range of nanoseconds, both wrap alike
                        finer.add(name)
        if finer and self.rounds_timestamps:
            note = "was cut to microseconds, because the file has times outside the years 1677 to 2262."
            self.notes = {**self.notes, **dict.fromkeys(sorted(finer), note)}
        elif finer:
            self._int96_unit = "ns"

    def _dictionaries(self, raw: pa.NativeFile, file: pq.ParquetFile, leaves: list[int]) -> pq.ParquetFile:
        return self._parquet(raw, metadata=file.metadata, read_dictionary=leaves, arrow_extensions_enabled=False)

    def batches(self, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        index = self._index if self._index and self._index.name in schema.names else None
        start = 0
        for rows in self._stored_batches(set(schema.names)):
            for column in rows.columns:
                # Arrow passes on a damaged file's stray dictionary index, and later crashes on it.
                column.validate(full=isinstance(column, pa.DictionaryArray))
            yield rows.append_column(index.name, index.column(start, len(rows))) if index else rows
            start += len(rows)

    def _stored_batches(self, names: Collection[str]) -> Iterator[pa.RecordBatch]:
        size = _FIRST_BATCH_ROWS
        with self._open(for_rows=True) as raw:
            file = self._parquet(raw)
            leaves = [n for n, path in enumerate(file.reader.column_paths) if path[0] in names]
            # A batch that spans row groups cannot hold nested dictionaries.
            for number in range(file.num_row_groups):
                group = GroupSize(self._place, file, number, leaves, partial(self._dictionaries, raw, file))
                for rows in file.reader.iter_batches(min(size, group.first_rows), [number], leaves, use_threads=False):
                    size = 1 + CHUNK_BYTES * rows.num_rows // max(weight(rows), 1)
                    file.reader.set_batch_size(min(size, group.most_rows))
                    yield rows


def _ticks(column: pa.Array) -> NDArray[np.int64]:
    """The timestamps in a column, at any depth, as numbers."""
    leaves = [leaf.drop_null() for leaf in arrays.leaves(column) if pa.types.is_timestamp(leaf.type)]
    return np.concatenate([np.empty(0, np.int64), *map(arrays.stored_numbers, leaves)])


def _changed_types(file: pq.ParquetFile) -> dict[str, str]:
    """Arrow reads these types as what they are stored in, and cannot mark them again when it writes."""
    notes = {}
    for name, kind in _TYPE_NOT_IN_ARROW.findall(str(file.schema)):
        for column in {path[0] for path in file.reader.column_paths if name in path}:
            notes[column] = f"has Parquet's {kind.upper()} type, which is not kept. The output has its raw bytes."
    return notes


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

    def annotate(self, metadata: Mapping[str, bytes]) -> None:
        """Add to the footer."""
        self._writer.add_key_value_metadata(metadata)

    def close(self) -> None:
        with self._writer:
            self._flush()

    def _flush(self) -> None:
        held, self._held, self._held_bytes = self._held, [], 0
        if held:
            self._writer.write_table(pa.Table.from_batches(held))
