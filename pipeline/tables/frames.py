"""pandas and Arrow tables in memory, as a source and a sink."""

from collections.abc import Iterator
from hashlib import sha256
from typing import Any

import msgspec
import pandas as pd
import pyarrow as pa

from pipeline.errors import JobError, printable
from pipeline.job.schema import Job
from pipeline.tables.batches import split
from pipeline.tables.labels.columns import label_schema
from pipeline.tables.sinks import Sink, output_schema
from pipeline.tables.sources import Chunk, Source, find_column
from pipeline.tables.states import encode_states

_NULLABLE = {
    pa.bool_(): pd.BooleanDtype(),
    pa.int64(): pd.Int64Dtype(),
    pa.float64(): pd.Float64Dtype(),
    pa.string(): pd.StringDtype(),
}


class Frame(Source, Sink):
    """Only the state's columns are converted to Arrow, so the others come back exactly as they were."""

    def __init__(self, table: Any, job: Job) -> None:
        if isinstance(table, pd.DataFrame):
            names = [str(name) for name in table.columns]
        elif isinstance(table, pa.Table | pa.RecordBatch):
            names = table.column_names
        else:
            raise JobError(f"Give a pandas DataFrame or an Arrow table to label, not a {type(table).__name__}.")
        header = pa.schema([(name, pa.null()) for name in names])
        self._job, self._label_schema = job, label_schema(job)
        carried = set(output_schema(job, header, self._label_schema).names)
        self._table, self._kept = table, [place for place, name in enumerate(names) if name in carried]
        wanted = [find_column(header, name, "state") for name in job.state_fields.values()]
        self._states = pa.table({name: self._column(names, name) for name in wanted})
        self._labels: list[pa.RecordBatch] = []
        self.schema, self.rows_estimate = self._states.schema, len(table)

    def _column(self, names: list[str], name: str) -> pa.Array | pa.ChunkedArray:
        if names.count(name) > 1:
            raise JobError(f"`state`: the table has more than one column named {name!r}. Rename one.")
        if not isinstance(self._table, pd.DataFrame):
            return self._table[name]
        try:
            return _as_arrow(self._table.iloc[:, names.index(name)])
        except (pa.ArrowException, ValueError, TypeError, OverflowError, RecursionError) as error:
            raise JobError(
                f"`state`: the column {name!r} holds a value that is not text or JSON ({printable(str(error))}). "
                "Mend or convert it first."
            ) from None

    def digest(self) -> str:
        """Equal for tables with the same states."""
        digest = sha256()
        for chunk in self.chunks(1 << 14):
            digest.update(b"\n".join(filter(None, encode_states(chunk.rows, self._job))))
        return digest.hexdigest()

    def chunks(self, max_rows: int) -> Iterator[Chunk]:
        for start in range(0, len(self._states), max_rows):
            for batch in self._states.slice(start, max_rows).combine_chunks().to_batches():
                yield from map(Chunk, split(batch, max_rows))

    def write(self, chunk: Chunk, labels: pa.RecordBatch) -> None:
        self._labels.append(labels)

    def publish(self, *, beside: str | None = None) -> str:
        return type(self._table).__name__

    def labeled(self) -> Any:
        """A new table of the kind that was given."""
        labels = pa.Table.from_batches(self._labels, self._label_schema)
        if not isinstance(self._table, pd.DataFrame):
            carried = pa.table(self._table).select(self._kept)
            schema = pa.schema([*carried.schema, *labels.schema], carried.schema.metadata)
            table = pa.Table.from_arrays([*carried.columns, *labels.columns], schema=schema)
            if isinstance(self._table, pa.Table):
                return table
            return pa.record_batch([column.combine_chunks() for column in table.columns], schema)
        added = labels.to_pandas(types_mapper=_NULLABLE.get)
        for name, question in self._job.questions.items():
            if question.type == "choice":  # an empty table has no batch to carry the options
                added[name] = added[name].cat.set_categories(question.labels)
        frame = pd.concat([self._table.iloc[:, self._kept].reset_index(drop=True), added], axis=1)
        frame.index, frame.attrs = self._table.index.copy(), dict(self._table.attrs)
        frame.columns.name = self._table.columns.name
        return frame


def _as_arrow(column: "pd.Series[Any]") -> pa.Array | pa.ChunkedArray:
    if isinstance(column.dtype, pd.PeriodDtype | pd.IntervalDtype):  # Arrow would hold their ordinals and ends
        column = column.astype("string")
    if column.dtype == object and pd.api.types.infer_dtype(column) in {"mixed", "mixed-integer"}:
        # Row by row: one type for the whole column would make a row's state depend on the other rows.
        encode = msgspec.json.Encoder(enc_hook=_plain).encode
        return pa.array(list(map(encode, column)), pa.string()).cast(pa.json_())
    return pa.array(column)


def _plain(value: Any) -> Any:
    """NumPy's and pandas' own values, inside an object column."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if pd.isna(value):
        return None
    if hasattr(value, "isoformat"):
        return value.isoformat()
    raise TypeError(f"a {type(value).__name__}")
