"""Where labeled rows go."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path, PurePosixPath
from typing import Self

import msgspec
import pyarrow as pa

from pipeline.errors import JobError, RunStopped
from pipeline.job.schema import Job
from pipeline.tables.authorship import output_metadata, written_columns
from pipeline.tables.formats import input_format, output_format
from pipeline.tables.formats.base import Writer
from pipeline.tables.listing import InputFile
from pipeline.tables.names import find_column, loose
from pipeline.tables.places import Place, place_of, writing
from pipeline.tables.sources import Chunk, Source
from pipeline.tables.staging import Staging, put, remove

_MANIFEST = "_jev_manifest"
_SUCCESS = "_SUCCESS"
_UNNAMED = "part-0.parquet"


class Sink(ABC):
    """Takes the rows in order. Leaving its context without publishing discards them."""

    @abstractmethod
    def write(self, chunk: Chunk, labels: pa.RecordBatch) -> None: ...

    @abstractmethod
    def publish(self, *, beside: str | None = None) -> str:
        """Replace the output, or with `beside` a sibling of it, and return the path."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        return None


def output_schema(job: Job, source_schema: pa.Schema, labels: pa.Schema) -> pa.Schema:
    """The carried input columns, in the input's order, and then the labels."""
    carried = list(source_schema)
    if job.output.keep is not None:
        kept = {find_column(source_schema, name, "output.keep") for name in job.output.keep}
        carried = [field for field in carried if field.name in kept]
    added = {loose(name): name for name in labels.names}
    for field in carried:
        if name := added.get(loose(field.name)):
            raise JobError(_collision(job, source_schema, field.name, name))
    return pa.schema([*carried, *labels], output_metadata(source_schema, job.name, labels))


def _collision(job: Job, source_schema: pa.Schema, column: str, label: str) -> str:
    owners = [name for name in job.questions if label == name or label.startswith(f"{name}_")]
    authors = [name for name, columns in written_columns(source_schema).items() if column in columns]
    who, mend = (f"`questions.{max(owners, key=len)}`", "question") if owners else ("The run", "input's column")
    return (
        f"{who} writes the column {label!r}, which would collide with the input's {column!r}"
        f"{f', written by the job {authors[0]!r}' if authors else ''}. "
        f"Rename the {mend}, or list the columns to carry in `output.keep` without that one."
    )


