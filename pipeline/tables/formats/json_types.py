"""Arrow types for JSON values. A column that no other type holds exactly is carried as JSON text."""

from itertools import chain
from math import inf
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from pipeline.tables import arrays
from pipeline.tables.values import to_json

_MAX_TYPED_DEPTH = 16
_MAX_FIELDS = 1000
_MAX_CELLS = 1 << 23
_SCALARS = {str: pa.string(), bool: pa.bool_(), int: pa.int64(), float: pa.float64()}
_INFINITIES = {inf: "Infinity", -inf: "-Infinity"}
_NUMBERS = {pa.bool_(): np.bool_, pa.int64(): np.int64, pa.float64(): np.float64}


def depth(values: list[Any]) -> int:
    levels = 0
    while nested := [each.values() if type(each) is dict else each for each in values if type(each) in (dict, list)]:
        levels, values = levels + 1, list(chain.from_iterable(nested))
    return levels


def json_type(values: list[Any]) -> pa.DataType:
    """Whole and fractional numbers together are floats, but only as a column of their own."""
    if set(map(type, values)) - {type(None)} == {int, float}:
        return pa.float64() if largest_integer(values) <= 2**53 else pa.json_()
    kind = _exact_type(values, len(values), 0)
    return pa.json_() if kind is None or nested_fields(kind) >= _MAX_FIELDS else kind


def largest_integer(values: list[Any]) -> int:
    return max([abs(value) for value in values if type(value) is int], default=0)


def _exact_type(values: list[Any], slots: int, level: int) -> pa.DataType | None:
    """`slots` is how many cells Arrow would hold for these values, with those below nulls."""
    kinds = set(map(type, values)) - {type(None)}
    if not kinds:
        return pa.null()
    if len(kinds) > 1 or level > _MAX_TYPED_DEPTH or slots > _MAX_CELLS:
        return None
    if kinds == {int} and largest_integer(values) >= 2**63:
        return None
    if kinds <= _SCALARS.keys():
        return _SCALARS[kinds.pop()]
    present = [value for value in values if value is not None]
    if kinds == {list}:
        items = list(chain.from_iterable(present))
        item = _exact_type(items, len(items), level + 1)
        return None if item is None else pa.list_(item)
    keys = present[0].keys()
    # Parquet cannot hold an empty struct, and one with more fields would give objects keys that they did not have.
    if not 0 < len(keys) < _MAX_FIELDS or any(each.keys() != keys for each in present):
        return None
    fields = {key: _exact_type([each[key] for each in present], slots * len(keys), level + 1) for key in keys}
    return None if any(kind is None for kind in fields.values()) else pa.struct(fields)


def common_json_type(one: pa.DataType, other: pa.DataType) -> pa.DataType:
    if one == other or pa.null() in (one, other):
        return other if one == pa.null() else one
    if {one, other} == {pa.int64(), pa.float64()}:
        return pa.float64()
    try:
        merged = pa.unify_schemas([pa.schema({"": one}), pa.schema({"": other})]).types[0]
    except pa.ArrowException:
        return pa.json_()
    return merged if nested_fields(merged) == nested_fields(one) == nested_fields(other) else pa.json_()


def nested_fields(kind: pa.DataType) -> int:
    """How many fields are nested in a type, at any depth."""
    return sum(1 + nested_fields(kind.field(index).type) for index in range(kind.num_fields))


def with_infinity_as_text(value: Any) -> Any:
    """JSON has no such number, and null would say that there is none."""
    if isinstance(value, dict):
        return {key: with_infinity_as_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(with_infinity_as_text, value))
    return _INFINITIES.get(value, value) if isinstance(value, float) else value


def _json_text(value: Any) -> str:
    text = to_json(value)
    return (to_json(with_infinity_as_text(value)) if b"null" in text else text).decode()


def json_array(values: list[Any], kind: pa.DataType) -> pa.Array:
    if isinstance(kind, pa.JsonType):
        texts = [None if value is None else _json_text(value) for value in values]
        return pa.ExtensionArray.from_storage(kind, arrays.strings(texts))
    if types.is_null(kind):
        return pa.nulls(len(values))
    if types.is_string(kind):
        return arrays.strings(values)
    if kind in _NUMBERS:
        missing = np.array([value is None for value in values], bool)
        numbers = [0 if value is None else value for value in values] if missing.any() else values
        return arrays.numbers(np.array(numbers, _NUMBERS[kind]), missing=missing)
    return pa.array(values, kind)
