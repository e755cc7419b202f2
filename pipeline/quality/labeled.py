"""A labeled table, a batch at a time."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pipeline.errors import JobError, printable
from pipeline.job.gold import gold_columns
from pipeline.job.schema import Job
from pipeline.quality.answers import AnswerReader, Answers
from pipeline.quality.pairing import comparable, side_by_side
from pipeline.questions.base import Holds, Numbers
from pipeline.tables.files.location import Location
from pipeline.tables.labels.cells import from_arrow, texts
from pipeline.tables.labels.columns import USAGE_NAMES, usage_column
from pipeline.tables.names import find_column, loose
from pipeline.tables.sources import Source
from pipeline.tables.states import whole_states
from pipeline.tables.values import as_text

BATCH_ROWS = 1 << 15
_TEXT_CHARS = 300
_USAGE_READ = ("status", "error", "cost_usd", "saved_usd", "truncated")


@dataclass(frozen=True)
class Batch:
    start: int
    """How many rows come before it."""
    answers: Mapping[str, Answers]
    usage: Mapping[str, pa.Array]
    """By names such as "status"; all null where the table lacks the column."""
    rows: pa.RecordBatch
    """The input's columns that were asked for."""
    others: Mapping[str, Answers]
    """The answers of the table that it is compared with."""

    def __len__(self) -> int:
        return len(self.rows)

    def column(self, name: str) -> pa.Array:
        return self.rows[find_column(self.rows.schema, name, "state")]

    @property
    def status(self) -> pa.Array:
        return texts(self.usage["status"])

    @property
    def error(self) -> pa.Array:
        """Text; blank unless the row failed."""
        return texts(self.usage["error"])

    @property
    def cost_usd(self) -> Numbers:
        return from_arrow(self.usage["cost_usd"], Holds.NUMBER, ())

    @property
    def saved_usd(self) -> Numbers:
        return from_arrow(self.usage["saved_usd"], Holds.NUMBER, ())

    @property
    def truncated(self) -> int:
        return int(np.nansum(from_arrow(self.usage["truncated"], Holds.FLAG, ())))


