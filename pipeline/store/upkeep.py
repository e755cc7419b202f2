"""Looking into a store, and making it smaller."""

from collections import Counter
from datetime import timedelta
from pathlib import Path

from msgspec import Struct

from pipeline.store import ledger
from pipeline.store.answers import FAILED, list_forms
from pipeline.store.database import open_store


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


def describe(file: Path) -> StoreInfo:
    with open_store(file) as db:
        counts = db.execute("SELECT form, count(*) FROM answers GROUP BY form").fetchall()
        forms = list_forms(db)
        by_model: Counter[str] = Counter()
        for number, records in counts:
            if forms[number].layout != FAILED:
                by_model[forms[number].model] += records * len(forms[number].fields)
        runs, first, last = db.execute("SELECT count(*), min(started), max(started) FROM runs").fetchone()
        jobs = [job for (job,) in db.execute("SELECT DISTINCT job FROM runs ORDER BY job")]
        version = db.execute("PRAGMA user_version").fetchone()[0]
    size = file.stat().st_size
    return StoreInfo(str(file.parent), version, size, by_model.total(), dict(by_model), runs, jobs, first, last)


def prune(file: Path, *, older_than_days: float) -> None:
    """Drop the answers of runs that started longer ago than this. The ledger stays whole."""
    cutoff = (ledger.now() - timedelta(days=older_than_days)).isoformat(timespec="seconds")
    with open_store(file) as db:
        if db.execute("DELETE FROM answers WHERE run IN (SELECT id FROM runs WHERE started <= ?)", (cutoff,)).rowcount:
            db.execute("VACUUM")
