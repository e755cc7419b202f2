"""One job as a page: its output, the run that wrote it, and its recent spend."""

import sqlite3
from datetime import timedelta
from typing import Any

from msgspec import json

from pipeline.engine.summary import Summary
from pipeline.errors import JobError
from pipeline.job.schema import Job
from pipeline.quality.evaluation import Evaluation, evaluate_job
from pipeline.quality.findings import Findings, read_findings
from pipeline.quality.output_reader import LabeledOutput
from pipeline.reports.page import render, timeline
from pipeline.spend.statement import Statement
from pipeline.store import ledger, runs, spending
from pipeline.store.database import open_store, store_file
from pipeline.tables.files.location import Location, location_of
from pipeline.tables.files.saving import PAGE_ENDINGS, save

_DAYS = 30
_RUNS_SEARCHED = 200


def write_report(job: Job, path: str | None = None, *, with_text: bool = True) -> str:
    """Write the page to `path`, or beside the job's output. Returns where it is."""
    place = _beside(location_of(job.output.path)) if path is None else location_of(path)
    if place.ending not in PAGE_ENDINGS:
        raise JobError(f"--output: the report is a web page. Name a file that ends in .html, not {place}.")
    output, has_lost_text = LabeledOutput(job), False
    try:
        findings, quality, no_quality = _read(output, with_text=with_text)
    except JobError:
        # The text is in an input that has moved on. If the fault is the output's own, this raises it again.
        (findings, quality, no_quality), has_lost_text = _read(output, with_text=False), True
    if no_quality and not with_text:
        no_quality = "`jev-pipeline evaluate` says why."  # the error may quote a row
    file = store_file(job.store)
    with open_store(file if file.exists() else None) as db:
        history = _history(db, job, str(output.place))
    notices = {"has_lost_text": has_lost_text, "no_quality": no_quality}
    page = render("job.html", job=job, output=output.place.name, found=findings, quality=quality, **notices, **history)
    return save(page.encode(), place)


def _read(output: LabeledOutput, *, with_text: bool) -> tuple[Findings, dict[str, Evaluation], str | None]:
    """The findings, and the metrics or why there are none. It takes a second pass only if the gold is at fault."""
    job, findings, no_quality = output.job, Findings(output, with_text=with_text), None
    try:
        if (job.gold or job.corrections) and (quality := evaluate_job(job, findings=findings)):
            return findings, quality, None
    except JobError as error:  # a mistyped gold label must not cost the reader the rest of the page
        no_quality = str(error)
    return read_findings(output, with_text=with_text), {}, no_quality


def _beside(output: Location) -> Location:
    """`out.report.html` for `out.csv.gz`, and for `out/`."""
    return output.parent / f"{output.beside('report').name.rpartition('.report')[0]}.report.html"


def _history(db: sqlite3.Connection, job: Job, output: str) -> dict[str, Any]:
    """What the store knows. `run` is the last one that wrote this output; None if the store has no such run."""
    finished = runs.finished_runs(db, job.name, limit=_RUNS_SEARCHED)
    summaries = ((past, json.decode(past.summary, type=Summary)) for past in finished)
    past, summary = next((pair for pair in summaries if pair[1].output == output), (None, None))
    today = ledger.now().date()
    first = today - timedelta(_DAYS - 1)
    statement = Statement(db, spending.Scope(job.name, str(first), str(today)))
    return {
        "run": summary,
        "started": past and past.started,
        "before": next((each for each, _ in summaries), None),
        "stop": past and spending.stop_since(db, job.name, past.id),
        "days": _DAYS,
        "total": statement.total(),
        "timeline": timeline(statement.lines(["day"]), first, today, job.budget.day_usd),
        "runs": statement.lines(["run"]),
        "allowances": spending.allowances(db, job.name, job.budget.caps),
    }
