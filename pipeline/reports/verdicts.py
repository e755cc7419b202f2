"""Whether a question's answers can be trusted, in plain words."""

from math import sqrt
from typing import Literal, NamedTuple

from pipeline.quality.metrics import Evaluation
from pipeline.units import counted

_FEWEST_ROWS = 20
_GOOD_SCORE = 0.8
_WEAK_F1 = 0.5


class Standing(NamedTuple):
    """A question's main figure, its 95% interval, and that figure for the best answer that ignores the row."""

    metric: str
    score: float
    low: float
    high: float
    baseline: float


class Verdict(NamedTuple):
    tone: Literal["good", "warn", "bad", "plain"]
    title: str
    reason: str


def standing(evaluation: Evaluation | None) -> Standing | None:
    """None without gold. Tags stand by micro F1, since few rows have every one of many tags right."""
    if evaluation is None or evaluation.accuracy is None:
        return None
    if (f1 := evaluation.micro_f1) is not None:
        reach = 1 / sqrt(evaluation.rows)  # the widest 95% interval that a share of this many rows can have
        return Standing("micro F1", f1, f1 - reach, f1 + reach, evaluation.micro_f1_baseline or 0)
    low, high = evaluation.accuracy_low or 0, evaluation.accuracy_high or 0
    return Standing("accuracy", evaluation.accuracy, low, high, evaluation.baseline or 0)


def verdict(evaluation: Evaluation | None, *, names_gold: bool) -> Verdict:
    """`names_gold` is whether the job sets `gold` for the question."""
    if evaluation is None and names_gold:
        return Verdict("plain", "Not checked", "Its gold was not compared. The notice above says why.")
    if evaluation is None or (stands := standing(evaluation)) is None:
        why = " ".join(evaluation.notes) if evaluation and evaluation.gold else ""
        return Verdict("plain", "Not checked", why or "No gold. Set `gold`, or fill in a `review` sheet.")
    return _against_baseline(stands, evaluation.rows) or _by_mistakes(stands, evaluation)


def _against_baseline(stands: Standing, rows: int) -> Verdict | None:
    """None once the answers are proven better than the baseline."""
    if stands.baseline == 1:
        return Verdict("warn", "Cannot tell", "All of the gold is the same. Add gold with other labels.")
    if stands.high < stands.baseline:
        return Verdict("bad", "Do not trust", "Worse than always giving the commonest answer.")
    if rows < _FEWEST_ROWS:
        return Verdict("warn", "Cannot tell", f"Gold for only {counted(rows, 'row')}. Add more.")
    if stands.score <= stands.baseline:
        return Verdict("bad", "Do not trust", "No better than always giving the commonest answer.")
    if stands.low <= stands.baseline:
        return Verdict("warn", "Cannot tell", "Its lead over the baseline could be chance. Add more gold.")
    return None


def _by_mistakes(stands: Standing, evaluation: Evaluation) -> Verdict:
    if stands.score < _GOOD_SCORE:
        return Verdict("warn", "Use with care", "Beats the baseline, but is often wrong.")
    at_worst = stands.score * evaluation.rows / (evaluation.rows + evaluation.disputed)
    if at_worst < _GOOD_SCORE or at_worst <= stands.baseline:
        reason = f"Reviewers dispute {counted(evaluation.disputed, 'random row')}. Settle that with `review`."
        return Verdict("warn", "Cannot tell", reason)
    if evaluation.weakest is not None and (evaluation.classes[evaluation.weakest].f1 or 0) < _WEAK_F1:
        return Verdict("warn", "Use with care", "Beats the baseline, but is unreliable on its weakest label.")
    return Verdict("good", "Good", "Clearly beats the baseline, with no weak label.")
