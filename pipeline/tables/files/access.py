"""Keeping what is written in or beside an output as private as the output."""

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
    is_for_new_files_only: bool = False


def access_of(output: Location) -> Access | None:
    """For a file beside the output. None where that is on S3 or does not exist."""
    if (access := access_within(output)) is None:
        return None
    mode = access.mode
    if os.path.isdir(output.path):
        for may_enter, rights in _CLASSES:
            if not os.stat(output.path).st_mode & may_enter:
                mode &= ~rights
    return Access(mode, access.group)


def access_within(output: Location) -> Access | None:
    """For a new file in the output: what one of its tables allows."""
    if not output.is_local or (table := _any_table(output.path)) is None:
        return None
    status = os.stat(table)
    return Access(status.st_mode & _READ_AND_WRITE | _OWNER, status.st_gid, is_for_new_files_only=True)


def _any_table(path: str) -> str | None:
    for parent, folders, files in os.walk(path):
        folders[:] = sorted((name for name in folders if not name.startswith(".")), reverse=True)
        tables = (os.path.join(parent, name) for name in sorted(files) if not name.startswith((".", "_")))
        if table := next(filter(os.path.isfile, tables), None):
            return table
    return path if os.path.isfile(path) else None


def copy_access(staged: Path, replaced: Path, limit: Access | None) -> None:
    """Give a file the mode and group of the one that it replaces, and no more than `limit`."""
    is_new = not replaced.is_file()
    status = (staged if is_new else replaced).stat()
    mode, group = stat.S_IMODE(status.st_mode), status.st_gid
    if limit and (is_new or not limit.is_for_new_files_only):
        mode, group = mode & limit.mode, limit.group
    if group != staged.stat().st_gid:
        try:
            os.chown(staged, -1, group)
        except OSError:  # this user is not in that group, so the file's own group gets what others do
            mode = mode & ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    with suppress(OSError):  # not every disk has modes
        staged.chmod(mode)
