"""Rows from one file or many."""

from abc import abstractmethod
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from pipeline.errors import JobError, printable
from pipeline.tables.arrays import repeated
from pipeline.tables.batches import split
from pipeline.tables.files.listing import InputFile, Listing
from pipeline.tables.formats import FORMATS
from pipeline.tables.formats.xlsx_cells import with_mixed_as_text
from pipeline.tables.sources.base import Chunk, Source
from pipeline.tables.sources.catalog import Catalog
from pipeline.tables.sources.joining import Join, may_change, widened


class FileSource(Source):
    header: pa.Schema
    """The names of all columns, whether they are read or not."""
    header_advice = ""
    """What to add to the error for a column that is not there."""

    @abstractmethod
    def require_in_every_file(self, state: Sequence[str]) -> None: ...


class FolderSource(FileSource):
    """A folder, a glob or a single file."""

    def __init__(self, listing: Listing, catalog: Catalog, columns: Collection[str] | None) -> None:
        self._listing, self._catalog = listing, catalog
        self.root, self.is_narrowed = listing.root, listing.whole is not None
        self._described = catalog.describe(listing.files)
        self.files = self._tables(listing.files)
        if not self.files:
            first = listing.files[0]
            raise JobError(f"{first.place} {self._described[first.name].problem}")
        self.tableless = {name for name, each in self._described.items() if each.problem}
        self._ignored = [*listing.ignored, *sorted(self.tableless)]
        whole = listing.whole or listing.files
        for file in whole:
            # The files that a narrowed run leaves alone still shape the schema, so that all outputs agree.
            if file.name not in self._described and (before := catalog.remembered(file)):
                self._described[file.name] = before
        self.listed = [file.name for file in whole if file.size and file.name not in self._ignored]
        self._join = Join([(file, self._schema_of(file)) for file in self._tables(whole)], columns)
        in_paths = dict.fromkeys(key for file in whole for key in file.partitions if key not in self._join.names)
        self.header = pa.schema([(name, pa.null()) for name in (*self._join.names, *in_paths)])
        self.header_advice = FORMATS[self.files[0].format].reader.header_advice
        self.partition_columns = list(filter(self._join.wants, in_paths))
        partitions = [pa.field(name, pa.string()) for name in self.partition_columns]
        self.schema = pa.schema([*self._join.schema, *partitions], self._join.schema.metadata)
        self.rows_estimate = sum(file.rows for file in self.files)
        self._skipped_lines: dict[str, int] = {}
        self._short_rows: dict[str, int] = {}
        self._check_widening()

    def _tables(self, files: Sequence[InputFile]) -> list[InputFile]:
        found = ((file, self._described.get(file.name)) for file in files)
        return [replace(file, format=each.format, rows=each.rows) for file, each in found if each and not each.problem]

    def _schema_of(self, file: InputFile) -> pa.Schema:
        schema = self._described[file.name].schema
        return with_mixed_as_text(schema) if file.format == "xlsx" and not self._catalog.keeps_cell_types else schema

    def _check_widening(self) -> None:
        """Finds a value that a wider type would change, such as a 19-digit id as a float, before any call."""
        was_checked = self._catalog.had_schema(self._join.schema)
        for file in self.files:
            if was_checked and self._catalog.is_unchanged(file):
                continue
            own, own_names = self._schema_of(file), self._join.own_names[file.name]
            doubtful = [
                field
                for field in self._join.schema
                if field.name in own_names and may_change(own.field(own_names[field.name]).type, field.type)
            ]
            for _ in self._batches(file, pa.schema(doubtful)) if doubtful else ():
                pass

    def require_in_every_file(self, state: Sequence[str]) -> None:
        for file in self.files:
            present = {*self._join.own_names[file.name], *self.partition_columns, *file.partitions}
            missing = [name for name in state if name not in present]
            # JSON writers leave out a key whose value is null, so a file may lack one of several.
            reader = FORMATS[file.format].reader
            is_sparse = reader.sparse and len(missing) < len(state)
            # What was taken for a header with no rows below it may be the file's only row.
            may_be_a_row = reader.header_advice and any(self._join.own_names[file.name])
            if missing and (file.rows or may_be_a_row) and not is_sparse:
                raise JobError(
                    f"`state`: {file.place} has no column {printable(missing[0])!r}, which other files have. "
                    f"Add it, or narrow `input` to the files that have it.{self.header_advice}"
                )

    @property
    def skipped_lines(self) -> int:
        return sum(self._skipped_lines.copy().values())

    @property
    def short_rows(self) -> int:
        return sum(self._short_rows.copy().values())

    @property
    def files_ignored(self) -> int:
        return len(self._ignored)

    @property
    def notes(self) -> list[str]:
        by_column = {name: note for each in self._described.values() for name, note in each.notes.items()}
        notes = [f"The column {printable(name)!r} {by_column[name]}" for name in self.schema.names if name in by_column]
        if self._ignored:
            names = ", ".join(printable(name, 80) for name in self._ignored[:3])
            others = f" and {len(self._ignored) - 3:,} more" if len(self._ignored) > 3 else ""
            notes.append(f"Left out of the input as empty, hidden or of another format: {names}{others}.")
        return notes

    def would_list(self, name: str) -> bool:
        return self._listing.would_list(name)

    def memo(self) -> Any:
        return self._catalog.memo(self._described, self._join.schema)

    def chunks(self, max_rows: int) -> Iterator[Chunk]:
        other_rows = sum(file.rows for file in self.files)
        for file in self.files:
            reader = self._catalog.reader(file)
            other_rows -= file.rows
            for batch in self._batches(file, self.schema):
                self.rows_estimate = other_rows + reader.rows_estimate
                yield from (Chunk(rows, file.name) for rows in split(batch, max_rows))
            self.rows_estimate = other_rows = other_rows + reader.rows_estimate
            self._skipped_lines[file.name], self._short_rows[file.name] = reader.skipped_lines, reader.short_rows

    def _batches(self, file: InputFile, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        catalog, own_names = self._catalog, self._join.own_names[file.name]
        stored = pa.schema([field.with_name(own_names[field.name]) for field in schema if field.name in own_names])
        with catalog.watching(file):
            for number, batch in enumerate(catalog.reader(file).batches(stored)):
                if number == 0 or file.place.is_local:  # on S3, each look is a request
                    catalog.check_unchanged(file)
                yield self._conformed(batch, schema, file) if schema else batch.select([])
        catalog.check_unchanged(file)

    def _conformed(self, batch: pa.RecordBatch, schema: pa.Schema, file: InputFile) -> pa.RecordBatch:
        own_names, partitions = self._join.own_names[file.name], file.partitions
        columns = []
        for field in schema:
            if field.name in own_names:
                column = batch.column(own_names[field.name])
            elif field.name in partitions:
                column = repeated(partitions[field.name], batch.num_rows)
            else:
                column = pa.nulls(batch.num_rows)
            columns.append(widened(column, field, file))
        return pa.RecordBatch.from_arrays(columns, schema=schema)
