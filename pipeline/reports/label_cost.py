"""What the labels in an output cost, whichever runs bought them."""

from tempfile import SpooledTemporaryFile

import numpy as np

from pipeline.quality.labeled import Batch
from pipeline.quality.output_reader import InputMovedOn, LabeledOutput
from pipeline.units import dollars

_ROW = np.dtype([("state", np.int64), ("billed_usd", np.float64), ("reused_usd", np.float64)])
_BUCKETS = 64
_BUCKET_BYTES_IN_MEMORY = 1 << 17


class LabelCost:
    """A row's labels cost what was billed for it, plus what its reused answers had cost. Equal rows share one bill.

    To find equal rows in little memory, rows are spilled into buckets by the hash of their state.
    """

    def __init__(self, output: LabeledOutput) -> None:
        self._output = output
        self._billed_usd = self._reused_usd = 0.0
        self._has_unknown = self._lacks_states = False
        self._buckets = [SpooledTemporaryFile(_BUCKET_BYTES_IN_MEMORY) for _ in range(_BUCKETS)]  # noqa: SIM115

    def close(self) -> None:
        for bucket in self._buckets:
            bucket.close()

    def add(self, batch: Batch, *, has_states: bool) -> None:
        self._has_unknown |= bool(np.isnan(batch.cost_usd + batch.saved_usd).any())
        self._billed_usd += float(np.nansum(batch.cost_usd))
        self._reused_usd += float(np.nansum(batch.saved_usd))
        if has_states:
            self._spill(batch)
        else:
            self._lacks_states = True

    def in_words(self) -> str:
        """It reads the output once more if it needs the states, and the batches came without."""
        try:
            known_usd = self._sum_by_state() if self._reused_usd else self._billed_usd
        except InputMovedOn:
            return "unknown" if self._has_unknown else f"at most {dollars(self._billed_usd + self._reused_usd)}"
        if self._has_unknown:
            return f"at least {dollars(known_usd)}" if known_usd else "unknown"
        return dollars(known_usd)

    def _spill(self, batch: Batch) -> None:
        rows = np.empty(len(batch), _ROW)
        rows["billed_usd"], rows["reused_usd"] = np.nan_to_num(batch.cost_usd), np.nan_to_num(batch.saved_usd)
        if not (rows["billed_usd"].any() or rows["reused_usd"].any()):
            return
        rows["state"] = np.fromiter(map(hash, self._output.states(batch)), np.int64, len(batch))
        bucket_of_row = rows["state"] % _BUCKETS
        for number, bucket in enumerate(self._buckets):
            bucket.write(rows[bucket_of_row == number].tobytes())

    def _sum_by_state(self) -> float:
        if self._lacks_states:
            for batch in self._output.batches(states=True):
                self._spill(batch)
        total_usd = 0.0
        for bucket in self._buckets:
            bucket.seek(0)
            rows = np.frombuffer(bucket.read(), _ROW)
            distinct, state_of_row = np.unique(rows["state"], return_inverse=True)
            # With follow-ups, equal rows can be billed for different questions. So all their bills count.
            by_state_usd = np.zeros(len(distinct))
            np.add.at(by_state_usd, state_of_row, rows["billed_usd"])
            np.maximum.at(by_state_usd, state_of_row, rows["billed_usd"] + rows["reused_usd"])
            total_usd += float(by_state_usd.sum())
        return total_usd
