"""Spend as the cells and notes of a table, the same in the terminal and on a page."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from operator import itemgetter
from typing import Any, NamedTuple

from pipeline.errors import printable
from pipeline.store.spending import SUMS, Allowance, Spend
from pipeline.units import dollars

CAPS = {"run_usd": "latest run", "day_usd": "today", "month_usd": "this month"}

_ALWAYS = {
    "cost_usd": "Cost",
    "requests": "Requests",
    "rows": "Rows",
    "input_tokens": "Tokens in",
    "output_tokens": "Tokens out",
    "usd_per_1000_rows": "Per 1k rows",
    "saved_usd": "Saved",
}
_IF_ANY = {"unpriced_tokens": "Unpriced tokens", "unknown_calls": "Unknown calls"}


class Cells(NamedTuple):
    """The first `keys` columns are words, and the rest are figures."""

    header: list[str]
    rows: Sequence[Sequence[str]]
    keys: int


def shown_sums(*lines: Spend) -> dict[str, str]:
    """The sums that a table of these lines has, with their titles."""
    return _ALWAYS | {name: title for name, title in _IF_ANY.items() if any(line.get(name) for line in lines)}


def spend_cells(lines: Sequence[Spend], total: Spend | None = None, *, without: Sequence[str] = ()) -> Cells:
    """Needs at least one line."""
    keys = [name for name in lines[0] if name not in (*SUMS, *without) and not name.startswith("budget")]
    sums = shown_sums(*lines)
    shown = [*lines, dict.fromkeys(keys, "") | {keys[0]: "Total"} | total] if total else lines
    columns = [map(_speller(name), map(itemgetter(name), shown)) for name in (*keys, *sums)]
    return Cells([*map(str.title, keys), *sums.values()], list(zip(*columns, strict=True)), len(keys))


def _speller(name: str) -> Callable[[Any], str]:
    """Chosen once for a column, which can be a year of lines long."""
    if name == "started":
        return lambda time: time[:16].replace("T", " ")
    if name not in SUMS:
        return cache(lambda key: printable(str(key), 60))
    if name == "cost_usd":
        return lambda usd: "unknown" if usd is None else dollars(usd)
    if "usd" in name:
        return lambda usd: dollars(usd) if usd else "-"
    return "{:,}".format


def budget_cells(allowances: Sequence[Allowance]) -> Cells:
    rows = [
        [printable(each.job, 60), CAPS[each.cap], *map(dollars, (each.cap_usd, each.used_usd, each.left_usd))]
        for each in allowances
    ]
    return Cells(["Job", "Budget for", "Cap", "Used", "Left"], rows, 2)


def cost_notes(total: Spend) -> Iterator[str]:
    """How the cost is known, and what it leaves out."""
    bases = {"reported_usd": "reported by the service", "priced_usd": "computed from the price at the time"}
    if parts := [f"{dollars(total[name])} {words}" for name, words in bases.items() if total[name]]:
        yield f"Cost is {' and '.join(parts)}."
    if total["audit_usd"]:
        yield f"Packing audits took {dollars(total['audit_usd'])} of it."
    if total["unpriced_tokens"]:
        yield (
            f"Not in the cost: {total['unpriced_tokens']:,} input tokens with no known price. "
            "Set `provider.usd_per_million_input_tokens` to price later runs."
        )
    if total["unknown_calls"]:
        held = f" Budgets count them as {dollars(total['unknown_usd'])}." if total["unknown_usd"] else ""
        yield (
            f"Not in the cost: {total['unknown_calls']:,} calls of unknown billing "
            f"(cut off, or open in a killed or live run).{held}"
        )
