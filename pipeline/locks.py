"""Locks between processes. They end with their holder, and a tidy holder leaves no file."""

import os
from contextlib import ExitStack, suppress
from pathlib import Path

import filelock


def try_lock(path: Path, until: ExitStack) -> bool:
    """Hold the lock until the stack closes. False if another has it."""
    lock = filelock.FileLock(path, thread_local=False)
    with suppress(filelock.Timeout):
        lock.acquire(blocking=False)
        if path.exists():  # else its last holder deleted it just now, and it guards nothing
            until.callback(_unlock, lock)
            return True
        lock.release()
    return False


def _unlock(lock: filelock.BaseFileLock) -> None:
    with suppress(OSError):  # on Windows, releasing deletes it
        os.unlink(lock.lock_file)
    lock.release()
