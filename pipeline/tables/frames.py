"""A table in memory, as a source and a sink."""

import os
import tempfile
import weakref
from collections.abc import Collection, Iterator
from hashlib import sha256
from typing import Any

import numpy as np
import pyarrow as pa

from pipeline.errors import JobError, printable
from pipeline.job.schema import Job
from pipeline.tables.batches import split, view_free_schema, without_views
from pipeline.tables.kinds import TableKind, kind_of
from pipeline.tables.labels.cells import is_plain
from pipeline.tables.labels.columns import label_schema, question_schema, usage_column
from pipeline.tables.names import find_column, loose
from pipeline.tables.sampling import Sample
from pipeline.tables.sinks.base import Sink
from pipeline.tables.sinks.schema import output_schema
from pipeline.tables.sources import Chunk, Source
from pipeline.tables.states import encode_states

_ROWS_AT_A_TIME = 1 << 14
_UNREADABLE = (pa.ArrowException, ValueError, TypeError, OverflowError, RecursionError)


class TableSource(Source):
    """Reads the columns of the `states` and the `others`. The rest stand in the schema by name alone, with no type."""

    def __init__(self, table: Any, states: Collection[str], others: Collection[str] = ()) -> None:
        self._kind = kind = kind_of(table)
        readers = dict.fromkeys(map(loose, others), kind.plain_column) | dict.fromkeys(map(loose, states), kind.column)
        names, unread = kind.names, pa.nulls(len(table))
        columns = []
        for place, name in enumerate(names):
            read = readers.get(loose(name))
            try:
                columns.append(read(place) if read else unread)
            except _UNREADABLE as error:
                raise JobError(
                    f"The column {name!r} holds a value that is not text or JSON ({printable(str(error))}). "
                    "Mend or convert it first."
                ) from None
        self._rows = pa.Table.from_arrays(columns, names=names, metadata=kind.metadata)
        self.schema, self.rows_estimate = view_free_schema(self._rows.schema), len(table)

    def chunks(self, max_rows: int) -> Iterator[Chunk]:
        rows = self._rows
        if self.schema.names != rows.column_names:
            rows = rows.select([place for place, name in enumerate(rows.column_names) if name in self.schema.names])
        for start in range(0, len(rows), max_rows):
            for batch in rows.slice(start, max_rows).combine_chunks().to_batches():
                yield from map(Chunk, split(without_views(batch), max_rows))


class Frame(TableSource, Sink):
    """A table to label. It gathers the labels, and gives back a table of the kind that it was given."""

    def __init__(self, table: Any, job: Job) -> None:
        super().__init__(table, job.state_fields.values(), [*job.condition_columns, usage_column(job, "status")])
        for name in job.state_fields.values():
            find_column(self.schema, name, "state")
        if not job.examples:  # with them, gold may name columns that only the examples have
            for question, gold in job.gold.items():
                find_column(self.schema, gold.column, f"gold.{question}")
        self._job, self._label_schema = job, label_schema(job)
        # Unnamed calls are one job that gains questions, so only a status that explains a missing answer is spared.
        spare = not job.has_default_name or self._has_unanswered_rows()
        self._output_schema = output_schema(job, self.schema, self._label_schema, spare_statuses=spare)
        self._labels: list[pa.RecordBatch] = []

    def _has_unanswered_rows(self) -> bool:
        """Whether an earlier labeling left a row failed, pending or skipped."""
        places = self.schema.get_all_field_indices(usage_column(self._job, "status"))
        statuses = (status for place in places for status in self._rows.column(place).to_pylist())
        return any(status not in ("ok", "empty", None) for status in statuses)

    def digest(self) -> str:
        """Equal for tables with the same states."""
        digest = sha256()
        for chunk in self.chunks(_ROWS_AT_A_TIME):
            digest.update(b"\n".join(filter(None, encode_states(chunk.rows, self._job))))
        return digest.hexdigest()

    def write(self, chunk: Chunk, labels: pa.RecordBatch) -> None:
        self._labels.append(labels)

    def restart(self) -> None:
        self._labels.clear()

    def publish(self) -> str:
        return type(self._kind.table).__name__

    def labeled(self) -> Any:
        """A new table with the labels added."""
        carried = set(self._output_schema.names[: -len(self._label_schema)])
        kept = [place for place, name in enumerate(self.schema.names) if name in carried]
        labels = pa.Table.from_batches(self._labels, self._label_schema)
        labels = labels.replace_schema_metadata(self._output_schema.metadata)
        return self._kind.with_labels(kept, labels, self._options())

    def _options(self) -> dict[str, list[str]]:
        """The values that each categorical column can have."""
        return {
            field.name: question.labels
            for name, question in self._job.questions.items()
            for field in question_schema(self._job, name)
            if pa.types.is_dictionary(field.type)
        }


def sample_of(table: Any, rows: int) -> Any:
    """The rows that `run --sample` would take from a file of this table, as a table of its kind."""
    kind = kind_of(table)
    numbers = TableSource(pa.table({"row": np.arange(len(table))}), ["row"])
    chosen = [chunk.rows["row"].to_numpy() for chunk in Sample(numbers, rows).chunks(_ROWS_AT_A_TIME)]
    return kind.take(np.concatenate([np.empty(0, np.int64), *chosen]))


def with_examples(job: Job, examples: Any) -> Job:
    """The job with a table in memory as its `examples`, in a temporary file that lasts as long as the job."""
    import pyarrow.parquet as pq

    try:
        source = TableSource(examples, job.state_fields.values(), [gold.column for gold in job.gold.values()])
    except JobError as error:
        raise JobError(f"`examples`: {error}") from None
    folder = tempfile.TemporaryDirectory()
    file = os.path.join(folder.name, "examples.parquet")
    with pq.ParquetWriter(file, source.schema) as writer:
        for chunk in source.chunks(_ROWS_AT_A_TIME):
            writer.write_batch(chunk.rows)
    taught = job.model_copy(update={"examples": file})
    weakref.finalize(taught, folder.cleanup)
    return taught


def labeled_source(table: Any, job: Job, *, is_compared: bool, is_copied: bool = False) -> Source:
    """A labeled table, of which the job's answers, usage columns, gold and state are read.

    For a comparison, so are its columns of text and whole numbers: they prove that two tables hold the same rows.
    `is_copied` reads them all, for a file of mistakes.
    """
    kind = kind_of(table)
    starts = (*(f"{name}_" for name in job.questions), job.output.prefix)
    read = [name for name in kind.names if name in job.questions or name.startswith(starts)]
    read += [gold.column for gold in job.gold.values()]
    if is_copied:
        read = kind.names
    elif is_compared:
        read += [name for place, name in enumerate(kind.names) if name not in read and _is_plain(kind, place)]
    return TableSource(table, job.state_fields.values(), read)


def _is_plain(kind: TableKind, place: int) -> bool:
    try:
        return kind.names.count(kind.names[place]) == 1 and is_plain(kind.column(place).type)
    except _UNREADABLE:
        return False