def joined(chunk: Chunk, labels: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """The chunk's columns that `schema` carries, and the labels."""
    carried = schema.names[: len(schema) - labels.num_columns]
    rows = chunk.rows if chunk.rows.schema.names == carried else chunk.rows.select(carried)
    return pa.RecordBatch.from_arrays([*rows.columns, *labels.columns], schema=schema)


def open_sink(job: Job, source: Source, labels: pa.Schema, *, beside: str | None = None) -> Sink:
    """Check the job's output and hold it. With `beside`, the sink is for that sibling of the output instead."""
    output = place_of(job.output.path)
    target = output.beside(beside) if beside else output
    with writing(target):
        if output.is_folder:
            return _FolderSink(job, source, labels, target, every_file=beside is None)
        return _FileSink(job, source, labels, target)


class _StagedSink(Sink):
    """Writes one file at a time into the staging folder."""

    _writer: Writer

    def __init__(self, target: Place, schema: pa.Schema) -> None:
        self._target, self._schema = target, schema
        self._open_file = ExitStack()
        self._staging = Staging(target)

    def _begin(self, writer: type[Writer], compression: str | None) -> Path:
        self._open_file.close()
        path = self._staging.new_file()
        stream = self._open_file.enter_context(pa.output_stream(path, compression=compression, buffer_size=1 << 18))
        self._writer = writer(stream, self._schema)
        self._open_file.callback(self._writer.close)
        return path

    def write(self, chunk: Chunk, labels: pa.RecordBatch) -> None:
        with writing(self._target):
            self._writer.write(joined(chunk, labels, self._schema))

    def __exit__(self, *_: object) -> None:
        with suppress(OSError, pa.ArrowException):  # the file is about to be deleted
            self._open_file.close()
        self._staging.close()


class _FileSink(_StagedSink):
    def __init__(self, job: Job, source: Source, labels: pa.Schema, target: Place) -> None:
        if target.is_local and Path(target.path).is_dir():
            raise JobError(f"`output`: {target} is a folder. End it in / to write into it, or name a file.")
        writer = output_format(target).writer
        self._input = next((file for file in source.files if file.place.is_same(target)), None)
        if self._input:
            _check_in_place(job, source, self._input)
        super().__init__(target, output_schema(job, source.schema, labels))
        with ExitStack() as on_error:
            on_error.push(self)
            self._staged = self._begin(writer, target.compression)
            on_error.pop_all()

    def publish(self, *, beside: str | None = None) -> str:
        target = self._target.beside(beside) if beside else self._target
        with writing(target):
            self._open_file.close()
            if self._input and not beside and self._input.has_changed():
                raise RunStopped(
                    f"{target} changed during the run, so it was not replaced. Run the same command again."
                )
            put(self._staged, target)
        return str(target)


def _check_in_place(job: Job, source: Source, file: InputFile) -> None:
    if input_format(file.place, job.input.format).is_text or len(source.files) > 1:
        problem = "only a single Parquet file can be labeled in place without loss. Write to another file"
    elif job.output.keep is not None:
        problem = "`output.keep` would drop its other columns. Remove `keep`, or write to another file"
    else:
        return
    raise JobError(f"`output` is the input {file.place}, and {problem}.")


class _FolderSink(_StagedSink):
    """Gives each input file an output file of the same name and format."""

    def __init__(self, job: Job, source: Source, labels: pa.Schema, target: Place, *, every_file: bool) -> None:
        if target.info().is_file:
            raise JobError(f"`output`: {target} is a file. Remove the final /, or name a folder.")
        self._inputs = {file.place.identity for file in source.files}
        if clash := next((file for file in source.files if (target / file.name).identity in self._inputs), None):
            raise JobError(f"`output` would overwrite the input {target / clash.name}. Choose another folder.")
        schema = output_schema(job, source.schema, labels)
        # The mirrored paths hold the partitions, and readers refuse a column that is in both path and file.
        fields = [field for field in schema if field.name not in source.partition_columns]
        super().__init__(target, pa.schema(fields, schema.metadata))
        self._format = job.input.format
        self._names = [file.name for file in source.files if every_file]
        self._staged: dict[str, Path] = {}

    def _stage(self, name: str) -> None:
        if name not in self._staged:
            place = self._target / name
            writer = input_format(place, None if name == _UNNAMED else self._format).writer
            self._staged[name] = self._begin(writer, place.compression)

    def write(self, chunk: Chunk, labels: pa.RecordBatch) -> None:
        with writing(self._target):
            self._stage(chunk.file or _UNNAMED)
        super().write(chunk, labels)

    def publish(self, *, beside: str | None = None) -> str:
        target = self._target.beside(beside) if beside else self._target
        with writing(target):
            for name in self._names:  # those without rows
                self._stage(name)
            self._open_file.close()
            stale = {
                name
                for name in _read_manifest(target) - self._staged.keys()
                if (target / name).identity not in self._inputs
            }
            _publish_folder(self._staging, self._staged, stale, target)
        return str(target)


def _publish_folder(staging: Staging, staged: Mapping[str, Path], stale: set[str], target: Place) -> None:
    # Until the end the manifest lists old and new files alike, so that a crash leaves none unclaimed.
    during, after = (staging.new_file(msgspec.json.encode(sorted(names))) for names in ({*staged, *stale}, staged))
    remove(target / _SUCCESS, root=target)
    put(during, target / _MANIFEST)
    for name, path in staged.items():
        put(path, target / name)
    for name in stale:
        remove(target / name, root=target)
    put(after, target / _MANIFEST)
    put(staging.new_file(), target / _SUCCESS)


def _read_manifest(folder: Place) -> set[str]:
    """The files that earlier runs put in the folder. Nothing outside it counts."""
    try:
        with folder.system.open_input_stream((folder / _MANIFEST).path) as stream:
            names = msgspec.json.decode(stream.read(), type=set[str])
    except (FileNotFoundError, msgspec.DecodeError):
        return set()
    return {name for name in names if not name.startswith("/") and ".." not in PurePosixPath(name).parts}
