"""The kinds of table in memory. Their libraries are never imported: whoever holds such a table has loaded its own."""

import json
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pipeline.errors import JobError
from pipeline.tables.values import as_text, plain

type Column = pa.Array | pa.ChunkedArray
type Options = Mapping[str, Sequence[str]]

_HINTS = {
    "LazyFrame": " Call `.collect()` first.",
    "Series": " Call `.to_frame()` first.",
    "DatasetDict": ' Pick a split, such as `dataset["train"]`.',
}


class TableKind(ABC):
    """A table, of which only the columns that are asked for become Arrow, so the others come back as they were."""

    def __init__(self, table: Any) -> None:
        self.table = table

    @property
    @abstractmethod
    def names(self) -> list[str]: ...

    @property
    def metadata(self) -> dict[bytes, bytes] | None:
        return None

    @abstractmethod
    def column(self, place: int) -> Column:
        """Python objects become JSON."""

    def plain_column(self, place: int) -> Column:
        """Python objects become lists, numbers or text, as a file would hold them."""
        column = self.column(place)
        if not isinstance(column.type, pa.JsonType):
            return column
        values = plain(column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column)
        try:
            return pa.array(values)
        except pa.ArrowException, OverflowError:
            return pa.array([None if value is None else as_text(value) for value in values], pa.string())

    @abstractmethod
    def take(self, rows: NDArray[np.int64]) -> Any:
        """These rows, as a table of this kind."""

    @abstractmethod
    def with_labels(self, kept: list[int], labels: pa.Table, options: Options) -> Any:
        """A new table of the columns at these places, and the labels. `options` lists each categorical's values."""


class _Arrow(TableKind):
    @property
    def names(self) -> list[str]:
        return list(self.table.column_names)

    @property
    def metadata(self) -> dict[bytes, bytes] | None:
        return self.table.schema.metadata  # type: ignore[no-any-return]

    def column(self, place: int) -> Column:
        return self.table.column(place)

    def take(self, rows: NDArray[np.int64]) -> Any:
        # `take` has no kernel for some types, such as the string views of Polars and DuckDB.
        pieces = [self.table.slice(0, 0), *(self.table.slice(row, 1) for row in rows.tolist())]
        if isinstance(self.table, pa.Table):
            return pa.concat_tables(pieces).combine_chunks()
        return pa.concat_batches(pieces)

    def with_labels(self, kept: list[int], labels: pa.Table, options: Options) -> Any:
        carried = pa.table(self.table).select(kept)
        schema = pa.schema([*carried.schema, *labels.schema], labels.schema.metadata)
        table = pa.Table.from_arrays([*carried.columns, *labels.columns], schema=schema)
        if isinstance(self.table, pa.Table):
            return table
        return pa.record_batch([column.combine_chunks() for column in table.columns], schema)


class _Pandas(TableKind):
    @property
    def names(self) -> list[str]:
        return [str(name) for name in self.table.columns]

    def column(self, place: int) -> Column:
        pd, column = sys.modules["pandas"], self.table.iloc[:, place]
        if isinstance(column.dtype, pd.PeriodDtype | pd.IntervalDtype):  # Arrow would hold their ordinals and ends
            column = column.astype("string")
        if column.dtype == object and _is_mixed(column):
            return _as_json(column)
        return pa.array(column)

    def take(self, rows: NDArray[np.int64]) -> Any:
        return self.table.iloc[rows]

    def with_labels(self, kept: list[int], labels: pa.Table, options: Options) -> Any:
        pd = sys.modules["pandas"]
        nullable = {
            pa.bool_(): pd.BooleanDtype(),
            pa.int64(): pd.Int64Dtype(),
            pa.float64(): pd.Float64Dtype(),
            pa.string(): pd.StringDtype(),
        }
        added = labels.replace_schema_metadata().to_pandas(types_mapper=nullable.get)
        for field in labels.schema:
            if field.name in options:  # an empty table has no batch to carry them
                added[field.name] = added[field.name].cat.set_categories(options[field.name])
            elif pa.types.is_list(field.type):  # NumPy arrays would have no truth value and no plain `==`
                added[field.name] = pd.Series(labels[field.name].to_pylist(), dtype=object)
        frame = pd.concat([self.table.iloc[:, kept].reset_index(drop=True), added], axis=1)
        frame.index, frame.attrs = self.table.index.copy(), dict(self.table.attrs)
        frame.columns.name = self.table.columns.name
        return frame


