"""Which packed answers are too unsure to stand."""

from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from pipeline.job.schema import Job
from pipeline.questions import Asked


class Recheck:
    def __init__(self, job: Job) -> None:
        self._least = job.packing.least_sureness
        # Questions that differ only in their threshold share one answer, which must be sure enough for each.
        self._askers: defaultdict[str, list[Asked]] = defaultdict(list)
        for question in job.parts.values():
            self._askers[question.digest()].append(question)
        self._digests = {name: question.digest() for name, question in job.parts.items()}

    def __bool__(self) -> bool:
        return self._least > 0

    def is_unsure(self, name: str, numbers: NDArray[np.float64]) -> NDArray[np.bool_]:
        """For each answer. One that came without probabilities is not known to be sure."""
        is_unsure = np.zeros(len(numbers), bool)
        if self:
            for question in self._askers[self._digests[name]]:
                has_label = ~np.isnan(question.label_indexes(numbers))
                is_sure = question.sureness(numbers).round(9) >= self._least
                is_unsure |= has_label & ~is_sure
        return is_unsure
