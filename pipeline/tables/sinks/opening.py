"""Choosing and holding the target that a job's `output` names."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import pyarrow as pa

from pipeline.errors import JobError
from pipeline.job.schema import Job
from pipeline.tables.files.location import location_of, writing
from pipeline.tables.files.manifest import Entry, read_manifest
from pipeline.tables.files.staging import require_bucket
from pipeline.tables.sinks.file import FileTarget
from pipeline.tables.sinks.folder import FolderTarget, SampleFolder
from pipeline.tables.sinks.staged import StagedTables
from pipeline.tables.sinks.target import Target
from pipeline.tables.sources import Source


@contextmanager
def open_target(
    job: Job,
    source: Source,
    schema: pa.Schema,
    made: Entry,
    *,
    sample: bool = False,
    refresh: bool = False,
    hold: bool = True,
) -> Iterator[Target]:
    """Leaving it discards what was not published. Without `hold` it only refuses and plans."""
    output = location_of(job.output.path)
    place = output.beside("sample") if sample else output
    target: Target
    with ExitStack() as stack:
        with writing(place):
            if place.is_folder and place.is_local and Path(place.path).is_file():
                raise JobError(f"`output`: {place} is a file. Remove the final /, or name a folder.")
            if hold:  # before the manifest is read, so that no other run outdates the plan
                tables = stack.enter_context(closing(StagedTables(place)))
            else:
                require_bucket(place)
            if not place.is_folder:
                target = FileTarget(job, source, schema, place, made, is_sample=sample)
            elif sample:
                target = SampleFolder(job, source, schema, place, made)
            else:
                target = FolderTarget(job, source, schema, place, made, redo=refresh)
            if sample:  # it spends the same budget
                target.recorded_store = read_manifest(output).stores.get(job.name)
            if hold:
                target.hold(tables)
        yield target
