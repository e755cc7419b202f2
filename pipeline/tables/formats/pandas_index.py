"""pandas saves an index of consecutive numbers as metadata alone. Here it becomes a column like any other index."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from pipeline.tables import arrays

_UNNAMED = "__index_level_0__"
_IMPLIED = {b"jev_pipeline.implied": b""}


@dataclass(frozen=True)
class RangeIndex:
    name: str
    ids: range

    def column(self, start: int, count: int) -> pa.Array:
        ids = self.ids[start : start + count]
        return arrays.numbers(np.arange(ids.start, ids.stop, ids.step, dtype=np.int64))


def with_range_index(schema: pa.Schema, rows: int) -> tuple[pa.Schema, RangeIndex | None]:
    """The schema with that column, and with metadata that names it as the index."""
    pandas = _pandas_metadata(schema)
    match pandas.get("index_columns"):
        case [{"kind": "range", "name": label, "start": int(start), "stop": int(stop), "step": int(step)}] if step:
            ids = range(start, stop, step)
        case _:
            return schema, None
    name = _UNNAMED if label is None or str(label) in schema.names else str(label)
    if len(ids) != rows or name in schema.names:  # pandas, too, ignores a range that is not this file's
        return _with_pandas_metadata(schema, pandas | {"index_columns": []}), None
    is_default = label is None and ids == range(rows)
    field = pa.field(name, pa.int64(), metadata=_IMPLIED if is_default else None)
    entry = {"name": label, "field_name": name, "pandas_type": "int64", "numpy_type": "int64", "metadata": None}
    pandas |= {"index_columns": [name], "columns": [*pandas.get("columns", ()), entry]}
    return _with_pandas_metadata(schema.append(field), pandas), RangeIndex(name, ids)


def is_implied(field: pa.Field) -> bool:
    """Whether these are mere row numbers, which are a column only beside files that have a real index."""
    return bool(field.metadata == _IMPLIED)


def without_absent_index(schema: pa.Schema) -> pa.Schema:
    """The schema, with metadata that promises no index but its own columns."""
    pandas = _pandas_metadata(schema)
    indexes = pandas.get("index_columns")
    if not isinstance(indexes, list) or not (absent := [each for each in indexes if each not in schema.names]):
        return schema
    columns = [each for each in pandas.get("columns", ()) if each.get("field_name") not in absent]
    indexes = [each for each in indexes if each not in absent]
    return _with_pandas_metadata(schema, pandas | {"index_columns": indexes, "columns": columns})


def without_stale_dtypes(schema: pa.Schema, widened: Collection[str]) -> pa.Schema:
    """pandas would force each column into the type that its metadata names."""
    pandas = _pandas_metadata(schema)
    if not widened or "columns" not in pandas:
        return schema
    unknown = {"pandas_type": "object", "numpy_type": "object", "metadata": None}
    columns = [each | unknown if each.get("field_name") in widened else each for each in pandas["columns"]]
    return _with_pandas_metadata(schema, pandas | {"columns": columns})


def _pandas_metadata(schema: pa.Schema) -> dict[str, Any]:
    try:
        pandas = msgspec.json.decode((schema.metadata or {}).get(b"pandas", b"{}"), type=dict[str, Any])
        msgspec.convert(pandas.get("columns", []), list[dict[str, Any]])
    except msgspec.DecodeError:
        return {}
    return pandas


def _with_pandas_metadata(schema: pa.Schema, pandas: dict[str, Any]) -> pa.Schema:
    return schema.with_metadata(schema.metadata | {b"pandas": msgspec.json.encode(pandas)})
