"""The store as one SQLite file in a folder. It needs nothing newer than SQLite 3.34."""

import os
import shutil
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from hashlib import sha256
from itertools import chain
from pathlib import Path

import filelock
import numpy as np
from msgspec import json

from pipeline.errors import RunStopped
from pipeline.locks import try_lock
from pipeline.store import migrations
from pipeline.store.answers import digest_keys
from pipeline.store.dialects.base import (
    Connection,
    Damaged,
    Database,
    Matches,
    Row,
    StoreDamaged,
    Trouble,
    whole_records,
)

_BUSY_TIMEOUT_S = 0.2  # short, because the session does the waiting and can be told to give up
_WRITING_CACHE_KIB = 24_000
_READING_CACHE_KIB = 4000  # look-ups sweep the index, so a cache that cannot hold all of it is only slower
_LOCKED = {sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL}
_NO_ROOM = {sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR}
_DAMAGED = {sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CONSTRAINT, sqlite3.SQLITE_ERROR}
# In WAL mode, NORMAL keeps every commit through a killed process and keeps the file whole through a power cut.
# Each checkpoint waits for the disk, so they are made rare.
# Some builds overwrite what is deleted, which doubles the writing; the store holds no row text.
_WRITING = ("journal_mode = WAL", "synchronous = NORMAL", "wal_autocheckpoint = 16000", "secure_delete = OFF")


class SqliteDatabase(Database):
    errors = (sqlite3.Error, OSError, UnicodeDecodeError)
    is_remote = False

    def __init__(self, folder: Path, *, read_only: bool) -> None:
        self.location = str(folder)
        self._file = folder / "store.sqlite"
        self._log = folder / "store.sqlite-wal"
        self._read_only = read_only

    def open(self) -> Connection | None:
        if self._read_only:
            return self.connect() if _status(self._file) else None
        self._file.parent.mkdir(parents=True, exist_ok=True)
        # SQLite does not wait for another process while it switches a file to WAL.
        with filelock.FileLock(self._file.with_suffix(".lock"), timeout=_BUSY_TIMEOUT_S):
            if not _status(self._file):
                self._create()
            return self.connect(_WRITING_CACHE_KIB)

    def _create(self) -> None:
        """The file appears whole or not at all, so an empty one is always damage."""
        draft = self._file.with_suffix(".new")
        # The log of an earlier store would be replayed into the new one.
        for leftover in chain(draft.parent.glob("store.sqlite-*"), draft.parent.glob("store.new*")):
            leftover.unlink()
        with closing(SqliteConnection(draft, "mode=rwc")) as db:
            db.execute("PRAGMA auto_vacuum = INCREMENTAL")
            migrations.bring_up_to_date(db, self.location)
        draft.replace(self._file)
        self.was_created = True

    def connect(self, cache_kib: int = _READING_CACHE_KIB) -> Connection:
        if self._file.stat().st_size == 0:
            raise Damaged(f"{self._file.name} has 0 bytes")
        with ExitStack() as on_failure:
            db = on_failure.enter_context(closing(SqliteConnection(self._file, self._access())))
            pending = migrations.pending(db, self.location)
            db.execute(f"PRAGMA cache_size = -{cache_kib}")
            if db.format() <= 0:
                raise Damaged(f"{self._file.name} has no format number")
            if self._read_only:
                db.stand_in_for(pending)
            else:
                for setting in _WRITING:
                    db.query(f"PRAGMA {setting}")
                migrations.bring_up_to_date(db, self.location)
            on_failure.pop_all()
        return db

    def _access(self) -> str:
        """A reader of a WAL file makes two files beside it, unless it is told that no writer is at work."""
        is_writable = os.access(self._file, os.W_OK) and os.access(self._file.parent, os.W_OK)
        if is_writable or not self._read_only:
            return "mode=rw"
        log = _status(self._log)
        return "mode=ro" if log and log.st_size else "immutable=1"

    def explain(self, error: Exception) -> Trouble:
        code = _primary_code(error)
        if code in _LOCKED or isinstance(error, filelock.Timeout):
            return Trouble(
                RunStopped(
                    f"The store {self._file} is locked by another process. End that process or let it finish, "
                    "then run the same command."
                ),
                wait_for=f"another process's lock on the store {self._file}",
            )
        if code in _DAMAGED or isinstance(error, UnicodeDecodeError) or "decode to UTF-8" in str(error):
            return Trouble(StoreDamaged.at(self.location, error))
        return Trouble(
            RunStopped(
                f"Cannot use the store {self._file}: {error}. Check that its disk has room and its folder is writable, "
                "or name another folder in `store`."
            ),
        )


def _status(file: Path) -> os.stat_result | None:
    """None only if there is no such file. `Path.exists` says the same of one that cannot be reached."""
    try:
        return file.stat()
    except FileNotFoundError:
        return None


