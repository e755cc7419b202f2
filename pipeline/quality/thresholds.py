"""How accuracy rises as the least probable answers are left out, and which cut is proven to reach a target."""

from math import ceil, log
from typing import Literal

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from pipeline.quality.classes import ClassScores
from pipeline.questions import Numbers

CONFIDENCE = 0.95
CUTS = np.arange(10_001) / 10_000
"""The values of `review_below` to choose from."""
_MOST_CANDIDATES = 100


class Kept(Struct, frozen=True):
    """The answers whose probability is at least `review_below`."""

    review_below: float
    share_kept: float
    """Of all answered rows, with gold or without."""
    rows: int
    """With gold."""
    accuracy: float


class Cut(Struct, frozen=True, kw_only=True):
    """With `confidence`, the answers at or above `review_below` are at least `target` accurate on fresh rows."""

    target: float
    confidence: float = CONFIDENCE
    outcome: Literal["found", "unreachable", "too_little_gold", "no_probabilities", "met_by_baseline"]
    review_below: float | None = None
    share_kept: float | None = None
    rows: int | None = None
    classes: dict[str, ClassScores] = {}
    """Of the kept rows."""
    message: str


def steps(probability: Numbers) -> NDArray[np.int64]:
    """The index of the highest cut that keeps each answer. One without a probability passes no cut but 0."""
    return np.searchsorted(CUTS[1:], np.nan_to_num(probability), "right")


class Curve:
    """Counts of answers by the highest cut that keeps them."""

    def __init__(self) -> None:
        self._counts = np.zeros((3, len(CUTS)), np.int64)
        """Rows with gold, the right ones among them, and all answered rows."""
        self._has_probabilities = False

    def add_answers(self, probability: Numbers) -> None:
        self._counts[2] += np.bincount(steps(probability), minlength=len(CUTS))

    def add_gold(self, probability: Numbers, is_right: NDArray[np.bool_]) -> None:
        own = steps(probability)
        self._counts[0] += np.bincount(own, minlength=len(CUTS))
        self._counts[1] += np.bincount(own[is_right], minlength=len(CUTS))
        self._has_probabilities |= not np.isnan(probability).all()

    def points(self, count: int = _MOST_CANDIDATES) -> list[Kept]:
        """At most `count` cuts, strictest first, that keep evenly growing shares of the gold. The last keeps all."""
        if not self._has_probabilities:
            return []
        rows, hits, answers = self._counts[:, ::-1].cumsum(axis=1)
        wanted_rows = np.ceil(rows[-1] * np.arange(1, count + 1) / count)
        return [
            Kept(float(CUTS[::-1][at]), float(answers[at] / answers[-1]), int(rows[at]), float(hits[at] / rows[at]))
            for at in np.unique(np.searchsorted(rows, wanted_rows))
        ]

    def recommend(self, target: float, baseline: float) -> Cut:
        """The loosest cut that an exact binomial test proves.

        Picking the best of many cuts would flatter it, so the candidates are chosen without looking at the gold and
        share one 5% risk: each has an equal part, and hands on what it holds if it passes (Wiens's fallback procedure).
        """
        from scipy.stats import binom

        gold_rows = int(self._counts[0].sum())
        if gold_rows and not self._has_probabilities:
            message = "no probabilities to cut by: `output.probabilities` is false, or the service gave none"
            return Cut(target=target, outcome="no_probabilities", message=message)
        if baseline >= target:
            message = (
                f"no cut is recommended: the commonest label alone is {baseline:.1%} accurate, so {target * 100:g}% "
                "says nothing of the other labels. Set a higher target, or go by each label's precision and recall"
            )
            return Cut(target=target, outcome="met_by_baseline", message=message)
        fewest_rows = ceil(log(1 - CONFIDENCE) / log(target))
        if gold_rows < fewest_rows:
            message = (
                f"too little gold: proving {target * 100:g}% takes at least {fewest_rows:,} rows, all of them right"
            )
            return Cut(target=target, outcome="too_little_gold", message=message)
        candidates = self.points(min(_MOST_CANDIDATES, gold_rows // fewest_rows))
        best, risk = None, 0.0
        for each in candidates:
            risk += (1 - CONFIDENCE) / len(candidates)
            if binom.sf(round(each.accuracy * each.rows) - 1, each.rows, target) <= risk:
                best = each
            else:
                risk = 0
        if best:
            message = (
                f"`review_below: {best.review_below:g}` keeps {best.share_kept:.1%} of the rows, "
                f"at least {target * 100:g}% accurate with {CONFIDENCE:.0%} confidence"
            )
            return Cut(
                target=target,
                outcome="found",
                review_below=best.review_below,
                share_kept=best.share_kept,
                rows=best.rows,
                message=message,
            )
        if any(each.accuracy >= target and each.rows >= fewest_rows / 2 for each in self.points()):
            message = f"too little gold: some cuts reach {target * 100:g}% on these rows, but that could be chance"
            return Cut(target=target, outcome="too_little_gold", message=message)
        return Cut(target=target, outcome="unreachable", message=f"no cut reaches {target * 100:g}%")