class LabeledTable:
    """A `foreign` table was made by another job: it may lack questions, and have other thresholds or fewer options."""

    place: Location | None = None

    def __init__(self, job: Job, source: Source, *, name: str, foreign: bool = False) -> None:
        self.job, self.name, self.schema = job, name, source.schema
        self.notes: list[str] = []
        """What was left out of it."""
        self._source, self._foreign = source, foreign
        self._names = set(self.schema.names)
        self.questions = {name: each for name, each in job.questions.items() if not foreign or name in self._names}
        self._readers = {
            name: AnswerReader(name, each, self._names, self._stale) for name, each in self.questions.items()
        }
        label_columns = {usage_column(job, name) for name in USAGE_NAMES}
        label_columns.update(*(reader.possible_columns for reader in self._readers.values()))
        self.carried = [column for column in self.schema.names if column not in label_columns]
        """The input's columns that it holds."""
        self._check_columns()

    @property
    def _mend(self) -> str:
        return "Label it again"

    def _stale(self, why: str) -> JobError:
        mend = "Name an output of the same questions" if self._foreign else self._mend
        return JobError(f"{self.name} does not fit the job's questions: {why}. {mend}; stored answers are reused.")

    def _check_columns(self) -> None:
        for name, reader in self._readers.items():
            has_probabilities = any(column in self._names for column in reader.probability_columns)
            is_exact = has_probabilities and not self._foreign
            for column in [*reader.needed, *(reader.probability_columns if is_exact else ())]:
                if column not in self._names:
                    raise self._stale(f"it has no column {printable(column)!r}")
            labels = self.schema.names[self.schema.names.index(name) :]
            extra = [column for column in labels if column.startswith(f"{name}_p_") and column in self.carried]
            # Levels are compared by their index, which means something else on a longer or shorter scale.
            if has_probabilities and self.questions[name].is_ordered:
                if extra or not self._names.issuperset(reader.probability_columns):
                    raise self._stale(f"{printable(name)!r} has another number of levels")
            elif extra and is_exact:
                raise self._stale(f"its column {printable(extra[0])!r} is for an answer that the job lacks")

    def carries(self, columns: Collection[str]) -> bool:
        return {loose(name) for name in columns} <= {loose(name) for name in self.carried}

    def input_schema(self, column: str, key: str) -> pa.Schema:
        """The schema that knows most about one of the input's columns. `key` is the setting that names it."""
        return pa.schema([self.schema.field(name) for name in self.carried], self.schema.metadata)

    def batches(
        self,
        *,
        states: bool = False,
        exact: bool = False,
        columns: Collection[str] = (),
        against: LabeledTable | None = None,
    ) -> Iterator[Batch]:
        """All rows in order, with these `columns` of the input.

        `states` makes `self.states` work on them; with `exact` they can be hashed, too.
        """
        wanted = [*(self.job.state_fields.values() if states else ()), *columns]
        same = self._shared_with(against) if against else []
        tables = self._with_input(wanted, same, exact=states and exact)
        if against:
            tables = side_by_side(tables, against.read(same), same=same, trouble=against._unlike)
        start = 0
        for own, rows, *other in tables:
            others = against._answers(*other) if against else {}
            yield Batch(start, self._answers(own), self._usage(own), rows, others)
            start += len(own)

    def cells(self, column: str) -> Iterator[pa.Array]:
        """One of the input's columns."""
        for _, rows in self._with_input([column], (), exact=False):
            yield rows[find_column(rows.schema, column, "state")]

    def states(self, batch: Batch, rows: NDArray[np.integer] | None = None) -> list[bytes | None]:
        """For these rows of the batch or for all, before `max_state_chars`."""
        return whole_states(batch.rows if rows is None else batch.rows.take(rows), self.job)

    def read(self, columns: Collection[str]) -> Iterator[pa.RecordBatch]:
        """The label columns and these, as they are stored."""
        names = {*columns, *(usage_column(self.job, name) for name in _USAGE_READ)}
        names.update(*(reader.columns for reader in self._readers.values()))
        return (chunk.rows for chunk in self._source.narrowed(names).chunks(BATCH_ROWS))

    def _with_input(
        self, wanted: Collection[str], own: Collection[str], *, exact: bool
    ) -> Iterator[list[pa.RecordBatch]]:
        """The labels with the columns `own`, and apart from them the `wanted` ones, which may have a label's name."""
        carried = pa.schema([(name, pa.null()) for name in self.carried])
        names = [find_column(carried, name, "state") for name in wanted]
        return ([rows, rows] for rows in self.read([*own, *names]))

    def _shared_with(self, other: LabeledTable) -> list[str]:
        """The columns that prove that two tables hold the same rows."""
        if not other.questions:
            raise JobError(f"{other.name} answers none of the job's questions. Give them the same names in both jobs.")
        shared = comparable(self._identifying, self.schema, other.schema)
        states = {loose(name) for name in self.job.state_fields.values()}
        return [name for name in shared if loose(name) in states] or shared

    @property
    def _identifying(self) -> list[str]:
        """The carried columns apart from gold, which people edit."""
        golds = {loose(column) for column in gold_columns(self.job.gold).values()}
        return [name for name in self.carried if loose(name) not in golds]

    def _unlike(self, why: str) -> JobError:
        return JobError(
            f"{self.name} cannot be compared row by row with the job's labels: {why}. Label the same input."
        )

    def _usage(self, rows: pa.RecordBatch) -> dict[str, pa.Array]:
        columns = {name: usage_column(self.job, name) for name in _USAGE_READ}
        absent = pa.nulls(len(rows), pa.string())
        return {name: rows[column] if column in self._names else absent for name, column in columns.items()}

    def _answers(self, rows: pa.RecordBatch) -> dict[str, Answers]:
        is_whole = pc.is_in(texts(self._usage(rows)["status"]), pa.array(["ok", "skipped"], pa.large_string()))
        is_whole = is_whole.to_numpy(zero_copy_only=False)
        found = {name: reader.read(rows, is_whole) for name, reader in self._readers.items()}
        if not self._foreign:
            for name, answers in found.items():
                self._readers[name].check_thresholds(answers)
        return found


def state_text(state: bytes | None) -> str:
    """A state as a person reads it: its text, or a line for each field."""
    value = msgspec.json.decode(state) if state else ""
    if isinstance(value, dict):
        return "\n".join(f"{field}: {as_text(item)}" for field, item in value.items() if item is not None)
    return as_text(value)


def state_line(state: bytes | None) -> str:
    """The start of a state, on one line."""
    return printable(state_text(state), _TEXT_CHARS)
