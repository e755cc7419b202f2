"""What the store needs of a database. All other SQL in the store is the same for SQLite and PostgreSQL."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pipeline.errors import RunStopped, printable

type Row = tuple[Any, ...]

NO_PLACE = -1
"""The place of a record that shares only the first half of its hash with a wanted state."""


class Damaged(Exception):
    """The store holds something that no run wrote. The session turns it into StoreDamaged."""


class StoreDamaged(RunStopped):
    """The store's file or tables are not as any run left them."""

    @classmethod
    def at(cls, location: str, what: object) -> StoreDamaged:
        return cls(
            f"The store {location} is damaged: {printable(str(what), 400)}. Restore a backup to a new place with "
            "`jev-pipeline store copy`, or move the store away and run again with --new-store, which buys its "
            "answers again."
        )


class Trouble(NamedTuple):
    """What a driver's error means for the user."""

    error: RunStopped
    wait_for: str | None = None
    """What to wait for before trying again. None if waiting cannot help."""


class Matches(NamedTuple):
    """The records that a look-up found, as columns. `places` are positions among the digests that it was given."""

    places: NDArray[np.int64]
    forms: NDArray[np.int64]
    runs: NDArray[np.int64]
    request_ids: list[str | None]
    numbers: bytes


class Connection(ABC):
    """For one thread at a time. Statements name their values as `:name`."""

    index_slices: int
    """Over how many commits a batch of records is best spread into the index. A power of two."""

    @abstractmethod
    def query(self, sql: str, **values: object) -> list[Row]: ...

    @abstractmethod
    def execute(self, sql: str, **values: object) -> None:
        """Only inside a transaction. It may be put off until the next query or the commit."""

    @abstractmethod
    def stream(self, sql: str) -> Iterator[Row]:
        """Like `query`, in flat memory. Only inside a transaction or snapshot."""

    @abstractmethod
    def load(self, table: str, rows: Iterable[Row]) -> None:
        """Insert many whole rows, in flat memory."""

    @abstractmethod
    def begin(self, lock: str | None) -> None:
        """Start a transaction that holds `lock`, or with None, a snapshot to read from."""

    @abstractmethod
    def commit(self) -> None: ...

    @abstractmethod
    def close(self) -> None:
        """Also rolls back an open transaction."""

    @abstractmethod
    def recover(self) -> bool:
        """Roll back after an error. False if the connection is of no more use."""

    @abstractmethod
    def interrupt(self) -> None:
        """From another thread: stop waiting for a server that does not answer."""

    @abstractmethod
    def format(self) -> int:
        """How many migrations have been applied."""

    @abstractmethod
    def migrate(self, step: str, number: int) -> None:
        """Apply a migration, inside a transaction."""

    @abstractmethod
    def save_answers(
        self, form: int, run: int, digests: bytes, request_ids: Sequence[str | None], numbers: bytes
    ) -> None:
        """Insert records, in place of any of the same state and form. Digests are distinct and sorted by key."""

    @abstractmethod
    def find_answers(self, digests: bytes, sizes: Mapping[int, int], first_run: int) -> Matches | None:
        """Look up digests that are sorted by key. `sizes` has the bytes of a whole record for each wanted form."""

    @abstractmethod
    def try_lock(self, name: str) -> bool:
        """Hold a lock until it is given back or its holder dies. False if another has it."""

    @abstractmethod
    def unlock(self, name: str) -> None: ...

    @abstractmethod
    def size_bytes(self) -> int: ...

    @abstractmethod
    def make_room(self) -> float:
        """Empty the log. Returns the bytes that are then free on disk, or infinity where that cannot be known."""

    @abstractmethod
    def is_out_of_room(self, error: Exception) -> bool:
        """Whether a smaller transaction might not have met this error."""

    @abstractmethod
    def compact(self) -> None:
        """Give the space of deleted records back, as far as is possible without harm."""

    @abstractmethod
    def structural_damage(self) -> list[str]:
        """What the database's own check finds."""

    def value(self, sql: str, **values: object) -> Any:
        """The first column of the first row, or None if there is no row."""
        rows = self.query(sql, **values)
        return rows[0][0] if rows else None

    @contextmanager
    def transaction(self, lock: str = "store") -> Iterator[None]:
        """No two transactions with the same `lock` overlap, so what the block reads stays true until it commits."""
        self.begin(lock)
        yield
        self.commit()


class Database(ABC):
    location: str
    """Where it is, without any password."""
    errors: tuple[type[Exception], ...]
    """What its driver raises."""
    is_remote: bool
    was_created = False

    @abstractmethod
    def open(self) -> Connection | None:
        """The first connection, with the store brought up to date. None if it is read-only and there is no store."""

    @abstractmethod
    def connect(self) -> Connection:
        """Another connection to a store that has been opened."""

    @abstractmethod
    def explain(self, error: Exception) -> Trouble: ...


def whole_records(sizes: Mapping[int, int]) -> str:
    """SQL that keeps the records of these forms, unless damage has changed their length."""
    pairs = ", ".join(f"({form}, {size})" for form, size in sizes.items())
    return f"(form + 0, length(numbers)) IN (VALUES {pairs})"  # the sum keeps the planner from a seek for each form
