"""What reading and writing a workbook share: its limits, its escapes and its types."""

import re
from collections.abc import Collection
from datetime import date, datetime, time, timedelta
from typing import Any

import pyarrow as pa

from pipeline.tables import arrays
from pipeline.tables.formats.json_types import json_array
from pipeline.tables.values import to_json

MAX_ROWS = 1_048_576
MAX_COLUMNS = 16_384
MAX_CELL_UNITS = 32_767  # of UTF-16
DAY_ZERO = datetime(1899, 12, 30)
"""Holds from March 1900 on, since Excel counts a 29 February in that year."""
FIRST_TRUE_DAY = 61

TIME_MARK = " "
"""JSON has no type for dates. In a column of mixed cells, a space before the quoted text marks one."""

_TYPES = {
    str: pa.string(),
    bool: pa.bool_(),
    int: pa.int64(),
    float: pa.float64(),
    date: pa.date32(),
    datetime: pa.timestamp("us"),
    time: pa.time64("us"),
    timedelta: pa.duration("us"),
}
_ESCAPE = re.compile("_x([0-9A-Fa-f]{4})_")
_NEEDS_ESCAPE = re.compile("[\0-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})")


def escaped(text: str) -> str:
    """For XML, which cannot hold control characters."""
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return _NEEDS_ESCAPE.sub(lambda found: f"_x{ord(found[0]):04X}_", text)


def unescaped(text: str) -> str:
    if "_x" not in text:
        return text
    text = _ESCAPE.sub(lambda found: chr(int(found[1], 16)), text)
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def column_type(kinds: Collection[type]) -> pa.DataType:
    """For a column whose cells have these Python types."""
    if {int, float} == set(kinds):
        return _TYPES[float]
    if {date, datetime} == set(kinds):
        return _TYPES[datetime]
    if len(kinds) > 1:
        return pa.json_()
    return _TYPES[next(iter(kinds))] if kinds else pa.null()


def with_mixed_as_text(schema: pa.Schema) -> pa.Schema:
    """For an output whose columns have one type each, text is of more use than JSON."""
    return pa.schema([field.with_type(pa.string()) if field.type == pa.json_() else field for field in schema])


def cell_text(value: Any) -> str:
    return value if isinstance(value, str) else to_json(value).decode().strip('"')


def cell_array(values: list[Any], kind: pa.DataType) -> pa.Array:
    if isinstance(kind, pa.JsonType):
        return pa.ExtensionArray.from_storage(kind, arrays.strings(list(map(_as_json, values))))
    if kind == pa.string():
        return arrays.strings([None if value is None else cell_text(value) for value in values])
    if kind == _TYPES[datetime]:
        values = [datetime.combine(value, time()) if type(value) is date else value for value in values]
    return json_array(values, kind)


def _as_json(value: Any) -> str | None:
    if value is None:
        return None
    mark = TIME_MARK if isinstance(value, date | time | timedelta) else ""
    return mark + to_json(value).decode()
