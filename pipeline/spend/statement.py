"""What was spent, from the ledger. pandas loads only for a DataFrame: it takes longer than the report itself."""

import os
import sqlite3
from calendar import monthrange
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from typing import TYPE_CHECKING

from pipeline.errors import JobError, printable, suggest
from pipeline.store import spending
from pipeline.store.database import existing_store_file, open_store
from pipeline.store.spending import GROUPS, SUMS, Allowance, Scope, Spend

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

_BUDGET_COLUMNS = ("budget", "budget_usd", "budget_used_usd", "budget_left_usd")
_TEXT_COLUMNS = {*GROUPS, "kind", "started", "outcome", "budget"} - {"run"}


@dataclass(frozen=True)
class Statement:
    """The ledger within a scope, to be summed by any groups."""

    db: sqlite3.Connection
    scope: Scope

    def lines(self, by: Sequence[str], sums: Iterable[str] = SUMS) -> list[Spend]:
        """By job alone, each line also has the cap of its budget that has least left."""
        lines = spending.sum_ledger(self.db, by, self.scope, sums)
        if list(by) == ["job"]:
            loosest_first = sorted(self.allowances(), key=lambda each: -each.left_usd)
            tightest = {each.job: (each.cap, each.cap_usd, each.used_usd, each.left_usd) for each in loosest_first}
            for line in lines:
                line.update(zip(_BUDGET_COLUMNS, tightest.get(line["job"], [None] * 4), strict=True))
        return lines

    def total(self) -> Spend | None:
        return next(iter(self.lines(())), None)

    def allowances(self) -> list[Allowance]:
        return spending.allowances(self.db, self.scope.job)

    def table(self, by: Sequence[str]) -> "pa.Table":
        """The lines, with the same types whatever they hold."""
        import pyarrow as pa

        names = [*spending.key_columns(by), *SUMS, *(_BUDGET_COLUMNS if list(by) == ["job"] else ())]
        types = ["string" if name in _TEXT_COLUMNS else "float64" if "usd" in name else "int64" for name in names]
        return pa.Table.from_pylist(self.lines(by), pa.schema(zip(names, types, strict=True)))


def costs(
    *,
    by: str | Sequence[str] = "day",
    job: str | None = None,
    since: str | date | None = None,
    until: str | date | None = None,
    store: str | os.PathLike[str] | None = None,
) -> "pd.DataFrame":
    """Spend by day, month, job, run, model or question, or several. Dollars are NaN where no price is known.

    `since` and `until` are UTC days or months, both included.
    """
    groups = parse_groups(by)
    with open_statement(job=job, since=since, until=until, store=store) as statement:
        frame: pd.DataFrame = statement.table(groups).to_pandas()
    return frame


def parse_groups(by: str | Sequence[str]) -> list[str]:
    """The groups named in one text or several, each of which may hold several with commas between."""
    names = (by if isinstance(by, str) else ",".join(by)).lower().replace(",", " ").split()
    for name in names or [""]:
        if name not in GROUPS:
            raise JobError(f"Costs cannot be grouped by {printable(name)!r}. {suggest(name, GROUPS)}")
    return list(dict.fromkeys(names))


@contextmanager
def open_statement(
    *, job: str | None, since: str | date | None, until: str | date | None, store: str | os.PathLike[str] | None
) -> Iterator[Statement]:
    scope = Scope(job, _day(since, "since"), _day(until, "until"))
    if scope.since and scope.until and scope.since > scope.until:
        raise JobError(f"`since` ({scope.since}) is after `until` ({scope.until}). Swap them.")
    file = existing_store_file(store)
    with open_store(file) as db:
        db.execute("BEGIN")  # one snapshot, so that lines and totals agree while a run writes
        if job is not None and job not in (names := spending.job_names(db)):
            advice = suggest(job, names) if names else "Run it first."
            raise JobError(f"No job named {printable(job)!r} has run with the store in {file.parent}. {advice}")
        yield Statement(db, scope)


def _day(given: str | date | None, end: str) -> str | None:
    """A month stands for its first day in `since` and its last in `until`."""
    if given is None:
        return None
    text = given.isoformat()[:10] if isinstance(given, date) else str(given).strip()
    is_month = len(text) == len("2027-01")
    try:
        day = date.fromisoformat(f"{text}-01" if is_month else text)
    except ValueError:
        raise JobError(
            f"`{end}` cannot be {printable(text)!r}. Write a day as 2027-01-31, or a month as 2027-01."
        ) from None
    return (day.replace(day=monthrange(day.year, day.month)[1]) if is_month and end == "until" else day).isoformat()
