"""Every wrong row as a table, the least believed gold first. The rows are sorted on disk."""

from array import array
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.errors import JobError
from pipeline.job.schema import Job
from pipeline.quality.gold import Judged
from pipeline.quality.labeled import BATCH_ROWS, Batch, LabeledTable
from pipeline.tables import arrays
from pipeline.tables.files.access import access_of
from pipeline.tables.files.location import Location, location_of, writing
from pipeline.tables.files.publish import put
from pipeline.tables.files.staging import Staging
from pipeline.tables.formats import ENDINGS, FORMATS
from pipeline.tables.labels.cells import is_text
from pipeline.tables.names import loose

_SORTED_BYTES = 32 << 20
_FIELDS = {
    "row": pa.int64(),
    "question": pa.string(),
    "gold": pa.string(),
    "answer": pa.string(),
    "gold_probability": pa.float64(),
    "answer_probability": pa.float64(),
}


class MistakesFile:
    """A row for each wrong answer, so a row of the input is there once for each question that is wrong."""

    def __init__(self, table: LabeledTable, path: str) -> None:
        self._place = _checked_place(table.job, location_of(path))
        self._output = table.place
        states = [name for name in table.job.state_fields.values() if not table.carries([name])]
        self.columns = list(dict.fromkeys([*table.carried, *states]))
        """The input's columns that it needs."""
        taken = {loose(name) for name in self.columns}
        self._names = [_free_name(name, taken) for name in _FIELDS]
        self._schema = pa.schema(
            [*zip(self._names, _FIELDS.values(), strict=True), *((name, pa.string()) for name in self.columns)]
        )
        self._beliefs, self._stack = array("d"), ExitStack()
        self._spool: pa.RecordBatchStreamWriter | None = None

    def __enter__(self) -> Self:
        self._folder = Path(self._stack.enter_context(TemporaryDirectory(prefix="jev-mistakes-")))
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def add(self, name: str, batch: Batch, judged: Judged) -> None:
        wrong = np.flatnonzero(~judged.is_right)
        rows, answers = judged.rows[wrong], judged.answers
        columns = [
            arrays.numbers(batch.start + rows.astype(np.int64) + 1),
            arrays.repeated(name, len(rows)),
            _spelled(judged, judged.gold[wrong]),
            _spelled(judged, judged.given[wrong]),
            arrays.nullable(judged.gold_probability[wrong]),
            arrays.nullable(answers.probability[rows]),
            *(_takeable(batch.column(column)).take(rows) for column in self.columns),
        ]
        mistakes = pa.record_batch(columns, [*self._names, *self.columns])
        if self._spool is None:
            self._schema = mistakes.schema
            self._spool = self._stack.enter_context(pa.ipc.new_stream(str(self._folder / "all"), self._schema))
        self._spool.write_batch(mistakes)
        self._beliefs.frombytes(judged.belief[wrong].tobytes())

    def save(self) -> None:
        found = ENDINGS[self._place.ending]
        with writing(self._place), closing(Staging(self._place)) as staging:
            staged = staging.new_file()
            with pa.OSFile(str(staged), "wb") as stream:
                writer = found.writer(stream, self._schema)
                for rows in self._in_order():
                    writer.write(_without_formulas(rows) if found in (FORMATS["csv"], FORMATS["tsv"]) else rows)
                writer.close()
            put(staged, self._place, access_of(self._output) if self._output else None)

    def _in_order(self) -> Iterator[pa.RecordBatch]:
        """Deals the rows into files by their rank, each small enough to sort in memory."""
        if self._spool is None or not self._beliefs:
            return
        self._spool.close()
        ranks = np.empty(len(self._beliefs), np.int64)
        ranks[np.argsort(self._beliefs, stable=True)] = np.arange(len(ranks))
        files = [
            self._folder / str(number) for number in range(1 + (self._folder / "all").stat().st_size // _SORTED_BYTES)
        ]
        file_of, done = (ranks * len(files) // len(ranks)).astype(np.int32), 0
        with ExitStack() as stack:
            writers = [stack.enter_context(pa.ipc.new_stream(str(file), self._schema)) for file in files]
            for rows in _read(self._folder / "all"):
                own = file_of[done : done + len(rows)]
                for number in np.unique(own).tolist():
                    writers[number].write_batch(rows.filter(own == number))
                done += len(rows)
        for number, file in enumerate(files):
            table = pa.Table.from_batches(_read(file), self._schema)
            yield from table.take(np.argsort(ranks[file_of == number])).to_batches(BATCH_ROWS)


def _read(file: Path) -> Iterator[pa.RecordBatch]:
    with pa.OSFile(str(file)) as stream:
        yield from pa.ipc.open_stream(stream)


def _spelled(judged: Judged, indexes: np.ndarray) -> pa.Array:
    whole = np.ascontiguousarray(indexes, np.uint8)
    _, first, group = np.unique(whole.view(f"V{whole.shape[1]}").ravel(), return_index=True, return_inverse=True)
    return arrays.strings([judged.answers.question.spell(indexes[row]) for row in first]).take(group)


def _takeable(column: pa.Array) -> pa.Array:
    """Arrow cannot take rows of a string view, and a dictionary would be spooled whole with every batch."""
    return column.cast(pa.large_string()) if is_text(column.type) and column.type != pa.string() else column


def _free_name(name: str, taken: set[str]) -> str:
    """The input's columns keep their names."""
    return _free_name(f"mistake_{name}", taken) if name in taken else name


def _checked_place(job: Job, place: Location) -> Location:
    if place.compression or place.ending not in ENDINGS:
        endings = ", ".join(each.endings[0] for each in FORMATS.values())
        raise JobError(f"--mistakes: {place} has no ending of a table. End it in one of {endings}.")
    others: Sequence[str | None] = [job.input.path, job.output.path, job.examples, *job.corrections]
    for other in (location_of(path) for path in others if path and not path.startswith("memory:")):
        if place.is_same(other) or place.path.startswith(other.path.rstrip("/") + "/"):
            raise JobError(f"--mistakes: the job itself uses {other}. Name a file elsewhere.")
    return place


def _without_formulas(rows: pa.RecordBatch) -> pa.RecordBatch:
    """Spreadsheets run a cell that starts like a formula, but not after an apostrophe. A number is left as it is."""
    formula = r"^(\s*[=@]|\s*[+-][\d.]*[^\d.])"
    columns = [
        pc.replace_substring_regex(each, formula, r"'\1") if is_text(each.type) else each for each in rows.columns
    ]
    return pa.record_batch(columns, schema=rows.schema)
