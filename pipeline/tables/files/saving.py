"""Putting a finished report in its place."""

from contextlib import closing

from pipeline.errors import JobError, require_extra
from pipeline.tables.files.access import access_of
from pipeline.tables.files.location import Location, writing
from pipeline.tables.files.publish import put
from pipeline.tables.files.staging import Staging

PAGE_ENDINGS = (".html", ".htm")


def require_page_tools() -> None:
    require_extra("report", "jinja2", "matplotlib")


def save(content: bytes, place: Location, *, output: Location | None = None) -> str:
    """Replace the file atomically and return where it is. It is as private as the `output` whose rows it shows."""
    if place.compression:
        raise JobError(f"--output: reports are not compressed. Remove the last ending from {place}.")
    with writing(place), closing(Staging(place)) as staging:
        put(staging.new_file(content), place, access_of(output) if output else None)
    return str(place)