def _primary_code(error: Exception) -> int:
    """The low byte of SQLite's extended result code; 0 for an error that did not come from SQLite."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def empty_store() -> Connection:
    """A store with nothing in it, in memory."""
    db = SqliteConnection(Path("empty").absolute(), "mode=memory")
    migrations.bring_up_to_date(db, "in memory")
    return db


class SqliteConnection(Connection):
    """Records move a batch to a statement, because sqlite3 takes the interpreter lock for every row it steps over."""

    index_slices = 32

    def __init__(self, file: Path, access: str) -> None:
        self._file = file
        self._locks: dict[str, ExitStack] = {}
        uri = f"{file.as_uri()}?{access}"
        self._db = sqlite3.connect(
            uri, timeout=_BUSY_TIMEOUT_S, isolation_level=None, check_same_thread=False, uri=True
        )
        # Older releases of SQLite end a concatenation at its first zero byte, so numbers go through hexadecimal.
        self._joins_bytes = self.value("SELECT CAST(group_concat(x'0001', '') AS BLOB)") == b"\0\1"

    def query(self, sql: str, **values: object) -> list[Row]:
        return self._db.execute(sql, values).fetchall()

    def execute(self, sql: str, **values: object) -> None:
        self._db.execute(sql, values)

    def stream(self, sql: str) -> Iterator[Row]:
        return self._db.execute(sql)

    def load(self, table: str, rows: Iterable[Row]) -> None:
        blanks = ", ".join("?" for _ in self.query(f"PRAGMA table_info({table})"))
        self._db.executemany(f"INSERT INTO {table} VALUES ({blanks})", rows)

    def begin(self, lock: str | None) -> None:
        self._db.execute("BEGIN" if lock is None else "BEGIN IMMEDIATE")  # SQLite has one write lock for all

    def commit(self) -> None:
        self._db.commit()

    def close(self) -> None:
        self._db.close()
        for name in list(self._locks):
            self.unlock(name)

    def recover(self) -> bool:
        with suppress(sqlite3.Error):
            self._db.rollback()
        return True

    def interrupt(self) -> None:
        """There is no server to wait for."""

    def format(self) -> int:
        return int(self.value("PRAGMA user_version"))

    def migrate(self, step: str, number: int) -> None:
        for statement in migrations.statements(step):
            self.execute(statement)
        self.execute(f"PRAGMA user_version = {number}")

    def stand_in_for(self, steps: Sequence[str]) -> None:
        """Read an older format without changing the file: the tables that it lacks are temporary ones."""
        self.execute("PRAGMA temp_store = MEMORY")
        for statement in chain.from_iterable(map(migrations.statements, steps)):
            self.execute(statement.replace("CREATE TABLE", "CREATE TEMP TABLE"))
        self.execute("PRAGMA query_only = ON")

    def save_answers(
        self, form: int, run: int, digests: bytes, request_ids: Sequence[str | None], numbers: bytes
    ) -> None:
        self.execute(
            """INSERT OR REPLACE INTO answers
               SELECT CAST(substr(:keys, key * 20 + 1, 20) AS INTEGER), substr(:digests, key * 16 + 9, 8),
                      :form, :run, value, substr(:numbers, key * :size + 1, :size)
               FROM json_each(:request_ids)""",
            form=form,
            run=run,
            digests=digests,
            keys=digest_keys(digests).astype("S20").tobytes(),  # in decimal, each padded to the same width
            request_ids=json.encode(request_ids).decode(),
            numbers=numbers,
            size=len(numbers) // len(request_ids),
        )

    def find_answers(self, digests: bytes, sizes: Mapping[int, int], first_run: int) -> Matches | None:
        joined = "CAST(group_concat(numbers, '') AS BLOB)" if self._joins_bytes else "group_concat(hex(numbers), '')"
        ((*lists, request_ids, numbers),) = self.query(
            f"""SELECT json_group_array(wanted.key), json_group_array(form), json_group_array(run),
                       json_group_array(request_id), {joined}
                FROM json_each(:keys) AS wanted CROSS JOIN answers ON state = wanted.value
                WHERE {whole_records(sizes)} AND run >= :first_run
                  AND state_end = substr(:digests, wanted.key * 16 + 9, 8)""",
            keys=json.encode(digest_keys(digests).tolist()).decode(),
            digests=digests,
            first_run=first_run,
        )
        if numbers is None:
            return None
        if isinstance(numbers, str):
            numbers = bytes.fromhex(numbers)
        places, forms, runs = (np.array(json.decode(text, type=list[int]), np.int64) for text in lists)
        return Matches(places, forms, runs, json.decode(request_ids, type=list[str | None]), numbers)

    def try_lock(self, name: str) -> bool:
        file = self._file.with_name(f"{sha256(ascii(name).encode()).hexdigest()[:32]}.lock")
        held = ExitStack()
        if try_lock(file, until=held):
            self._locks[name] = held
        return name in self._locks

    def unlock(self, name: str) -> None:
        self._locks.pop(name).close()

    def size_bytes(self) -> int:
        return int(self.value("PRAGMA page_count") * self.value("PRAGMA page_size"))

    def make_room(self) -> float:
        self.query("PRAGMA wal_checkpoint(TRUNCATE)")
        return shutil.disk_usage(self._file.parent).free

    def is_out_of_room(self, error: Exception) -> bool:
        return _primary_code(error) in _NO_ROOM

    def compact(self) -> None:
        """VACUUM needs room for two copies of what remains. Without it, free pages are cut off the end of the file."""
        page_bytes = self.value("PRAGMA page_size")
        used_bytes = self.size_bytes() - page_bytes * self.value("PRAGMA freelist_count")
        try:
            if self.make_room() > 3 * used_bytes:
                self._db.executescript("PRAGMA auto_vacuum = INCREMENTAL; VACUUM")
            while self.value("PRAGMA auto_vacuum") and self.value("PRAGMA freelist_count"):
                pages = max(1, int(self.make_room() / page_bytes / 8))  # moving a page changes others that point to it
                self._db.executescript(f"PRAGMA incremental_vacuum({min(pages, 50_000)})")
        except sqlite3.OperationalError as error:
            if not self.is_out_of_room(error):
                raise
        self.make_room()

    def structural_damage(self) -> list[str]:
        return [finding for (finding,) in self.query("PRAGMA integrity_check(10)") if finding != "ok"]
