"""A job's labels against their gold. Nothing here makes a call."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from pipeline.errors import JobError, require_extra
from pipeline.job.loading import StrPath, load_job, locate
from pipeline.job.schema import Job
from pipeline.quality.findings import Findings
from pipeline.quality.gold import example_rows
from pipeline.quality.labeled import LabeledTable
from pipeline.quality.metrics import Evaluation
from pipeline.quality.mistakes_file import MistakesFile
from pipeline.quality.output_reader import InputMovedOn, LabeledOutput
from pipeline.quality.rounds import exists
from pipeline.quality.scoring import Scoring, score_table
from pipeline.tables.files.location import location_of
from pipeline.tables.labels.corrections import Corrections
from pipeline.tables.labels.sheets import read_sheet
from pipeline.tables.sources import Source

__all__ = ["Evaluation", "evaluate", "evaluate_job", "evaluate_table"]

type Results = dict[str, dict[str, Any]]


def evaluate(job: StrPath, *, against: StrPath | None = None, sample: bool = False, **options: Any) -> Results:
    """Each question's `accuracy` and other figures, as `evaluate --json` prints them.

    `against` is another output for the same rows. `sample` reads the output of `run(sample=...)`. The other options
    are `target_accuracy`, `list_moved`, `mistakes`, a file for every wrong row, and `from_review`, which takes the
    random sample of the job's `corrections` as gold even for questions that have a gold column.
    """
    loaded = _with_gold(load_job(job), options.pop("from_review", False))
    output = LabeledOutput(loaded, sample=sample)
    other = None if against is None else LabeledOutput(loaded, path=locate(against, Path.cwd()), foreign=True)
    return _results(output, other, has_state=True, **options)


def evaluate_table(
    job: Job,
    table: Source,
    *,
    against: Source | None = None,
    has_state: bool,
    from_review: bool = False,
    **options: Any,
) -> Results:
    """`evaluate` for tables in memory, which hold the label and gold columns and, with `has_state`, the state's."""
    if not has_state and (job.examples or from_review or options.get("mistakes")):
        raise JobError("`examples`, `from_review` and `mistakes` go by each row's state. Give `state` too.")
    job = _with_gold(job, from_review)
    other = None if against is None else LabeledTable(job, against, name="The table in `against`", foreign=True)
    return _results(LabeledTable(job, table, name="The table"), other, has_state=has_state, **options)


def evaluate_job(job: Job, *, sample: bool = False, findings: Findings) -> dict[str, Evaluation]:
    """By question, for a page. If there is anything to measure, the same pass fills `findings`."""
    output = LabeledOutput(job, sample=sample)
    return score_table(output, _scoring(job), with_text=findings.with_text, findings=findings)


def _with_gold(job: Job, from_review: bool) -> Job:
    if from_review and not job.corrections:
        raise JobError("The job names no review sheet to take gold from. Set `corrections`.")
    return job.model_copy(update={"gold": {}}) if from_review else job


def _scoring(
    job: Job, against: LabeledTable | None = None, target_accuracy: float | None = None, list_moved: int = 0
) -> Scoring:
    require_extra("report", "scipy")
    if target_accuracy is not None and not 0 < target_accuracy < 1:
        raise JobError(f"The target accuracy is a share above 0 and below 1, such as 0.95, not {target_accuracy:g}.")
    places = map(location_of, job.corrections)
    has_all_gold = job.gold.keys() == job.questions.keys()  # then a sheet that is still to be written is no loss
    return Scoring(
        corrections=Corrections(job, [read_sheet(job, place) for place in places if not has_all_gold or exists(place)]),
        examples=example_rows(job),
        target_accuracy=target_accuracy,
        against=against,
        list_moved=max(list_moved, 0),
    )


def _results(
    table: LabeledTable,
    against: LabeledTable | None,
    *,
    has_state: bool,
    target_accuracy: float | None = None,
    list_moved: int = 100,
    mistakes: StrPath | None = None,
) -> Results:
    scoring = _scoring(table.job, against, target_accuracy, list_moved)
    if mistakes is None:
        found = _checked(_with_text_if_possible(table, scoring, has_state))
    else:
        with MistakesFile(table, locate(mistakes, Path.cwd())) as file:
            found = _checked(score_table(table, scoring, with_text=True, mistakes_file=file))
            if not any(each.gold for each in found.values()):
                raise JobError("Without gold there are no mistakes to write. Set `gold`, or leave out --mistakes.")
            file.save()
    results: Results = msgspec.to_builtins(found)
    return results


def _with_text_if_possible(table: LabeledTable, scoring: Scoring, has_state: bool) -> dict[str, Evaluation]:
    """The figures do not need the rows' text, so an input that has moved on does not stop them."""
    if has_state:
        with suppress(InputMovedOn):
            return score_table(table, scoring, with_text=True)
    return score_table(table, scoring, with_text=False)


def _checked(found: Mapping[str, Evaluation]) -> Mapping[str, Evaluation]:
    if not found:
        raise JobError(
            "There is no gold to compare with. Set `gold` to the input's columns of true labels, "
            "or fill in the random rows of a review sheet and set `corrections`."
        )
    return found
