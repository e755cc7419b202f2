"""The columns that a job adds: their names and types, and how answers become them."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pipeline.errors import JobError
from pipeline.job.schema import Job
from pipeline.questions import Boolean, Choice, Question
from pipeline.tables import arrays
from pipeline.tables.arrays import nullable

Numbers = NDArray[np.float64]

RUN_COLUMNS = {
    "jev_status": pa.string(),
    "jev_error": pa.string(),
    "jev_model": pa.string(),
    "jev_request_id": pa.string(),
    "jev_input_tokens": pa.int64(),
    "jev_output_tokens": pa.int64(),
    "jev_cost_usd": pa.float64(),
    "jev_saved_usd": pa.float64(),
    "jev_packing": pa.string(),
}


def label_schema(job: Job) -> pa.Schema:
    """The same whatever the answers are. Raises JobError if two of the columns would share a name."""
    own = {name: kind for name, kind in RUN_COLUMNS.items() if name != "jev_packing" or job.packing.layout != "none"}
    makers = dict.fromkeys(own, "the run itself")
    fields = []
    for name, question in job.questions.items():
        for column, values in answer_columns(job, name, np.empty((0, question.width)), np.empty(0)):
            if column in makers:
                raise JobError(
                    f"`questions.{name}` makes the column {column!r}, and so does {makers[column]}. "
                    "Rename the question."
                )
            makers[column] = f"`questions.{name}`"
            fields.append((column, values.type))
    return pa.schema([*fields, *own.items()])


def nearest_level(scores: Numbers) -> Numbers:
    """Halves round up, for an answer and its gold alike."""
    return np.floor(scores + 0.5)


def label_indexes(question: Question, numbers: Numbers) -> Numbers:
    """Each answer as an index into `question.labels`; NaN for no answer. A bare score gives its nearest level."""
    first = numbers[:, 0]
    if isinstance(question, Boolean):
        index = (first >= question.threshold).astype(float)
    elif isinstance(question, Choice):
        index = first
    else:
        index = np.where(np.isnan(numbers[:, 2]), nearest_level(first), numbers[:, 2:].argmax(axis=1))
    return np.where(first >= 0, index, np.nan)


def answer_columns(job: Job, name: str, numbers: Numbers, corrected: Numbers | None) -> Iterator[tuple[str, pa.Array]]:
    """One question's columns. `corrected` holds a person's label indexes, NaN where there is none."""
    question = job.questions[name]
    index = label_indexes(question, numbers)
    first = np.where(np.isnan(index), np.nan, numbers[:, 0])
    level = index if isinstance(question, Boolean) else np.where(np.isnan(numbers[:, 2]), np.nan, index)
    answers = own = _answers(question, index, first, level)
    is_corrected = np.zeros(len(index), bool)
    if job.corrections and corrected is not None:
        is_corrected = ~np.isnan(corrected)
        answers = _answers(question, *(np.where(is_corrected, corrected, each) for each in (index, first, level)))
    yield from ((name + ending, values) for ending, values in answers.items())
    if isinstance(question, Boolean):
        yield f"{name}_probability", nullable(first)
    else:
        yield f"{name}_confidence", nullable(numbers[:, 1])
        if job.output.probabilities:
            yield from zip(probability_columns(name, question), map(nullable, numbers[:, 2:].T), strict=True)
    if question.review_below is not None:
        sureness = chosen_probability(question, numbers, index)
        needs_review = np.where(np.isnan(index), np.nan, ~(sureness >= question.review_below))
        yield f"{name}_needs_review", nullable(np.where(is_corrected, 0, needs_review), np.bool_)
    if job.corrections:
        yield f"{name}_corrected", arrays.numbers(is_corrected)
        yield from ((f"{name}_uncorrected{ending}", values) for ending, values in own.items())


def probability_columns(name: str, question: Question) -> list[str]:
    keys = question.labels if isinstance(question, Choice) else range(len(question.labels))
    return [] if isinstance(question, Boolean) else [f"{name}_p_{key}" for key in keys]


def _answers(question: Question, index: Numbers, first: Numbers, level: Numbers) -> Mapping[str, pa.Array]:
    """The columns that a correction overrides, by the ending of their names."""
    if isinstance(question, Boolean):
        return {"": nullable(index, np.bool_)}
    if isinstance(question, Choice):
        return {"": pa.DictionaryArray.from_arrays(nullable(index, np.int16), arrays.strings(question.labels))}
    return {"": nullable(first), "_level": nullable(level, np.int64)}


def chosen_probability(question: Question, numbers: Numbers, index: Numbers) -> Numbers:
    if isinstance(question, Boolean):
        return np.where(index == 1, numbers[:, 0], np.round(1 - numbers[:, 0], 12))  # 1 - 0.9 falls short of 0.1
    return np.take_along_axis(numbers, 2 + np.nan_to_num(index).astype(int)[:, None], axis=1).ravel()
