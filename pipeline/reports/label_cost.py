"""What the labels in an output cost, whichever runs bought them."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pipeline.units import dollars


class LabelCost:
    """A row's labels cost what was billed for it, plus what its reused answers had cost. Equal rows share one bill."""

    def __init__(self) -> None:
        self._hashes: list[NDArray[np.int64]] = []
        self._prices_usd: list[NDArray[np.float64]] = []
        self._unhashed_usd = 0.0
        self._has_unknown = self._may_repeat = False

    def add(
        self, billed_usd: NDArray[np.float64], reused_usd: NDArray[np.float64], states: Sequence[bytes | None] | None
    ) -> None:
        """NaN is a cost that is not known. Without `states`, equal rows cannot be told, and each counts."""
        self._has_unknown |= bool(np.isnan(billed_usd + reused_usd).any())
        prices_usd = np.nan_to_num(billed_usd) + np.nan_to_num(reused_usd)
        if states is None:
            self._unhashed_usd += float(prices_usd.sum())
            self._may_repeat |= bool((reused_usd > 0).any())
        else:
            self._hashes.append(np.fromiter(map(hash, states), np.int64, len(states)))
            self._prices_usd.append(prices_usd)

    def in_words(self) -> str:
        known_usd = self._unhashed_usd + self._distinct_usd()
        if self._has_unknown and (self._may_repeat or not known_usd):
            return "unknown"
        if self._has_unknown:
            return f"at least {dollars(known_usd)}"
        return f"at most {dollars(known_usd)}" if self._may_repeat else dollars(known_usd)

    def _distinct_usd(self) -> float:
        if not self._hashes:
            return 0.0
        distinct, state_of_row = np.unique(np.concatenate(self._hashes), return_inverse=True)
        dearest_usd = np.zeros(len(distinct))
        np.maximum.at(dearest_usd, state_of_row, np.concatenate(self._prices_usd))
        return float(dearest_usd.sum())
