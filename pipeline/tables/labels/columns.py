"""The columns that a job adds: their names and types, and how answers become them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pipeline.errors import JobError
from pipeline.job.schema import Job
from pipeline.questions import Question
from pipeline.questions.base import Column, Flags, Holds, Numbers, answered
from pipeline.tables.labels.cells import from_arrow, to_arrow

_USAGE_COLUMNS = {
    "status": pa.string(),
    "error": pa.string(),
    "model": pa.string(),
    "request_id": pa.string(),
    "input_tokens": pa.int64(),
    "output_tokens": pa.int64(),
    "cost_usd": pa.float64(),
    "saved_usd": pa.float64(),
}


USAGE_NAMES = (*_USAGE_COLUMNS, "packing", "truncated")


class Corrected(NamedTuple):
    """What reviewers said of one question, for each row."""

    indexes: Numbers
    """Rows by the question's parts: the index of the label that they gave, or NaN."""
    is_disputed: Flags


def usage_column(job: Job, name: str) -> str:
    """The job's name for a column such as "status"."""
    return job.output.prefix + name


def usage_schema(job: Job) -> pa.Schema:
    """The columns that say how each row was answered."""
    kinds = dict(_USAGE_COLUMNS)
    if job.packing.layout != "none":
        kinds["packing"] = pa.string()
    if job.max_state_chars:
        kinds["truncated"] = pa.bool_()
    return pa.schema([(usage_column(job, name), kind) for name, kind in kinds.items()])


def question_schema(job: Job, name: str) -> pa.Schema:
    columns = answer_columns(job, name, np.empty((0, job.questions[name].width)))
    return pa.schema([(column, values.type) for column, values in columns])


def label_schema(job: Job) -> pa.Schema:
    """The same whatever the answers are. Raises JobError if two of the columns, or of the parts, would share a name."""
    usage = usage_schema(job)
    makers = {f"the column {column!r}": "the run itself" for column in usage.names}
    fields = []
    for name, question in job.questions.items():
        schema = question_schema(job, name)
        columns = [f"the column {column!r}" for column in schema.names]
        for made in [*columns, *(f"the question {part!r}" for part in question.parts(name))]:
            if made in makers:
                raise JobError(f"`questions.{name}` makes {made}, and so does {makers[made]}. Rename the question.")
            makers[made] = f"`questions.{name}`"
        fields += list(schema)
    return pa.schema([*fields, *usage])


def answer_columns(
    job: Job, name: str, numbers: Numbers, corrected: Corrected | None = None, applies: Flags | None = None
) -> Iterator[tuple[str, pa.Array]]:
    """One question's columns, by name. All are null in the rows to which it does not apply."""
    question = job.questions[name]
    labels = question.labels
    for ending, column in _columns(job, question, numbers, corrected).items():
        if applies is not None:
            values = column.values.astype(np.float64)
            values[~applies] = np.nan
            column = Column(column.holds, values)
        yield name + ending, to_arrow(column, labels)


def _columns(job: Job, question: Question, numbers: Numbers, corrected: Corrected | None) -> dict[str, Column]:
    indexes = question.part_indexes(numbers)
    is_corrected = is_disputed = np.zeros(len(numbers), bool)
    answers = uncorrected = question.answer_columns(numbers, indexes, is_corrected)
    if corrected is not None:
        is_corrected = np.asarray(~np.isnan(corrected.indexes).all(axis=1))
        is_disputed = corrected.is_disputed
        answers = question.answer_columns(numbers, _overridden(indexes, corrected), is_corrected)
    columns = answers | question.name_columns(answers) | question.certainty_columns(numbers)
    if job.output.probabilities and (endings := question.probability_endings):
        for ending, probability in zip(endings, answered(numbers[:, -len(endings) :]).T, strict=True):
            columns[ending] = Column(Holds.NUMBER, probability)
    if question.review_below is not None:
        is_sure = question.chosen_probability(numbers, indexes) >= question.review_below
        needs_review = np.where(np.isnan(indexes).any(axis=1), np.nan, ~is_sure)
        columns["_needs_review"] = Column(Holds.FLAG, np.where(is_corrected, 0.0, needs_review))
    if job.corrections:
        columns["_corrected"] = Column(Holds.FLAG, is_corrected.astype(np.float64))
        if len(job.corrections) > 1:
            columns["_disputed"] = Column(Holds.FLAG, is_disputed.astype(np.float64))
        columns |= {f"_uncorrected{ending}": column for ending, column in uncorrected.items()}
    return columns


def _overridden(indexes: Numbers, corrected: Corrected | None) -> Numbers:
    return indexes if corrected is None else np.where(np.isnan(corrected.indexes), indexes, corrected.indexes)


def has_label(
    question: Question, index: int | Sequence[int], numbers: Numbers, corrected: Corrected | None
) -> tuple[Flags, Flags]:
    """Which rows have this label, or one of these, after corrections and thresholds; and for which that is known."""
    wanted = [index] if isinstance(index, int) else list(index)
    flags = question.label_flags(_overridden(question.part_indexes(numbers), corrected), wanted)
    matches = (flags == 1).any(axis=1)
    return matches, matches | ~np.isnan(flags).any(axis=1)


def count_labels(job: Job, name: str, labels: pa.RecordBatch) -> dict[str, int]:
    """How many rows of finished columns have each of the question's labels, corrections included."""
    question = job.questions[name]
    names = question.labels
    indexes = question.read_indexes(lambda ending, holds: from_arrow(labels[name + ending], holds, names))
    return dict(zip(names, question.count_labels(indexes).tolist(), strict=True))
