"""The `threshold` that gives a boolean or a tag its best F1."""

from collections.abc import Mapping

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from pipeline.quality.classes import ClassScores
from pipeline.questions import Numbers

_CANDIDATES = np.r_[1, 2, 5, np.arange(10, 1000, 10), 995, 998, 999] / 1000
_FOLDS = 5


class Threshold(Struct, frozen=True):
    """`suggested` is `current` unless another does better on rows that it was not chosen on, as `f1` is measured."""

    current: float
    suggested: float
    current_f1: float
    f1: float


class Tuner:
    """Counts rows by fold, gold and the number of candidates that their probability reaches."""

    def __init__(self, thresholds: Mapping[str, float]) -> None:
        self._thresholds = thresholds
        self._counts = np.zeros((len(thresholds), _FOLDS, 2, len(_CANDIDATES) + 1), np.int64)
        self._draws = np.random.default_rng(0)

    def add(self, probabilities: Numbers, gold: Numbers) -> None:
        """Both are rows by thresholds."""
        if not self._thresholds:
            return
        folds = (self._draws.random((len(gold), 1)) * _FOLDS).astype(np.intp)
        reached = np.searchsorted(_CANDIDATES, probabilities, "right")
        parts = np.arange(len(self._thresholds))
        cells = np.ravel_multi_index((parts, folds, gold.astype(np.intp), reached), self._counts.shape)
        counts = np.bincount(cells[~np.isnan(probabilities)], minlength=self._counts.size)
        self._counts += counts.reshape(self._counts.shape)

    def suggest(self, classes: Mapping[str, ClassScores]) -> dict[str, Threshold]:
        """By label, where gold has rows with it and rows without."""
        suggestions = {}
        for (label, current), counts in zip(self._thresholds.items(), self._counts, strict=True):
            if counts.sum(axis=(0, 2)).all():
                current_f1 = classes[label].f1 or 0.0
                best, f1 = _cross_validated(counts)
                if f1 <= current_f1:
                    best, f1 = current, current_f1
                suggestions[label] = Threshold(current, best, current_f1, f1)
        return suggestions


def _cross_validated(counts: NDArray[np.int64]) -> tuple[float, float]:
    """The best threshold on all rows, and the F1 of judging each fold by the best threshold on the others."""
    at_least = counts[..., ::-1].cumsum(axis=-1)[..., ::-1]
    positives, hits, false_alarms = at_least[:, 1, :1], at_least[:, 1, 1:], at_least[:, 0, 1:]
    # F1 is 2 hits over `stakes`, which is the rows that have the label and the rows that are given it.
    stakes = positives + hits + false_alarms
    folds = np.arange(_FOLDS)
    chosen = [_best(hits[folds != fold].sum(axis=0), stakes[folds != fold].sum(axis=0)) for fold in folds]
    f1 = 2 * hits[folds, chosen].sum() / stakes[folds, chosen].sum()
    return float(_CANDIDATES[_best(hits.sum(axis=0), stakes.sum(axis=0))]), float(f1)


def _best(hits: NDArray[np.int64], stakes: NDArray[np.int64]) -> int:
    """Of equally good candidates the middle one, which is furthest from the rows on either side."""
    scores = hits / np.maximum(stakes, 1)
    tied = np.flatnonzero(scores == scores.max())
    return int(tied[len(tied) // 2])
