"""A run's commits. Each stores answers with their ledger lines and renews the run's hold on the budget, all or none.

A commit writes the run's sums and not what it adds to them. So one that is sent again, because nobody heard whether
it landed, enters nothing twice.
"""

from datetime import date
from math import inf

from msgspec import Struct

from pipeline.store import ledger
from pipeline.store.answers import Form, Records
from pipeline.store.batches import Backlog, Batch
from pipeline.store.dialects.base import Connection
from pipeline.store.forms import number_form
from pipeline.store.ledger import Heading, Line


class Hold(Struct, frozen=True):
    """The credit that a run asks for, in place of its last hold."""

    heading: Heading
    requests: int
    wanted_usd: float
    taken_usd: float
    """The part that was granted before and is still in use. It is held whatever the caps leave."""


class Commit(Struct, frozen=True):
    records: list[Records]
    lines: dict[Heading, Line]
    """What to add to the ledger."""
    price: float | None
    """Dollars for a million input tokens."""
    hold: Hold | None
    """None in a run's last commit."""


class Grant(Struct, frozen=True):
    held_usd: float
    left_usd: float
    """What the tightest cap leaves before this run's hold. Infinite for a job without a budget."""
    tightest_cap: str
    """That cap's key, or "" for a job without a budget."""


class RunWriter:
    def __init__(self, job: str, run: int, caps: dict[str, float], first_day: date) -> None:
        self._job = job
        self._run = run
        self._caps = caps
        self._first_day = first_day
        self._form_numbers: dict[Form, int] = {}
        self._entered: dict[tuple[date, Heading], Line] = {}
        self._unconfirmed: dict[tuple[date, Heading], Line] = {}
        self._backlog = self._unconfirmed_backlog = Backlog(run)

    def write(self, db: Connection, commit: Commit, today: date) -> Grant:
        """Until `confirm` is called, the next commit is taken to include this one."""
        new = [Batch.of(self._number(db, each.form), self._run, each) for each in commit.records if each.digests]
        # Lines that may have landed before midnight are written to that day again.
        day = next((day for day, _ in self._unconfirmed), today)
        self._unconfirmed = {
            (day, heading): self._entered.get((day, heading), Line()) + line for heading, line in commit.lines.items()
        }
        with db.transaction(f"budget {self._job}"):
            self._unconfirmed_backlog = self._backlog.write(db, new, flush=commit.hold is None)
            for (_, heading), line in self._unconfirmed.items():
                ledger.set_line(db, self._job, day, self._run, commit.price, heading, line)
            ledger.drop_hold(db, self._job, self._run, since=self._first_day)
            return self._grant(db, commit, today)

    def confirm(self) -> None:
        self._entered |= self._unconfirmed
        self._unconfirmed = {}
        self._backlog = self._unconfirmed_backlog

    def flush(self, db: Connection) -> None:
        """Put all of the run's records into `answers`."""
        with db.transaction(f"budget {self._job}"):
            emptied = self._backlog.write(db, [], flush=True)
        self._backlog = emptied

    def _number(self, db: Connection, form: Form) -> int:
        if form not in self._form_numbers:
            self._form_numbers[form] = number_form(db, form)
        return self._form_numbers[form]

    def _grant(self, db: Connection, commit: Commit, today: date) -> Grant:
        left_usd, tightest_cap = inf, ""
        if self._caps:
            used = ledger.used_by_cap(db, self._job, self._run, today)
            left_usd, tightest_cap = min((cap - used[key], key) for key, cap in self._caps.items())
        hold = commit.hold
        if hold is None:
            return Grant(0.0, left_usd, tightest_cap)
        affordable_usd = min(hold.wanted_usd, left_usd)
        held_usd = float(max(hold.taken_usd, affordable_usd))
        line = Line(requests=hold.requests, charged_usd=held_usd)
        ledger.set_line(db, self._job, today, self._run, commit.price, hold.heading, line)
        return Grant(held_usd, left_usd, tightest_cap)
