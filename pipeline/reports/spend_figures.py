"""The ledger's sums as a page shows them. A cost that is not known is never drawn or written as zero."""

from collections.abc import Sequence
from datetime import date, timedelta
from typing import NamedTuple

from markupsafe import Markup

from pipeline.reports import charts
from pipeline.store import Spend
from pipeline.units import dollars

MEASURES = {"cost_usd": "Cost", "input_tokens": "Input tokens", "requests": "Billed requests"}

_MOST_DAYS = 92
_MOST_BARS = 8
_HIGHEST_CAP_DRAWN = 20  # times the highest column; the budget's meter shows a cap that would flatten them


class Timeline(NamedTuple):
    title: str
    chart: Markup
    has_cap: bool
    has_unknown: bool


class Bar(NamedTuple):
    name: str
    value: float
    figure: str


def measure_of(total: Spend) -> str:
    """What to chart: dollars, or where none are known, the next best count."""
    return next((measure for measure in MEASURES if total[measure]), "requests")


def has_unknown_cost(line: Spend) -> bool:
    return bool(line["cost_usd"] is None or line["unpriced_tokens"] or line["unknown_calls"])


def cost_in_words(*lines: Spend) -> str:
    known_usd = sum(line["cost_usd"] or 0 for line in lines)
    if not any(map(has_unknown_cost, lines)):
        return dollars(known_usd)
    return f"at least {dollars(known_usd)}" if known_usd else "unknown"


def timeline(by_day: Sequence[Spend], measure: str, first: date, last: date, day_cap: float | None) -> Timeline | None:
    """Spend over time, by month if the days are too many. None if there is nothing to draw."""
    is_monthly, in_dollars = (last - first).days >= _MOST_DAYS, measure == "cost_usd"
    period, pattern = ("month", "%b %Y") if is_monthly else ("day", "%b %d")
    sums = {(first + timedelta(offset)).strftime(pattern): 0.0 for offset in range((last - first).days + 1)}
    unknown = set()
    for line in by_day:
        name = date.fromisoformat(line["day"]).strftime(pattern)
        sums[name] += line[measure] or 0
        if in_dollars and has_unknown_cost(line):
            unknown.add(name)
    if not (highest := max(sums.values())):
        return None
    cap = day_cap if in_dollars and not is_monthly else None
    if cap is not None and cap > _HIGHEST_CAP_DRAWN * highest:
        cap = None
    chart = charts.periods(sums, in_dollars=in_dollars, cap=cap, unknown=unknown)
    return Timeline(f"{MEASURES[measure]} by {period}", chart, cap is not None, bool(unknown))


def largest(lines: Sequence[Spend], group: str, measure: str) -> list[Bar]:
    """Bars for the largest groups, and a figure for all the rest."""

    def figure(*some: Spend) -> str:
        return cost_in_words(*some) if measure == "cost_usd" else f"{sum(line[measure] for line in some):,}"

    ranked = sorted(lines, key=lambda line: line[measure] or 0, reverse=True)
    bars = [Bar(line[group], line[measure] or 0, figure(line)) for line in ranked[:_MOST_BARS]]
    if rest := ranked[_MOST_BARS:]:
        bars.append(Bar(f"and {len(rest):,} more", 0, figure(*rest)))
    return bars
