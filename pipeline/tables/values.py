"""Arrow columns as values that JSON can hold."""

from decimal import Decimal
from itertools import islice
from typing import Any

import msgspec
import pyarrow as pa
from pyarrow import types

from pipeline.tables.arrays import stored_numbers
from pipeline.tables.pandas_types import PERIOD, periods_as_text

to_json = msgspec.json.Encoder(decimal_format="number").encode
"""Compact UTF-8. NaN and the infinities become null."""

_DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}


def plain(column: pa.Array) -> list[Any]:
    """One value a row. Times are ISO 8601 text, maps are objects, and bytes that are not UTF-8 are `\\xNN`."""
    kind = column.type
    if not column.null_count and (types.is_integer(kind) or types.is_float64(kind)):
        return stored_numbers(column).tolist()  # type: ignore[no-any-return]
    if types.is_dictionary(kind) and not column.null_count and len(column.dictionary) <= len(column):
        return list(map(plain(column.dictionary).__getitem__, plain(column.indices)))
    if types.is_dictionary(kind):
        return plain(column.dictionary_decode())
    if isinstance(kind, pa.JsonType):
        return [_parsed(text) for text in plain(column.storage)]
    if isinstance(kind, pa.ExtensionType) and kind.extension_name == PERIOD:
        return plain(periods_as_text(column))
    if isinstance(kind, pa.BaseExtensionType) and not isinstance(kind, pa.UuidType | pa.Bool8Type):
        return plain(column.storage)
    if types.is_struct(kind):
        names, fields = kind.names, [plain(field) for field in column.flatten()]
        rows = zip(column.is_valid().to_pylist(), *fields, strict=True)
        return [dict(zip(names, values, strict=True)) if valid else None for valid, *values in rows]
    if types.is_map(kind):
        pair = pa.struct([kind.key_field.with_name("key"), kind.item_field.with_name("value")])
        maps = plain(column.view(pa.list_(pa.field("pair", pair, nullable=False))))
        return [None if pairs is None else {as_text(p["key"]): p["value"] for p in pairs} for pairs in maps]
    if types.is_nested(kind) and not types.is_union(kind) and not types.is_run_end_encoded(kind):
        items = iter(plain(column.flatten()))
        lengths = column.value_lengths().to_pylist()
        return [None if length is None else list(islice(items, length)) for length in lengths]
    return _scalars(column)


def as_text(value: Any) -> str:
    """A plain value as a person would type it into a cell."""
    if isinstance(value, str):
        return value
    return to_json(value).decode().strip('"')  # a UUID is encoded as a string


def _scalars(column: pa.Array) -> list[Any]:
    kind = column.type
    if types.is_duration(kind):
        counts = column.view(pa.int64()).to_pylist()
        seconds = (None if n is None else Decimal(n).scaleb(-_DIGITS[kind.unit]).normalize() for n in counts)
        return [None if each is None else f"{'-' * (each < 0)}PT{abs(each):f}S" for each in seconds]
    if types.is_timestamp(kind) or types.is_date(kind) or types.is_time(kind):
        column = _iso_8601(column)
    elif types.is_float16(kind) or types.is_float32(kind):
        # By way of text, 0.1 stays 0.1 instead of 0.10000000149.
        column = column.cast(pa.string()).cast(pa.float64())
    elif "binary" in str(kind):
        return _decoded(column)
    try:
        return column.to_pylist()  # type: ignore[no-any-return]
    except UnicodeDecodeError:
        return _decoded(column)


def _decoded(column: pa.Array) -> list[str | None]:
    cells = column.cast(pa.large_binary()).to_pylist()
    return [None if cell is None else cell.decode(errors="backslashreplace") for cell in cells]


def _iso_8601(column: pa.Array) -> pa.Array:
    """Arrow formats what Python's datetime cannot hold. The text does not depend on the column's unit."""
    import pyarrow.compute as pc

    try:
        text = column.cast(pa.string())
    except pa.ArrowInvalid:  # a time zone that this machine does not know
        text = column.view(pa.timestamp(column.type.unit, "+00:00")).cast(pa.string())
    for pattern, replacement in [
        (r"(\d) (\d)", r"\1T\2"),
        (r"(?:\.0+|(\.\d*[1-9])0+)($|\D)", r"\1\2"),
        (r"(T.*[+-]\d\d)(\d\d)$", r"\1:\2"),
    ]:
        text = pc.replace_substring_regex(text, pattern, replacement)
    return text


def _parsed(text: str | None) -> Any:
    try:
        return None if text is None else msgspec.json.decode(text)
    except msgspec.DecodeError, RecursionError:
        return text
