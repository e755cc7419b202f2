"""Two outputs for the same rows: where they differ, and which is more accurate."""

from collections import Counter
from collections.abc import Mapping
from math import sqrt

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from pipeline.errors import JobError
from pipeline.job.gold import gold_columns
from pipeline.quality.gold import Judged
from pipeline.quality.output_reader import LabeledOutput
from pipeline.quality.pairing import comparable, side_by_side
from pipeline.tables.names import loose


class Moved(Struct, frozen=True):
    row: int
    """From 1, not counting a header."""
    other: str
    this: str


class Move(Struct, frozen=True):
    other: str
    this: str
    rows: int


class Difference(Struct, frozen=True):
    """This output's accuracy less the other's, on the gold rows that both answered."""

    rows: int
    only_this_right: int
    only_other_right: int
    other_accuracy: float
    difference: float
    low: float
    high: float
    p_value: float
    """McNemar's exact test."""


class Comparison(Struct, frozen=True):
    rows: int
    """Those that both answered."""
    agreement: float | None
    moved_rows: int
    moves: list[Move]
    """The commonest first."""
    moved: list[Moved]
    """The first of them."""
    paired: Difference | None


class _Moves:
    def __init__(self, labels: list[str], judged: Judged | None, listed: int) -> None:
        self._labels, self._judged, self._listed = labels, judged, listed
        self._rows = 0
        self._moves: Counter[tuple[int, int]] = Counter()
        self._moved: list[Moved] = []
        self._others = [np.empty(0, np.int64)]

    def add(self, start: int, this: NDArray[np.int64], other: NDArray[np.int64]) -> None:
        both = (this >= 0) & (other >= 0)
        moved = np.flatnonzero(both & (this != other))
        self._rows += int(both.sum())
        self._moves.update(zip(other[moved].tolist(), this[moved].tolist(), strict=True))
        for row in moved[: self._listed - len(self._moved)].tolist():
            self._moved.append(Moved(start + row + 1, self._labels[other[row]], self._labels[this[row]]))
        if self._judged is not None:
            first, end = np.searchsorted(self._judged.row, [start, start + len(other)])
            self._others.append(other[self._judged.row[first:end] - start])

    def conclude(self) -> Comparison:
        moves = [Move(self._labels[old], self._labels[new], rows) for (old, new), rows in self._moves.most_common()]
        agreement = 1 - self._moves.total() / self._rows if self._rows else None
        paired = None if self._judged is None else _difference(self._judged, np.concatenate(self._others))
        return Comparison(self._rows, agreement, self._moves.total(), moves, self._moved, paired)


def _difference(judged: Judged, others: NDArray[np.int64]) -> Difference | None:
    from scipy.stats import binomtest

    if not (rows := int((both := others >= 0).sum())):
        return None
    this, other = (judged.answer == judged.gold)[both], (others == judged.gold)[both]
    wins, losses = int((this & ~other).sum()), int((other & ~this).sum())
    # Agresti and Min's interval, which adds half a row to each cell and so holds for few rows too.
    centre = (wins - losses) / (rows + 2)
    reach = 1.96 * sqrt(wins + losses + 1 - (wins - losses) * centre) / (rows + 2)
    p_value = float(binomtest(wins, wins + losses).pvalue) if wins + losses else 1.0
    interval = max(-1.0, centre - reach), min(1.0, centre + reach)
    return Difference(rows, wins, losses, float(other.mean()), (wins - losses) / rows, *interval, p_value)


def compare(
    this: LabeledOutput, other: LabeledOutput, judged: Mapping[str, Judged], *, listed: int
) -> dict[str, Comparison]:
    """For each question that both hold. At most `listed` moved rows are listed."""
    job = this.job
    if not other.questions:
        raise JobError(f"{other.place} answers none of the job's questions. Give them the same names in both jobs.")
    states, golds = (
        {loose(name) for name in each.values()}
        for each in (job.state_fields, gold_columns(job.gold))
    )
    shared = comparable([name for name in this.carried if loose(name) not in golds], this.schema, other.schema)
    same = [name for name in shared if loose(name) in states] or shared
    trouble = f"{this.place} and {other.place} cannot be compared row by row: {{why}}. Run both jobs on the same input."
    if not same:
        raise JobError(trouble.replace("{why}", "they share no input column, so add an id to `output.keep`"))
    moves = {name: _Moves(question.labels, judged.get(name), listed) for name, question in other.questions.items()}
    start = 0
    for left, right in side_by_side(this.read(same), other.read(same), same=same, trouble=trouble):
        ours, theirs = this.answers(left), other.answers(right)
        for name, each in moves.items():
            each.add(start, ours[name].index, theirs[name].index)
        start += len(left)
    return {name: each.conclude() for name, each in moves.items()}
