"""How well reviewers agree with each other."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import combinations

from msgspec import Struct

from pipeline.tables.labels.corrections import Corrections
from pipeline.tables.labels.sheets import UNSAID, Label


class Agreement(Struct, frozen=True):
    reviewers: int
    rows: int
    """Those that two or more of them labeled."""
    agreement: float
    """The chance that two reviewers of a row gave it the same label."""
    kappa: float | None
    """Cohen's for two reviewers, and Fleiss's for more. None if they only ever gave one label."""
    disputed: int
    """Rows that nobody has settled yet."""


def measure_agreement(corrections: Corrections) -> dict[str, Agreement]:
    """For each question on which reviewers have rows in common."""
    found = {}
    for name, by_state in corrections.votes.items():
        rows = map(corrections.by_reviewer, by_state.values())
        if shared := [row for row in rows if len(row) > 1 and _by_part(row)]:
            reviewers = {reviewer for row in shared for reviewer in row}
            kappa = _kappa([each for row in shared for each in _by_part(row)], sorted(reviewers))
            found[name] = Agreement(
                len(reviewers), len(shared), _observed(shared), kappa, len(corrections.disputes[name])
            )
    return found


def _by_part(row: Mapping[str, Label]) -> list[dict[str, Label]]:
    """Each tag of a row is a judgement of its own."""
    return [
        {reviewer: (index,) for reviewer, index in zip(row, part, strict=True)}
        for part in zip(*row.values(), strict=True)
        if UNSAID not in part
    ]


def _observed(rows: Sequence[Mapping[str, Label]]) -> float:
    pairs = ([one == other for one, other in combinations(row.values(), 2)] for row in rows)
    return sum(sum(alike) / len(alike) for alike in pairs) / len(rows)


def _kappa(rows: Sequence[Mapping[str, Label]], reviewers: Sequence[str]) -> float | None:
    if len(reviewers) == 2:
        first, second = (Counter(row[reviewer] for row in rows) for reviewer in reviewers)
    else:
        first = second = Counter(label for row in rows for label in row.values())
    by_chance = sum(count * second[label] for label, count in first.items()) / (first.total() * second.total())
    return (_observed(rows) - by_chance) / (1 - by_chance) if by_chance < 1 else None
