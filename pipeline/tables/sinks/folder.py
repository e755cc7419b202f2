"""An output that is a folder: each input file gets an output file of the same name and format."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import pyarrow as pa
from msgspec import structs
from pyarrow import fs

from pipeline.errors import PipelineError
from pipeline.job.schema import Job
from pipeline.tables.files.access import access_of, access_within
from pipeline.tables.files.listing import InputFile
from pipeline.tables.files.location import Location, location_of
from pipeline.tables.files.manifest import Entry, read_manifest
from pipeline.tables.files.publish import info_of
from pipeline.tables.formats import FORMATS
from pipeline.tables.labels.tally import Tally, total
from pipeline.tables.sinks.folder_files import FolderFiles
from pipeline.tables.sinks.mirror import Mirror, input_spellings, partition_of, refuse_others
from pipeline.tables.sinks.staged import StagedTables
from pipeline.tables.sinks.target import Part, StoreMark, Target, has_rows, spare_inputs
from pipeline.tables.sources import Chunk, Source

_UNNAMED = "part-0.parquet"


def input_memo(job: Job) -> Any:
    """What the job's folder output remembers of its input files, for `open_source`. None if that cannot be had."""
    with suppress(OSError, PipelineError):  # opening the output says what is wrong
        if (output := location_of(job.output.path)).is_folder:
            return read_manifest(output).memos.get(job.name)
    return None


class _Folder(Target):
    """What the output shares with its sample: staging the files, and replacing a scratch folder with them."""

    def __init__(self, job: Job, source: Source, schema: pa.Schema, place: Location, made: Entry) -> None:
        super().__init__(str(place))
        self.job, self.place = job, place
        self.made = structs.replace(made, input=input_spellings(job, source.root, place))
        self.source = self._whole_source = source
        self._inputs = {file.name: file for file in source.files}
        self._fingerprints = {file.name: file.fingerprint for file in source.files} or {_UNNAMED: ""}
        # The mirrored paths hold the partitions, and readers refuse a column that is in both path and file.
        stored = [field for field in schema if field.name not in source.partition_columns]
        self._schema = pa.schema(stored, schema.metadata)
        self._files = FolderFiles(place, self._fingerprints)
        spare_inputs(source, [place / name for name in self._inputs if name not in self._files.manifest.files])
        self.recorded_store = self._files.manifest.stores.get(job.name)

    def hold(self, tables: StagedTables) -> None:
        super().hold(tables)
        self._limit = access_of(location_of(self.job.output.path))
        self._files.hold(tables.staging, access_within(self.place))

    def restart(self) -> None:
        self._tables.discard()

    def file_of(self, chunk: Chunk) -> str:
        return chunk.file or _UNNAMED

    def write(self, chunk: Chunk, labels: pa.RecordBatch) -> None:
        self._begin(self.file_of(chunk))
        self._tables.write(chunk, labels)

    def _begin(self, name: str) -> None:
        if name not in self._tables.paths:
            writer = FORMATS[self._inputs[name].format if self._inputs else "parquet"].writer
            self._tables.begin(name, writer, self._schema, (self.place / name).compression)

    def loses_rows(self, part: Part) -> bool:
        entries = self._files.manifest.files
        earlier = {name: entries[name].tally for name in part.files + part.leaving if name in entries}
        return any(has_rows(self.place / name) if tally is None else tally.rows for name, tally in earlier.items())

    def _entries(self, names: Sequence[str], tallies: Mapping[str, Tally]) -> dict[str, Entry]:
        return {
            name: structs.replace(self.made, fingerprint=self._fingerprints[name], tally=tallies.get(name, Tally()))
            for name in names
        }

    def publish_partial(self, tallies: Mapping[str, Tally]) -> str:
        place = self.place.beside("partial")
        self._replace_scratch(FolderFiles(place, self._tables.paths), tallies)
        return str(place)

    def _replace_scratch(self, files: FolderFiles, tallies: Mapping[str, Tally]) -> None:
        """A sample or a partial table holds the job's latest run alone."""
        self._tables.end()
        staged = self._tables.paths
        spare_inputs(self._whole_source, [files.place / name for name in staged])
        refuse_others(files, staged, self.made, any_input=True)
        part = Part("", list(staged), [name for name in self._scratch_files(files) if name not in staged])
        files.hold(self._tables.staging, self._limit)
        files.announce([part], self.made)
        files.change(staged, self._entries(part.files, tallies), part.leaving)
        files.save()
        files.mark(is_done=True)

    def _scratch_files(self, files: FolderFiles) -> list[str]:
        inputs = {file.place.identity for file in self._whole_source.files}
        own = [name for name, entry in files.manifest.files.items() if entry.job in (None, self.job.name)]
        return [name for name in own if (files.place / name).identity not in inputs]

    def _remove_partial(self) -> None:
        place = self.place.beside("partial")
        try:
            if info_of(place).type == fs.FileType.Directory:
                files = FolderFiles(place)
                if names := self._scratch_files(files):
                    files.hold(self._tables.staging, self._limit)
                    files.clear(names)
        except OSError:
            self.notes.append(f"{place} may be out of date, and could not be removed.")


class SampleFolder(_Folder):
    def __init__(self, job: Job, source: Source, schema: pa.Schema, place: Location, made: Entry) -> None:
        super().__init__(job, source, schema, place, made)
        refuse_others(self._files, self._fingerprints, self.made, any_input=True)
        self.parts = [Part("", list(self._fingerprints))]

    def publish(self, tallies: Mapping[str, Tally], store: StoreMark) -> None:
        self.is_touched = True
        self._replace_scratch(self._files, tallies)
        self.done.labeled = len(self._tables.paths)
        self._remove_partial()


