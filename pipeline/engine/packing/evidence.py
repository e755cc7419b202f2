"""What audited rows show of one job's packed answers: overall, label by label, and on the latest rows."""

from collections import Counter
from collections.abc import Mapping, Sequence
from math import log

from pipeline.engine.summary import Agreement
from pipeline.errors import printable
from pipeline.intervals import wilson_interval

_PROOF_Z = 2.6  # stricter than the interval that is shown, because the evidence is looked at again and again
_TURN_LOG_ODDS = log(10_000)
_LABEL_LENIENCE = 4  # one label may disagree this many times as often as the whole question
_STRICTEST_LABEL_FLOOR = 0.9
_ROWS_TO_JUDGE_A_LABEL = 10
_ROWS_TO_PROVE_A_LABEL = 2  # among many labels, one is bound to be seen once and missed


class QuestionEvidence:
    def __init__(self, name: str, labels: Sequence[str], min_agreement: float) -> None:
        self._name, self._labels, self._least = name, labels, min_agreement
        self._label_floor = min(1 - _LABEL_LENIENCE * (1 - min_agreement), _STRICTEST_LABEL_FLOOR)
        self.rows = self._agreed = 0
        self._alone: Counter[int] = Counter()
        self._packed: Counter[int] = Counter()
        self._both: Counter[int] = Counter()
        self._turn_log_odds = 0.0

    def add(self, packed: int | None, alone: int) -> None:
        """One row's label indexes. `packed` is None where the pack gave no answer."""
        agrees = packed == alone
        self.rows += 1
        self._alone[alone] += 1
        if packed is not None:
            self._packed[packed] += 1
        if agrees:
            self._agreed += 1
            self._both[alone] += 1
        # A CUSUM test of "half of what the minimum promises" against the minimum: a good start cannot hide a turn.
        least = min(max(self._least, 0.01), 0.995)
        step = log(0.5) if agrees else log((1 - least / 2) / (1 - least))
        self._turn_log_odds = max(0.0, self._turn_log_odds + step)

    def agreement(self) -> Agreement:
        return Agreement(self.rows, self._agreed / self.rows, *wilson_interval(self._agreed, self.rows))

    def proven_low(self) -> str | None:
        """Words for how agreement is too low beyond doubt, if it is."""
        if reason := self._overall_low(_PROOF_Z) or self._label_low(_PROOF_Z, least_rows=_ROWS_TO_PROVE_A_LABEL):
            return reason
        if self._turn_log_odds > _TURN_LOG_ODDS:
            return f"packed answers to {self._name!r} fell far below `packing.min_agreement` on the latest audited rows"
        return None

    def looks_low(self) -> str | None:
        """The same, by the figures as they stand."""
        return self._overall_low(0) or self._label_low(0, least_rows=_ROWS_TO_JUDGE_A_LABEL)

    def has_unseen_labels(self) -> bool:
        return any(self._alone[label] < _ROWS_TO_JUDGE_A_LABEL for label in range(len(self._labels)))

    def _overall_low(self, z: float) -> str | None:
        if not _is_below(self._agreed, self.rows, self._least, z):
            return None
        return (
            f"packed answers to {self._name!r} agreed with unpacked ones on {self._agreed / self.rows:.1%} of "
            f"{self.rows} rows, below `packing.min_agreement` of {self._least:g}"
        )

    def _label_low(self, z: float, *, least_rows: int) -> str | None:
        """Packs may lose a label, or give it to rows that do not have it."""
        for counts, given, missed in ((self._alone, "alone", "in a pack"), (self._packed, "in a pack", "alone")):
            for label, rows in counts.items():
                if rows >= least_rows and _is_below(self._both[label], rows, self._label_floor, z):
                    return (
                        f"of {rows} rows whose {self._name!r} was {printable(self._labels[label], 60)!r} {given}, "
                        f"only {self._both[label]} were so {missed}, too few for `packing.min_agreement`"
                    )
        return None


def _is_below(hits: int, count: int, least: float, z: float) -> bool:
    return hits < least * count and wilson_interval(hits, count, z)[1] < least


class Evidence:
    """By question."""

    def __init__(self, labels: Mapping[str, Sequence[str]], min_agreement: float) -> None:
        self.questions = {name: QuestionEvidence(name, each, min_agreement) for name, each in labels.items()}

    def proven_low(self) -> dict[str, str]:
        return {name: reason for name, each in self.questions.items() if (reason := each.proven_low())}

    def looks_low(self) -> dict[str, str]:
        return {name: reason for name, each in self.questions.items() if (reason := each.looks_low())}

    def is_undecided(self) -> bool:
        """Whether more rows should be compared: agreement looks too low, or a label has hardly been seen."""
        if self.proven_low():
            return False
        return any(each.looks_low() or each.has_unseen_labels() for each in self.questions.values() if each.rows)

    def agreements(self) -> dict[str, Agreement]:
        return {name: each.agreement() for name, each in self.questions.items() if each.rows}
