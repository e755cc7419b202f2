"""Putting finished files in their places atomically, on disk and on S3."""

import os
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
from pyarrow import fs

from pipeline.tables.files.access import Access, copy_access
from pipeline.tables.files.location import Location

_UPLOADS_AT_ONCE = 4
_UPLOAD_BUFFER_BYTES = 40 << 20


def put(staged: Path, target: Location, limit: Access | None = None) -> None:
    """Readers of `target` see the old file or the whole new one, also after a power cut."""
    put_all({target.name: staged}, target.parent, limit)


def put_all(staged: Mapping[str, Path], folder: Location, limit: Access | None = None) -> None:
    """`put` each file under its name. If this raises, some may be in place, and those are whole."""
    if folder.is_local:
        for name, path in staged.items():
            _rename(path, Path((folder / name).identity), limit)
        return
    # An exception that leaves Arrow's stream commits what it has so far. Ctrl-C is raised in the main thread only.
    uploads = ThreadPoolExecutor(_UPLOADS_AT_ONCE, "upload")
    try:
        for upload in [uploads.submit(_upload, path, folder / name) for name, path in staged.items()]:
            upload.result()
    finally:
        uploads.shutdown(cancel_futures=True)


def _rename(staged: Path, target: Path, limit: Access | None) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    _sync(staged, os.O_RDWR)
    copy_access(staged, target, limit)
    staged.replace(target)
    with suppress(OSError):  # not every system can sync a folder
        _sync(target.parent, os.O_RDONLY)


def _upload(staged: Path, target: Location) -> None:
    """Not `fs.copy_files`, which drops the error of a refused part or completion."""
    with pa.memory_map(str(staged)) as content, target.system.open_output_stream(target.path, None) as stream:
        while block := content.read_buffer(_UPLOAD_BUFFER_BYTES):
            stream.write(block)
            stream.flush()  # else Arrow queues the whole file in memory


def remove(target: Location, *, root: Location) -> None:
    """Delete a file if it exists, and the folders below `root` that this leaves empty."""
    with suppress(FileNotFoundError):
        target.system.delete_file(target.path)
    while target.is_local and len((target := target.parent).path) > len(root.path):
        remove_if_empty(Path(target.path))


def remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def info_of(place: Location) -> fs.FileInfo:
    try:
        return place.info()
    except OSError as error:
        if not is_denied(error):
            raise
    # S3 answers 403 for a missing key, unless the whole bucket may be listed.
    path = place.path.rstrip("/")
    try:
        listed = place.system.get_file_info(fs.FileSelector(place.parent.path, allow_not_found=True))
    except OSError as error:
        if not is_denied(error):
            raise
        listed = []
    return next((info for info in listed if info.path == path), fs.FileInfo(path, fs.FileType.NotFound))


def sizes_in(folder: Location, names: Collection[str]) -> dict[str, int]:
    """The sizes of those files that exist. On S3 it takes one listing, however many they are."""
    if folder.is_local:
        found = zip(names, folder.system.get_file_info([(folder / name).path for name in names]), strict=True)
        return {name: info.size for name, info in found if info.is_file}
    root = folder.path.rstrip("/")
    listed = folder.system.get_file_info(fs.FileSelector(root, allow_not_found=True, recursive=True))
    sizes = {info.path[len(root) + 1 :]: info.size for info in listed if info.is_file}
    return {name: sizes[name] for name in names if name in sizes}


def is_denied(error: OSError) -> bool:
    return "ACCESS_DENIED" in str(error)


def _sync(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
