"""Spend as the cells and notes of a table, the same in the terminal and on a page."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from operator import itemgetter
from typing import Any, NamedTuple

from pipeline.errors import printable
from pipeline.store import Allowance, Spend
from pipeline.store.sums import SUMS, TAG
from pipeline.units import dollars

CAPS = {"run_usd": "latest run", "day_usd": "today", "month_usd": "this month"}

_LONGEST_NAME = 200
_ALWAYS = {
    "cost_usd": "Cost",
    "requests": "Billed requests",
    "rows": "Rows",
    "input_tokens": "Tokens in",
    "output_tokens": "Tokens out",
    "usd_per_1000_rows": "Per 1k rows",
}
_IF_ANY = {"unpriced_tokens": "Unpriced tokens", "unknown_calls": "Unknown calls"}
_BY_RUN = {"saved_usd": "Reused"}
"""Every run counts all the answers that it reuses, so a sum over runs would count the same answers again and again."""


class Cells(NamedTuple):
    """The first `keys` columns are words, and the rest are figures."""

    header: list[str]
    rows: Sequence[Sequence[str]]
    keys: int


def shown_sums(*lines: Spend) -> dict[str, str]:
    """The sums that a table of these lines has, with their titles."""
    optional = _IF_ANY | (_BY_RUN if "run" in lines[0] else {})
    return _ALWAYS | {name: title for name, title in optional.items() if any(line.get(name) for line in lines)}


def spend_cells(lines: Sequence[Spend], total: Spend | None = None, *, without: Sequence[str] = ()) -> Cells:
    """Needs at least one line. `without` names columns to leave out."""
    keys = [name for name in lines[0] if name not in (*SUMS, *without) and not name.startswith(("budget", "projected"))]
    sums = {name: title for name, title in shown_sums(*lines).items() if name not in without}
    shown = list(lines)
    if total:
        shown.append(dict.fromkeys(keys, "") | {keys[0]: "Total"} | total | dict.fromkeys(_BY_RUN))
    columns = [map(_speller(name), map(itemgetter(name), shown)) for name in (*keys, *sums)]
    return Cells([*map(_title, keys), *sums.values()], list(zip(*columns, strict=True)), len(keys))


def _title(key: str) -> str:
    return printable(key.removeprefix(TAG), _LONGEST_NAME) if key.startswith(TAG) else key.title()


def _speller(name: str) -> Callable[[Any], str]:
    """Chosen once for a column, which can be a year of lines long."""
    if name == "started":
        return minute
    if name not in SUMS:
        return cache(lambda key: printable(str(key), _LONGEST_NAME))
    if name == "cost_usd":
        return cost
    if "usd" in name:
        return lambda usd: dollars(usd) if usd else "-"
    return "{:,}".format


def minute(timestamp: str) -> str:
    return timestamp[:16].replace("T", " ")


def cost(usd: float | None) -> str:
    return "unknown" if usd is None else dollars(usd)


def budget_cells(allowances: Sequence[Allowance]) -> Cells:
    header = ["Job", "Budget for", "Cap", "Used", "Left"]
    rows = [
        [
            printable(each.job, _LONGEST_NAME),
            CAPS[each.cap],
            *map(dollars, (each.cap_usd, each.used_usd, each.left_usd)),
        ]
        for each in allowances
    ]
    return Cells(header, rows, 2)


def budget_notes(allowances: Sequence[Allowance]) -> Iterator[str]:
    """Where each job's month is heading, against its cap."""
    for each in allowances:
        job = printable(each.job, _LONGEST_NAME)
        if each.projected_usd:
            verdict = "over" if each.projected_usd > each.cap_usd else "within"
            yield (
                f"{job}: projected {dollars(each.projected_usd)} by the month's end at its pace so far, "
                f"{verdict} its cap of {dollars(each.cap_usd)}."
            )
        if each.carried_usd:
            yield f"{job}: {dollars(each.carried_usd)} of the month was carried over by --new-store, and has no lines."


def cost_notes(total: Spend) -> Iterator[str]:
    """How the cost is known, and what it leaves out."""
    bases = {"reported_usd": "reported by the service", "priced_usd": "computed from the price at the time"}
    if parts := [f"{dollars(total[name])} {words}" for name, words in bases.items() if total[name]]:
        yield f"Cost is {' and '.join(parts)}."
    if total["audit_usd"]:
        yield f"Packing audits took {dollars(total['audit_usd'])} of it."
    if total["saved_usd"]:
        yield "Reused answers cost nothing. By run, Reused is what a run's reused answers cost when they were bought."
    if total["unpriced_tokens"]:
        yield (
            f"Not in the cost: {total['unpriced_tokens']:,} input tokens with no known price. "
            "Set `provider.usd_per_million_input_tokens` to price later runs."
        )
    if total["unknown_calls"]:
        held = f" Budgets count them as {dollars(total['unknown_usd'])}." if total["unknown_usd"] else ""
        yield (
            f"Not in the cost: {total['unknown_calls']:,} calls of unknown billing "
            f"(cut off, answered without usage, or open in a killed or live run).{held}"
        )
