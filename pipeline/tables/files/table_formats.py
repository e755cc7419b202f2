"""Recognises Delta, Iceberg and Hudi tables. Their folders also hold rows that were deleted or replaced."""

import posixpath
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress

from pyarrow import fs

from pipeline.errors import JobError
from pipeline.tables.files.location import Location

_MARKER_FOLDERS = {"Delta": "_delta_log", "Hudi": ".hoodie", "Iceberg": "metadata"}


def table_format_at(folder: Location, among: Collection[str] = _MARKER_FOLDERS) -> str | None:
    """The format of the table whose root this is."""
    for name in among:
        marker = folder / _MARKER_FOLDERS[name]
        if marker.info().type == fs.FileType.Directory and (name != "Iceberg" or _holds_snapshots(marker)):
            return name
    return None


def refuse_tables(root: Location, folders: Collection[str], files: Sequence[str]) -> None:
    """Raises if one of the files lies in a table. `folders` and `files` are paths below `root`."""
    for name in folders:
        parent, last = posixpath.split(name)
        prefix = posixpath.join(parent, "")
        if last in _MARKER_FOLDERS.values() and any(file.startswith(prefix) for file in files):
            _refuse_table_at(root / parent)
    with suppress(OSError):  # a policy may allow the input's own prefix and nothing above it
        for folder in _possible_roots_above(root):
            _refuse_table_at(folder)


def _refuse_table_at(folder: Location) -> None:
    if (format := table_format_at(folder)) is None:
        return
    if format == "Delta":
        mend = "Set `input` to the table's own folder, with no glob, to read its current snapshot."
    else:
        mend = "Export its current snapshot, or pass an Arrow stream of it to `pipeline.run` as `input`."
    raise JobError(
        f"{str(folder).rstrip('/')} is a table in the {format} format. Read as loose files, it would give "
        f"rows that were deleted or replaced. {mend}"
    )


def _possible_roots_above(folder: Location) -> Iterator[Location]:
    """On S3, where each look is a request, only as far up as the folders are named like a table's own."""
    while folder.parent.path not in ("", folder.path):
        if not folder.is_local and "=" not in folder.name and folder.name.lstrip("0123456789") not in ("", "data"):
            return
        folder = folder.parent
        yield folder


def _holds_snapshots(metadata: Location) -> bool:
    found = metadata.system.get_file_info(fs.FileSelector(metadata.path))
    return any(".metadata.json" in info.base_name for info in found)
