"""Filling a template. A page holds its own styles and charts, and no script."""

from collections.abc import Sequence
from datetime import date, timedelta
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from pipeline.errors import printable
from pipeline.reports import charts
from pipeline.spend import cells as cost_cells
from pipeline.store import ledger
from pipeline.store.spending import Spend
from pipeline.units import BOUND_BY, dollars, duration, percent

_MOST_DAYS = 92


class Timeline(NamedTuple):
    title: str
    chart: Markup
    has_cap: bool


def render(template: str, **values: Any) -> str:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        extensions=["jinja2.ext.do"],
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"dollars": dollars, "duration": duration, "number": "{:,}".format, "percent": percent}
    environment.filters["printable"] = printable
    environment.globals |= {"charts": charts, "cells": cost_cells, "BOUND_BY": BOUND_BY}
    return environment.get_template(template).render(now=ledger.now(), **values)


def timeline(by_day: Sequence[Spend], first: date, last: date, day_cap: float | None) -> Timeline:
    """Spend over time, by month if the days are too many. It shows tokens if nothing cost money."""
    is_monthly = (last - first).days >= _MOST_DAYS
    period, pattern = ("month", "%b %Y") if is_monthly else ("day", "%b %d")
    in_dollars = any(line["cost_usd"] for line in by_day)
    sums = {(first + timedelta(offset)).strftime(pattern): 0.0 for offset in range((last - first).days + 1)}
    for line in by_day:
        sums[date.fromisoformat(line["day"]).strftime(pattern)] += (
            line["cost_usd" if in_dollars else "input_tokens"] or 0
        )
    cap = day_cap if in_dollars and not is_monthly else None
    if cap is not None and cap > 20 * max(sums.values()):
        cap = None  # it would flatten the columns, and the budget's meter shows it anyway
    chart = charts.days(list(sums), list(sums.values()), in_dollars=in_dollars, cap=cap)
    return Timeline(f"{'Cost' if in_dollars else 'Input tokens'} by {period}", chart, cap is not None)
