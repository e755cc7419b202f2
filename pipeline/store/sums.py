"""Reading the ledger back, as sums by group."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

from msgspec import json

from pipeline.store.dialects.base import Connection, Row
from pipeline.store.runs import UNFINISHED, read_cost_tags

Spend = dict[str, Any]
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


class _Part(NamedTuple):
    """Ledger lines of one group that have the same basis and purpose, summed."""

    basis: str
    purpose: str
    requests: int
    rows: int
    input_tokens: int
    output_tokens: int
    cost_usd: float
    charged_usd: float
    saved_usd: float


_PART = ", ".join(
    f"sum({name})" if name.endswith("usd") else f"CAST(sum({name}) AS BIGINT)" for name in _Part._fields[2:]
)


def key_columns(by: Sequence[str]) -> dict[str, str]:
    """The SQL behind each column that names a group."""
    columns = {group: "cost_tags" if group.startswith(TAG) else GROUPS[group] for group in by}
    return columns | (_ABOUT_RUN if "run" in by else {})


def sum_ledger(db: Connection, by: Sequence[str], scope: Scope) -> list[Spend]:
    """The database sums lines that are alike. Questions and tags are JSON, so they are told apart here."""
    names = list(key_columns(by))
    tags = [(place, name.removeprefix(TAG)) for place, name in enumerate(names) if name.startswith(TAG)]
    tags_of, shares_of = cache(read_cost_tags), cache(_read_shares)
    groups: dict[Row, list[_Part]] = {}
    for row in _read_parts(db, by, scope):
        key, part = list(row[: len(names)]), _Part._make(row[len(names) :])
        for place, tag in tags:
            key[place] = tags_of(key[place]).get(tag, UNTAGGED)
        if "question" not in names:
            groups.setdefault(tuple(key), []).append(part)
            continue
        place = names.index("question")
        for question, share in _split(part, shares_of(key[place])):
            key[place] = question
            groups.setdefault(tuple(key), []).append(share)
    return [dict(zip(names, key, strict=True)) | _total(groups[key]) for key in sorted(groups)]


def _read_parts(db: Connection, by: Sequence[str], scope: Scope) -> list[Row]:
    keys = ", ".join([*key_columns(by).values(), "basis", "purpose"])
    return db.query(f"SELECT {keys}, {_PART} FROM {_lines_in(scope)} GROUP BY {keys}", **scope._asdict())


def _lines_in(scope: Scope) -> str:
    tests = {"ledger.job = :job": scope.job, "day >= :since": scope.since, "day <= :until": scope.until}
    return f"""ledger LEFT JOIN runs ON runs.id = ledger.run LEFT JOIN run_details ON run_details.run = ledger.run
               WHERE {" AND ".join(test for test, value in tests.items() if value is not None) or "TRUE"}"""


def _read_shares(questions: str) -> dict[str, float]:
    return json.decode(questions, type=dict[str, float])


def _split(part: _Part, shares: dict[str, float]) -> Iterator[tuple[str, _Part]]:
    """Each question takes a stretch of a count. Rounding its ends, not its length, keeps the whole numbers' sum."""
    high = 0.0
    for question, share in shares.items():
        low, high = high, high + share
        requests, input_tokens, output_tokens = (
            round(high * count) - round(low * count) for count in (part.requests, part.input_tokens, part.output_tokens)
        )
        dollars = (share * part.cost_usd, share * part.charged_usd, share * part.saved_usd)
        yield question, _Part(part.basis, part.purpose, requests, part.rows, input_tokens, output_tokens, *dollars)


_NOTHING: Spend = {name: 0.0 if "usd" in name else 0 for name in SUMS}


def _total(parts: Sequence[_Part]) -> Spend:
    total, priced_rows = _NOTHING.copy(), 0
    has_known_cost = has_unknown_cost = False
    for part in parts:
        total["rows"] += part.rows
        total["input_tokens"] += part.input_tokens
        total["output_tokens"] += part.output_tokens
        total["saved_usd"] += part.saved_usd
        if part.basis in ("reported", "priced"):
            has_known_cost = True
            priced_rows += part.rows
            total["requests"] += part.requests
            total["cost_usd"] += part.cost_usd
            total[f"{part.basis}_usd"] += part.cost_usd
            if part.purpose == "audit":
                total["audit_usd"] += part.cost_usd
        elif part.basis == "unpriced":
            has_unknown_cost = True
            total["requests"] += part.requests
            total["unpriced_tokens"] += part.input_tokens
        elif part.basis in ("unknown", "held"):
            has_unknown_cost = True
            total["unknown_calls"] += part.requests
            total["unknown_usd"] += part.charged_usd
    total["usd_per_1000_rows"] = 1000 * total["cost_usd"] / priced_rows if priced_rows else None
    if has_unknown_cost and not has_known_cost:
        total |= {"cost_usd": None, "audit_usd": None, "saved_usd": total["saved_usd"] or None}
    return total


def job_names(db: Connection) -> list[str]:
    return [job for (job,) in db.query("SELECT DISTINCT job FROM runs ORDER BY job")]


def tag_names(db: Connection, scope: Scope) -> list[str]:
    rows = db.query(f"SELECT DISTINCT cost_tags FROM {_lines_in(scope)}", **scope._asdict())
    return sorted({name for (tags,) in rows for name in read_cost_tags(tags)})
