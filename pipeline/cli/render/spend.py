"""Spend as tables of plain text."""

from collections.abc import Sequence

from pipeline.cli.render.text import table
from pipeline.spend.cells import budget_cells, cost_notes, shown_sums, spend_cells
from pipeline.spend.statement import Statement


def describe_costs(statement: Statement, by: Sequence[str]) -> str:
    parts = ["Nothing was spent."]
    if total := statement.total():
        parts = [table(*spend_cells(statement.lines(by, shown_sums(total)), total)), "\n".join(cost_notes(total))]
    if allowances := statement.allowances():
        parts.append(table(*budget_cells(allowances)))
    return "\n\n".join(filter(None, parts))
