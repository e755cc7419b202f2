"""How a run's answers differ from those of the run before."""

from math import sqrt
from statistics import NormalDist

from pipeline.engine.summary import Summary

_FALSE_ALARMS = 0.001  # for each question, however many labels it has
_LEAST_SHIFT = 0.005
_SHIFTS_SHOWN = 3


def describe_changes(before: Summary, after: Summary) -> list[str]:
    changes = []
    if before.models and after.models and before.models.keys() != after.models.keys():
        old, new = (("a mix of " if len(run.models) > 1 else "") + " and ".join(run.models) for run in (before, after))
        changes.append(f"The model changed from {old} to {new}.")
    for name, counts in after.distributions.items():
        if shifts := _shifts(before.distributions.get(name, {}), counts):
            changes.append(f"{name}: {'; '.join(shifts)}.")
    return changes


def _shifts(before: dict[str, int], after: dict[str, int]) -> list[str]:
    """The largest moves in a label's share that a two-proportion test does not put down to sampling."""
    old_total, new_total = sum(before.values()), sum(after.values())
    if not old_total or not new_total or before.keys() != after.keys():
        return []
    least_z = NormalDist().inv_cdf(1 - _FALSE_ALARMS / 2 / len(after))
    moves = []
    for label in list(after)[len(after) == 2 :]:  # of two labels, one tells all
        old, new = before[label] / old_total, after[label] / new_total
        pooled = (before[label] + after[label]) / (old_total + new_total)
        noise = sqrt(pooled * (1 - pooled) * (1 / old_total + 1 / new_total))
        if abs(new - old) > max(least_z * noise, _LEAST_SHIFT):
            moves.append((abs(new - old), f"{label} went from {old:.1%} to {new:.1%}"))
    return [words for _, words in sorted(moves, reverse=True)[:_SHIFTS_SHOWN]]
