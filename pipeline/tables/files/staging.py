"""Holding an output while its files are written under hidden names."""

import hashlib
import os
import shutil
import tempfile
from contextlib import ExitStack
from itertools import count, takewhile
from pathlib import Path

from pyarrow import fs

from pipeline.errors import RunStopped
from pipeline.locks import try_lock
from pipeline.tables.files.location import Location
from pipeline.tables.files.publish import is_denied, remove_if_empty


class Staging:
    """An output's lock, and a hidden folder on the same disk for its unfinished files."""

    def __init__(self, output: Location) -> None:
        require_bucket(output)
        real = Path(output.identity)
        if not output.is_local:
            home, stem = Path(tempfile.gettempdir()), f"jev-pipeline-{short_digest(output.server + output.identity)}"
        elif output.is_folder:  # it may be a mount point, so its files are staged inside it
            home, stem = real, ".jev"
        else:
            home, stem = real.parent, f".{real.name[:60]}.{short_digest(real.name)}"
        self._folder, self._numbers = home / f"{stem}.tmp", count()
        with ExitStack() as undo:
            for folder in reversed(list(takewhile(lambda each: not each.exists(), [home, *home.parents]))):
                folder.mkdir(exist_ok=True)
                undo.callback(remove_if_empty, folder)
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


def require_bucket(output: Location) -> None:
    if output.is_local:
        return
    bucket = output.path.partition("/")[0]
    try:
        info = output.system.get_file_info(bucket)
    except OSError as error:
        if is_denied(error):  # a policy for one prefix need not allow HeadBucket
            return
        raise
    if info.type == fs.FileType.NotFound:
        raise RunStopped(f"Cannot write {output}: there is no bucket {bucket!r}. Create it, or mend `output`.")


def short_digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:12]
