"""Telling a real shift in the share of a label, or of failed or empty rows, from sampling noise."""

from collections.abc import Iterator
from math import log, sqrt
from statistics import NormalDist
from typing import NamedTuple

from msgspec import Struct

from pipeline.job.schema import Job
from pipeline.tables.labels.columns import usage_column
from pipeline.tables.labels.tally import Tally

FEW_ROWS = 10
"""So many failed or empty rows never stop a run."""
_FALSE_ALARMS = 0.0001  # for one comparison, however many labels it has
_LEAST_SHIFT = 0.005
_LARGE_SHIFT = 0.10
_CONFIRMING_Z = 4.0


class Drift(Struct, frozen=True):
    """A share that moved by more than noise, from the published rows to this run's."""

    question: str
    """Or the status column, whose labels are `failed` and `empty`."""
    label: str
    before: float
    after: float
    rows: int
    """How many rows `after` is a share of."""

    @property
    def size(self) -> float:
        return abs(self.after - self.before)

    @property
    def is_large(self) -> bool:
        return round(self.size, 9) >= _LARGE_SHIFT

    def __str__(self) -> str:
        return f"{self.label} went from {self.before:.1%} to {self.after:.1%}"


class Share(NamedTuple):
    hits: int
    rows: int

    @property
    def value(self) -> float:
        return self.hits / self.rows


type Shares = dict[tuple[str, str], Share]
"""By question and label."""


def shares_of(job: Job, tally: Tally) -> Shares:
    status = usage_column(job, "status")
    shares = {
        (status, "failed"): Share(tally.failed, tally.rows - tally.empty),
        (status, "empty"): Share(tally.empty, tally.rows),
    }
    for name, counts in tally.distributions.items():
        if question := job.questions.get(name):
            answered = tally.answered.get(name, tally.ok) if question.takes_several else sum(counts.values())
            labels = list(counts)
            if len(labels) == 2 and not question.takes_several:  # one tells all
                labels = labels[1:]
            for label in labels:
                shares[name, label] = Share(counts[label], max(answered, counts[label]))
    return shares


def find_drift(job: Job, before: Tally, after: Tally, *, tries: int = 1) -> Iterator[Drift]:
    """Failed and empty rows count only when they rise and are more than a few.

    Where this is one of several `tries`, they share one chance of a false alarm.
    """
    old_shares, new_shares = shares_of(job, before), shares_of(job, after)
    least_z = NormalDist().inv_cdf(1 - _FALSE_ALARMS / 2 / len(new_shares) / tries)
    for (name, label), new in new_shares.items():
        old = old_shares.get((name, label))
        if old is None or not old.rows or not new.rows:
            continue
        if name not in job.questions:
            if new.hits <= FEW_ROWS or new.value < old.value:
                continue
        elif before.distributions[name].keys() != after.distributions[name].keys():
            continue
        if abs(new.value - old.value) > _LEAST_SHIFT and _z(old, new) > least_z:
            yield Drift(name, label, old.value, new.value, new.rows)


def _z(old: Share, new: Share) -> float:
    """The root of the G statistic. Unlike the usual z-test, it is not set off by one row of a rare label."""
    pooled = (old.hits + new.hits) / (old.rows + new.rows)
    cells = [(each.hits, each.rows * pooled) for each in (old, new)]
    cells += [(each.rows - each.hits, each.rows * (1 - pooled)) for each in (old, new)]
    return sqrt(max(0.0, 2 * sum(seen * log(seen / expected) for seen, expected in cells if seen)))


def shows_in_totals(drift: Drift, published: Share, replaced: Share, written: Share) -> bool:
    """Whether the whole table gained or lost as many rows of the label as a real drift would bring."""
    growth = written.rows - replaced.rows
    surplus = written.hits - replaced.hits - drift.before * growth
    rows_in_and_out = max(drift.rows, 2 * drift.rows - growth)
    share = (drift.before + drift.after) / 2
    # The published share is itself an estimate, and its error counts once for each row of growth.
    noise = sqrt((rows_in_and_out + growth**2 / published.rows) * share * (1 - share))
    if drift.after < drift.before:
        surplus = -surplus
    return surplus > _CONFIRMING_Z * noise
