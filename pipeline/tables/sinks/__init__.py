"""Where labeled rows go."""

import gzip
from collections.abc import Collection, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

import msgspec
import pyarrow as pa

from pipeline.errors import JobError, RunStopped
from pipeline.job.schema import Job
from pipeline.tables.files.listing import InputFile
from pipeline.tables.files.location import Location, location_of, writing
from pipeline.tables.files.publish import put
from pipeline.tables.files.publish import remove as _remove
from pipeline.tables.files.staging import Staging
from pipeline.tables.formats import input_format, output_format
from pipeline.tables.formats.base import Writer
from pipeline.tables.formats.parquet import ParquetReader
from pipeline.tables.sinks.base import Sink
from pipeline.tables.sinks.schema import joined, output_schema
from pipeline.tables.sources import Chunk, Source

_UNNAMED = "part-0.parquet"


_MANIFEST, _SUCCESS = "_jev_manifest", "_SUCCESS"
__all__ = ["Sink", "open_sink", "output_schema"]


def open_sink(job: Job, source: Source, labels: pa.Schema, *, beside: str | None = None) -> "_StagedSink":
    """Check the job's output and hold it. With `beside`, the sink is for that sibling of the output instead."""
    output = location_of(job.output.path)
    target = output.beside(beside) if beside else output
    with writing(target):
        return (_FolderSink if output.is_folder else _FileSink)(job, source, labels, target, is_output=not beside)


class _StagedSink(Sink):
    """Writes one file at a time into the staging folder."""

    _writer: Writer
    _file_schema: pa.Schema

    def __init__(self, target: Location) -> None:
        self._target = target
        self._open_file = ExitStack()
        self._staging = Staging(target)

    def _begin(self, writer: type[Writer], schema: pa.Schema, compression: str | None) -> Path:
        self._open_file.close()
        enter, path = self._open_file.enter_context, self._staging.new_file()
        stream = enter(pa.OSFile(str(path), "wb"))
        if compression == "gzip":  # Arrow's own is fixed at the slowest level
            stream, compression = enter(gzip.GzipFile("", "wb", 3, stream, mtime=0)), None
        stream = enter(pa.output_stream(stream, compression=compression, buffer_size=1 << 18))
        self._writer, self._file_schema = writer(stream, schema), schema
        self._open_file.callback(self._writer.close)
        return path

    def write(self, chunk: Chunk, labels: pa.RecordBatch) -> None:
        with writing(self._target):
            self._writer.write(joined(chunk, labels, self._file_schema))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError, ValueError, pa.ArrowException):  # the file is about to be deleted
            self._open_file.close()
        self._staging.close()


class _FileSink(_StagedSink):
    def __init__(self, job: Job, source: Source, labels: pa.Schema, target: Location, *, is_output: bool) -> None:
        if target.is_local and Path(target.path).is_dir():
            raise JobError(f"`output`: {target} is a folder. End it in / to write into it, or name a file.")
        writer = output_format(target).writer
        self._source = source
        self._in_place = next((file for file in source.files if file.place.is_same(target)), None)
        if self._in_place and is_output:
            _check_in_place(job, source, self._in_place)
        else:
            _spare_inputs(source, [target])
        schema = output_schema(job, source.schema, labels)
        super().__init__(target)
        with ExitStack() as on_error:
            on_error.push(self)
            self._staged = self._begin(writer, schema, target.compression)
            on_error.pop_all()

    def publish(self, *, beside: str | None = None) -> str:
        target = self._target.beside(beside) if beside else self._target
        with writing(target):
            self._open_file.close()
            if beside:
                _spare_inputs(self._source, [target])
            elif self._in_place and self._in_place.has_changed():
                raise RunStopped(f"{target} changed during the run, so it was not replaced. Run the command again.")
            put(self._staged, target)
        return str(target)