class _Polars(TableKind):
    @property
    def names(self) -> list[str]:
        return list(self.table.columns)

    def column(self, place: int) -> Column:
        column = self.table.to_series(place)
        # Arrow would hold the objects' addresses.
        return _as_json(column) if column.dtype == sys.modules["polars"].Object else column.to_arrow()

    def take(self, rows: NDArray[np.int64]) -> Any:
        return self.table[rows]

    def with_labels(self, kept: list[int], labels: pa.Table, options: Options) -> Any:
        pl = sys.modules["polars"]
        added = pl.DataFrame(_without_categoricals(labels))
        enums = [added.get_column(name).cast(pl.Enum(values)) for name, values in options.items()]
        return pl.DataFrame([*map(self.table.to_series, kept), *added.with_columns(enums)])


class _HuggingFace(TableKind):
    @property
    def names(self) -> list[str]:
        return list(self.table.column_names)

    @property
    def metadata(self) -> dict[bytes, bytes]:
        """With the names of each `ClassLabel`, as in the library's Parquet files."""
        return {b"huggingface": json.dumps({"info": {"features": self.table.features.to_dict()}}).encode()}

    def column(self, place: int) -> Column:
        # Not from `.data`, which ignores `shuffle`, `select` and `filter`.
        return self.table.with_format("arrow", columns=[self.names[place]])[:].column(0)

    def take(self, rows: NDArray[np.int64]) -> Any:
        return self.table.select(rows)

    def with_labels(self, kept: list[int], labels: pa.Table, options: Options) -> Any:
        datasets = sys.modules["datasets"]
        added = datasets.Dataset(_without_categoricals(labels), split=self.table.split)
        if not kept:
            return added
        carried = self.table.with_format(None).select_columns([self.names[place] for place in kept])
        if len(added):
            labeled = datasets.concatenate_datasets([carried, added], axis=1, split=self.table.split)
        else:  # the library would return the first of two empty tables
            features = datasets.Features(carried.features | added.features)
            labeled = datasets.Dataset(features.arrow_schema.empty_table(), split=self.table.split)
        return labeled.with_format(self.table.format["type"], **self.table.format["format_kwargs"])


_KINDS: list[tuple[str, str, type[TableKind]]] = [
    ("pandas", "DataFrame", _Pandas),
    ("polars", "DataFrame", _Polars),
    ("pyarrow", "Table", _Arrow),
    ("pyarrow", "RecordBatch", _Arrow),
    ("datasets", "Dataset", _HuggingFace),
]


def kind_of(table: object) -> TableKind:
    for library, name, kind in _KINDS:
        # A folder named `datasets` can be imported too, and holds no such class.
        table_class = getattr(sys.modules.get(library), name, None)
        if isinstance(table_class, type) and isinstance(table, table_class):
            return kind(table)
    given = type(table)
    hint = _HINTS.get(given.__name__, "")
    if not hint and hasattr(table, "__arrow_c_stream__"):
        hint = " Read it with `pyarrow.table(...)`, or stream it with `pipeline.run(job, input=...)`."
    raise JobError(
        "Give a pandas or Polars DataFrame, an Arrow table or a Hugging Face Dataset, not a "
        f"{given.__module__.partition('.')[0]}.{given.__name__}.{hint}".replace("builtins.", "")
    )


def _without_categoricals(labels: pa.Table) -> pa.Table:
    fields = [each.with_type(pa.string()) if pa.types.is_dictionary(each.type) else each for each in labels.schema]
    return labels.cast(pa.schema(fields))


def _is_mixed(objects: Any) -> bool:
    """Arrow would convert every time in a pandas column to the kind and zone of the first."""
    inferred = sys.modules["pandas"].api.types.infer_dtype(objects)
    if inferred in {"date", "datetime", "time"}:
        return len({(isinstance(each, datetime), str(getattr(each, "tzinfo", None))) for each in objects.dropna()}) > 1
    return inferred in {"mixed", "mixed-integer"}


def _as_json(values: Any) -> pa.Array:
    """Row by row: one type for the whole column would make a row's state depend on the other rows."""
    encode = msgspec.json.Encoder(enc_hook=_plain).encode
    return pa.array(list(map(encode, values)), pa.string()).cast(pa.json_())


def _plain(value: Any) -> Any:
    """NumPy's and pandas' own values, among other objects."""
    import pandas as pd

    if hasattr(value, "tolist"):
        return value.tolist()
    if pd.isna(value):
        return None
    if hasattr(value, "isoformat"):
        return value.isoformat()
    raise TypeError(f"a {type(value).__name__}")
