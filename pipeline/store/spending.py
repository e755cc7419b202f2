"""Reading the ledger back: its sums by group, and what each job has left of its budget."""

import json
import sqlite3
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from pipeline.store import ledger

Spend = dict[str, Any]
"""One group's keys and sums, by column."""

GROUPS = {
    "day": "day",
    "month": "substr(day, 1, 7)",
    "job": "lines.job",
    "run": "run",
    "model": "model",
    "question": "question",
}
_ABOUT_RUN = {"job": "lines.job", "kind": "kind", "started": "started", "outcome": "coalesce(outcome, 'unfinished')"}

_PRICED, _UNKNOWN = "basis IN ('reported', 'priced')", "basis IN ('unknown', 'held')"
_HAS_DOLLARS = f"max({_PRICED}) OR NOT max(basis = 'unpriced')"
SUMS = {
    "requests": f"sum(requests * (NOT {_UNKNOWN}))",
    "rows": "sum(rows)",
    "input_tokens": "sum(input_tokens)",
    "output_tokens": "sum(output_tokens)",
    "cost_usd": f"CASE WHEN {_HAS_DOLLARS} THEN total(cost_usd) END",
    "usd_per_1000_rows": f"1000 * total(cost_usd) / sum(rows) FILTER (WHERE {_PRICED})",
    "saved_usd": f"CASE WHEN {_HAS_DOLLARS} OR total(saved_usd) THEN total(saved_usd) END",
    "reported_usd": "total(cost_usd) FILTER (WHERE basis = 'reported')",
    "priced_usd": "total(cost_usd) FILTER (WHERE basis = 'priced')",
    "audit_usd": f"CASE WHEN {_HAS_DOLLARS} THEN total(cost_usd) FILTER (WHERE purpose = 'audit') END",
    "unpriced_tokens": "sum(input_tokens * (basis = 'unpriced'))",
    "unknown_calls": f"sum(requests * ({_UNKNOWN}))",
    "unknown_usd": f"total(charged_usd) FILTER (WHERE {_UNKNOWN})",
}

# Each question takes a stretch of its line, from `low` to `high`. Rounding the stretch's ends, and not its length,
# gives whole numbers that still sum to the line's.
_WHOLE_SHARES = ", ".join(
    f"CAST(high * {count} + 0.5 AS INTEGER) - CAST(low * {count} + 0.5 AS INTEGER) AS {count}"
    for count in ("requests", "input_tokens", "output_tokens")
)
_BY_QUESTION = f"""(
    WITH running AS (
        SELECT questions, key AS question, value, total(value) OVER (PARTITION BY questions ORDER BY id) AS so_far
        FROM (SELECT DISTINCT questions FROM ledger), json_each(questions)
    ), shares AS MATERIALIZED (
        SELECT questions, question, value AS share, so_far AS high,
               lag(so_far, 1, 0) OVER (PARTITION BY questions ORDER BY so_far) AS low
        FROM running
    )
    SELECT job, day, run, basis, purpose, model, question, rows,
           share * cost_usd AS cost_usd, share * charged_usd AS charged_usd, share * saved_usd AS saved_usd,
           {_WHOLE_SHARES}
    FROM ledger CROSS JOIN shares USING (questions)
)"""


class Scope(NamedTuple):
    """Which lines to read. The days are included, and None leaves an end open."""

    job: str | None = None
    since: str | None = None
    until: str | None = None


class Allowance(NamedTuple):
    """One cap of a job's budget, as it stands now. For `run_usd`, the run is the job's latest."""

    job: str
    cap: str
    cap_usd: float
    used_usd: float

    @property
    def left_usd(self) -> float:
        return max(0.0, self.cap_usd - self.used_usd)


def key_columns(by: Sequence[str]) -> dict[str, str]:
    """The SQL of each column that names a group."""
    return {group: GROUPS[group] for group in by} | (_ABOUT_RUN if "run" in by else {})


def sum_ledger(db: sqlite3.Connection, by: Sequence[str], scope: Scope, sums: Iterable[str] = SUMS) -> list[Spend]:
    """A line for each group, in order. With nothing in `by`, the one total, unless nothing was spent.

    Most of the time goes to the `sums`, so ask only for those that are needed.
    """
    columns = key_columns(by) | {name: SUMS[name] for name in sums}
    groups = ", ".join(GROUPS[group] for group in by) or "NULL"
    tests = {"lines.job = :job": scope.job, "day >= :since": scope.since, "day <= :until": scope.until}
    lines = db.execute(
        f"""SELECT {", ".join(columns.values())}
            FROM {_BY_QUESTION if "question" in by else "ledger"} AS lines
            {"CROSS JOIN runs ON runs.id = run" if "run" in by else ""}
            WHERE {" AND ".join(test for test, value in tests.items() if value is not None) or "TRUE"}
            GROUP BY {groups} ORDER BY {groups}""",
        scope._asdict(),
    )
    return [dict(zip(columns, line, strict=True)) for line in lines]


def job_names(db: sqlite3.Connection) -> list[str]:
    return [job for (job,) in db.execute("SELECT DISTINCT job FROM runs")]


def allowances(db: sqlite3.Connection, job: str | None, caps: dict[str, float] | None = None) -> list[Allowance]:
    """For one job or all. Unless `caps` are given, they are those of each job's latest run."""
    latest = db.execute(
        "SELECT job, id, budget FROM runs "
        "WHERE id IN (SELECT max(id) FROM runs WHERE job = coalesce(?, job) GROUP BY job) ORDER BY job",
        (job,),
    )
    found = []
    for name, run, budget in latest.fetchall():
        used = ledger.budget_used(db, name, run)
        found += [
            Allowance(name, cap, usd, used[cap]) for cap, usd in (json.loads(budget) if caps is None else caps).items()
        ]
    return found


def stop_since(db: sqlite3.Connection, job: str, run: int) -> tuple[int, str] | None:
    """The number and outcome of the job's latest full run, if it came after `run` and did not finish."""
    latest = db.execute(
        f"SELECT id, {_ABOUT_RUN['outcome']} FROM runs WHERE job = ? AND id > ? AND kind = 'run' ORDER BY id DESC",
        (job, run),
    ).fetchone()
    return latest if latest and latest[1] not in {"complete", "failed_rows"} else None
