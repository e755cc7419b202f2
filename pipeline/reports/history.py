"""What the store knows of a job: its latest runs and its recent spend."""

import sqlite3
from dataclasses import dataclass
from datetime import timedelta

from msgspec import json

from pipeline.engine.summary import Summary
from pipeline.job.schema import Job
from pipeline.reports.spend_figures import SUMS_READ, cost_in_words, measure_of, timeline
from pipeline.spend.cells import Cells
from pipeline.spend.statement import Statement
from pipeline.store import ledger, spending
from pipeline.store.spending import Scope, Spend
from pipeline.units import dollars

_RUNS_SEARCHED = 200
_RUNS_LISTED = 7


@dataclass(frozen=True)
class Run:
    id: int
    kind: str
    started: str
    outcome: str
    output: str
    summary: Summary | None
    """None for a run that is still going, or was killed."""
    spend: Spend | None
    """Its line of the ledger, if it has one."""

    @property
    def has_published(self) -> bool:
        return self.outcome in {"complete", "failed_rows"}

    @property
    def requests(self) -> int:
        """The terminal's count, with those for rows that failed. The ledger has only those that were billed."""
        if self.summary:
            return self.summary.requests
        return self.spend["requests"] if self.spend else 0

    @property
    def cost(self) -> str:
        return cost_in_words(self.spend) if self.spend else dollars(0)


class History:
    days = 30

    def __init__(self, db: sqlite3.Connection, job: Job, *, is_sample: bool) -> None:
        self.now = ledger.now()
        today = self.now.date()
        first = today - timedelta(self.days - 1)
        recent = Statement(db, Scope(job.name, str(first), str(today)))
        self.total = recent.total()
        self.allowances = spending.allowances(db, job.name, job.budget.caps)
        by_day = recent.lines(["day"], SUMS_READ)
        self.timeline = self.total and timeline(by_day, measure_of(self.total), first, today, job.budget.day_usd)

        spend = {line["run"]: line for line in Statement(db, Scope(job.name)).lines(["run"], SUMS_READ)}
        self.runs = [
            Run(
                id,
                kind,
                started[:16].replace("T", " "),
                outcome or "unfinished",
                output,
                summary and json.decode(summary, type=Summary),
                spend.get(id),
            )
            for id, kind, started, outcome, output, summary in db.execute(
                "SELECT id, kind, started, outcome, output, summary FROM runs WHERE job = ? ORDER BY id DESC LIMIT ?",
                (job.name, _RUNS_SEARCHED),
            )
        ]
        kind = "sample" if is_sample else "run"
        own = [run for run in self.runs if run.kind == kind and run.output == job.output.path]
        published = (run for run in own if run.has_published)
        self.latest = next(iter(own), None)
        """The latest run that set out to write this output."""
        self.writer = next(published, None)
        """The latest that finished."""
        self.before = None if is_sample else next(published, None)

    def run_cells(self) -> Cells:
        rows = [
            [str(run.id), run.started, run.kind, run.outcome.replace("_", " "), f"{run.requests:,}", run.cost]
            for run in self.runs[:_RUNS_LISTED]
        ]
        return Cells(["Run", "Started", "Kind", "Outcome", "Requests", "Cost"], rows, 4)
