"""Opening the store: one SQLite file of answers and spend, brought up to the current format."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from pathlib import Path

from filelock import FileLock
from platformdirs import user_data_path

from pipeline.errors import JobError, RunStopped
from pipeline.store.migrations import MIGRATIONS

_BUSY_TIMEOUT_S = 120


def store_file(folder: str | os.PathLike[str] | None) -> Path:
    """The database in this folder, else in JEV_PIPELINE_STORE, else in the user's data folder."""
    folder = folder or os.environ.get("JEV_PIPELINE_STORE") or user_data_path("jev-pipeline", appauthor=False)
    if "://" in str(folder):
        raise JobError("`store` must be a folder on a local disk or a mounted volume, not a URI.")
    return Path(folder).expanduser().absolute() / "store.sqlite"


def existing_store_file(folder: str | os.PathLike[str] | None) -> Path:
    """Like `store_file`, for commands that have nothing to say without a store."""
    if not (file := store_file(folder)).exists():
        raise JobError(f"There is no store in {file.parent}. Run a job first, or name the folder with --store.")
    return file


@contextmanager
def open_store(file: Path | None) -> Iterator[sqlite3.Connection]:
    """A connection for one thread at a time; to an empty store in memory if `file` is None.

    Database errors inside the block become RunStopped.
    """
    try:
        with ExitStack() as stack:
            with _turn_to_open(file):
                db = sqlite3.connect(
                    file or ":memory:", timeout=_BUSY_TIMEOUT_S, isolation_level=None, check_same_thread=False
                )
                _prepare(stack.enter_context(closing(db)), file)
            yield db
    except sqlite3.Error as error:
        raise store_trouble(file, error) from None


def store_trouble(file: Path | None, error: Exception) -> RunStopped:
    return RunStopped(
        f"Cannot use the store {file}: {error}. Check that its disk has room and its folder is writable, "
        "or name another folder in `store`."
    )


@contextmanager
def transaction(db: sqlite3.Connection) -> Iterator[None]:
    """Takes the write lock at once, so that what the block reads stays true until it commits."""
    db.execute("BEGIN IMMEDIATE")
    with db:
        yield


def _turn_to_open(file: Path | None) -> AbstractContextManager[object]:
    """SQLite does not wait for another process while it switches a new file to WAL."""
    if file is None:
        return nullcontext()
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        return FileLock(file.with_suffix(".lock")).acquire()
    except OSError as error:
        raise store_trouble(file, error) from None


def _prepare(db: sqlite3.Connection, file: Path | None) -> None:
    version = db.execute("PRAGMA user_version").fetchone()[0]
    if version > len(MIGRATIONS):
        raise JobError(
            f"The store {file} has format {version}, and this release reads up to {len(MIGRATIONS)}. "
            "Upgrade jev-pipeline; the store is unchanged."
        )
    # In WAL mode, NORMAL keeps every commit through a killed process and keeps the file whole through a power cut.
    # Each checkpoint waits for the disk, so they are made rare.
    for setting in ("journal_mode = WAL", "synchronous = NORMAL", "cache_size = -24000", "wal_autocheckpoint = 16000"):
        db.execute(f"PRAGMA {setting}")
    for number, migration in enumerate(MIGRATIONS[version:], version + 1):
        db.executescript(f"BEGIN IMMEDIATE; {migration}; PRAGMA user_version = {number}; COMMIT")
