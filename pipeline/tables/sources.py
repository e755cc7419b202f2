"""Where rows come from."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import dataclass
from typing import Self

import pyarrow as pa

from pipeline.errors import JobError, printable
from pipeline.job.input import Input
from pipeline.job.schema import Job
from pipeline.tables.arrays import repeated
from pipeline.tables.batches import split
from pipeline.tables.files.listing import InputFile, list_files
from pipeline.tables.files.location import Location, location_of, reading
from pipeline.tables.formats import input_format
from pipeline.tables.formats.base import Reader
from pipeline.tables.labels.metadata import written_columns
from pipeline.tables.names import find_column, loose

__all__ = ["Chunk", "Source", "find_column", "open_input", "open_source"]

_SIBLINGS = ("sample", "partial")


@dataclass(frozen=True)
class Chunk:
    """`file` is the path of the rows' file below the input's root."""

    rows: pa.RecordBatch
    file: str = ""


class Source(ABC):
    """A table that can be read from its start any number of times."""

    schema: pa.Schema
    rows_estimate: int | None = None
    """Refined while reading."""
    skipped_lines: int = 0
    """Blank and title lines that the latest pass left out."""
    files: Sequence[InputFile] = ()
    partition_columns: Collection[str] = ()
    """The columns that only the files' paths hold."""

    @abstractmethod
    def chunks(self, max_rows: int) -> Iterator[Chunk]:
        """The rows in order, in chunks of at most `max_rows` rows and about 4 MB, each with `schema`."""

    def narrowed(self, names: Collection[str]) -> Self:
        """The same table, of which only these columns are read."""
        narrow = copy(self)
        narrow.schema = pa.schema([field for field in self.schema if field.name in names], self.schema.metadata)
        return narrow


class _FileSource(Source):
    def __init__(self, settings: Input, expected: Collection[str], outputs: Sequence[Location] = ()) -> None:
        names = {loose(name) for name in expected}

        def open_file(file: InputFile) -> Reader:
            reader = input_format(file.place, settings.format).reader
            if not file.size:
                raise JobError(f"{file.place} is empty: it has 0 bytes. Export it again.")
            with reading(file.place):
                return reader(file.place, settings, names)

        self.files = list_files(location_of(settings.path), any_ending=bool(settings.format), outputs=outputs)
        if self.files[0].place.is_local:
            self._readers = list(map(open_file, self.files))
        else:
            with ThreadPoolExecutor(16) as pool:
                self._readers = list(pool.map(open_file, self.files))
        self.rows_estimate = sum(reader.rows_estimate for reader in self._readers)
        stored = _common_schema(self.files, self._readers)
        self.partition_columns = [name for name in self.files[0].partitions if name not in stored.names]
        self.schema = pa.schema([*stored, *((name, pa.string()) for name in self.partition_columns)], stored.metadata)

    def find(self, name: str, key: str) -> str:
        try:
            return find_column(self.schema, name, key)
        except JobError as error:
            raise JobError(f"{error}{self._readers[0].header_advice}") from None

    def chunks(self, max_rows: int) -> Iterator[Chunk]:
        stored = pa.schema([field for field in self.schema if field.name not in self.partition_columns])
        self.skipped_lines = 0
        for file, reader in zip(self.files, self._readers, strict=True):
            other_rows = (self.rows_estimate or 0) - reader.rows_estimate
            with reading(file.place):
                for batch in reader.batches(stored):
                    self.rows_estimate = other_rows + reader.rows_estimate
                    yield from (Chunk(rows, file.name) for rows in split(self._conform(batch, file), max_rows))
            self.rows_estimate = other_rows + reader.rows_estimate
            self.skipped_lines += reader.skipped_lines

    def _conform(self, batch: pa.RecordBatch, file: InputFile) -> pa.RecordBatch:
        if not self.schema:
            return batch.select([])
        columns = [
            repeated(file.partitions[name], batch.num_rows) if name in self.partition_columns else batch.column(name)
            for name in self.schema.names
        ]
        return pa.RecordBatch.from_arrays(columns, schema=self.schema)  # casts where the types differ


def _common_schema(files: Sequence[InputFile], readers: Sequence[Reader]) -> pa.Schema:
    """The first file's schema, widened to hold the others."""
    first, fields = readers[0], {field.name: field for field in readers[0].schema}
    for file, reader in zip(files, readers, strict=True):
        if twice := [name for name, count in Counter(reader.schema.names).items() if count > 1]:
            raise JobError(f"{file.place} has more than one column named {printable(twice[0])!r}. Rename one.")
        odd = file.partitions.keys() ^ files[0].partitions.keys()
        if not (first.sparse and reader.sparse):
            odd |= fields.keys() ^ set(reader.schema.names)
        if odd:
            raise _disagreement(files[0], file, f"only one of them has the column {printable(min(odd))!r}")
        for field in () if reader.schema.equals(first.schema) else reader.schema:
            known = fields.get(field.name, field)
            kind = field.type if known.type == field.type else reader.common_type(known.type, field.type)
            if kind is None:
                problem = f"the column {printable(field.name)!r} is {known.type} in one and {field.type} in the other"
                raise _disagreement(files[0], file, problem)
            fields[field.name] = known.with_type(kind).with_nullable(known.nullable or field.nullable)
    return pa.schema(fields.values(), first.schema.metadata)


def _disagreement(first: InputFile, other: InputFile, problem: str) -> JobError:
    return JobError(
        f"The schemas of {first.place} and {other.place} disagree: {problem}. "
        "Narrow `input` to files with the same columns."
    )


def open_input(input: Input, *, columns: Collection[str] | None = None) -> Source:
    """Any table on disk or S3. With `columns`, only those are read; they match loosely and may be absent."""
    source = _FileSource(input, columns or ())
    if columns is not None:
        wanted = {loose(name) for name in columns}
        source = source.narrowed({name for name in source.schema.names if loose(name) in wanted})
    return source


def open_source(job: Job) -> Source:
    """The job's input, with the columns that it needs and nothing that it wrote itself."""
    output = location_of(job.output.path)
    source = _FileSource(job.input, job.state_fields.values(), [output, *map(output.beside, _SIBLINGS)])
    if source.files[0].place.is_same(output):
        source = source.narrowed(set(source.schema.names) - set(written_columns(source.schema).get(job.name, ())))
    needed = {source.find(name, "state") for name in job.state_fields.values()}
    needed |= {source.find(name, "output.keep") for name in job.output.keep or ()}
    for question, name in job.gold.items():
        source.find(name, f"gold.{question}")
    if job.output.keep is not None:
        source = source.narrowed(needed)
    return source