class FolderTarget(_Folder):
    def __init__(
        self, job: Job, source: Source, schema: pa.Schema, place: Location, made: Entry, *, redo: bool
    ) -> None:
        super().__init__(job, source, schema, place, made)
        self._mirror = mirror = Mirror(job, source, self._files, self.made, self._fingerprints, redo=redo)
        self.parts = mirror.parts
        if job.output.publish == "each":
            self.parts = sorted(mirror.parts, key=lambda part: part.name, reverse=True)
        self._unpublished = dict.fromkeys(self.parts)
        self._is_announced = False
        due = [name for part in self.parts for name in part.files]
        spare_inputs(source, [place / name for name in due if name in mirror.own])
        if self._inputs:
            self.source = source.only([self._inputs[name] for name in due])
            for file in self.source.files:
                FORMATS[file.format].writer.check(place / file.name, self._schema, partial(self._batches, file))
        changing = {name for part in self.parts for name in part.files + part.leaving}
        counted = {name: entry.tally for name, entry in mirror.own.items() if entry.tally is not None}
        self.unchanged = total(counted[name] for name in mirror.unchanged)
        self.staying = total(tally for name, tally in counted.items() if name not in changing)
        for name, tally in counted.items():
            self.partitions.setdefault(partition_of(name), Tally()).add(tally)
        self.has_uncounted_rows = not counted and any(entry.job is None for entry in mirror.own.values())
        self.planned.labeled, self.planned.removed = len(due), len(changing) - len(due)
        self.planned.unchanged = self.done.unchanged = len(mirror.unchanged)
        if mirror.kept:
            self.notes.append(f"Files that keep their labels although their input is gone: {len(mirror.kept):,}.")

    def _batches(self, file: InputFile) -> Iterator[pa.RecordBatch]:
        return (chunk.rows for chunk in self._whole_source.only([file]).chunks(1 << 14))

    @property
    def _scope(self) -> str:
        """The run's input, as the manifest's `unfinished` names it."""
        root = self._whole_source.root
        if root is None or not self._whole_source.is_narrowed:
            return ""
        return location_of(self.job.input.path).path.removeprefix(root.path).strip("/")

    def restart(self) -> None:
        super().restart()
        published = [part for part in self.parts if part not in self._unpublished]
        self._unpublished = dict.fromkeys(self.parts)
        self.done.labeled = 0
        for part in published:
            part.leaving = []
            for name in part.files:  # their answers are being withdrawn, so they are due even if the run now stops
                self._files.manifest.files[name] = structs.replace(self._files.manifest.files[name], recipe="")
        if published:
            self._files.announce(published, self.made)

    def publish_early(self, part: Part, tallies: Mapping[str, Tally], store: StoreMark) -> None:
        self._change([part], tallies, store)
        self._files.save_now_and_then()

    def publish(self, tallies: Mapping[str, Tally], store: StoreMark) -> None:
        self._change(list(self._unpublished), tallies, store)
        unfinished = self._files.manifest.unfinished
        others = [scope for scope in unfinished.pop(self.job.name, ()) if self._scope and scope != self._scope]
        if others:
            unfinished[self.job.name] = others
        self._files.save()
        self._files.mark(is_done=not unfinished)
        if unfinished:
            jobs = ", ".join(map(repr, unfinished))
            self.notes.append(f"There is no _SUCCESS until an earlier run is finished. Run the whole of {jobs}.")
        if not self._whole_source.is_narrowed:
            self._remove_partial()

    def _change(self, parts: Sequence[Part], tallies: Mapping[str, Tally], store: StoreMark) -> None:
        names = [name for part in parts for name in part.files]
        leaving = [name for part in parts for name in part.leaving]
        for name in names:
            self._begin(name)  # one without rows has had no chunk
        self._tables.end()
        manifest = self._files.manifest
        if store:
            manifest.stores[self.job.name] = store
        if not self._is_announced:
            manifest.files |= self._mirror.settled()
            manifest.memos[self.job.name] = self._whole_source.memo()
            if parts:
                manifest.unfinished[self.job.name] = sorted({*manifest.unfinished.get(self.job.name, ()), self._scope})
                self._files.announce(self.parts, self.made)
                self._is_announced = self.is_touched = True
        staged = {name: self._tables.paths[name] for name in names}
        self._files.change(staged, self._entries(names, tallies), leaving)
        for name in names:
            self._tables.paths.pop(name).unlink(missing_ok=True)  # an upload leaves it behind
        for part in parts:
            del self._unpublished[part]
        self.done.labeled += len(names)
        self.done.removed += len(leaving)

    def publish_partial(self, tallies: Mapping[str, Tally]) -> str:
        for part in self.parts:
            for name in part.files:
                self._begin(name)
        counted = dict(tallies)
        for name in self._mirror.unchanged:
            copy = self._tables.paths[name] = self._tables.staging.new_file()
            with self.place.system.open_input_file((self.place / name).path) as published, copy.open("wb") as stream:
                shutil.copyfileobj(published, stream, 1 << 22)
            counted[name] = self._mirror.own[name].tally or Tally()
        return super().publish_partial(counted)

    def stop(self, store: StoreMark) -> None:
        if store:
            self._files.manifest.stores[self.job.name] = store
        if self._is_announced:
            self._files.withdraw()
