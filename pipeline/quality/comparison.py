"""Two outputs for the same rows: where they differ, and which is more accurate."""

from math import sqrt

import numpy as np
from msgspec import Struct

from pipeline.quality.answers import Answers
from pipeline.quality.classes import Confusion
from pipeline.quality.gold import Judged
from pipeline.quality.mistakes import Texts
from pipeline.questions import Question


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
    only_this_answered: int
    only_other_answered: int
    agreement: float | None
    moved_rows: int
    moves: list[Move]
    """The commonest first."""
    moved: list[Moved]
    """The first of them."""
    moved_texts: list[str]
    """The start of the state of each of those."""
    paired: Difference | None


class Comparer:
    """For one question. At most `listed` moved rows are listed."""

    def __init__(self, question: Question, listed: int) -> None:
        self._question, self._listed = question, listed
        self._rows = self._only_this = self._only_other = self._moved_rows = 0
        self._moves = Confusion(question)
        self._moved: list[Moved] = []
        self._texts: list[str] = []
        self._outcomes = np.zeros((2, 2), np.int64)
        """Gold rows by whether this is right, and whether the other is."""

    def add(self, start: int, this: Answers, other: Answers, texts: Texts) -> None:
        both = this.is_answered & other.is_answered
        moved = np.flatnonzero(both & (this.indexes != other.indexes).any(axis=1))
        self._rows += int(both.sum())
        self._only_this += int((this.is_answered & ~both).sum())
        self._only_other += int((other.is_answered & ~both).sum())
        self._moved_rows += len(moved)
        self._moves.add(self._question.label_pairs(other.indexes[moved], this.indexes[moved]))
        listed = moved[: self._listed - len(self._moved)]
        self._moved += [Moved(start + row + 1, other.label(row), this.label(row)) for row in listed.tolist()]
        self._texts += texts(listed)

    def add_gold(self, judged: Judged, other: Answers) -> None:
        both = other.is_answered[judged.rows]
        is_other_right = (other.indexes[judged.rows] == judged.gold).all(axis=1)
        np.add.at(self._outcomes, (judged.is_right[both].astype(int), is_other_right[both].astype(int)), 1)

    def conclude(self, *, with_gold: bool) -> Comparison:
        names, counts = self._moves.names, self._moves.counts
        moves = [Move(names[old], names[new], int(counts[old, new])) for old, new in self._moves.differences()]
        agreement = 1 - self._moved_rows / self._rows if self._rows else None
        paired = self._difference() if with_gold and self._outcomes.any() else None
        return Comparison(
            rows=self._rows,
            only_this_answered=self._only_this,
            only_other_answered=self._only_other,
            agreement=agreement,
            moved_rows=self._moved_rows,
            moves=moves,
            moved=self._moved,
            moved_texts=self._texts,
            paired=paired,
        )

    def _difference(self) -> Difference:
        from scipy.stats import binomtest

        (_, losses), (wins, both_right) = self._outcomes.tolist()
        rows = int(self._outcomes.sum())
        # Agresti and Min's interval, which adds half a row to each cell and so holds for few rows too.
        centre = (wins - losses) / (rows + 2)
        reach = 1.96 * sqrt(wins + losses + 1 - (wins - losses) * centre) / (rows + 2)
        p_value = float(binomtest(wins, wins + losses).pvalue) if wins + losses else 1.0
        interval = max(-1.0, centre - reach), min(1.0, centre + reach)
        return Difference(rows, wins, losses, (losses + both_right) / rows, (wins - losses) / rows, *interval, p_value)
