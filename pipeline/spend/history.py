"""Every run that a store has seen, with how it ended and what it cost."""

from msgspec import DecodeError, Struct, json

from pipeline.spend.statement import require_job
from pipeline.store import PastRun, Scope, Spend, Store
from pipeline.store.location import StoreLocation

_UNFINISHED = "It is still running, or it was killed."


class _Told(Struct, frozen=True):
    """The part of a run's summary that is listed. A killed run left none, and older ones lack some of it."""

    message: str | None = None
    input: str | None = None
    rows: int | None = None
    ok: int | None = None
    failed: int | None = None
    seconds: float | None = None
    budget_left_usd: float | None = None


class RunLine(Struct, frozen=True, kw_only=True):
    """Spend comes from the ledger, so it is known for a killed run too. None is a figure that is not known."""

    run: int
    job: str
    kind: str
    started: str
    outcome: str
    message: str | None
    cost_usd: float | None
    unknown_calls: int
    unknown_usd: float
    budget_left_usd: float | None
    rows: int | None
    ok: int | None
    failed: int | None
    seconds: float | None
    input: str | None
    output: str
    provider: str | None
    cost_tags: dict[str, str]


def read_history(store: StoreLocation, job: str | None, limit: int | None) -> list[RunLine]:
    """Newest first."""
    with Store.open_existing(store) as opened, opened.snapshot():
        require_job(opened, job)
        runs = opened.list_runs(job, limit=limit)
        since = min((run.started[:10] for run in runs), default=None)
        spend = {line["run"]: line for line in opened.sum_ledger(["run"], Scope(job, since))}
    return [_line(run, spend.get(run.id, {})) for run in runs]


def _line(run: PastRun, spend: Spend) -> RunLine:
    told = _read_summary(run)
    return RunLine(
        run=run.id,
        job=run.job,
        kind=run.kind,
        started=run.started,
        outcome=run.outcome,
        message=told.message,
        cost_usd=spend.get("cost_usd", 0.0),
        unknown_calls=spend.get("unknown_calls", 0),
        unknown_usd=spend.get("unknown_usd", 0.0),
        budget_left_usd=told.budget_left_usd,
        rows=told.rows,
        ok=told.ok,
        failed=told.failed,
        seconds=told.seconds,
        input=told.input,
        output=run.output,
        provider=run.provider,
        cost_tags=run.cost_tags,
    )


def _read_summary(run: PastRun) -> _Told:
    if run.summary is None:
        return _Told(_UNFINISHED)
    try:
        return json.decode(run.summary, type=_Told)
    except DecodeError:
        return _Told("Its summary is damaged.")
