"""Where rows come from."""

from collections.abc import Collection, Sequence
from typing import Any

from pipeline.job.input import Input
from pipeline.job.schema import Job
from pipeline.tables.files.listing import Listing, list_files
from pipeline.tables.files.location import Location, location_of
from pipeline.tables.labels.metadata import written_columns
from pipeline.tables.names import find_column
from pipeline.tables.sources.base import Chunk, Source
from pipeline.tables.sources.catalog import Catalog
from pipeline.tables.sources.columns import needed_columns, wanted_names
from pipeline.tables.sources.files import FileSource, FolderSource

__all__ = ["Chunk", "Source", "find_column", "open_input", "open_source"]

_TYPED_BY_CELL = (".xlsx", ".json", ".jsonl", ".ndjson")


def open_input(input: Input, *, columns: Collection[str] | None = None, without: Collection[str] = ()) -> Source:
    """Any table on disk or S3, `without` the files of these names.

    With `columns`, only those are read; they match loosely and may be absent.
    """
    listing = list_files(location_of(input.path), format=input.format, without=without)
    return _open(listing, Catalog(input, columns or ()), columns)


def open_source(job: Job, *, memo: Any = None) -> Source:
    """The job's input, with the columns that it needs and nothing that it wrote itself.

    `memo` is what `Source.memo` gave in an earlier run.
    """
    output = location_of(job.output.path)
    listing = _list_input(job, output.with_siblings())
    if output.is_folder:
        listing.wait_for_distinct_times()
    keeps_cell_types = output.is_folder or output.ending in _TYPED_BY_CELL
    catalog = Catalog(job.input, job.state_fields.values(), memo, keeps_cell_types=keeps_cell_types)
    source = _open(listing, catalog, wanted_names(job))
    needed = needed_columns(job, source.header, source.header_advice)
    source.require_in_every_file([find_column(source.header, name, "state") for name in job.state_fields.values()])
    if source.files and source.files[0].place.is_same(output):
        needed -= set(written_columns(source.schema).get(job.name, ()))
    return source.narrowed(needed)


def _open(listing: Listing, catalog: Catalog, columns: Collection[str] | None) -> FileSource:
    if listing.is_delta:
        from pipeline.tables.sources.delta import DeltaSource

        return DeltaSource(listing.root, catalog.settings, columns)
    return FolderSource(listing, catalog, columns)


def _list_input(job: Job, outputs: Sequence[Location]) -> Listing:
    """An input inside the job's own keeps the names and partitions that its files have there."""
    given = list_files(location_of(job.input.path), format=job.input.format, outputs=outputs)
    if job.own_input and job.has_own_output:
        return given.within(location_of(job.own_input), format=job.input.format, outputs=outputs)
    return given
