"""The record of runs: whose they were, how they ended, and which refresh is unfinished."""

import sqlite3
from datetime import timedelta
from pathlib import Path
from typing import Literal

from msgspec import Struct, json

from pipeline.errors import JobError
from pipeline.job.schema import Job
from pipeline.store import ledger
from pipeline.store.database import transaction

Kind = Literal["run", "sample", "label"]


class PastRun(Struct, frozen=True):
    id: int
    started: str
    summary: str
    """JSON."""


def start_run(db: sqlite3.Connection, job: Job, kind: Kind) -> int:
    with transaction(db):
        _claim_name(db, job)
        started = ledger.now().isoformat(timespec="seconds")
        number = db.execute(
            "INSERT INTO runs (job, kind, started, output, budget) VALUES (?, ?, ?, ?, ?)",
            (job.name, kind, started, job.output.path, json.encode(job.budget.caps).decode()),
        ).lastrowid
    assert number is not None
    return number


def _claim_name(db: sqlite3.Connection, job: Job) -> None:
    """Two jobs that share a name share a budget, which must not happen by accident."""
    if job.file is None:
        return
    users = [file for (file,) in db.execute("SELECT file FROM jobs WHERE name = ?", (job.name,))]
    if str(job.file) not in users and job.has_default_name:
        for other in filter(Path.exists, map(Path, users)):
            raise JobError(
                f"The name {job.name!r} is taken in this store by {other}. Add a `name` to {job.file}: "
                "a new one for a budget and costs of its own, or the same one to share them."
            )
    db.execute("INSERT OR REPLACE INTO jobs VALUES (?, ?)", (str(job.file), job.name))


def end_run(db: sqlite3.Connection, run: int, outcome: str, summary: bytes) -> None:
    db.execute("UPDATE runs SET outcome = ?, summary = ? WHERE id = ?", (outcome, summary.decode(), run))


def finished_runs(db: sqlite3.Connection, job: str, *, limit: int) -> list[PastRun]:
    """The job's latest full runs that replaced its output, newest first."""
    rows = db.execute(
        "SELECT id, started, summary FROM runs WHERE job = ? AND kind = 'run' "
        "AND outcome IN ('complete', 'failed_rows') ORDER BY id DESC LIMIT ?",
        (job, limit),
    )
    return [PastRun(*row) for row in rows]


def begin_refresh(db: sqlite3.Connection, job: str, output: str, run: int) -> int:
    """The run that this refresh began with: an earlier one if that was stopped. Older answers do not count."""
    db.execute("INSERT OR IGNORE INTO refreshes VALUES (?, ?, ?)", (job, output, run))
    return stopped_refresh(db, job, output) or run


def stopped_refresh(db: sqlite3.Connection, job: str, output: str) -> int | None:
    """The run that an unfinished refresh began with."""
    found = db.execute("SELECT first_run FROM refreshes WHERE job = ? AND output = ?", (job, output)).fetchone()
    return found[0] if found else None


def refresh_target(kind: Kind, output: str) -> str:
    return f"{kind} {output}"


def end_refresh(db: sqlite3.Connection, job: str, output: str, *, is_done: bool) -> None:
    """Call it when the output is replaced. A refresh that ordinary runs have left lying for a day is given up."""
    cutoff = (ledger.now() - timedelta(days=1)).isoformat(timespec="seconds")
    db.execute(
        "DELETE FROM refreshes WHERE job = ? AND output = ? "
        "AND (? OR (SELECT started FROM runs WHERE id = first_run) < ?)",
        (job, output, is_done, cutoff),
    )
