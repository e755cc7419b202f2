"""How well one question's answers match its gold. Everything is kept as counts, so memory does not grow with rows."""

from collections import Counter
from typing import Any

import numpy as np
from msgspec import Struct, structs

from pipeline.intervals import wilson_interval
from pipeline.quality.agreement import Agreement
from pipeline.quality.classes import ClassScores, Confusion, class_scores
from pipeline.quality.comparison import Comparison
from pipeline.quality.gold import Judged
from pipeline.quality.mistakes import Confused, Mistake
from pipeline.quality.thresholds import CUTS, Curve, Cut, Kept, steps
from pipeline.quality.tuning import Threshold, Tuner
from pipeline.questions import Numbers, Question
from pipeline.questions.base import LabelPairs, Pairs

_BIN_TOPS = np.arange(1, 10) / 10
_MOST_DISTINCT = 100_000


class Bin(Struct, frozen=True):
    """Answers whose probability is in one tenth of the range."""

    rows: int
    probability: float
    accuracy: float


class Evaluation(Struct, frozen=True, kw_only=True):
    """One question's figures. None is one that does not apply, or that these rows do not define."""

    type: str
    labels: list[str]
    gold: str | None = None
    """Where the gold came from."""
    mapping: dict[str, str] = {}
    """The label that each gold cell was taken for, where the cell is not that label's name."""
    rows: int = 0
    """Those with an answer and gold. All figures are of these."""
    blank: int = 0
    """Answered rows without gold."""
    unanswered: int = 0
    """Failed, empty and pending rows."""
    skipped: int = 0
    """Rows for which the question's `when` did not hold."""
    examples: int = 0
    """Rows that the model learned from."""
    disputed: int = 0
    """Random rows on which reviewers disagree."""
    notes: list[str] = []
    accuracy: float | None = None
    """For tags, the share of rows whose tags are all right."""
    accuracy_low: float | None = None
    accuracy_high: float | None = None
    """Wilson's 95% interval."""
    baseline: float | None = None
    """The accuracy of always giving the commonest gold label."""
    micro_f1: float | None = None
    micro_f1_baseline: float | None = None
    """The best that giving every row the same tags gets."""
    macro_f1: float | None = None
    classes: dict[str, ClassScores] = {}
    weakest: str | None = None
    """Of the labels in gold, the one with the lowest F1."""
    confusion: list[list[int]] = []
    """Gold by answer, both in the order of `labels`."""
    worst_pairs: list[Confused] = []
    mistakes: list[Mistake] = []
    """The few whose gold the model believes least."""
    thresholds: dict[str, Threshold] = {}
    auc: float | None = None
    mean_absolute_error: float | None = None
    spearman: float | None = None
    weighted_kappa: float | None = None
    brier: float | None = None
    calibration_error: float | None = None
    reliability: list[Bin] = []
    kept: list[Kept] = []
    """Accuracy against the share kept, from the strictest cut to the one that keeps all the gold."""
    cut: Cut | None = None
    unflagged: dict[str, ClassScores] = {}
    """`classes` for the rows that the question's `review_below` does not flag."""
    reviewers: Agreement | None = None
    against: Comparison | None = None


