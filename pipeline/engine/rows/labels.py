"""A finished batch as the columns that the output gets."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from enum import IntEnum
from itertools import compress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pipeline.engine.calls.forms import Forms
from pipeline.engine.rows.answers import NONE, RunNumbers
from pipeline.engine.rows.batch import EMPTY_SLOT
from pipeline.engine.rows.follow_ups import FollowUps, Reach
from pipeline.engine.rows.lookup import OpenBatch
from pipeline.job.schema import Job
from pipeline.questions import REFUSED, Flags, Numbers
from pipeline.store import Form
from pipeline.tables import arrays
from pipeline.tables.labels.columns import answer_columns, usage_column


class Status(IntEnum):
    OK = 0
    EMPTY = 1
    FAILED = 2
    PENDING = 3
    SKIPPED = 4


class Outcomes(NamedTuple):
    """By row."""

    reaches: Mapping[str, Reach]
    is_needed: Flags
    """And by question that is sent."""
    is_refused: Flags
    """Likewise."""
    statuses: NDArray[np.int64]


class Labeled(NamedTuple):
    columns: pa.RecordBatch
    is_new: Flags
    """Rows that were answered, or first failed, after the job last published."""
    reused_rows: int
    reused_usd: Mapping[tuple[str, str], float]
    """By model and question: what the reused answers had cost. NaN where that is unknown."""


class Labeler:
    def __init__(self, job: Job, schema: pa.Schema, forms: Forms, follow_ups: FollowUps, runs: RunNumbers) -> None:
        self._job, self._schema, self._forms, self._follow_ups, self._runs = job, schema, forms, follow_ups, runs
        self._first_columns = [columns.start for columns in forms.columns(forms.names)]
        self._status_names = arrays.strings([status.name.lower() for status in Status])

    def outcomes(self, opened: OpenBatch) -> Outcomes:
        answers, slots = opened.answers, opened.batch.slots
        reaches = opened.reaches(is_final=True)
        is_needed = self._follow_ups.sent_for(opened.wanted(reaches), len(slots))
        is_refused = is_needed & (answers.numbers[:, self._first_columns] == REFUSED)[slots]
        lacks_answer = (is_needed & ~answers.is_present[slots]).any(axis=1)
        has_error = np.isin(slots, list(answers.errors))
        rules = [
            (slots == EMPTY_SLOT, Status.EMPTY),
            (lacks_answer & has_error, Status.FAILED),
            (lacks_answer, Status.PENDING),
            (is_refused.any(axis=1), Status.FAILED),
            (~np.any([reach.applies for reach in reaches.values()], axis=0), Status.SKIPPED),
        ]
        statuses = np.select([rows for rows, _ in rules], [status for _, status in rules], Status.OK)
        return Outcomes(reaches, is_needed, is_refused, statuses)

    def usage_by_row(self, opened: OpenBatch, outcomes: Outcomes, by_slot: Numbers) -> Numbers:
        """A state's bill goes to the first of its rows that asks anything, or failing that to its first."""
        slots = opened.batch.slots
        payers = np.zeros(len(by_slot), np.intp)
        for candidates in (np.arange(len(slots)), np.flatnonzero(outcomes.is_needed.any(axis=1))):
            first_slots, first = np.unique(slots[candidates], return_index=True)
            payers[first_slots] = candidates[first]
        usage = np.zeros((len(slots), by_slot.shape[1]))
        usage[payers[:-1]] = by_slot[:-1]
        return usage

    def label(self, opened: OpenBatch, outcomes: Outcomes, usage: Numbers) -> Labeled:
        """`usage` has each row's input tokens, output tokens and dollars."""
        job, answers, slots = self._job, opened.answers, opened.batch.slots
        numbers = answers.numbers[slots]
        columns: dict[str, pa.Array] = {}
        for name, question in job.questions.items():
            applies = outcomes.reaches[name].applies if question.when else None
            own = self._follow_ups.numbers_of(name, numbers)
            columns.update(answer_columns(job, name, own, opened.corrected.get(name), applies))

        form_of = np.where(outcomes.is_needed, answers.form_of[slots], NONE)
        runs = np.where(outcomes.is_needed, answers.run[slots], 0)
        has_paid = (usage != 0).any(axis=1)
        is_reused = (form_of != NONE) & ~((runs == self._runs.this) & has_paid[:, None])
        reused_usd = np.where(is_reused, answers.cost_usd[slots], 0)
        about_the_run = {
            "status": self._status_names.take(arrays.numbers(outcomes.statuses)),
            "error": self._errors(opened, outcomes),
            "model": _joined([form.model for form in answers.forms], form_of),
            "request_id": _joined(answers.request_ids, np.where(outcomes.is_needed, answers.request_of[slots], NONE)),
            "input_tokens": arrays.nullable(usage[:, 0], np.int64),
            "output_tokens": arrays.nullable(usage[:, 1], np.int64),
            "cost_usd": arrays.nullable(usage[:, 2]),
            "saved_usd": arrays.nullable(reused_usd.sum(axis=1)),
            "truncated": arrays.numbers(opened.batch.is_truncated),
        }
        if job.packing.layout != "none":
            about_the_run["packing"] = _layouts(answers.forms, form_of)
        columns |= {usage_column(job, name): column for name, column in about_the_run.items()}

        needs_no_call = outcomes.is_needed.any(axis=1) & (is_reused == outcomes.is_needed).all(axis=1)
        return Labeled(
            pa.record_batch([columns[name] for name in self._schema.names], self._schema),
            (runs > self._runs.last_published).any(axis=1) | self._fails_newly(opened, outcomes),
            int(np.count_nonzero(needs_no_call)),
            self._by_model_and_question(opened, form_of, reused_usd),
        )

    def _errors(self, opened: OpenBatch, outcomes: Outcomes) -> pa.Array:
        texts: dict[str | None, int] = {None: 0}
        text_of = np.zeros(len(outcomes.statuses), np.int64)
        for row in np.flatnonzero(outcomes.statuses == Status.FAILED).tolist():
            if error := opened.answers.errors.get(int(opened.batch.slots[row])):
                text = str(error)
            else:
                names = ", ".join(compress(self._forms.names, outcomes.is_refused[row]))
                text = f"refused: the model declined to answer {names}"
            text_of[row] = texts.setdefault(text, len(texts))
        return arrays.strings(list(texts)).take(arrays.numbers(text_of))

    def _fails_newly(self, opened: OpenBatch, outcomes: Outcomes) -> Flags:
        past = opened.answers.past_failures
        old = [slot for slot, failure in past.items() if failure.first_run <= self._runs.last_published]
        new = list(opened.answers.errors.keys() - old)
        return np.asarray((outcomes.statuses == Status.FAILED) & np.isin(opened.batch.slots, new))

    def _by_model_and_question(
        self, opened: OpenBatch, form_of: NDArray[np.int32], usd: Numbers
    ) -> dict[tuple[str, str], float]:
        totals: defaultdict[tuple[str, str], float] = defaultdict(float)
        forms = opened.answers.forms
        for place, name in enumerate(self._forms.names):
            by_form = np.bincount(form_of[:, place] - NONE, usd[:, place], minlength=1 + len(forms))[1:]
            for form, total in zip(forms, by_form.tolist(), strict=True):
                totals[form.model, name] += total
        return totals


