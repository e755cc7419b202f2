"""How well one question's answers match its gold."""

from typing import Any

import numpy as np
from msgspec import Struct

from pipeline.intervals import wilson_interval
from pipeline.quality.comparison import Comparison
from pipeline.quality.gold import Judged
from pipeline.quality.thresholds import Cut, Kept
from pipeline.questions import Boolean, Question, Score

_WORST_PAIRS = 10
_BIN_TOPS = np.arange(1, 10) / 10


class ClassScores(Struct, frozen=True):
    """`rows` counts gold. Precision is None for a label never answered, and recall for one that gold never has."""

    rows: int
    precision: float | None
    recall: float | None
    f1: float | None


class Confused(Struct, frozen=True):
    gold: str
    answer: str
    rows: int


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
    rows: int = 0
    """Those with an answer and gold. All figures are of these."""
    blank: int = 0
    """Answered rows without gold."""
    unanswered: int = 0
    """Failed, empty and pending rows."""
    accuracy: float | None = None
    accuracy_low: float | None = None
    accuracy_high: float | None = None
    """Wilson's 95% interval."""
    baseline: float | None = None
    """The accuracy of always giving the commonest gold label."""
    macro_f1: float | None = None
    classes: dict[str, ClassScores] = {}
    confusion: list[list[int]] = []
    """Gold by answer, both in the order of `labels`."""
    worst_pairs: list[Confused] = []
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
    against: Comparison | None = None


def measure(question: Question, judged: Judged) -> dict[str, Any]:
    """Fields of an Evaluation."""
    if not len(judged.row):
        return {}
    figures = _classification(question, judged) | _calibration(judged)
    if isinstance(question, Boolean) and np.ptp(judged.gold):
        from sklearn.metrics import roc_auc_score

        figures["auc"] = float(roc_auc_score(judged.gold, judged.value))
    if isinstance(question, Score):
        from scipy.stats import spearmanr
        from sklearn.metrics import mean_absolute_error

        figures["mean_absolute_error"] = float(mean_absolute_error(judged.rating, judged.value))
        if np.ptp(judged.rating) and np.ptp(judged.value):
            figures["spearman"] = float(spearmanr(judged.rating, judged.value).statistic)
    return figures


def _classification(question: Question, judged: Judged) -> dict[str, Any]:
    from sklearn.metrics import cohen_kappa_score, precision_recall_fscore_support

    labels, rows = question.labels, len(judged.row)
    size = len(labels)
    matrix = np.bincount(judged.gold.astype(np.intp) * size + judged.answer, minlength=size * size).reshape(size, size)
    # scikit-learn gets each cell of the matrix once, with its count as the weight, instead of each row.
    gold, answer = matrix.nonzero()
    counts = matrix[gold, answer]
    cells = {"labels": range(size), "sample_weight": counts}
    *scores, support = precision_recall_fscore_support(gold, answer, zero_division=np.nan, **cells)
    by_label = [[None if np.isnan(score) else float(score) for score in each] for each in zip(*scores, strict=True)]
    pairs = (
        Confused(labels[gold[at]], labels[answer[at]], int(counts[at]))
        for at in np.argsort(-counts, stable=True)
        if gold[at] != answer[at]
    )
    hits = int(matrix.trace())
    low, high = wilson_interval(hits, rows)
    has_kappa = isinstance(question, Score) and len({*gold, *answer}) > 1
    return {
        "rows": rows,
        "accuracy": hits / rows,
        "accuracy_low": low,
        "accuracy_high": high,
        "baseline": float(support.max() / rows),
        "macro_f1": float(np.nanmean(scores[2])),
        "classes": {label: ClassScores(int(support[at]), *by_label[at]) for at, label in enumerate(labels)},
        "confusion": matrix.tolist(),
        "worst_pairs": list(pairs)[:_WORST_PAIRS],
        "weighted_kappa": float(cohen_kappa_score(gold, answer, weights="quadratic", **cells)) if has_kappa else None,
    }


def _calibration(judged: Judged) -> dict[str, Any]:
    if not (known := ~np.isnan(judged.probability)).any():
        return {}
    probability, is_right = judged.probability[known], (judged.gold == judged.answer)[known]
    tenths = np.searchsorted(_BIN_TOPS, probability)
    rows, expected, hits = (np.bincount(tenths, weights) for weights in (None, probability, is_right))
    return {
        "calibration_error": float(np.abs(expected - hits).sum() / rows.sum()),
        "reliability": [
            Bin(int(rows[at]), float(expected[at] / rows[at]), float(hits[at] / rows[at])) for at in rows.nonzero()[0]
        ],
    }
