"""The ledger as a page."""

from collections.abc import Sequence
from datetime import date, timedelta

from pipeline.reports.page import render, timeline
from pipeline.spend.cells import shown_sums
from pipeline.spend.statement import Statement
from pipeline.store.spending import Spend
from pipeline.units import dollars

_BARS_SHOWN = 8
_LEAST_DAYS = 7


def cost_page(statement: Statement, by: Sequence[str]) -> str:
    total, allowances, scope = statement.total(), statement.allowances(), statement.scope
    if total is None:
        return render("costs.html", scope=scope, total=None, allowances=allowances)
    measure = "cost_usd" if total["cost_usd"] else "input_tokens"
    by_day = statement.lines(["day"], ["cost_usd", "input_tokens"])
    shares = {group: statement.lines([group], [measure]) for group in ("job", "question", "model")}
    first, last = (date.fromisoformat(by_day[end]["day"]) for end in (0, -1))
    day_caps = {each.job: each.cap_usd for each in allowances if each.cap == "day_usd"}
    day_cap = day_caps.get(shares["job"][0]["job"]) if len(shares["job"]) == 1 else None
    return render(
        "costs.html",
        scope=scope._replace(since=scope.since or str(first), until=scope.until or str(last)),
        total=total,
        allowances=allowances,
        timeline=timeline(by_day, min(first, last - timedelta(_LEAST_DAYS - 1)), last, day_cap),
        measure="Cost" if total["cost_usd"] else "Input tokens",
        shares={group: _largest(lines, group, measure) for group, lines in shares.items()},
        by=by,
        lines=statement.lines(by, shown_sums(total)),
    )


def _largest(lines: list[Spend], group: str, measure: str) -> list[tuple[str, float, str]]:
    """Bars for the largest groups, and a figure for all the rest."""
    sums = sorted(((line[group], line[measure]) for line in lines), key=lambda each: -(each[1] or 0))
    show = dollars if measure == "cost_usd" else "{:,}".format
    bars = [(name, value or 0, show(value)) for name, value in sums[:_BARS_SHOWN]]
    if rest := [value for _, value in sums[_BARS_SHOWN:]]:
        known = [value for value in rest if value is not None]
        bars.append((f"and {len(rest):,} more", 0, show(sum(known) if known else None)))
    return bars
