"""What was spent, from the ledger. pandas loads only for a DataFrame: it takes longer than the report itself."""

from calendar import monthrange
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from typing import TYPE_CHECKING

from pipeline.errors import JobError, printable, suggest
from pipeline.store import Allowance, Scope, Spend, Store
from pipeline.store.location import StoreLocation
from pipeline.store.sums import GROUPS, SUMS, TAG, key_columns

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

_BUDGET_COLUMNS = ("budget", "budget_usd", "budget_used_usd", "budget_left_usd")
_JOB_COLUMNS = (*_BUDGET_COLUMNS, "projected_month_usd")


@dataclass(frozen=True)
class Statement:
    """The ledger within a scope, to be summed by any groups."""

    store: Store
    scope: Scope

    @property
    def today(self) -> date:
        return self.store.today()

    def lines(self, by: Sequence[str]) -> list[Spend]:
        """By job alone, each line also has the cap of its budget that has least left, and the month's projection."""
        lines = self.store.sum_ledger(by, self.scope)
        if list(by) == ["job"]:
            loosest_first = sorted(self.allowances(), key=lambda each: -each.left_usd)
            tightest = {each.job: (each.cap, each.cap_usd, each.used_usd, each.left_usd) for each in loosest_first}
            for line in lines:
                line.update(zip(_BUDGET_COLUMNS, tightest.get(line["job"], [None] * 4), strict=True))
                is_priced = line["cost_usd"] is not None
                line["projected_month_usd"] = self.store.projected_month_usd(line["job"]) if is_priced else None
        return lines

    def total(self) -> Spend | None:
        return next(iter(self.lines(())), None)

    def allowances(self, caps: dict[str, float] | None = None) -> list[Allowance]:
        """Unless `caps` are given, they are those of each job's latest run."""
        return self.store.list_allowances(self.scope.job, caps)

    def tag_names(self) -> list[str]:
        return self.store.tag_names(self.scope)

    def table(self, by: Sequence[str]) -> pa.Table:
        """The lines, with the same types whatever they hold."""
        import pyarrow as pa

        keys = {name: "int64" if name == "run" else "string" for name in key_columns(by)}
        figures = [*SUMS, *(_JOB_COLUMNS if list(by) == ["job"] else ())]
        types = keys | {name: _figure_type(name) for name in figures}
        return pa.Table.from_pylist(self.lines(by), pa.schema(types.items()))


def _figure_type(name: str) -> str:
    if name == "budget":
        return "string"
    return "float64" if "usd" in name else "int64"


def costs(
    *,
    by: str | Sequence[str] = "day",
    job: str | None = None,
    since: str | date | None = None,
    until: str | date | None = None,
    store: StoreLocation = None,
) -> pd.DataFrame:
    """Spend by day, month, job, run, model, question, provider or `tag:NAME`, or several.

    Dollars are NaN where the cost is not known. `since` and `until` are UTC days or months, both included.
    """
    groups = parse_groups(by)
    with open_statement(job=job, since=since, until=until, store=store) as statement:
        frame: pd.DataFrame = statement.table(groups).to_pandas()
    return frame


def parse_groups(by: str | Sequence[str]) -> list[str]:
    """The groups named in one text or several, each of which may hold several with commas between."""
    named = by if isinstance(by, str) else ",".join(by)
    groups: list[str] = []
    for part in map(str.strip, named.split(",")):
        if part.lower().startswith(TAG) and (tag := part[len(TAG) :].strip()):
            groups.append(TAG + tag)  # a tag's name keeps its case and its spaces
        else:
            groups += part.lower().split()
    for group in groups or [""]:
        is_tag = group.startswith(TAG) and group != TAG
        if group not in GROUPS and not is_tag:
            raise JobError(f"Costs cannot be grouped by {printable(group)!r}. {suggest(group, [*GROUPS, 'tag:NAME'])}")
    return list(dict.fromkeys(groups))


@contextmanager
def open_statement(
    *, job: str | None, since: str | date | None, until: str | date | None, store: StoreLocation
) -> Iterator[Statement]:
    scope = Scope(job, _day(since, "since"), _day(until, "until"))
    if scope.since and scope.until and scope.since > scope.until:
        raise JobError(f"`since` ({scope.since}) is after `until` ({scope.until}). Swap them.")
    # One snapshot, so that lines and totals agree while a run writes.
    with Store.open_existing(store) as opened, opened.snapshot():
        require_job(opened, job)
        yield Statement(opened, scope)


def require_job(store: Store, job: str | None) -> None:
    """Refuse a name that no run has had, since a slip would otherwise look like a job that spent nothing."""
    if job is not None and job not in (names := store.job_names()):
        advice = suggest(job, names) if names else "Run it first."
        raise JobError(f"No job named {printable(job)!r} has run with the store in {store.location}. {advice}")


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
