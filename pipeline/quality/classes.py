"""Precision and recall by label."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from pipeline.questions import Question
from pipeline.questions.base import LabelPairs
from pipeline.questions.tags import NO_TAGS

type Counts = NDArray[np.int64]


class ClassScores(Struct, frozen=True):
    """`rows` counts gold. Precision is None for a label never answered, and recall for one that gold never has."""

    rows: int
    precision: float | None
    recall: float | None
    f1: float | None


class Confusion:
    """How often each label stood against each. The last row and column are for no label, which only tags can have."""

    def __init__(self, question: Question) -> None:
        self.names = [*question.labels, NO_TAGS]
        self.counts = np.zeros((len(self.names), len(self.names)), np.int64)

    def add(self, pairs: LabelPairs) -> None:
        np.add.at(self.counts, (pairs.first, pairs.second), 1)

    def differences(self) -> list[tuple[int, int]]:
        """The pairs of unequal labels that occur, the commonest first."""
        first, second = self.counts.nonzero()
        order = np.argsort(-self.counts[first, second], stable=True)
        return [
            (one, other)
            for one, other in zip(first[order].tolist(), second[order].tolist(), strict=True)
            if one != other
        ]

    def classes(self) -> dict[str, ClassScores]:
        """With gold as the first of each pair."""
        return class_scores(self.names[:-1], self.counts.sum(axis=1), self.counts.sum(axis=0), self.counts.diagonal())


def class_scores(labels: Sequence[str], in_gold: Counts, given: Counts, hits: Counts) -> dict[str, ClassScores]:
    return {
        label: ClassScores(gold, _share(right, answers), _share(right, gold), _share(2 * right, gold + answers))
        for label, gold, answers, right in zip(labels, in_gold.tolist(), given.tolist(), hits.tolist(), strict=False)
    }


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None
