"""pandas' own Arrow types. Until pandas has told Arrow of them, the month 2020-01 is read as the number 600."""

from importlib import import_module

import pyarrow as pa

PERIOD = "pandas.period"
_NAMES = (PERIOD.encode(), b"pandas.interval")  # they are registered together, and all files must be read alike


def register_for(serialized_schema: bytes) -> bool:
    """Returns whether the schema has such a type. Only then is pandas loaded, which is slow."""
    has_pandas_type = any(name in serialized_schema for name in _NAMES)
    if has_pandas_type:
        import_module("pandas.core.arrays.arrow.extension_types")
    return has_pandas_type


def periods_as_text(column: pa.Array) -> pa.Array:
    return pa.array(column.to_pandas().astype("string"))
