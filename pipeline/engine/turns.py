"""Runs that put the same question to the same input take turns, so that the later one finds the answers stored."""

import asyncio
from contextlib import ExitStack
from hashlib import sha256
from pathlib import Path

from msgspec import json

from pipeline.job.schema import Job
from pipeline.store.database import store_trouble
from pipeline.tables.files.location import location_of
from pipeline.tables.files.locks import try_lock

_MOST_LOCKS = 32  # each is an open file
_POLL_S = 0.1


class Turn(ExitStack):
    """Close it once the run's answers are stored."""

    is_waiting = False

    async def take(self, job: Job, scope: str, store: Path) -> None:
        rows = json.encode([scope, ascii(location_of(job.input.path).identity)])
        # Every run takes its locks in one order, so no two wait for each other.
        for question in sorted(each.digest() for each in job.distinct_questions.values())[:_MOST_LOCKS]:
            lock = store.with_name(f"turn-{sha256(rows + question.encode()).hexdigest()[:32]}.lock")
            try:
                while not try_lock(lock, until=self):
                    self.is_waiting = True
                    await asyncio.sleep(_POLL_S)
            except OSError as error:
                raise store_trouble(store, error) from None
        self.is_waiting = False
