"""Reading the ledger back, as sums by group."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain
from operator import add, sub
from typing import Any, NamedTuple

from msgspec import json

from pipeline.store.dialects.base import Connection, Row
from pipeline.store.runs import UNFINISHED, read_cost_tags

type Spend = dict[str, Any]
"""One group's keys and sums, by column."""

TAG = "tag:"
UNTAGGED = "untagged"
"""The group of the runs that did not have a tag, and of those from before providers and tags were kept."""

GROUPS = {
    "day": "day",
    "month": "substr(day, 1, 7)",
    "job": "ledger.job",
    "run": "ledger.run",
    "model": "model",
    "question": "questions",
    "provider": f"coalesce(provider, '{UNTAGGED}')",
}
_ABOUT_RUN = {
    "job": "ledger.job",
    "kind": "kind",
    "started": "started",
    "outcome": f"coalesce(outcome, '{UNFINISHED}')",
}

SUMS = (
    "requests",
    "rows",
    "input_tokens",
    "output_tokens",
    "cost_usd",
    "usd_per_1000_rows",
    "saved_usd",
    "reported_usd",
    "priced_usd",
    "audit_usd",
    "unpriced_tokens",
    "unknown_calls",
    "unknown_usd",
)


class Scope(NamedTuple):
    """Which lines to read. The days are included, and None leaves an end open."""

    job: str | None = None
    since: str | None = None
    until: str | None = None


class _Sums(NamedTuple):
    """What the database adds up. A line's questions share the first two parts, and each has the third in full."""

    counts: Sequence[int]
    dollars: Sequence[float]
    whole: Sequence[int]

    def plus(self, other: _Sums) -> _Sums:
        return _Sums(*(list(map(add, mine, theirs, strict=True)) for mine, theirs in zip(self, other, strict=True)))


def _sum(column: str, test: str = "TRUE") -> str:
    kind = "DOUBLE PRECISION" if column.endswith("usd") else "BIGINT"
    return f"CAST(coalesce(sum({column}) FILTER (WHERE {test}), 0) AS {kind})"


_PRICED = "basis IN ('reported', 'priced')"
_UNKNOWN = "basis IN ('unknown', 'held')"
_COUNTS = {
    "requests": _sum("requests", f"NOT {_UNKNOWN}"),
    "input_tokens": _sum("input_tokens"),
    "output_tokens": _sum("output_tokens"),
    "unpriced_tokens": _sum("input_tokens", "basis = 'unpriced'"),
    "unknown_calls": _sum("requests", _UNKNOWN),
}
_DOLLARS = {
    "cost_usd": _sum("cost_usd"),
    "saved_usd": _sum("saved_usd"),
    "reported_usd": _sum("cost_usd", "basis = 'reported'"),
    "priced_usd": _sum("cost_usd", "basis = 'priced'"),
    "audit_usd": _sum("cost_usd", "purpose = 'audit'"),
    "unknown_usd": _sum("charged_usd", _UNKNOWN),
}
_WHOLE = {
    "rows": _sum("rows"),
    "priced_rows": _sum("rows", _PRICED),
    "priced_lines": _sum("1", _PRICED),
    "costless_lines": _sum("1", f"basis = 'unpriced' OR {_UNKNOWN}"),
}
_MEASURES = _COUNTS | _DOLLARS | _WHOLE


def key_columns(by: Sequence[str]) -> dict[str, str]:
    """The SQL behind each column that names a group."""
    columns = {group: "cost_tags" if group.startswith(TAG) else GROUPS[group] for group in by}
    return columns | (_ABOUT_RUN if "run" in by else {})


def sum_ledger(db: Connection, by: Sequence[str], scope: Scope) -> list[Spend]:
    """The database sums lines that are alike. Questions and tags are JSON, so they are told apart here."""
    names = list(key_columns(by))
    tags = [(place, name.removeprefix(TAG)) for place, name in enumerate(names) if name.startswith(TAG)]
    tags_of, shares_of = cache(read_cost_tags), cache(_read_shares)
    groups: dict[Row, _Sums] = {}
    for key, sums in _read_sums(db, by, scope):
        for place, tag in tags:
            key[place] = tags_of(key[place]).get(tag, UNTAGGED)
        parts = [(tuple(key), sums)]
        if "question" in names:
            place = names.index("question")
            split = _split(sums, shares_of(key[place]))
            parts = [((*key[:place], question, *key[place + 1 :]), share) for question, share in split]
        for group, part in parts:
            groups[group] = groups[group].plus(part) if group in groups else part
    return [dict(zip(names, group, strict=True)) | _finish(groups[group]) for group in sorted(groups)]


def _read_sums(db: Connection, by: Sequence[str], scope: Scope) -> Iterator[tuple[list[Any], _Sums]]:
    keys = list(key_columns(by).values())
    grouping = f"GROUP BY {', '.join(keys)}" if keys else ""
    columns = ", ".join(["count(*)", *_MEASURES.values(), *keys])
    dollars_at, whole_at = len(_COUNTS), len(_COUNTS) + len(_DOLLARS)
    for lines, *row in db.query(f"SELECT {columns} FROM {_lines_in(scope, by)} {grouping}", **scope._asdict()):
        if lines:
            sums = _Sums(row[:dollars_at], row[dollars_at:whole_at], row[whole_at : len(_MEASURES)])
            yield row[len(_MEASURES) :], sums


def _lines_in(scope: Scope, by: Sequence[str]) -> str:
    tables = "ledger"
    if "run" in by:
        tables += " LEFT JOIN runs ON runs.id = ledger.run"
    if any(group == "provider" or group.startswith(TAG) for group in by):
        tables += " LEFT JOIN run_details ON run_details.run = ledger.run"
    tests = {"ledger.job = :job": scope.job, "day >= :since": scope.since, "day <= :until": scope.until}
    return f"{tables} WHERE {' AND '.join(test for test, value in tests.items() if value is not None) or 'TRUE'}"


def _read_shares(questions: str) -> dict[str, float]:
    return json.decode(questions, type=dict[str, float])


def _split(sums: _Sums, shares: dict[str, float]) -> Iterator[tuple[str, _Sums]]:
    """Each question takes a stretch of a count. Rounding its ends, not its length, keeps the whole numbers' sum."""
    so_far, starts = 0.0, [0] * len(sums.counts)
    for question, share in shares.items():
        so_far += share
        ends = [round(so_far * count) for count in sums.counts]
        counts = list(map(sub, ends, starts, strict=True))
        yield question, _Sums(counts, [share * usd for usd in sums.dollars], sums.whole)
        starts = ends


def _finish(sums: _Sums) -> Spend:
    line: Spend = dict.fromkeys(SUMS)
    line.update(zip(_MEASURES, chain(*sums), strict=True))
    if priced_rows := line.pop("priced_rows"):
        line["usd_per_1000_rows"] = 1000 * line["cost_usd"] / priced_rows
    priced_lines, costless_lines = line.pop("priced_lines"), line.pop("costless_lines")
    if costless_lines and not priced_lines:  # the cost is unknown, which is not $0
        line.update(cost_usd=None, audit_usd=None, saved_usd=line["saved_usd"] or None)
    return line


def job_names(db: Connection) -> list[str]:
    return [job for (job,) in db.query("SELECT DISTINCT job FROM runs ORDER BY job")]


def tag_names(db: Connection, scope: Scope) -> list[str]:
    rows = db.query(f"SELECT DISTINCT cost_tags FROM {_lines_in(scope, [TAG])}", **scope._asdict())
    return sorted({name for (tags,) in rows for name in read_cost_tags(tags)})
