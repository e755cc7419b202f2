"""The wrong rows that an evaluation shows."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from pipeline.quality.classes import Confusion
from pipeline.quality.gold import Judged
from pipeline.questions.base import LabelPairs

_MISTAKES_SHOWN = 5
_EXAMPLES_SHOWN = 3
_WORST_PAIRS = 10

type Texts = Callable[[NDArray[np.intp]], list[str]]
"""Gives the start of the state of these rows of a batch, or blanks."""


class Mistake(Struct, frozen=True):
    row: int
    """From 1, not counting a header."""
    text: str
    gold: str
    answer: str
    gold_probability: float | None


class Example(Struct, frozen=True):
    row: int
    text: str


class Confused(Struct, frozen=True, omit_defaults=True):
    """For tags, one of the two is "(none)": the tag was missed, or wrongly given."""

    gold: str
    answer: str
    rows: int
    examples: list[Example] = []


class Mistakes:
    """One question's least believed gold, and, `with_examples`, the first rows of each kind of mistake."""

    def __init__(self, labels: int, *, with_examples: bool) -> None:
        self._with_examples = with_examples
        self._worst: list[tuple[float, int, Mistake]] = []
        self._examples: defaultdict[tuple[int, int], list[Example]] = defaultdict(list)
        self._is_full = np.eye(labels + 1, dtype=bool)
        """By gold and answer: whether no more examples are wanted."""

    def add(self, start: int, judged: Judged, pairs: LabelPairs, texts: Texts) -> None:
        bar = self._worst[-1][0] if len(self._worst) == _MISTAKES_SHOWN else np.inf
        wrong = np.flatnonzero(~judged.is_right & (judged.belief < bar))
        worst = wrong[np.argsort(judged.belief[wrong], stable=True)[:_MISTAKES_SHOWN]]
        for place, text in zip(worst.tolist(), texts(judged.rows[worst]), strict=True):
            row, probability = int(judged.rows[place]), float(judged.gold_probability[place])
            labels = judged.gold_label(place), judged.answers.label(row)
            mistake = Mistake(start + row + 1, text, *labels, None if np.isnan(probability) else probability)
            self._worst.append((float(judged.belief[place]), mistake.row, mistake))
        self._worst = sorted(self._worst)[:_MISTAKES_SHOWN]
        if self._with_examples:
            self._add_examples(start, judged, pairs, texts)

    def _add_examples(self, start: int, judged: Judged, pairs: LabelPairs, texts: Texts) -> None:
        wanted = np.flatnonzero(~self._is_full[pairs.first, pairs.second])
        kinds = np.ravel_multi_index((pairs.first[wanted], pairs.second[wanted]), self._is_full.shape)
        order = np.argsort(kinds, stable=True)
        place_in_kind = np.arange(len(order)) - np.searchsorted(kinds[order], kinds[order])
        chosen = wanted[order[place_in_kind < _EXAMPLES_SHOWN]]
        rows = judged.rows[pairs.row[chosen]]
        for at, row, text in zip(chosen.tolist(), rows.tolist(), texts(rows), strict=True):
            kind = int(pairs.first[at]), int(pairs.second[at])
            if not self._is_full[kind]:
                self._examples[kind].append(Example(start + row + 1, text))
                self._is_full[kind] = len(self._examples[kind]) == _EXAMPLES_SHOWN

    def least_believed(self) -> list[Mistake]:
        return [mistake for *_, mistake in self._worst]

    def worst_pairs(self, confusion: Confusion) -> list[Confused]:
        names = confusion.names
        return [
            Confused(names[gold], names[answer], int(confusion.counts[gold, answer]), self._examples[gold, answer])
            for gold, answer in confusion.differences()[:_WORST_PAIRS]
        ]
