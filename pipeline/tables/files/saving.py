"""Putting a finished report in its place."""

from contextlib import closing

from pipeline.errors import JobError, require_extra
from pipeline.tables.files.location import Location, writing
from pipeline.tables.files.publish import Staging, put

PAGE_ENDINGS = (".html", ".htm")


def require_page_tools() -> None:
    require_extra("report", "jinja2", "matplotlib")


def save(content: bytes, place: Location) -> str:
    """Replace the file atomically, on disk or S3, and return where it is."""
    if place.compression:
        raise JobError(f"--output: reports are not compressed. Remove the last ending from {place}.")
    with writing(place), closing(Staging(place)) as staging:
        put(staging.new_file(content), place)
    return str(place)
