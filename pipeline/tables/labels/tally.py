"""Counts of labeled rows, which add up over batches and files."""

from collections.abc import Iterable

import pyarrow as pa
from msgspec import Struct

from pipeline.job.schema import Job
from pipeline.tables.labels.columns import count_labels, usage_column

_COUNTS = ("rows", "ok", "empty", "failed", "pending", "skipped", "truncated")
_FINAL_FAILURES = {"too_long", "refused"}


class Tally(Struct, omit_defaults=True):
    """Its fields have the names and meanings of the summary's."""

    rows: int = 0
    ok: int = 0
    empty: int = 0
    failed: int = 0
    pending: int = 0
    skipped: int = 0
    truncated: int = 0
    corrected: int | None = None
    distributions: dict[str, dict[str, int]] = {}
    answered: dict[str, int] = {}
    """By question: the rows that have an answer. The counts of tags do not add up to that."""
    models: dict[str, int] = {}
    failures: dict[str, int] = {}
    first_errors: dict[str, str] = {}

    @property
    def is_worth_retrying(self) -> bool:
        return bool(self.pending or self.failures.keys() - _FINAL_FAILURES)

    def add(self, other: Tally) -> None:
        for name in _COUNTS:
            setattr(self, name, getattr(self, name) + getattr(other, name))
        if other.corrected is not None:
            self.corrected = (self.corrected or 0) + other.corrected
        for question, counts in other.distributions.items():
            _add_counts(self.distributions.setdefault(question, {}), counts.items())
        _add_counts(self.answered, other.answered.items())
        _add_counts(self.models, other.models.items())
        _add_counts(self.failures, other.failures.items())
        for code, error in other.first_errors.items():
            self.first_errors.setdefault(code, error)


def total(tallies: Iterable[Tally]) -> Tally:
    summed = Tally()
    for tally in tallies:
        summed.add(tally)
    return summed


def tally_of(job: Job, labels: pa.RecordBatch) -> Tally:
    tally = Tally(rows=labels.num_rows)
    for status, count in _counted(labels[usage_column(job, "status")]):
        setattr(tally, status, count)
    for models, count in _counted(labels[usage_column(job, "model")]):
        _add_counts(tally.models, ((model, count) for model in models.split(",")))
    for error, count in _counted(labels[usage_column(job, "error")]):
        code = error.partition(":")[0]
        _add_counts(tally.failures, [(code, count)])
        tally.first_errors.setdefault(code, error)
    if job.max_state_chars:
        tally.truncated = labels[usage_column(job, "truncated")].true_count
    if job.corrections:
        tally.corrected = sum(labels[f"{name}_corrected"].true_count for name in job.questions)
    tally.distributions = {name: count_labels(job, name, labels) for name in job.questions}
    tally.answered = {name: labels.num_rows - labels[name].null_count for name in job.questions}
    return tally


def _counted(column: pa.Array) -> list[tuple[str, int]]:
    values, counts = column.value_counts().flatten()
    return [pair for pair in zip(values.to_pylist(), counts.to_pylist(), strict=True) if pair[0] is not None]


def _add_counts(counts: dict[str, int], more: Iterable[tuple[str, int]]) -> None:
    for key, count in more:
        counts[key] = counts.get(key, 0) + count
