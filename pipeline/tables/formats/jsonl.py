"""JSON Lines, with one object a line, and .json files, which hold lines or an array.

Any row may add a key or change a type, so a first pass over the whole file finds the schema. Left to find it,
Arrow's reader would turn text into timestamps, round large integers and refuse mixed columns.
"""

from collections.abc import Collection, Iterator
from itertools import chain
from typing import Annotated, Any

import msgspec
import numpy as np
import pyarrow as pa
from pyarrow import json as arrow_json
from pyarrow import types

from pipeline.errors import JobError, printable
from pipeline.job.input import Input
from pipeline.tables import arrays
from pipeline.tables.files.location import Location
from pipeline.tables.formats.base import NoTable, Reader, Writer
from pipeline.tables.formats.json_rows import (
    MAX_DEPTH,
    ArrayItems,
    Row,
    holds_array,
    lenient_rows,
    line_blocks,
    strict_rows,
)
from pipeline.tables.formats.json_types import (
    common_json_type,
    depth,
    json_array,
    json_type,
    largest_integer,
    nested_fields,
    with_infinity_as_text,
)
from pipeline.tables.formats.text import TextFile
from pipeline.tables.values import plain, to_json

_MAX_KEYS = 10_000
_MAX_ARROW_FIELDS = 100  # Arrow fills a whole block at once, with a null for every key that a row lacks
_CELLS_PER_BATCH = 1 << 20
_EXACT_AS_FLOAT = Annotated[int, msgspec.Meta(ge=-(2**53), le=2**53)]
_FLAT_TYPES: dict[pa.DataType, Any] = {
    pa.null(): None,
    pa.string(): str | None,
    pa.bool_(): bool | None,
    pa.int64(): _EXACT_AS_FLOAT | None,
    pa.float64(): _EXACT_AS_FLOAT | float | None,
}


