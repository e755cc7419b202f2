"""What the labels in an output cost, whichever runs bought them."""

from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from pipeline.quality.labeled import Batch
from pipeline.quality.output_reader import InputMovedOn, LabeledOutput
from pipeline.units import dollars


class LabelCost:
    """A row's labels cost what was billed for it, plus what its reused answers had cost. Equal rows share one bill."""

    def __init__(self, output: LabeledOutput) -> None:
        self._output = output
        self._prices_usd: list[NDArray[np.float64]] = []
        self._state_hashes: list[NDArray[np.int64]] = []
        self._has_unknown = self._has_reuse = False

    def add(self, batch: Batch, *, has_states: bool) -> None:
        self._has_unknown |= bool(np.isnan(batch.cost_usd + batch.saved_usd).any())
        self._has_reuse |= bool((batch.saved_usd > 0).any())
        self._prices_usd.append(np.nan_to_num(batch.cost_usd) + np.nan_to_num(batch.saved_usd))
        if has_states:
            self._state_hashes.append(self._hashes(batch))

    def in_words(self) -> str:
        """It reads the output once more if it needs the states, and the batches came without."""
        prices_usd = np.concatenate([np.empty(0), *self._prices_usd])
        known_usd = self._distinct_usd(prices_usd) if self._has_reuse else float(prices_usd.sum())
        if known_usd is None:
            return "unknown" if self._has_unknown else f"at most {dollars(prices_usd.sum())}"
        if self._has_unknown:
            return f"at least {dollars(known_usd)}" if known_usd else "unknown"
        return dollars(known_usd)

    def _distinct_usd(self, prices_usd: NDArray[np.float64]) -> float | None:
        """None if the states cannot be read."""
        if not self._state_hashes:
            with suppress(InputMovedOn):
                self._state_hashes = list(map(self._hashes, self._output.batches(states=True)))
        if sum(map(len, self._state_hashes)) != len(prices_usd):
            return None
        distinct, state_of_row = np.unique(np.concatenate(self._state_hashes), return_inverse=True)
        dearest_usd = np.zeros(len(distinct))
        np.maximum.at(dearest_usd, state_of_row, prices_usd)
        return float(dearest_usd.sum())

    def _hashes(self, batch: Batch) -> NDArray[np.int64]:
        return np.fromiter(map(hash, self._output.states(batch)), np.int64, len(batch))