class Metrics:
    """Gathers one question's judged rows."""

    def __init__(self, question: Question, target_accuracy: float | None) -> None:
        self._question, self._target = question, target_accuracy
        self.rows = self.hits = 0
        self.confusion, self._unflagged = Confusion(question), Confusion(question)
        self.curve = Curve()
        self._tuner, self._pairs = Tuner(question.thresholds), _PairCounts()
        self._gold_sets: Counter[bytes] = Counter()
        self._squared_error, self._rows_with_probabilities = 0.0, 0
        self._tenths = np.zeros((3, len(_BIN_TOPS) + 1))
        """Rows, the sum of their probabilities, and the right ones."""
        self._by_cut = np.zeros((3, len(CUTS) if target_accuracy else 0, len(question.labels) + 1), np.int64)
        """By the highest cut that keeps a row, and by label: rows with it in gold, in the answer, and in both."""

    def add(self, judged: Judged, pairs: LabelPairs) -> None:
        question, probability = self._question, judged.answers.probability[judged.rows]
        self.rows += len(judged.rows)
        self.hits += int(judged.is_right.sum())
        self.confusion.add(pairs)
        self.curve.add_gold(probability, judged.is_right)
        self._tuner.add(judged.numbers, judged.gold)
        squared = question.squared_errors(judged.numbers, judged.gold)
        self._squared_error += float(np.nansum(squared))
        self._rows_with_probabilities += int(np.isfinite(squared).sum())
        self._count_gold(judged.gold)
        if question.is_ranked:
            self._pairs.add(judged.ratings[:, 0], judged.numbers[:, 0])
        if not question.takes_several:  # the least sure tag's probability is not that of the whole list
            known = ~np.isnan(probability)
            tenths = np.searchsorted(_BIN_TOPS, probability[known])
            for sums, weights in zip(self._tenths, (None, probability[known], judged.is_right[known]), strict=True):
                sums += np.bincount(tenths, weights, len(sums))
        if question.review_below is not None:
            is_kept = probability[pairs.row] >= question.review_below
            self._unflagged.add(LabelPairs(*(each[is_kept] for each in pairs)))
        if self._target:
            step, is_hit = steps(probability)[pairs.row], pairs.first == pairs.second
            np.add.at(self._by_cut[0], (step, pairs.first), 1)
            np.add.at(self._by_cut[1], (step, pairs.second), 1)
            np.add.at(self._by_cut[2], (step[is_hit], pairs.first[is_hit]), 1)

    def _count_gold(self, gold: Numbers) -> None:
        whole = np.ascontiguousarray(gold, np.uint8)
        self._gold_sets.update(whole.view(f"V{whole.shape[1]}").ravel().tolist())
        if len(self._gold_sets) > _MOST_DISTINCT:  # only the commonest is wanted
            self._gold_sets = Counter(dict(self._gold_sets.most_common(_MOST_DISTINCT // 10)))

    def figures(self) -> dict[str, Any]:
        """Fields of an Evaluation."""
        if not self.rows:
            return {"cut": self._cut(baseline=0)}
        question, classes = self._question, self.confusion.classes()
        baseline = max(self._gold_sets.values()) / self.rows
        low, high = wilson_interval(self.hits, self.rows)
        f1s = {label: each.f1 for label, each in classes.items() if each.f1 is not None}
        return {
            "rows": self.rows,
            "accuracy": self.hits / self.rows,
            "accuracy_low": low,
            "accuracy_high": high,
            "baseline": baseline,
            "macro_f1": sum(f1s.values()) / len(f1s) if f1s else None,
            "classes": classes,
            "weakest": min((label for label in f1s if classes[label].rows), key=f1s.__getitem__, default=None),
            "confusion": [] if question.takes_several else self.confusion.counts[:-1, :-1].tolist(),
            "thresholds": self._tuner.suggest(classes),
            "kept": self.curve.points(),
            "cut": self._cut(baseline),
            "unflagged": self._unflagged.classes() if question.review_below is not None else {},
            **question.own_scores(self.rows, self.confusion.counts, self._pairs.merged()),
            **self._calibration(),
        }

    def _cut(self, baseline: float) -> Cut | None:
        if not self._target:
            return None
        cut = self.curve.recommend(self._target, baseline)
        if cut.review_below is None:
            return cut
        kept = self._by_cut[:, np.searchsorted(CUTS, cut.review_below) :].sum(axis=1)
        return structs.replace(cut, classes=class_scores(self._question.labels, *kept))

    def _calibration(self) -> dict[str, Any]:
        rows, expected, hits = self._tenths
        figures: dict[str, Any] = {}
        if self._rows_with_probabilities:
            figures["brier"] = self._squared_error / self._rows_with_probabilities
        if rows.any():
            figures["calibration_error"] = float(np.abs(expected - hits).sum() / rows.sum())
            figures["reliability"] = [
                Bin(int(rows[at]), float(expected[at] / rows[at]), float(hits[at] / rows[at]))
                for at in rows.nonzero()[0]
            ]
        return figures


class _PairCounts:
    """Exact until there are too many distinct pairs. Then both numbers are rounded, as little as makes them fit."""

    def __init__(self) -> None:
        self._pieces = [Pairs(np.empty(0), np.empty(0), np.empty(0))]
        self._unmerged = 0
        self._decimals: int | None = None

    def add(self, rating: Numbers, value: Numbers) -> None:
        self._pieces.append(Pairs(rating, value, np.ones(len(value))))
        self._unmerged += len(value)
        if self._unmerged > _MOST_DISTINCT:
            self.merged()

    def merged(self) -> Pairs:
        pairs = self._distinct(Pairs(*map(np.concatenate, zip(*self._pieces, strict=True))))
        while len(pairs.rows) > _MOST_DISTINCT:
            self._decimals = 5 if self._decimals is None else self._decimals - 1
            pairs = self._distinct(pairs)
        self._pieces, self._unmerged = [pairs], 0
        return pairs

    def _distinct(self, pairs: Pairs) -> Pairs:
        keys = pairs.rating + 1j * pairs.value  # complex numbers sort by one part and then the other
        distinct, group = np.unique(keys if self._decimals is None else keys.round(self._decimals), return_inverse=True)
        return Pairs(distinct.real, distinct.imag, np.bincount(group, pairs.rows).astype(np.float64))
