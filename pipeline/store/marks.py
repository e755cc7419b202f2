"""Telling whether a store is the one that made an output, and carrying over the spend that it has lost."""

from collections import defaultdict
from datetime import date
from hashlib import sha256
from secrets import token_hex

from msgspec import Struct, json

from pipeline.store.dialects.base import Connection
from pipeline.store.ledger import month_of

_ROUNDING_USD = 1e-9

type Spent = dict[str, dict[str, float]]
"""Dollars by the id of the store whose ledger had them, then by day or month."""


class StoreMark(Struct, frozen=True):
    """What an output records of the store that made it. Holds are left out, since they shrink as calls settle."""

    store: str
    day: str
    day_usd: float
    month: str
    month_usd: float
    by_store: Spent = {}
    """Where those figures come from, so that no move between stores counts a dollar twice."""


class Mismatch(Struct, frozen=True):
    is_another_store: bool
    missing: Spent


def identity(db: Connection) -> str:
    """A store of format 1 is named after its first run, so that its copies agree. One never used has no id."""
    if stored := db.value("SELECT id FROM identity"):
        return str(stored)
    first_run = db.query(
        "SELECT job, started, output FROM runs WHERE id = 1 AND id NOT IN (SELECT run FROM run_details)"
    )
    return sha256(json.encode(first_run)).hexdigest()[:32] if first_run else ""


def settle_identity(db: Connection) -> None:
    db.execute("INSERT INTO identity VALUES (:id) ON CONFLICT DO NOTHING", id=identity(db) or token_hex(16))


def read_mark(db: Connection, job: str, today: date) -> StoreMark:
    day, month = today.isoformat(), month_of(today)
    spent = _spent(db, job, day, month)
    day_usd, month_usd = (sum(each.get(period, 0.0) for each in spent.values()) for period in (day, month))
    return StoreMark(identity(db), day, day_usd, month, month_usd, spent)


def compare(db: Connection, job: str, mark: StoreMark) -> Mismatch | None:
    """None if the store is the one that left the mark, or has taken its place, and shows no less."""
    known = _spent(db, job, mark.day, mark.month)
    recorded = mark.by_store or {mark.store: {mark.day: mark.day_usd, mark.month: mark.month_usd}}
    missing: Spent = defaultdict(dict)
    for origin, periods in recorded.items():
        for period, usd in periods.items():
            lacking_usd = usd - known.get(origin, {}).get(period, 0.0)
            if lacking_usd > _ROUNDING_USD:
                missing[origin][period] = lacking_usd
    was_replaced = db.value("SELECT 1 FROM carried WHERE job = :job AND origin = :origin", job=job, origin=mark.store)
    is_another_store = mark.store != identity(db) and not was_replaced
    return Mismatch(is_another_store, dict(missing)) if is_another_store or missing else None


def carry_over(db: Connection, job: str, mark: StoreMark) -> None:
    """Count what the mark shows and the store lacks against the job's caps, and remember the store that left it."""
    with db.transaction():
        settle_identity(db)
        if (mismatch := compare(db, job, mark)) is None:
            return
        for origin, periods in ({mark.store: {mark.month: 0.0}} | mismatch.missing).items():
            for period, usd in periods.items():
                db.execute(
                    """INSERT INTO carried VALUES (:job, :origin, :period, :usd)
                       ON CONFLICT (job, origin, period) DO UPDATE SET usd = carried.usd + excluded.usd""",
                    job=job,
                    origin=origin,
                    period=period,
                    usd=usd,
                )


def _spent(db: Connection, job: str, day: str, month: str) -> Spent:
    settled = "FROM ledger WHERE job = :job AND basis <> 'held'"
    rows = db.query(
        f"""SELECT origin, period, usd FROM carried WHERE job = :job AND period IN (:day, :month)
            UNION ALL SELECT :own, :day, sum(charged_usd) {settled} AND day = :day
            UNION ALL SELECT :own, :month, sum(charged_usd) {settled} AND day BETWEEN :month AND :month_end""",
        job=job,
        own=identity(db),
        day=day,
        month=month,
        month_end=f"{month}-31",
    )
    spent: Spent = defaultdict(dict)
    for origin, period, usd in rows:
        spent[origin][period] = spent[origin].get(period, 0.0) + (usd or 0.0)
    return dict(spent)