class JsonLinesReader(Reader):
    sparse = True

    def __init__(self, place: Location, settings: Input, expected: Collection[str]) -> None:
        self._file = TextFile(place, settings.encoding)
        self.rows_estimate = 0
        self._kinds: dict[str, pa.DataType] = {}
        self._too_wide_for_floats: set[str] = set()
        self._is_strict = True
        """Whether every line is an object in standard JSON."""
        self._survey()
        if not self.rows_estimate:
            raise NoTable("is empty: it has no rows. Export it again.")
        inexact = {name: pa.json_() for name in self._too_wide_for_floats if self._kinds[name] == pa.float64()}
        self.schema = pa.schema(self._kinds | inexact)

    def _survey(self) -> None:
        known = None
        for offset, block in line_blocks(self._file):
            if count := _count_known_rows(block, known):
                self.rows_estimate += count
                continue
            if (rows := strict_rows(block)) is None:
                rows, self._is_strict = lenient_rows(self._file, offset, block), False
                self.skipped_lines += block.count("\n") + block.count("\r") - block.count("\r\n") - len(rows)
            self._learn(rows)
            known = _decoder(self._kinds)

    def _learn(self, rows: list[Row]) -> None:
        place, kinds = self._file.place, self._kinds
        self.rows_estimate += len(rows)
        names = dict.fromkeys(chain.from_iterable(rows))
        if len(kinds.keys() | names) > _MAX_KEYS:
            raise JobError(f"{place} has over {_MAX_KEYS:,} different keys. Move those that vary into one object.")
        columns: dict[str, list[Any]] = {name: [] for name in names}
        for row in rows:
            for name, value in row.items():
                columns[name].append(value)
        for name, values in columns.items():
            kind = json_type(values)
            if isinstance(kind, pa.JsonType) and depth(values) > MAX_DEPTH:
                raise JobError(f"{place}: {printable(name)!r} is nested over {MAX_DEPTH} levels deep. Flatten it.")
            if types.is_int64(kind) and largest_integer(values) > 2**53:
                self._too_wide_for_floats.add(name)
            kinds[name] = common_json_type(kinds.get(name, kind), kind)

    def batches(self, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        schema = self._as_read(schema)
        is_typed = not any(isinstance(kind, pa.JsonType) for kind in schema.types)
        is_plain = self._is_strict and is_typed and 0 < nested_fields(pa.struct(schema)) <= _MAX_ARROW_FIELDS
        for offset, block in line_blocks(self._file):
            if is_plain and (table := _parsed_by_arrow(block, schema)) is not None:
                yield from table.to_batches()
            else:
                yield from _batches(strict_rows(block) or lenient_rows(self._file, offset, block), schema)

    def _as_read(self, schema: pa.Schema) -> pa.Schema:
        """The file's own types, which the caller widens, but for columns that other files make JSON."""
        return pa.schema([f if isinstance(f.type, pa.JsonType) else self.schema.field(f.name) for f in schema])


class JsonReader(JsonLinesReader):
    def _survey(self) -> None:
        if not holds_array(self._file):
            self.format = "jsonl"
            super()._survey()
            return
        for rows in ArrayItems(self._file):
            self._learn(rows)

    def batches(self, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        if self.format == "jsonl":
            yield from super().batches(schema)
            return
        for rows in ArrayItems(self._file):
            yield from _batches(rows, self._as_read(schema))


def _record(names: Collection[str], kinds: Collection[Any]) -> type[msgspec.Struct] | None:
    """A class for rows with these keys, which msgspec handles twice as fast as a dict. It refuses some names."""
    fields = [(f"field_{number}", kind, None) for number, kind in enumerate(kinds)]
    spellings = {field[0]: name for field, name in zip(fields, names, strict=True)}
    try:
        return msgspec.defstruct("Record", fields, rename=spellings, forbid_unknown_fields=True, gc=False)
    except ValueError:
        return None


def _decoder(kinds: dict[str, pa.DataType]) -> msgspec.json.Decoder[Any] | None:
    """Accepts only rows that leave these types as they are."""
    if all(kind in _FLAT_TYPES for kind in kinds.values()):
        record = _record(kinds, [_FLAT_TYPES[kind] for kind in kinds.values()])
        return msgspec.json.Decoder(record) if record else None
    return None


def _count_known_rows(block: str, decoder: msgspec.json.Decoder[Any] | None) -> int:
    """0 unless the decoder accepts every line."""
    try:
        return len(list(map(decoder.decode, block.removesuffix("\n").split("\n")))) if decoder else 0
    except msgspec.DecodeError:
        return 0


def _parsed_by_arrow(block: str, schema: pa.Schema) -> pa.Table | None:
    """None for what only Arrow refuses, such as a key that an object has twice."""
    content = block.encode()
    read = arrow_json.ReadOptions(use_threads=False, block_size=len(content) + 1)
    parse = arrow_json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore")
    try:
        return arrow_json.read_json(pa.BufferReader(content), read, parse)
    except pa.ArrowException:
        return None


def _batches(rows: list[Row], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    schema = schema or pa.schema({"": pa.json_()})  # a batch needs a column
    step = max(_CELLS_PER_BATCH // nested_fields(pa.struct(schema)), 1)
    for part in (rows[start : start + step] for start in range(0, len(rows), step)):
        columns = [(field.name, field.type) for field in schema]
        filled = [json_array([row.get(name) for row in part], kind) for name, kind in columns]
        yield pa.RecordBatch.from_arrays(filled, schema=schema)


def _written_values(column: pa.Array) -> list[Any]:
    floats = (leaf for leaf in arrays.leaves(column) if types.is_floating(leaf.type) and len(leaf))
    has_infinity = any(np.isinf(arrays.stored_numbers(leaf)).any() for leaf in floats)
    return list(map(with_infinity_as_text, plain(column))) if has_infinity else plain(column)


class JsonLinesWriter(Writer):
    def __init__(self, stream: pa.NativeFile, schema: pa.Schema) -> None:
        self._stream, self._names = stream, schema.names
        self._record = _record(self._names, [Any] * len(schema))
        self._encoder = msgspec.json.Encoder(decimal_format="number")

    def _objects(self, rows: pa.RecordBatch) -> list[Any]:
        columns = list(map(_written_values, rows.columns))
        if self._record:
            return list(map(self._record, *columns, strict=True))
        return [dict(zip(self._names, row, strict=True)) for row in zip(*columns, strict=True)]

    def write(self, rows: pa.RecordBatch) -> None:
        self._stream.write(self._encoder.encode_lines(self._objects(rows)))

    def close(self) -> None:
        """Nothing is held back."""


class JsonWriter(JsonLinesWriter):
    """An array, with one object on each line."""

    _has_rows = False

    def write(self, rows: pa.RecordBatch) -> None:
        if rows.num_rows:
            self._stream.write(b",\n" if self._has_rows else b"[\n")
            self._stream.write(b",\n".join(map(to_json, self._objects(rows))))
            self._has_rows = True

    def close(self) -> None:
        self._stream.write(b"\n]\n" if self._has_rows else b"[]\n")
