"""What was spent. A line sums all of a run's calls that are alike, so the ledger grows by runs and not by calls."""

from datetime import date
from operator import add
from typing import Literal, NamedTuple

from msgspec import Struct, structs

from pipeline.store.dialects.base import Connection

type Basis = Literal["reported", "priced", "unpriced", "unknown", "held", "reused"]
"""How a line's `cost_usd` is known.

reported  the service stated it
priced    tokens times the price that is stored on the line
unpriced  tokens are known, dollars are not
unknown   calls that may have been billed: timed out, cut off, or answered without usage
held      calls that were cleared to go and are not settled: the run is under way, or was killed
reused    answers served without a call; only `saved_usd` counts
"""


class Heading(NamedTuple):
    basis: Basis
    purpose: Literal["label", "audit"]
    model: str
    questions: str
    """JSON: each question's name and its share of the line."""


class Line(Struct, gc=False):
    requests: int = 0
    rows: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float = 0.0
    """0 unless the basis is `reported` or `priced`."""
    charged_usd: float = 0.0
    """What counts against the budget: the larger of reported and list cost, or the reservation if neither is known."""
    saved_usd: float = 0.0

    def __add__(self, other: Line) -> Line:
        return Line(*map(add, structs.astuple(self), structs.astuple(other), strict=True))


_COLUMNS = ("job", "day", "run", *Heading._fields, "price", *Line.__struct_fields__)
_KEY = ("job", "day", "run", *Heading._fields)
_DELETE = f"DELETE FROM ledger WHERE {' AND '.join(f'{column} = :{column}' for column in _KEY)}"
_INSERT = f"INSERT INTO ledger VALUES ({', '.join(f':{column}' for column in _COLUMNS)})"


def set_line(db: Connection, job: str, day: date, run: int, price: float | None, heading: Heading, line: Line) -> None:
    """Write the run's whole sum for that day and heading, so that writing it twice does no harm."""
    key = {"job": job, "day": day.isoformat(), "run": run, **heading._asdict()}
    db.execute(_DELETE, **key)
    db.execute(_INSERT, **key, price=price, **structs.asdict(line))


def drop_hold(db: Connection, job: str, run: int, *, since: date) -> None:
    db.execute(
        "DELETE FROM ledger WHERE job = :job AND day >= :since AND run = :run AND basis = 'held'",
        job=job,
        since=since.isoformat(),
        run=run,
    )


def used_by_cap(db: Connection, job: str, run: int | None, today: date) -> dict[str, float]:
    """Dollars that count against each cap, by the cap's key. Holds count, and so does what was carried over."""
    ((run_usd, day_usd, month_usd),) = db.query(
        """SELECT (SELECT sum(charged_usd) FROM ledger WHERE job = :job AND run = :run
                   AND day >= (SELECT substr(started, 1, 10) FROM runs WHERE id = :run)),
                  (SELECT coalesce(sum(charged_usd), 0) FROM ledger WHERE job = :job AND day = :day)
                  + (SELECT coalesce(sum(usd), 0) FROM carried WHERE job = :job AND period = :day),
                  (SELECT coalesce(sum(charged_usd), 0) FROM ledger WHERE job = :job AND day >= :month)
                  + (SELECT coalesce(sum(usd), 0) FROM carried WHERE job = :job AND period = :month)""",
        job=job,
        run=run,
        day=today.isoformat(),
        month=month_of(today),
    )
    return {"run_usd": run_usd or 0.0, "day_usd": float(day_usd), "month_usd": float(month_usd)}


def month_of(day: date) -> str:
    return f"{day:%Y-%m}"
