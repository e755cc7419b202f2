"""A connection that waits out a lock or a restart, within a bound, and raises only this package's errors."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import inf
from threading import RLock

from msgspec import DecodeError

from pipeline.errors import RunStopped
from pipeline.store.dialects.base import Connection, Damaged, Database, StoreDamaged

LONGEST_WAIT_S = 120.0
_LEAST_WAIT_S = 2.0
_PAUSE_S = 0.05
_RETAKE_LOCKS_S = 2.0


class Patience:
    """How long the store waits. This is real time, because it is other processes that are waited for."""

    def __init__(self) -> None:
        self._deadline = inf

    def give_up(self, within_s: float) -> None:
        self._deadline = min(self._deadline, time.monotonic() + within_s)

    def is_over(self, started: float) -> bool:
        """Work that starts after the deadline still gets a moment, so that a healthy store takes the last commit."""
        waited_s = time.monotonic() - started
        return waited_s > LONGEST_WAIT_S or (time.monotonic() > self._deadline and waited_s > _LEAST_WAIT_S)


class Session:
    """Any thread may use it, one at a time."""

    def __init__(self, database: Database, patience: Patience, db: Connection | None = None) -> None:
        self.waiting_for: str | None = None
        self.has_lost_a_lock = False
        self._database = database
        self._patience = patience
        self._db = db
        self._mutex = RLock()
        self._locks: set[str] = set()
        self._busy_since: float | None = None
        self._is_in_snapshot = False
        self._is_closed = False

    def run[Result](self, work: Callable[[Connection], Result], *, is_long: bool = False) -> Result:
        """`work` must be safe to repeat. Unless it `is_long`, a server that is silent over it counts as down."""
        with self._mutex:
            if self._is_closed:
                raise RunStopped(f"The store {self._database.location} is closed.")
            if self._is_in_snapshot:  # a second try would read from another snapshot
                return persist(self._database, lambda: work(self._connected()), give_up=lambda _: True)
            started = time.monotonic()
            self._busy_since = None if is_long else started
            try:
                result = persist(self._database, lambda: self._attempt(work), lambda why: self._waited(why, started))
            finally:
                self._busy_since = None
            self.waiting_for = None
            return result

    def _waited(self, cause: str, started: float) -> bool:
        self.waiting_for = cause
        return self._patience.is_over(started)

    def _attempt[Result](self, work: Callable[[Connection], Result]) -> Result:
        try:
            return work(self._connected())
        except BaseException:
            self._recover()
            raise

    def _recover(self) -> None:
        if self._db is not None and not self._db.recover():
            self._db.close()
            self._db = None

    def _connected(self) -> Connection:
        if self._db is None:
            self._db = self._database.connect()
            self._retake_locks(self._db)
        return self._db

    def _retake_locks(self, db: Connection) -> None:
        """The server may need a moment to free the locks of the connection that was lost."""
        deadline = time.monotonic() + _RETAKE_LOCKS_S
        for name in sorted(self._locks):
            while not db.try_lock(name):
                if time.monotonic() > deadline:
                    self.has_lost_a_lock = True
                    self._locks.remove(name)
                    break
                time.sleep(_PAUSE_S)

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """All that is read inside the block is of one moment, whatever runs write meanwhile."""
        with self._mutex:
            self.run(_begin_snapshot)
            self._is_in_snapshot = True
            try:
                yield
            finally:
                self._is_in_snapshot = False
                self._recover()

    def try_lock(self, name: str) -> bool:
        with self._mutex:
            if name not in self._locks and self.run(lambda db: db.try_lock(name)):
                self._locks.add(name)
            return name in self._locks

    def unlock(self, name: str) -> None:
        with self._mutex:
            if name not in self._locks:
                return
            self._locks.remove(name)
            holder = self._db
            if holder is not None:  # a lock ends with the connection that took it
                self.run(lambda db: db.unlock(name) if db is holder else None)

    def interrupt_if_overdue(self) -> None:
        db, started = self._db, self._busy_since
        if db is not None and started is not None and self._patience.is_over(started):
            db.interrupt()

    def close(self) -> None:
        with self._mutex:
            self._is_closed = True
            if self._db is not None:
                self._db.close()


def _begin_snapshot(db: Connection) -> None:
    db.begin(None)
    db.query("SELECT max(id) FROM runs")  # a snapshot is taken at the first read


def persist[Result](database: Database, attempt: Callable[[], Result], give_up: Callable[[str], bool]) -> Result:
    """Try until it works. `give_up` is told what is being waited for, and says when to stop."""
    while True:
        try:
            return attempt()
        except (Damaged, DecodeError) as error:
            raise StoreDamaged.at(database.location, error) from None
        except database.errors as error:
            trouble = database.explain(error)
        if trouble.wait_for is None or give_up(trouble.wait_for):
            raise trouble.error
        time.sleep(_PAUSE_S)
