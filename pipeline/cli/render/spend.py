"""Spend and runs as tables of plain text."""

from collections.abc import Sequence

from pipeline.cli.render.text import table
from pipeline.errors import printable
from pipeline.spend.cells import budget_cells, budget_notes, cost, cost_notes, minute, spend_cells
from pipeline.spend.history import RunLine
from pipeline.spend.statement import Statement


def describe_costs(statement: Statement, by: Sequence[str]) -> str:
    parts = ["Nothing was spent."]
    if total := statement.total():
        parts = [table(*spend_cells(statement.lines(by), total)), "\n".join(cost_notes(total))]
    if allowances := statement.allowances():
        parts += ["\n".join(budget_notes(allowances)), table(*budget_cells(allowances))]
    return "\n\n".join(filter(None, parts))


def describe_runs(runs: Sequence[RunLine]) -> str:
    if not runs:
        return "No job has run with this store."
    header = ["Run", "Started (UTC)", "Job", "Kind", "Outcome", "Rows", "Failed", "Cost"]
    titles, *lines = table(header, map(_run_cells, runs), keys=5).split("\n")
    messages = [printable(run.message or "", 1000) for run in runs]
    return "\n".join([titles, *(f"{line}  {message}".rstrip() for line, message in zip(lines, messages, strict=True))])


def _run_cells(run: RunLine) -> list[str]:
    counts = ["-" if count is None else f"{count:,}" for count in (run.rows, run.failed)]
    return [str(run.run), minute(run.started), printable(run.job), run.kind, run.outcome, *counts, cost(run.cost_usd)]
