"""How accuracy rises as the least probable answers are left out, and which cut is proven to reach a target."""

from math import ceil, log
from typing import Literal

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from pipeline.tables.labels.columns import Numbers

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
    outcome: Literal["found", "unreachable", "too_little_gold", "no_probabilities"]
    review_below: float | None = None
    share_kept: float | None = None
    rows: int | None = None
    message: str


def steps(probability: Numbers) -> NDArray[np.int64]:
    """The index of the highest cut that keeps each answer. One without a probability passes no cut but 0."""
    return np.searchsorted(CUTS[1:], np.nan_to_num(probability), "right")


class Curve:
    def __init__(self, probability: Numbers, is_right: NDArray[np.bool_], answers_by_step: NDArray[np.int64]) -> None:
        self._has_probabilities = not len(probability) or not np.isnan(probability).all()
        self._steps = np.sort(own := steps(probability))[::-1]
        counts = np.bincount(own, minlength=len(CUTS)), np.bincount(own[is_right], minlength=len(CUTS)), answers_by_step
        self._rows, self._hits, self._answers = (each[::-1].cumsum()[::-1] for each in counts)

    def points(self, count: int = _MOST_CANDIDATES) -> list[Kept]:
        """At most `count` cuts, strictest first, that keep evenly growing shares of the gold. The last keeps all."""
        if not len(self._steps) or not self._has_probabilities:
            return []
        chosen = self._steps[-(-len(self._steps) * np.arange(1, count + 1) // count) - 1]
        return [self._kept(step) for step in np.unique(chosen)[::-1]]

    def _kept(self, step: int) -> Kept:
        rows = int(self._rows[step])
        return Kept(
            float(CUTS[step]), float(self._answers[step] / self._answers[0]), rows, int(self._hits[step]) / rows
        )

    def recommend(self, target: float) -> Cut:
        """The loosest cut that an exact binomial test proves.

        Picking the best of many cuts would flatter it, so the candidates are chosen without looking at the gold and
        share one 5% risk: each has an equal part, and hands on what it holds if it passes (Wiens's fallback procedure).
        """
        from scipy.stats import binom

        if not self._has_probabilities:
            message = "no probabilities to cut by: `output.probabilities` is false, or the service gave none"
            return Cut(target=target, outcome="no_probabilities", message=message)
        fewest_rows = ceil(log(1 - CONFIDENCE) / log(target))
        if len(self._steps) < fewest_rows:
            message = (
                f"too little gold: proving {target * 100:g}% takes at least {fewest_rows:,} rows, all of them right"
            )
            return Cut(target=target, outcome="too_little_gold", message=message)
        candidates = self.points(min(_MOST_CANDIDATES, len(self._steps) // fewest_rows))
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
