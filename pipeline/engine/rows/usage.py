"""Which rows show which bills. The usage columns of an output sum to what the run was billed."""

import tempfile
from collections.abc import Mapping
from typing import IO

import numpy as np

from pipeline.engine.calls.work import Work
from pipeline.questions import Numbers

_COLUMNS = 3  # input tokens, output tokens, dollars


def claim_usage(work: Mapping[int, Work], *, states: int) -> Numbers:
    """By slot: the purchases that no earlier batch has taken."""
    slots, purchases = [], []
    for slot, each in work.items():
        for purchase in each.purchases[each.claimed :]:
            slots.append(slot)
            purchases.append(purchase)
        each.claimed = len(each.purchases)
    columns = (
        [each.input_tokens for each in purchases],
        [each.output_tokens for each in purchases],
        [each.cost_usd for each in purchases],
    )
    buyers = np.array(slots, np.intp)
    return np.column_stack([np.bincount(buyers, column, minlength=states + 1) for column in columns]).astype(float)


class EarlierUsage:
    """Each row's usage in the passes so far, on disk, for a run that may have to label its rows again."""

    def __init__(self) -> None:
        self._file: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115

    def rewind(self) -> None:
        self._file.seek(0)

    def add(self, usage: Numbers) -> Numbers:
        """Add the next rows' usage, and return their totals."""
        start = self._file.tell()
        earlier = np.frombuffer(self._file.read(usage.nbytes)).reshape(-1, _COLUMNS)
        total = usage.copy()
        total[: len(earlier)] += earlier
        self._file.seek(start)
        self._file.write(total.tobytes())
        return total

    def close(self) -> None:
        self._file.close()
