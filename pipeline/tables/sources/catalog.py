"""What each file of an input holds, found by opening it or taken from an earlier run's memo."""

from base64 import b64decode, b64encode
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any

import msgspec
import pyarrow as pa

from pipeline.errors import JobError, RunStopped
from pipeline.job.input import Input
from pipeline.tables import pandas_types
from pipeline.tables.files.listing import InputFile
from pipeline.tables.files.location import reading
from pipeline.tables.formats import FORMATS, input_format_name
from pipeline.tables.formats.base import NoTable, Reader
from pipeline.tables.names import loose

_MEMO_VERSION = 1
"""Raise it when a reader would describe the same file differently."""


@dataclass(frozen=True)
class Description:
    """`notes` are by column. A file that holds no table has no schema, and `problem` says why."""

    fingerprint: str
    format: str = ""
    rows: int = 0
    schema: pa.Schema | None = None
    notes: Mapping[str, str] = field(default_factory=dict)
    problem: str = ""


class _Entry(msgspec.Struct, array_like=True):
    fingerprint: str
    format: str
    rows: int
    schema_index: int | None
    notes: dict[str, str]
    problem: str


class _Memo(msgspec.Struct):
    settings: str
    joined: str
    schemas: list[str]
    files: dict[str, _Entry]


class Catalog:
    def __init__(
        self, settings: Input, expected: Collection[str], memo: Any = None, *, keeps_cell_types: bool = False
    ) -> None:
        self.settings, self.keeps_cell_types = settings, keeps_cell_types
        self._expected = {loose(name) for name in expected}
        read_by = [_MEMO_VERSION, settings.model_dump(exclude={"path"}), sorted(self._expected)]
        self._settings_digest = sha256(msgspec.json.encode(read_by)).hexdigest()
        self._remembered, self._remembered_join = self._recall(memo)
        self._readers: dict[str, Reader] = {}
        self._etags: dict[str, bytes] = {}

    def _recall(self, value: Any) -> tuple[dict[str, Description], str]:
        try:
            memo = msgspec.convert(value, _Memo)
            schemas = {n: _read_schema(b64decode(text)) for n, text in enumerate(memo.schemas)}
            remembered = {
                name: Description(
                    each.fingerprint,
                    each.format,
                    each.rows,
                    None if each.schema_index is None else schemas[each.schema_index],
                    each.notes,
                    each.problem,
                )
                for name, each in memo.files.items()
            }
        except msgspec.ValidationError, ValueError, KeyError, OSError:  # absent or damaged: the files will tell
            return {}, ""
        return (remembered, memo.joined) if memo.settings == self._settings_digest else ({}, "")

    def memo(self, described: dict[str, Description], joined: pa.Schema) -> Any:
        indexes: dict[bytes, int] = {}
        files = {}
        for name, each in described.items():
            index = None if each.schema is None else indexes.setdefault(bytes(each.schema.serialize()), len(indexes))
            files[name] = _Entry(each.fingerprint, each.format, each.rows, index, dict(each.notes), each.problem)
        schemas = [b64encode(schema).decode() for schema in indexes]
        return msgspec.to_builtins(_Memo(self._settings_digest, _digest(joined), schemas, files))

    def remembered(self, file: InputFile) -> Description | None:
        """As it was last time, even if it has changed since."""
        return self._remembered.get(file.name)

    def is_unchanged(self, file: InputFile) -> bool:
        before = self.remembered(file)
        return before is not None and before.fingerprint == file.fingerprint

    def had_schema(self, joined: pa.Schema) -> bool:
        return self._remembered_join == _digest(joined)

    def describe(self, files: Sequence[InputFile]) -> dict[str, Description]:
        if files[0].place.is_local:
            return {file.name: self._describe(file) for file in files}
        with ThreadPoolExecutor(16) as pool:
            return dict(zip([file.name for file in files], pool.map(self._describe, files), strict=True))

    def _describe(self, file: InputFile) -> Description:
        if self.is_unchanged(file):
            return self._remembered[file.name]
        try:
            reader = self.reader(file)
        except NoTable as error:
            return Description(file.fingerprint, problem=error.problem)
        format = reader.format or input_format_name(file.place, self.settings.format)
        return Description(file.fingerprint, format, reader.rows_estimate, reader.schema, reader.notes)

    def reader(self, file: InputFile) -> Reader:
        if file.name not in self._readers:
            kind = FORMATS[input_format_name(file.place, self.settings.format)].reader
            if not file.size:
                raise NoTable("is empty: it has 0 bytes. Export it again.")
            with self.watching(file):
                self.check_unchanged(file)
                self._readers[file.name] = kind(file.place, self.settings, self._expected)
        return self._readers[file.name]

    @contextmanager
    def watching(self, file: InputFile) -> Iterator[None]:
        """A file that changes while it is read often seems damaged. Then the change is what to report."""
        try:
            with reading(file.place):
                yield
        except JobError, ValueError, TypeError, OverflowError, KeyError:
            self.check_unchanged(file)
            raise

    def check_unchanged(self, file: InputFile) -> None:
        with reading(file.place):
            if file.place.is_local:
                has_changed = file.has_changed()
            else:
                etag = file.etag()
                has_changed = etag is None or self._etags.setdefault(file.name, etag) != etag
        if has_changed:
            raise RunStopped(
                f"The input {file.place} changed during the run. Run the command again once it is whole; "
                "stored answers are reused."
            )


def _read_schema(serialized: bytes) -> pa.Schema:
    pandas_types.register_for(serialized)
    return pa.ipc.read_schema(pa.py_buffer(serialized))


def _digest(schema: pa.Schema) -> str:
    return sha256(schema.remove_metadata().serialize()).hexdigest()
