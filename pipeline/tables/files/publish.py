"""Holding an output, and putting finished files in its place atomically."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Collection, Mapping
from contextlib import ExitStack, suppress
from itertools import count, takewhile
from pathlib import Path

import msgspec
from pyarrow import fs

from pipeline.errors import JobError, RunStopped
from pipeline.tables.files.location import Location
from pipeline.tables.files.locks import try_lock

_MANIFEST = "_jev_manifest"
_SUCCESS = "_SUCCESS"


class Staging:
    """An output's lock, and a hidden folder on the same disk for its unfinished files."""

    def __init__(self, output: Location) -> None:
        if output.is_local:
            # A folder may be a mount point, so its files are staged inside it.
            real = Path(output.identity)
            home, stem = (
                (real, ".jev") if output.is_folder else (real.parent, f".{real.name[:60]}.{_digest(real.name)}")
            )
        else:
            bucket = output.path.partition("/")[0]
            if output.system.get_file_info(bucket).type == fs.FileType.NotFound:
                raise RunStopped(f"Cannot write {output}: there is no bucket {bucket!r}. Create it, or mend `output`.")
            home, stem = Path(tempfile.gettempdir()), f"jev-pipeline-{_digest(output.server + output.identity)}"
        self._folder, self._numbers = home / f"{stem}.tmp", count()
        with ExitStack() as undo:
            for folder in reversed(list(takewhile(lambda each: not each.exists(), [home, *home.parents]))):
                folder.mkdir(exist_ok=True)
                undo.callback(_remove_if_empty, folder)
            if not try_lock(home / f"{stem}.lock", until=undo):
                raise RunStopped(f"Another run is writing {output}. Wait for it to end, or choose another `output`.")
            shutil.rmtree(self._folder, ignore_errors=True)  # what a killed run left
            self._folder.mkdir(0o700)
            undo.callback(shutil.rmtree, self._folder, ignore_errors=True)
            self.new_file(b"\0").unlink()  # a disk that is full already should cost no calls
            self.close = undo.pop_all().close

    def new_file(self, content: bytes = b"") -> Path:
        path = self._folder / f"{next(self._numbers)}.tmp"
        path.write_bytes(content)
        return path


def put(staged: Path, target: Location) -> None:
    """Readers of `target` see the old file or the whole new one, also after a power cut."""
    if not target.is_local:
        fs.copy_files(
            str(staged), target.path, source_filesystem=fs.LocalFileSystem(), destination_filesystem=target.system
        )
        return
    real = Path(target.identity)
    real.parent.mkdir(parents=True, exist_ok=True)
    _sync(staged, os.O_RDWR)
    with suppress(OSError):  # there is no earlier file, or the disk has no modes
        shutil.copymode(real, staged)
    staged.replace(real)
    with suppress(OSError):  # not every system can sync a folder
        _sync(real.parent, os.O_RDONLY)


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


def _remove(target: Location, *, root: Location) -> None:
    """Delete a file if it exists, and the folders below `root` that this leaves empty."""
    if target.info().is_file:
        target.system.delete_file(target.path)
        while target.is_local and len((target := target.parent).path) > len(root.path):
            _remove_if_empty(Path(target.path))


def _sync(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:12]
