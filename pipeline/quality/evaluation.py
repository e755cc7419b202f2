"""A job's output against its gold labels. Nothing here makes a call."""

from pathlib import Path
from typing import Any

import msgspec

from pipeline.errors import JobError, require_extra
from pipeline.job.loading import StrPath, load_job, locate
from pipeline.job.schema import Job
from pipeline.quality.comparison import compare
from pipeline.quality.findings import Findings
from pipeline.quality.gold import Tally, tally_gold
from pipeline.quality.metrics import Evaluation, measure
from pipeline.quality.output_reader import LabeledOutput
from pipeline.quality.thresholds import Curve
from pipeline.tables.files.location import location_of
from pipeline.tables.labels.sheets import Reviewed, read_review

__all__ = ["Evaluation", "evaluate", "evaluate_job"]


def evaluate(
    job: StrPath,
    *,
    target_accuracy: float | None = None,
    against: StrPath | None = None,
    sample: bool = False,
    from_review: bool = False,
    list_moved: int = 100,
) -> dict[str, dict[str, Any]]:
    """Each question's `accuracy` and other figures, as `evaluate --json` prints them.

    `against` is another output for the same rows. `sample` reads the output of `run(sample=...)`. `from_review` takes
    the random sample of the job's `corrections` sheet as gold even for questions that have a gold column.
    """
    loaded = load_job(job)
    if from_review and not loaded.corrections:
        raise JobError("The job names no review sheet to take gold from. Set `corrections`.")
    found = evaluate_job(
        loaded.model_copy(update={"gold": {}}) if from_review else loaded,
        target_accuracy=target_accuracy,
        against=None if against is None else locate(against, Path.cwd()),
        sample=sample,
        list_moved=list_moved,
    )
    if not found:
        raise JobError(
            "There is no gold to compare with. Set `gold` to the input's columns of true labels, "
            "or fill in the random rows of a review sheet and set `corrections`."
        )
    plain: dict[str, dict[str, Any]] = msgspec.to_builtins(found)
    return plain


def evaluate_job(
    job: Job,
    *,
    target_accuracy: float | None = None,
    against: str | None = None,
    sample: bool = False,
    list_moved: int = 100,
    findings: Findings | None = None,
) -> dict[str, Evaluation]:
    """By question, for those that have gold or are also in `against`. Empty if there are none.

    If there is gold, the pass that reads it fills `findings` too.
    """
    require_extra("report", "sklearn")
    if target_accuracy is not None and not 0 < target_accuracy < 1:
        raise JobError(f"The target accuracy is a share above 0 and below 1, such as 0.95, not {target_accuracy:g}.")
    output = LabeledOutput(job, sample=sample)
    other = LabeledOutput(job, path=against, foreign=True) if against else None
    tallies = tally_gold(output, _reviewed(job), findings)
    judged = {name: tally.judged() for name, tally in tallies.items()}
    compared = compare(output, other, judged, listed=max(list_moved, 0)) if other else {}
    return {
        name: Evaluation(
            type=question.type,
            labels=question.labels,
            against=compared.get(name),
            **(_figures(tallies[name], target_accuracy) if name in tallies else {}),
        )
        for name, question in job.questions.items()
        if name in tallies or name in compared
    }


def _reviewed(job: Job) -> list[Reviewed]:
    if not job.corrections or job.gold.keys() == job.questions.keys():
        return []
    return read_review(job, location_of(job.corrections[0]))


def _figures(tally: Tally, target_accuracy: float | None) -> dict[str, Any]:
    judged = tally.judged()
    curve = Curve(judged.probability, judged.gold == judged.answer, tally.answers_by_step)
    return measure(tally.question, judged) | {
        "gold": tally.source,
        "brier": tally.brier,
        "blank": tally.blank,
        "unanswered": tally.unanswered,
        "kept": curve.points(),
        "cut": None if target_accuracy is None else curve.recommend(target_accuracy),
    }
