"""Looking into a store, making it smaller, and copying it."""

from collections import Counter
from collections.abc import Callable, Iterator
from datetime import datetime
from math import ceil

from msgspec import Struct

from pipeline.errors import JobError
from pipeline.store import sums
from pipeline.store.batches import Batch, index_leftovers, read_batches
from pipeline.store.dialects.base import Connection, Row
from pipeline.store.forms import read_forms
from pipeline.store.migrations import TABLES
from pipeline.store.runs import timestamp

_KEYS = range(-(2**63), 2**63)
_MOST_RECORDS_A_STEP = 250_000
_BYTES_TO_DELETE_ONE = 16_384  # pages of the table and of its index go to the log first
_OLD = "run IN (SELECT id FROM runs WHERE started <= :cutoff)"


class StoreInfo(Struct, frozen=True):
    path: str
    format: int
    bytes: int
    answers: int
    answers_by_model: dict[str, int]
    runs: int
    jobs: list[str]
    first_run: str | None
    last_run: str | None


class Pruning(Struct, frozen=True):
    dropped: int
    freed_bytes: int
    answers: int
    """How many remain."""
    dry_run: bool


def describe(db: Connection, location: str) -> StoreInfo:
    by_model = _count_answers(db, "TRUE")
    ((runs, first, last),) = db.query("SELECT count(*), min(started), max(started) FROM runs")
    jobs = sums.job_names(db)
    return StoreInfo(location, db.format(), db.size_bytes(), by_model.total(), dict(by_model), runs, jobs, first, last)


def _count_answers(db: Connection, test: str, **values: str) -> Counter[str]:
    """Those of the runs that pass the test."""
    counts = db.query(f"SELECT form, count(*) FROM answers WHERE {test} GROUP BY form", **values)
    runs = {run for (run,) in db.query(f"SELECT run FROM batches WHERE {test}", **values)}
    counts += [(batch.form, _count_unindexed(db, batch)) for batch in read_batches(db) if batch.run in runs]
    forms = read_forms(db)
    by_model: Counter[str] = Counter()
    for number, records in counts:
        if number in forms and forms[number].answer_count:
            by_model[forms[number].model] += records * forms[number].answer_count
    return by_model


def _count_unindexed(db: Connection, batch: Batch) -> int:
    records = len(batch.request_ids)
    indexed = db.find_answers(batch.digests, {batch.form: len(batch.numbers) // records}, first_run=0)
    return records if indexed is None else records - len(indexed.places)


def prune(db: Connection, cutoff: datetime, *, dry_run: bool) -> Pruning:
    """Drop the answers of runs that started by then. The ledger stays whole."""
    bytes_before = db.size_bytes()
    dropped = _count_answers(db, _OLD, cutoff=timestamp(cutoff)).total()
    kept = _count_answers(db, f"NOT {_OLD}", cutoff=timestamp(cutoff)).total()
    if not dry_run:
        index_leftovers(db)
        _delete_old(db, cutoff)
    return Pruning(dropped, max(0, bytes_before - db.size_bytes()), kept, dry_run)


def _delete_old(db: Connection, cutoff: datetime) -> None:
    """In steps that fit the free disk and keep no run waiting long."""
    records = db.value(f"SELECT count(*) FROM answers WHERE {_OLD}", cutoff=timestamp(cutoff))
    if not records:
        return
    records_a_step = max(1, min(_MOST_RECORDS_A_STEP, db.make_room() / _BYTES_TO_DELETE_ONE))
    # Keys are hashes, so equal ranges of them hold about as many records.
    keys_a_step = (_KEYS.stop - _KEYS.start) // ceil(records / records_a_step)
    for low in _KEYS[::keys_a_step]:
        _delete_range(db, timestamp(cutoff), low, min(low + keys_a_step, _KEYS.stop) - 1)
    db.compact()


def _delete_range(db: Connection, cutoff: str, low: int, high: int) -> None:
    try:
        with db.transaction():
            db.execute(
                f"DELETE FROM answers WHERE state BETWEEN :low AND :high AND {_OLD}", low=low, high=high, cutoff=cutoff
            )
        db.make_room()
    except Exception as error:
        if low == high or not db.is_out_of_room(error):
            raise
        db.recover()
        db.make_room()
        middle = (low + high) // 2
        _delete_range(db, cutoff, low, middle)
        _delete_range(db, cutoff, middle + 1, high)


def replace_contents(target: Connection, location: str, read: Callable[[str], Iterator[Row]]) -> None:
    """Fill an empty store with the rows that `read` gives for each table, all or none."""
    with target.transaction():
        if any(target.query(f"SELECT 1 FROM {table} LIMIT 1") for table in TABLES if table != "identity"):
            raise JobError(
                f"The store {location} already holds data, and a copy never replaces any. "
                "Name a new folder or an empty database, or move that store away first."
            )
        target.execute("DELETE FROM identity")
        for table in TABLES:
            target.load(table, read(f"SELECT * FROM {table}"))