class _FolderSink(_StagedSink):
    """Gives each input file an output file of the same name and format."""

    def __init__(self, job: Job, source: Source, labels: pa.Schema, target: Location, *, is_output: bool) -> None:
        if target.info().is_file:
            raise JobError(f"`output`: {target} is a file. Remove the final /, or name a folder.")
        _spare_inputs(source, [target / file.name for file in source.files])
        if is_output and target.info().type == pa.fs.FileType.Directory:
            spare_strangers(target, [file.name for file in source.files])
        self._schema = output_schema(job, source.schema, labels)
        # The mirrored paths hold the partitions, and readers refuse a column that is in both path and file.
        stored = [field for field in self._schema if field.name not in source.partition_columns]
        self._mirrored_schema = pa.schema(stored, self._schema.metadata)
        self._source, self._format, self._is_output = source, job.input.format, is_output
        self._staged: dict[str, Path] = {}
        super().__init__(target)

    def _stage(self, file: str) -> None:
        if (name := file or _UNNAMED) not in self._staged:
            place = self._target / name
            writer = input_format(place, self._format if file else None).writer
            self._staged[name] = self._begin(writer, self._mirrored_schema if file else self._schema, place.compression)

    def write(self, chunk: Chunk, labels: pa.RecordBatch) -> None:
        with writing(self._target):
            self._stage(chunk.file)
        super().write(chunk, labels)

    def publish(self, *, beside: str | None = None) -> str:
        target = self._target.beside(beside) if beside else self._target
        with writing(target):
            for file in self._source.files if self._is_output else ():
                self._stage(file.name)  # one without rows has had no chunk
            self._open_file.close()
            if beside:
                _spare_inputs(self._source, [target / name for name in self._staged])
            put_folder(self._staging, self._staged, target, spare={file.place.identity for file in self._source.files})
        return str(target)


def _check_in_place(job: Job, source: Source, file: InputFile) -> None:
    if input_format(file.place, job.input.format).is_text or len(source.files) > 1:
        problem = "only a single Parquet file can be labeled in place without loss. Write to another file"
    elif job.output.keep is not None:
        problem = "`output.keep` would drop its other columns. Remove `keep`, or write to another file"
    elif ParquetReader(file.place, job.input, ()).rounds_timestamps:
        problem = "its INT96 timestamps would be cut to microseconds. Write to another file"
    else:
        return
    raise JobError(f"`output` is the input {file.place}, and {problem}.")


def _spare_inputs(source: Source, targets: list[Location]) -> None:
    inputs = {file.place.identity for file in source.files}
    if clash := next((target for target in targets if target.identity in inputs), None):
        raise JobError(f"The run would overwrite its input {clash}. Choose another `output`.")


def put_folder(staging: Staging, staged: Mapping[str, Path], folder: Location, *, spare: Collection[str]) -> None:
    """Put each file under its name. Delete those that only earlier runs wrote, unless `spare` has their identity."""
    stale = {name for name in _read_manifest(folder) - staged.keys() if (folder / name).identity not in spare}
    # Until the end the manifest lists old and new files alike, so that a crash leaves none unclaimed.
    during, after = (staging.new_file(msgspec.json.encode(sorted(names))) for names in ({*staged, *stale}, staged))
    _remove(folder / _SUCCESS, root=folder)
    put(during, folder / _MANIFEST)
    for name, path in staged.items():
        put(path, folder / name)
    for name in stale:
        _remove(folder / name, root=folder)
    put(after, folder / _MANIFEST)
    put(staging.new_file(), folder / _SUCCESS)


def spare_strangers(folder: Location, names: Collection[str]) -> None:
    """Refuse if one of these files is in the folder already, and no run put it there."""
    unclaimed = sorted(set(names) - _read_manifest(folder))
    for name, info in zip(unclaimed, folder.system.get_file_info([(folder / n).path for n in unclaimed]), strict=True):
        if info.is_file:
            raise JobError(
                f"The run would overwrite {folder / name}, which is not in the folder's {_MANIFEST}. "
                "Move it, or choose another `output`."
            )


def _read_manifest(folder: Location) -> set[str]:
    """The files that earlier runs put in the folder. Nothing outside it counts."""
    try:
        with folder.system.open_input_stream((folder / _MANIFEST).path) as stream:
            names = msgspec.json.decode(stream.read(), type=set[str])
    except (FileNotFoundError, msgspec.DecodeError):
        return set()
    return {name for name in names if not Path(name).anchor and ".." not in Path(name).parts}
