"""A job's output read back. What it lacks of the input's columns comes from the input."""

from collections.abc import Collection, Iterator
from contextlib import suppress

import pyarrow as pa

from pipeline.errors import JobError, printable
from pipeline.job.input import Input
from pipeline.job.schema import Job
from pipeline.quality.labeled import BATCH_ROWS, LabeledTable
from pipeline.quality.pairing import comparable, side_by_side
from pipeline.tables.files.location import Location, location_of, reading
from pipeline.tables.labels.cells import is_text
from pipeline.tables.labels.columns import usage_column
from pipeline.tables.labels.metadata import recorded_questions
from pipeline.tables.names import find_column, loose
from pipeline.tables.sampling import Sample
from pipeline.tables.sources import Source, open_input, open_source
from pipeline.tables.sources.files import FileSource
from pipeline.units import counted


class InputMovedOn(JobError):
    """The output lacks a column, and the input no longer holds the output's rows."""


class LabeledOutput(LabeledTable):
    """The job's output, its sample, or the table at `path`."""

    place: Location

    def __init__(self, job: Job, *, sample: bool = False, path: str | None = None, foreign: bool = False) -> None:
        self._sample = sample
        self._inputs: dict[frozenset[str], Source] = {}
        self.place = place = location_of(path or job.output.path)
        if sample and not path:
            self.place = place = place.beside("sample")
        self._rerun = "Run the job with --sample N" if sample else "Run the job"
        with reading(place):
            if (info := place.info()).type == pa.fs.FileType.NotFound:
                raise JobError(f"There is no output at {place}. {'Check the path' if path else self._rerun}.")
        recorded = recorded_questions(place)
        kept = {name for name, file in recorded.items() if file.is_input_gone}
        is_shared = not foreign and any(file.job == job.name for file in recorded.values())
        left_out = kept | {name for name, file in recorded.items() if is_shared and file.job != job.name}
        self._is_folder = not info.is_file
        source = open_input(
            Input(path=place.address, format=job.input.format if self._is_folder else None), without=left_out
        )
        super().__init__(job, source, name=str(place), foreign=foreign)
        if kept:
            self.notes.append(f"Left out {counted(len(kept), 'kept file')} whose input is gone.")
        if not foreign:
            self._check_record([file.questions for name, file in recorded.items() if name not in left_out])

    @property
    def _mend(self) -> str:
        return f"{self._rerun} again"

    def _check_record(self, recorded: list[dict[str, str]]) -> None:
        """`recorded` has the digests of each file's questions. Version 0.1 recorded none."""
        if (status := usage_column(self.job, "status")) not in self._names:
            raise self._stale(f"it has no column {printable(status)!r}")
        for name, question in self.questions.items():
            digest = question.digest()
            if any(digests.get(name) != digest for digests in recorded):
                raise self._stale(f"{printable(name)!r} was worded otherwise when it was answered")

    def _input(self, columns: Collection[str] = ()) -> Source:
        """The input's files that have an output, with these columns beside the state and the carried ones."""
        if (key := frozenset(columns)) not in self._inputs:
            keep = self.job.output.keep
            output = self.job.output.model_copy(update={"keep": None if keep is None else [*keep, *columns]})
            try:
                source = open_source(self.job.model_copy(update={"output": output}))
            except JobError as error:
                raise InputMovedOn(str(error)) from None
            by_name, names = {file.name: file for file in source.files}, [file.name for file in self._source.files]
            if self._is_folder and not self._sample and by_name.keys() >= set(names):
                source = source.only([by_name[name] for name in names])
            self._inputs[key] = source
        return self._inputs[key]

    @property
    def _is_text(self) -> bool:
        """Or a workbook, which keeps as little of a column's type."""
        return any(file.format != "parquet" for file in self._source.files)

    def input_schema(self, column: str, key: str) -> pa.Schema:
        if not self.carries([column]):
            if isinstance(source := self._input(), FileSource):
                find_column(source.header, column, key)
            return self._input([column]).schema
        if self._is_text:  # which has no place for the names of class ids
            with suppress(InputMovedOn):
                return super().input_schema(column, key).with_metadata(self._input().schema.metadata or {})
        return super().input_schema(column, key)

    def _has_exact_states(self) -> bool:
        """A text format forgets types, and a field that is 5 in the input makes another state than "5"."""
        if not self._is_text:
            return True
        for name in self.job.state_fields.values():
            one, other = (
                each.field(find_column(each, name, "state")).type for each in (self.schema, self._input().schema)
            )
            if one != other and not (is_text(one) and is_text(other)):
                return False
        return True

    def _shared_with(self, other: LabeledTable) -> list[str]:
        if same := super()._shared_with(other):
            return same
        raise other._unlike("they share no input column, so add an id to `output.keep`")

    def _with_input(
        self, wanted: Collection[str], own: Collection[str], *, exact: bool
    ) -> Iterator[list[pa.RecordBatch]]:
        if self.carries(wanted) and (not exact or self._has_exact_states()):
            return super()._with_input(wanted, own, exact=exact)
        source = self._input(wanted)
        same = comparable(self._identifying, self.schema, source.schema)
        if not same:
            raise self._unmatched("it carries no other column, so add an id to `output.keep`")
        if not {loose(name) for name in self.job.state_fields.values()} <= {loose(name) for name in same}:
            # Equal ids do not prove equal states.
            changed_ns, written_ns = (max(file.mtime_ns or 0 for file in each.files) for each in (source, self._source))
            if changed_ns > written_ns:
                raise self._unmatched("the input changed after it was written")
        source = source.narrowed({*same, *(find_column(source.schema, name, "state") for name in wanted)})
        if self._sample:
            source = Sample(source, sum(map(len, self.read(()))))
        inputs = (chunk.rows for chunk in source.chunks(BATCH_ROWS))
        return side_by_side(([rows] for rows in self.read([*same, *own])), inputs, same=same, trouble=self._unmatched)

    def _unmatched(self, why: str) -> JobError:
        return InputMovedOn(
            f"{self.place} lacks the state or gold as the input has them, and its rows cannot be matched with the "
            f"input's: {why}. {self._mend}; stored answers are reused."
        )
