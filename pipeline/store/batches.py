"""Writing records, a batch at a time.

Keys are hashes, so each record of a batch would change another page of the index, and SQLite logs every changed page
whole. A large batch is therefore stored as one row of `batches`, where look-ups find it at once. Each commit then moves
a slice of the keys, from all such batches, into `answers`. That changes few pages, and takes under half the CPU.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

import numpy as np
from msgspec import json
from numpy.typing import NDArray

from pipeline.store.answers import DIGEST_BYTES, Records, digest_keys
from pipeline.store.dialects.base import Connection, Damaged

_FEW_RECORDS = 100
_RECORDS_A_STEP = 400
"""A larger commit moves more slices, so that rows that came together stay near each other for a rerun to read."""


class Batch(NamedTuple):
    """Records of one form and run, with their digests and their numbers each joined."""

    form: int
    run: int
    digests: bytes
    request_ids: list[str | None]
    numbers: bytes

    @classmethod
    def of(cls, form: int, run: int, records: Records) -> Self:
        numbers = records.numbers.astype("<f8", copy=False).tobytes()
        return cls(form, run, b"".join(records.digests), records.request_ids, numbers)

    def take(self, places: NDArray[np.int64]) -> Batch:
        digests = np.frombuffer(self.digests, f"V{DIGEST_BYTES}")[places].tobytes()
        numbers = np.frombuffer(self.numbers, "<f8").reshape(len(self.request_ids), -1)[places].tobytes()
        return Batch(self.form, self.run, digests, [self.request_ids[place] for place in places.tolist()], numbers)

    def cut(self, start: int, stop: int) -> Batch:
        size = len(self.numbers) // len(self.request_ids)
        digests = self.digests[start * DIGEST_BYTES : stop * DIGEST_BYTES]
        numbers = self.numbers[start * size : stop * size]
        return Batch(self.form, self.run, digests, self.request_ids[start:stop], numbers)


class _Waiting(NamedTuple):
    """A stored batch, sorted by key. The records of slice `n` lie between `edges[n]` and `edges[n + 1]`."""

    first_step: int
    batch: Batch
    edges: list[int]

    def due(self, steps: range) -> Iterator[Batch]:
        """Its slices at these steps of the sweep, as far as it has not given them all."""
        slices = len(self.edges) - 1
        for step in range(steps.start, min(steps.stop, self.first_step + slices)):
            number = step % slices
            yield self.batch.cut(self.edges[number], self.edges[number + 1])


class Backlog(NamedTuple):
    """A run's batches that are not wholly in `answers` yet. Writing gives a new backlog, so it is safe to repeat."""

    run: int
    step: int = 0
    """How many slices the sweep over the keys has passed. It starts again after the last."""
    waiting: tuple[_Waiting, ...] = ()

    def write(self, db: Connection, new: list[Batch], *, flush: bool) -> Backlog:
        """Store the new batches, inside a transaction. With `flush`, nothing is left waiting."""
        slices = db.index_slices
        records = sum(len(batch.request_ids) for batch in new)
        is_small = not self.waiting and records < _FEW_RECORDS
        if flush or is_small or slices == 1:
            rest = range(self.step, self.step + slices)
            _index(db, [*(part for each in self.waiting for part in each.due(rest)), *new])
            if self.waiting or flush:
                db.execute("DELETE FROM batches WHERE run = :run", run=self.run)
            return Backlog(self.run)
        steps = range(self.step, self.step + max(1, round(records / _RECORDS_A_STEP)))
        arrived = [_Waiting(self.step, batch, _edges(batch, slices)) for batch in _merged(new)]
        waiting = [*self.waiting, *arrived]
        _index(db, [part for each in waiting for part in each.due(steps)])
        finished = steps.stop - slices  # batches that came by this step have now given every slice
        db.execute(
            "DELETE FROM batches WHERE run = :run AND (number <= :finished OR number = :step)",
            run=self.run,
            finished=finished,
            step=self.step,
        )
        if self.step > finished:
            for each in arrived:
                _store(db, each)
        return Backlog(self.run, steps.stop, tuple(each for each in waiting if each.first_step > finished))


def read_batches(db: Connection) -> list[Batch]:
    """Those of live and killed runs, oldest first. Some of their records are in `answers` too."""
    rows = db.query("SELECT form, run, digests, request_ids, numbers FROM batches ORDER BY run, number")
    batches = []
    for form, run, digests, encoded_ids, numbers in rows:
        request_ids = json.decode(encoded_ids, type=list[str | None])
        count = len(request_ids)
        if not count or len(digests) != count * DIGEST_BYTES or len(numbers) % (8 * count):
            raise Damaged(f"a batch of run {run} is not whole")
        batches.append(Batch(form, run, digests, request_ids, numbers))
    return batches


def index_leftovers(db: Connection) -> None:
    """Finish what killed runs left. A live run will write the same records again, which does no harm."""
    if db.query("SELECT 1 FROM batches LIMIT 1"):
        with db.transaction():
            _index(db, read_batches(db))
            db.execute("DELETE FROM batches")


def _store(db: Connection, waiting: _Waiting) -> None:
    batch = waiting.batch._asdict() | {"request_ids": json.encode(waiting.batch.request_ids).decode()}
    db.execute(
        "INSERT INTO batches VALUES (:run, :step, :form, :digests, :request_ids, :numbers)",
        step=waiting.first_step,
        **batch,
    )


def _index(db: Connection, batches: Iterable[Batch]) -> None:
    for batch in _merged(batches):
        db.save_answers(*batch)


def _merged(batches: Iterable[Batch]) -> Iterator[Batch]:
    """One batch for each form and run, sorted by key. Of two records for a state, the later stands.

    With every writer going in this order, no two wait for each other.
    """
    groups: defaultdict[tuple[int, int], list[Batch]] = defaultdict(list)
    for batch in batches:
        if batch.digests:
            groups[batch.form, batch.run].append(batch)
    for (form, run), group in sorted(groups.items()):
        digests = b"".join([each.digests for each in group])
        request_ids = [request_id for each in group for request_id in each.request_ids]
        whole = Batch(form, run, digests, request_ids, b"".join([each.numbers for each in group]))
        _, from_the_end = np.unique(digest_keys(digests)[::-1], return_index=True)
        yield whole.take(len(request_ids) - 1 - from_the_end)


def _edges(batch: Batch, slices: int) -> list[int]:
    lowest_keys = range(-(2**63), 2**63, 2**64 // slices)
    starts: list[int] = np.searchsorted(digest_keys(batch.digests), np.array(lowest_keys)).tolist()
    return [*starts, len(batch.request_ids)]
