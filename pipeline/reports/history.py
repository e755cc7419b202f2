"""What the store knows of a job: its latest runs and its recent spend."""

from dataclasses import dataclass
from datetime import timedelta

from msgspec import json

from pipeline.engine.summary import Summary
from pipeline.job.schema import Job
from pipeline.reports.spend_figures import Timeline, cost_in_words, measure_of, timeline
from pipeline.spend.cells import Cells, minute
from pipeline.spend.statement import Statement
from pipeline.store import PastRun, Scope, Spend, Store
from pipeline.units import dollars

_RUNS_SEARCHED = 1000
_RUNS_LISTED = 7


@dataclass(frozen=True)
class Run:
    id: int
    kind: str
    started: str
    outcome: str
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

    def __init__(self, store: Store, job: Job, *, is_sample: bool) -> None:
        today = store.today()
        first = today - timedelta(self.days - 1)
        recent = Statement(store, Scope(job.name, str(first), str(today)))
        self.total = recent.total()
        self.allowances = recent.allowances(job.budget.caps)
        self.timeline: Timeline | None = None
        if self.total:
            self.timeline = timeline(recent.lines(["day"]), measure_of(self.total), first, today, job.budget.day_usd)

        self._spend_by_run = {line["run"]: line for line in Statement(store, Scope(job.name)).lines(["run"])}
        self.runs = list(map(self._run, store.list_runs(job.name, limit=_RUNS_LISTED)))
        of_kind = store.list_runs(job.name, kind="sample" if is_sample else "run", limit=_RUNS_SEARCHED)
        own = [past for past in of_kind if past.output == job.output.path]
        published = (run for run in map(self._run, own) if run.has_published)
        self.latest = self._run(own[0]) if own else None
        """The latest run that set out to write this output."""
        self.writer = next(published, None)
        """The latest that finished."""
        self.before = None if is_sample else next(published, None)

    def _run(self, past: PastRun) -> Run:
        summary = json.decode(past.summary, type=Summary) if past.summary else None
        return Run(past.id, past.kind, minute(past.started), past.outcome, summary, self._spend_by_run.get(past.id))

    def run_cells(self) -> Cells:
        rows = [
            [str(run.id), run.started, run.kind, run.outcome.replace("_", " "), f"{run.requests:,}", run.cost]
            for run in self.runs
        ]
        return Cells(["Run", "Started", "Kind", "Outcome", "Requests", "Cost"], rows, 4)
