"""An output that is one file."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import pyarrow as pa
from msgspec import json, structs

from pipeline.errors import JobError, RunStopped
from pipeline.job.schema import Job
from pipeline.tables.files.access import access_of
from pipeline.tables.files.listing import InputFile
from pipeline.tables.files.location import Location, location_of
from pipeline.tables.files.manifest import FOOTER_KEY, Entry, Manifest, manifest_place, read_manifest
from pipeline.tables.files.publish import info_of, put, remove
from pipeline.tables.files.staging import short_digest
from pipeline.tables.formats import output_format
from pipeline.tables.formats.parquet import ParquetReader, ParquetWriter
from pipeline.tables.labels.tally import Tally
from pipeline.tables.sinks.staged import StagedTables
from pipeline.tables.sinks.target import Part, StoreMark, Target, has_rows, is_labeled, spare_inputs
from pipeline.tables.sources import Chunk, Source

_NAME = ""


class FileTarget(Target):
    def __init__(
        self, job: Job, source: Source, schema: pa.Schema, place: Location, made: Entry, *, is_sample: bool
    ) -> None:
        fingerprints = " ".join(file.fingerprint for file in source.files)
        super().__init__(str(place))
        self.job, self.place = job, place
        self.made = structs.replace(made, fingerprint=fingerprints and short_digest(fingerprints))
        if place.is_local and Path(place.path).is_dir():
            raise JobError(f"`output`: {place} is a folder. End it in / to write into it, or name a file.")
        if job.output.publish == "each" and job.has_own_output:
            raise JobError(f"`output.publish: each` needs a folder, and {place} is a file. End `output` in /.")
        self.source, self._schema, self._writer = source, schema, output_format(place).writer
        self._in_place = next((file for file in source.files if file.place.is_same(place)), None)
        if self._in_place and not is_sample:
            _check_in_place(job, source, self._in_place)
        else:
            spare_inputs(source, [place])
        self._writer.check(place, schema, (lambda: ()) if is_sample else self._batches)
        self._exists = info_of(place).is_file
        self._manifest = read_manifest(place)
        self._earlier = self._manifest.files.get(job.name) if self._exists and not is_sample else None
        self.recorded_store = self._manifest.stores.get(job.name)
        self.has_uncounted_rows = self._exists and not self._manifest.files
        self.parts = [Part(_NAME, [_NAME])]
        if self._earlier:
            self.parts[0].before = self._earlier.tally
            self.parts[0].has_new_input = not fingerprints or self._earlier.fingerprint != self.made.fingerprint
        self.planned.labeled = len(source.files)

    def _batches(self) -> Iterator[pa.RecordBatch]:
        return (chunk.rows for chunk in self.source.chunks(1 << 14))

    def hold(self, tables: StagedTables) -> None:
        super().hold(tables)
        self.restart()

    def restart(self) -> None:
        self._tables.discard()
        self._tables.begin(_NAME, self._writer, self._schema, self.place.compression)

    def write(self, chunk: Chunk, labels: pa.RecordBatch) -> None:
        self._tables.write(chunk, labels)

    def loses_rows(self, part: Part) -> bool:
        return self._exists and has_rows(self.place)

    def publish(self, tallies: Mapping[str, Tally], store: StoreMark) -> None:
        if self._in_place and self._in_place.has_changed():
            raise RunStopped(f"{self.place} changed during the run, so it was not replaced. Run the command again.")
        others = self._manifest.files if self._in_place else {}
        files = {job: entry for job, entry in others.items() if job != self.job.name}
        stores = self._manifest.stores | ({self.job.name: store} if store else {})
        self._put(self.place, Manifest(files=files | self._entry(tallies), stores=stores))
        try:
            self._remove_partial()
        except OSError:
            self.notes.append(f"{self.place.beside('partial')} may be out of date, and could not be removed.")

    def publish_partial(self, tallies: Mapping[str, Tally]) -> str:
        partial = self.place.beside("partial")
        spare_inputs(self.source, [partial])
        self._put(partial, Manifest(files=self._entry(tallies)))
        return str(partial)

    def _entry(self, tallies: Mapping[str, Tally]) -> dict[str, Entry]:
        return {self.job.name: structs.replace(self.made, tally=tallies.get(_NAME, Tally()))}

    def _put(self, place: Location, manifest: Manifest) -> None:
        output = location_of(self.job.output.path)
        if isinstance(self._tables.writer, ParquetWriter):
            self._tables.writer.annotate({FOOTER_KEY: json.encode(manifest)})
        self._tables.end()
        put(self._tables.paths[_NAME], place, None if place.path == output.path else access_of(output))
        if place is self.place:
            self.is_touched, self.done = True, self.planned
        # The table goes first: an old manifest beside new answers asks for a rerun, where the reverse would mislead.
        if beside := manifest_place(place):
            put(self._tables.staging.new_file(json.encode(manifest)), beside, access_of(place))

    def _remove_partial(self) -> None:
        partial = self.place.beside("partial")
        if not info_of(partial).is_file or any(file.place.is_same(partial) for file in self.source.files):
            return
        makers = read_manifest(partial).files
        if self.job.name in makers or (not makers and is_labeled(self.job, partial)):
            for place in filter(None, [partial, manifest_place(partial)]):
                remove(place, root=partial.parent)


def _check_in_place(job: Job, source: Source, file: InputFile) -> None:
    if file.format != "parquet" or len(source.files) > 1:
        problem = "only a single Parquet file can be labeled in place without loss. Write to another file"
    elif job.output.keep is not None:
        problem = "`output.keep` would drop its other columns. Remove `keep`, or write to another file"
    elif ParquetReader(file.place, job.input, ()).rounds_timestamps:
        problem = "its INT96 timestamps would be cut to microseconds. Write to another file"
    else:
        return
    raise JobError(f"`output` is the input {file.place}, and {problem}.")
