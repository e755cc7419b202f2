"""Whether a question's answers can be trusted, in plain words."""

from typing import Literal, NamedTuple

from pipeline.quality.metrics import ClassScores, Evaluation
from pipeline.units import counted

_FEWEST_ROWS = 20
_GOOD_SCORE = 0.8
_WEAK_F1 = 0.5


class Verdict(NamedTuple):
    tone: Literal["good", "warn", "bad", "plain"]
    title: str
    reason: str


def verdict(evaluation: Evaluation | None) -> Verdict:
    if evaluation is None or evaluation.accuracy is None:
        return Verdict("plain", "Not checked", "No gold to compare with. Set `gold`, or fill in a `review` sheet.")
    return _against_baseline(evaluation) or _by_mistakes(evaluation, evaluation.accuracy)


def weakest_label(evaluation: Evaluation) -> tuple[str, ClassScores] | None:
    """The label with the lowest F1 of those that gold has; of several, the commonest."""
    in_gold = [(label, scores) for label, scores in evaluation.classes.items() if scores.rows]
    return min(in_gold, key=lambda each: (each[1].f1 or 0, -each[1].rows), default=None)


def _against_baseline(evaluation: Evaluation) -> Verdict | None:
    """None once the answers are proven better than always giving the commonest gold label."""
    accuracy, baseline = evaluation.accuracy or 0, evaluation.baseline or 0
    low, high = evaluation.accuracy_low or 0, evaluation.accuracy_high or 0
    worse = Verdict("bad", "Do not trust", "Worse than always giving the commonest label.")
    if baseline == 1:
        return Verdict("warn", "Cannot tell", "All of the gold has one label. Add gold for the others.")
    if high < baseline:
        return worse
    if evaluation.rows < _FEWEST_ROWS:
        return Verdict("warn", "Cannot tell", f"Gold for only {counted(evaluation.rows, 'row')}. Add more.")
    if accuracy <= baseline:
        return worse._replace(reason="No better than always giving the commonest label.")
    if low <= baseline:
        return Verdict("warn", "Cannot tell", "Its lead over the baseline could be chance. Add more gold.")
    return None


def _by_mistakes(evaluation: Evaluation, score: float) -> Verdict:
    if score < _GOOD_SCORE:
        return Verdict("warn", "Use with care", f"Beats the baseline, but {1 - score:.0%} of its answers are wrong.")
    weakest = weakest_label(evaluation)
    if weakest and (weakest[1].f1 or 0) < _WEAK_F1:
        return Verdict("warn", "Use with care", "Beats the baseline, but is unreliable on its weakest label.")
    return Verdict("good", "Good", "Clearly beats the baseline, with no weak label.")