def _layouts(forms: Sequence[Form], form_of: NDArray[np.int32]) -> pa.Array:
    """For each row, how its answers were asked: the job's layout, `none`, or both in that order."""
    packed_layout = next((form.layout for form in forms if form.layout != "none"), "")
    is_packed = np.array([*(form.layout != "none" for form in forms), False])[form_of].any(axis=1)
    is_alone = np.array([*(form.layout == "none" for form in forms), False])[form_of].any(axis=1)
    texts = arrays.strings([f"{packed_layout},none", packed_layout, "none", None])
    return texts.take(arrays.numbers(np.select([is_packed & is_alone, is_packed, is_alone], [0, 1, 2], 3)))


def _joined(names: Sequence[str | None], indexes: NDArray[np.int32]) -> pa.Array:
    """For each row, the distinct names that its answers point to, joined by commas."""
    texts = [*names, None]
    chosen = indexes.max(axis=1).astype(np.int64)
    mixed = np.flatnonzero(((indexes != chosen[:, None]) & (indexes != NONE)).any(axis=1))
    joined = [
        ",".join(dict.fromkeys(filter(None, map(texts.__getitem__, each)))) or None for each in indexes[mixed].tolist()
    ]
    chosen[chosen == NONE] = len(names)
    chosen[mixed] = len(texts) + np.arange(len(mixed))
    return arrays.strings(texts + joined).take(arrays.numbers(chosen))
