"""The locks that a run holds among all who share its store."""

from hashlib import sha256

from msgspec import json

from pipeline.clock import Clock
from pipeline.engine.calls.forms import Forms
from pipeline.errors import RunStopped
from pipeline.store import Store
from pipeline.tables.files.location import Location

_MOST_LOCKS = 32  # on SQLite, each is an open file
_POLL_S = 0.1


async def hold_output(store: Store, output: Location) -> None:
    """The output's own lock holds on one machine. This one holds across machines that share a database."""
    if not await store.try_lock(_lock_name("output", output.identity)):
        raise RunStopped(f"Another run is writing {output}. Wait for it to end, or choose another `output`.")


class QuestionLocks:
    """Runs that put the same question to the same input take turns, so that the later one finds the answers stored."""

    def __init__(self, store: Store, clock: Clock) -> None:
        self.is_waiting = False
        self._store, self._clock = store, clock

    async def take(self, rows: str, forms: Forms) -> None:
        """`rows` is equal for the same input. The locks are held until the store is closed."""
        # Every run takes its locks in one order, so no two wait for each other.
        for key in sorted(forms.keys.values())[:_MOST_LOCKS]:
            while not await self._store.try_lock(_lock_name("question", forms.scope, rows, key)):
                self.is_waiting = True
                await self._clock.sleep(_POLL_S)
        self.is_waiting = False


def _lock_name(*parts: str) -> str:
    return sha256(json.encode([ascii(part) for part in parts])).hexdigest()[:32]
