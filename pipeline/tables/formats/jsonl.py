"""JSON Lines: one object a line.

Any line may add a key or change a type, so a first pass over the whole file finds the schema. A column that
no Arrow type holds exactly is carried as JSON text. Arrow's own reader would turn text into timestamps,
round large integers and refuse mixed columns.
"""

import json
import re
from collections.abc import Collection, Iterator
from itertools import chain
from typing import Any

import msgspec
import pyarrow as pa

from pipeline.errors import JobError, printable
from pipeline.job.input import Input
from pipeline.tables.files.location import Location
from pipeline.tables.formats.base import Reader, Writer
from pipeline.tables.formats.text import TextFile
from pipeline.tables.values import plain, to_json

MAX_DEPTH = 100
_MAX_TYPED_DEPTH = 16
_MAX_KEYS = 10_000
_CELLS_PER_BATCH = 1 << 20
_SCALARS = {str: pa.string(), bool: pa.bool_(), int: pa.int64(), float: pa.float64()}
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)")
_HALF_A_CHARACTER = re.compile("[\ud800-\udfff]")
_decode = msgspec.json.Decoder(dict[str, Any]).decode
_sorted_json = msgspec.json.Encoder(order="sorted").encode

Row = dict[str, Any]


class JsonLinesReader(Reader):
    sparse = True

    def __init__(self, place: Location, settings: Input, expected: Collection[str]) -> None:
        self._file = TextFile(place, settings.encoding)
        self.rows_estimate = 0
        self._too_wide_for_floats: set[str] = set()
        kinds: dict[str, pa.DataType] = {}
        for rows in self._rows():
            self.rows_estimate += len(rows)
            names = dict.fromkeys(chain.from_iterable(rows))
            if len(kinds.keys() | names) > _MAX_KEYS:
                raise JobError(f"{place} has over {_MAX_KEYS:,} different keys. Move those that vary into one object.")
            for name in names:
                kind = self._type_of(name, [row.get(name) for row in rows])
                kinds[name] = self.common_type(kinds.get(name, kind), kind)
        if not self.rows_estimate:
            raise JobError(f"{place} is empty: it has no rows. Export it again.")
        inexact = {name: pa.json_() for name in self._too_wide_for_floats if kinds[name] == pa.float64()}
        self.schema = pa.schema(kinds | inexact)

    def batches(self, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        kinds = {field.name: field.type for field in schema} or {"": pa.json_()}  # a batch needs a column
        step = max(_CELLS_PER_BATCH // len(kinds), 1)
        for block in self._rows():
            for rows in (block[start : start + step] for start in range(0, len(block), step)):
                yield pa.record_batch({name: _array([row.get(name) for row in rows], kinds[name]) for name in kinds})

    def common_type(self, one: pa.DataType, other: pa.DataType) -> pa.DataType:
        if one == other or pa.null() in (one, other):
            return other if one == pa.null() else one
        if {one, other} == {pa.int64(), pa.float64()}:
            return pa.float64()
        merged = super().common_type(one, other)
        # A struct with more fields would give objects keys that they did not have.
        return merged if merged is not None and _fields(merged) == _fields(one) == _fields(other) else pa.json_()

    def _rows(self) -> Iterator[list[Row]]:
        self.skipped_lines = offset = 0
        for block in self._file.blocks():
            try:
                rows = list(map(_decode, block.removesuffix("\n").split("\n")))
            except (msgspec.DecodeError, RecursionError):
                lines = _LINE.finditer(block)
                rows = [row for line in lines if (row := self._odd_row(line[0], offset + line.start())) is not None]
            offset += len(block)
            yield rows

    def _odd_row(self, line: str, offset: int) -> Row | None:
        """None for a blank line. Python's parser takes what Python writes: NaN, and half of a surrogate pair."""
        if line.isspace():
            self.skipped_lines += 1
            return None
        try:
            row = json.loads(line)
            if "\\ud" in line or "\\uD" in line:
                row = json.loads(_HALF_A_CHARACTER.sub("\ufffd", json.dumps(row, ensure_ascii=False)))
        except RecursionError:
            raise self._file.error_at(offset, f"it is nested over {MAX_DEPTH} levels deep. Flatten it.") from None
        except ValueError as error:
            reason = printable(getattr(error, "msg", str(error)))
            raise self._file.error_at(offset, f"not valid JSON ({reason}). Write one object on each line.") from None
        if not isinstance(row, dict):
            raise self._file.error_at(offset, "not a JSON object. Write one object on each line, with no array around.")
        return row

    def _type_of(self, name: str, values: list[Any]) -> pa.DataType:
        kinds = set(map(type, values)) - {type(None)}
        if kinds & {dict, list}:
            if (depth := _depth(values)) > MAX_DEPTH:
                place = self._file.place
                raise JobError(f"{place}: {printable(name)!r} is nested over {MAX_DEPTH} levels deep. Flatten it.")
            return _nested_type(values) if depth <= _MAX_TYPED_DEPTH else pa.json_()
        if int in kinds and kinds <= {int, float}:
            largest = max(abs(value) for value in values if type(value) is int)
            if largest > 2**53:
                self._too_wide_for_floats.add(name)
            return pa.json_() if largest >= 2**63 else pa.float64() if float in kinds else pa.int64()
        return pa.null() if not kinds else _SCALARS[kinds.pop()] if len(kinds) == 1 else pa.json_()


def _depth(values: list[Any]) -> int:
    depth = 0
    while nested := [each.values() if type(each) is dict else each for each in values if type(each) in (dict, list)]:
        depth, values = depth + 1, list(chain.from_iterable(nested))
    return depth


def _nested_type(values: list[Any]) -> pa.DataType:
    """Arrow's type for the values, if they come back from it unchanged and Parquet can hold it."""
    try:
        kind = pa.infer_type(values)
        # Objects used as maps would make a struct with a field for every key in the block.
        if _fields(kind) < 1000 and "struct<>" not in str(kind):
            same = _sorted_json(pa.array(values, kind).to_pylist()) == _sorted_json(values)
            return kind if same else pa.json_()
    except (pa.ArrowException, OverflowError):
        pass
    return pa.json_()


def _fields(kind: pa.DataType) -> int:
    """How many fields are nested in a type, at any depth."""
    return sum(1 + _fields(kind.field(index).type) for index in range(kind.num_fields))


def _array(values: list[Any], kind: pa.DataType) -> pa.Array:
    if isinstance(kind, pa.JsonType):
        return pa.array([None if value is None else to_json(value) for value in values], pa.string()).cast(kind)
    return pa.array(values, kind)


class JsonLinesWriter(Writer):
    def __init__(self, stream: pa.NativeFile, schema: pa.Schema) -> None:
        self._stream, self._names = stream, schema.names

    def write(self, rows: pa.RecordBatch) -> None:
        cells = zip(*map(plain, rows.columns), strict=True)
        self._stream.write(b"".join([to_json(dict(zip(self._names, row, strict=True))) + b"\n" for row in cells]))

    def close(self) -> None:
        """Nothing is held back."""
