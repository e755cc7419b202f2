"""Keeping what is written beside an output as private as the output."""

import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pipeline.tables.files.location import Location

_READ_AND_WRITE = 0o666
_OWNER = 0o600
_CLASSES = ((stat.S_IXGRP, stat.S_IRWXG), (stat.S_IXOTH, stat.S_IRWXO))


class Access(NamedTuple):
    """The most that a file may allow, and the group to which it allows it."""

    mode: int
    group: int


def access_of(output: Location) -> Access | None:
    """Who may read the output. None where it is on S3 or does not exist."""
    if not output.is_local:
        return None
    try:
        status = os.stat(output.path)
        if not stat.S_ISDIR(status.st_mode):
            return Access(status.st_mode & _READ_AND_WRITE | _OWNER, status.st_gid)
        table = _first_table(output.path)
        mode, group = (table.st_mode, table.st_gid) if table else (status.st_mode, status.st_gid)
    except OSError:
        return None
    for may_enter, rights in _CLASSES:
        if not status.st_mode & may_enter:
            mode &= ~rights
    return Access(mode & _READ_AND_WRITE | _OWNER, group)


def _first_table(folder: str) -> os.stat_result | None:
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        if tables := [name for name in files if not name.startswith((".", "_"))]:
            return os.stat(os.path.join(parent, min(tables)))
    return None


def copy_access(staged: Path, replaced: Path, limit: Access | None) -> None:
    """Give a file the mode and group of the one that it replaces, and no more than `limit`."""
    model = replaced if replaced.is_file() else staged
    status = model.stat()
    mode, group = stat.S_IMODE(status.st_mode), status.st_gid
    if limit is not None:
        mode, group = mode & limit.mode, limit.group
    if group != staged.stat().st_gid:
        try:
            os.chown(staged, -1, group)
        except OSError:  # this user is not in that group, so the file's own group gets what others do
            mode = mode & ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    with suppress(OSError):  # not every disk has modes
        staged.chmod(mode)
