"""What each job has left of its budget, and where its month is heading."""

from calendar import monthrange
from datetime import date
from typing import Literal, NamedTuple

from msgspec import json

from pipeline.store import ledger
from pipeline.store.dialects.base import Connection

_Caps = dict[Literal["run_usd", "day_usd", "month_usd"], float]


class Allowance(NamedTuple):
    """One cap of a job's budget, as it stands now. For `run_usd`, the run is the job's latest."""

    job: str
    cap: str
    cap_usd: float
    used_usd: float
    projected_usd: float | None = None
    """For `month_usd`: what the month would come to at its pace so far, if the cap did not stop it."""
    carried_usd: float = 0.0
    """For `month_usd`: the part of `used_usd` that was carried over from a lost store, and has no ledger lines."""

    @property
    def left_usd(self) -> float:
        return max(0.0, self.cap_usd - self.used_usd)


def read_allowances(db: Connection, job: str | None, caps: dict[str, float] | None, today: date) -> list[Allowance]:
    latest_runs = db.query(
        """SELECT job, id, budget FROM runs
           WHERE id IN (SELECT max(id) FROM runs WHERE job = coalesce(:job, job) GROUP BY job) ORDER BY job""",
        job=job,
    )
    found = []
    for name, run, budget in latest_runs:
        used = ledger.used_by_cap(db, name, run, today)
        job_caps = json.decode(budget, type=_Caps) if caps is None else caps
        for cap, cap_usd in job_caps.items():
            outlook = (project_month(db, name, today), _carried_usd(db, name, today)) if cap == "month_usd" else ()
            found.append(Allowance(name, cap, cap_usd, used[cap], *outlook))
    return found


def project_month(db: Connection, job: str, today: date) -> float:
    """The days to come are taken to be like the mean day so far, counted from the job's first if it is new."""
    first_run = db.value("SELECT started FROM runs WHERE job = :job ORDER BY id LIMIT 1", job=job)
    first_day = today.replace(day=1)
    if first_run is not None and not _carried_usd(db, job, today):
        first_day = max(first_day, date.fromisoformat(first_run[:10]))
    days_so_far = max(1, (today - first_day).days + 1)
    days_to_come = monthrange(today.year, today.month)[1] - today.day
    used_usd = ledger.used_by_cap(db, job, None, today)["month_usd"]
    return used_usd + days_to_come * used_usd / days_so_far


def _carried_usd(db: Connection, job: str, today: date) -> float:
    month = ledger.month_of(today)
    return db.value("SELECT sum(usd) FROM carried WHERE job = :job AND period = :month", job=job, month=month) or 0.0
