"""Spend as tables of plain text."""

from collections.abc import Sequence

from rich.cells import cell_len

from pipeline.reports.cost_cells import Cells, budget_cells, cost_notes, spend_cells
from pipeline.reports.costs import Statement


def describe_costs(statement: Statement, by: Sequence[str]) -> str:
    parts = ["Nothing was spent."]
    if total := statement.total():
        parts = [_table(spend_cells(statement.lines(by), total)), "\n".join(cost_notes(total))]
    if allowances := statement.allowances():
        parts.append(_table(budget_cells(allowances)))
    return "\n\n".join(filter(None, parts))


def _table(cells: Cells) -> str:
    """Not rich's Table, which cuts figures short to fit a pipe and takes seconds over a year of runs."""
    columns = []
    for place, column in enumerate(zip(cells.header, *cells.rows, strict=True)):
        widths = {text: len(text) if text.isascii() else cell_len(text) for text in set(column)}
        widest, pad = max(widths.values()), str.ljust if place < cells.keys else str.rjust
        padded = {text: pad(text, len(text) + widest - width) for text, width in widths.items()}
        columns.append(map(padded.__getitem__, column))
    return "\n".join(map("  ".join, zip(*columns, strict=True)))
