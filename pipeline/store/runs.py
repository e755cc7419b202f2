"""The record of runs: whose they were, how they ended, and which refresh is unfinished."""

import os
from datetime import datetime, timedelta
from typing import Literal

from msgspec import Struct, json

from pipeline.errors import JobError
from pipeline.job.schema import Job
from pipeline.store import marks
from pipeline.store.dialects.base import Connection

type Kind = Literal["run", "sample", "label"]


PUBLISHED = ("complete", "failed_rows")
"""The outcomes of a run that replaced its output."""
UNFINISHED = "unfinished"
"""Stands for the outcome of a run that is under way or was killed."""
_REFRESH_KEPT = timedelta(days=1)


class RunStart(Struct, frozen=True):
    id: int
    first_run: int
    """Answers of earlier runs do not count. It is 0 unless the run is a refresh."""
    resumed_refresh: bool
    last_published_run: int
    """The job's latest full run that replaced its output; 0 if there is none."""
    last_summary: str | None
    """That run's summary, as JSON."""


class PastRun(Struct, frozen=True):
    id: int
    started: str
    summary: str | None
    """JSON. None for an unfinished run."""
    job: str
    kind: str
    output: str
    outcome: str
    provider: str | None
    cost_tags: dict[str, str]


def start_run(
    db: Connection, job: Job, kind: Kind, now: datetime, *, token: str, provider: str, target: str, refresh: bool
) -> RunStart:
    """Called again with the same `token`, it gives the same run."""
    with db.transaction():
        run = db.value("SELECT run FROM run_details WHERE token = :token", token=token)
        if run is None:
            _claim_job_name(db, job)
            run = _insert_run(db, job, kind, now, token, provider)
        first_run = _start_refresh(db, job.name, target, run, now) if refresh else 0
        last = next(iter(list_runs(db, job.name, kind="run", published=True, limit=1)), None)
    return RunStart(run, first_run, 0 < first_run < run, last.id if last else 0, last.summary if last else None)


def _insert_run(db: Connection, job: Job, kind: Kind, now: datetime, token: str, provider: str) -> int:
    run: int = db.value("SELECT coalesce(max(id), 0) + 1 FROM runs")
    db.execute(
        "INSERT INTO runs VALUES (:run, :job, :kind, :started, :output, :budget, NULL, NULL)",
        run=run,
        job=job.name,
        kind=kind,
        started=timestamp(now),
        output=_storable(job.output.path),
        budget=json.encode(job.budget.caps).decode(),
    )
    db.execute(
        "INSERT INTO run_details VALUES (:run, :token, :provider, :cost_tags)",
        run=run,
        token=token,
        provider=provider,
        cost_tags=json.encode(job.cost_tags).decode(),
    )
    marks.settle_identity(db)
    return run


def _claim_job_name(db: Connection, job: Job) -> None:
    """Two jobs that share a name share a budget, which must not happen by accident."""
    if job.file is None:
        return
    file = _storable(str(job.file))
    users = [user for (user,) in db.query("SELECT file FROM jobs WHERE name = :name", name=job.name)]
    if file not in users and job.has_default_name:
        for other in filter(os.path.exists, users):
            raise JobError(
                f"The name {job.name!r} is taken in this store by {other}. Add a `name` to {job.file}: "
                "a new one for a budget and costs of its own, or the same one to share them."
            )
    db.execute(
        "INSERT INTO jobs VALUES (:file, :name) ON CONFLICT (file) DO UPDATE SET name = excluded.name",
        file=file,
        name=job.name,
    )


def end_run(db: Connection, run: int, outcome: str, summary: str, *, refreshed: str | None) -> None:
    """`refreshed` is the target of a refresh that this run completed."""
    with db.transaction():
        db.execute(
            "UPDATE runs SET outcome = :outcome, summary = :summary WHERE id = :run",
            run=run,
            outcome=outcome,
            summary=summary,
        )
        if refreshed is not None:
            db.execute(
                "DELETE FROM refreshes WHERE job = (SELECT job FROM runs WHERE id = :run) AND output = :target",
                run=run,
                target=refreshed,
            )


def list_runs(
    db: Connection, job: str | None, *, kind: Kind | None = None, published: bool = False, limit: int | None = None
) -> list[PastRun]:
    """Newest first."""
    tests = {"job = :job": job is not None, "kind = :kind": kind is not None, f"outcome IN {PUBLISHED}": published}
    rows = db.query(
        f"""SELECT id, started, summary, job, kind, output, outcome, provider, cost_tags
            FROM runs LEFT JOIN run_details ON run = id
            WHERE {" AND ".join(test for test, applies in tests.items() if applies) or "TRUE"}
            ORDER BY id DESC {"" if limit is None else "LIMIT :limit"}""",
        job=job,
        kind=kind,
        limit=limit,
    )
    return [
        PastRun(run, started, summary, name, run_kind, output, outcome or UNFINISHED, provider, read_cost_tags(tags))
        for run, started, summary, name, run_kind, output, outcome, provider, tags in rows
    ]


def read_cost_tags(stored: str | None) -> dict[str, str]:
    """A run from before tags were kept has none."""
    return json.decode(stored or "{}", type=dict[str, str])


def unpublished_runs(db: Connection, job: str, run: int) -> list[int]:
    """This run, and those of the job that have stopped or are under way since it last replaced its output."""
    rows = db.query(
        f"""SELECT id FROM runs WHERE job = :job AND coalesce(outcome, '') NOT IN {PUBLISHED} AND id > (
                SELECT coalesce(max(id), 0) FROM runs WHERE job = :job AND kind = 'run' AND outcome IN {PUBLISHED})""",
        job=job,
    )
    return sorted({run, *(number for (number,) in rows)})


def _start_refresh(db: Connection, job: str, target: str, run: int, now: datetime) -> int:
    first_run = resumable_refresh(db, job, target, now) or run
    db.execute(
        """INSERT INTO refreshes VALUES (:job, :target, :first_run)
           ON CONFLICT (job, output) DO UPDATE SET first_run = excluded.first_run""",
        job=job,
        target=target,
        first_run=first_run,
    )
    return first_run


def resumable_refresh(db: Connection, job: str, target: str, now: datetime) -> int | None:
    """A stopped refresh's first run, unless that is over a day old and an ordinary run has since finished."""
    first_run: int | None = db.value(
        f"""SELECT first_run FROM refreshes JOIN runs AS began ON began.id = first_run
            WHERE refreshes.job = :job AND refreshes.output = :target AND (began.started >= :cutoff OR NOT EXISTS (
                SELECT 1 FROM runs AS later
                WHERE later.job = :job AND later.id > began.id AND later.outcome IN {PUBLISHED}
                  AND later.kind = began.kind AND later.output = began.output))""",
        job=job,
        target=target,
        cutoff=timestamp(now - _REFRESH_KEPT),
    )
    return first_run


def refresh_target(kind: Kind, output: str) -> str:
    """Tells one job's refreshes apart, so that a stopped one resumes only for its own output."""
    return f"{kind} {_storable(output)}"


def timestamp(moment: datetime) -> str:
    return moment.isoformat(timespec="seconds")


def _storable(path: str) -> str:
    """A path whose bytes are not UTF-8 has lone surrogates, which no database takes."""
    return path.encode(errors="backslashreplace").decode()
