"""The rows whose true label is known, from the job's gold columns or a review sheet's random sample."""

from array import array
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pipeline.errors import JobError, printable, suggest
from pipeline.job.gold import gold_columns
from pipeline.quality.findings import Findings
from pipeline.quality.output_reader import Answers, Batch, LabeledOutput
from pipeline.quality.thresholds import CUTS, steps
from pipeline.questions import Boolean, Question
from pipeline.questions.score import Numbers, nearest_level
from pipeline.store.answers import digest_state
from pipeline.tables.labels.parsing import LabelReader
from pipeline.tables.labels.sheets import Reviewed

_UNKNOWN_SHOWN = 20


class Judged(NamedTuple):
    """One question's rows that have both an answer and gold, as columns."""

    row: NDArray[np.int64]
    rating: Numbers
    """The gold label's index, with a fraction for a mean rating."""
    gold: NDArray[np.uint8]
    answer: NDArray[np.uint8]
    value: Numbers
    probability: Numbers


class Tally:
    """Gathers one question's judged rows, and counts the rest."""

    def __init__(self, question: Question, source: str) -> None:
        self.question, self.source = question, source
        self.blank = self.unanswered = 0
        self.answers_by_step = np.zeros(len(CUTS), np.int64)
        """Of all answered rows, with gold or without."""
        self._squared_error, self._rows_with_probabilities = 0.0, 0
        # Arrays that grow in place: joining a list of pieces would need twice the memory.
        self._columns = [array(kind) for kind in "qdBBdd"]

    def add(self, start: int, answers: Answers, ratings: Numbers, counted: NDArray[np.bool_] | bool = True) -> None:
        """`counted` marks the rows that should have gold."""
        is_answered, is_blank = answers.index >= 0, np.isnan(ratings)
        self.blank += int((counted & is_blank & is_answered).sum())
        self.unanswered += int((counted & ~is_answered).sum())
        self.answers_by_step += np.bincount(steps(answers.probability[is_answered]), minlength=len(CUTS))
        rows = np.flatnonzero(is_answered & ~is_blank)
        gold = nearest_level(ratings[rows]).astype(np.uint8)
        misses = answers.probabilities[rows]
        misses[np.arange(len(rows)), gold] -= 1
        squared = (misses**2).sum(axis=1)
        self._squared_error += float(np.nansum(squared))
        self._rows_with_probabilities += int(np.isfinite(squared).sum())
        own = answers.index[rows], answers.value[rows], answers.probability[rows]
        for column, values in zip(self._columns, (start + rows, ratings[rows], gold, *own), strict=True):
            column.frombytes(np.asarray(values, column.typecode).tobytes())

    @property
    def brier(self) -> float | None:
        """By custom, a yes/no question counts its miss on one side only."""
        count = self._rows_with_probabilities * (2 if isinstance(self.question, Boolean) else 1)
        return self._squared_error / count if count else None

    def judged(self) -> Judged:
        return Judged(*map(np.asarray, self._columns))


class _GoldColumn:
    def __init__(self, question: Question) -> None:
        self._question, self._reader = question, LabelReader(question)
        self._unknown: Counter[str] = Counter()
        self._first_unknown = 0

    def ratings(self, start: int, texts: pa.Array) -> Numbers:
        coded = texts.dictionary_encode()
        spellings, codes = coded.dictionary.to_pylist(), coded.indices.to_numpy()
        ratings = [self._reader.read(text[:1000]) for text in spellings]
        if unknown := [code for code, rating in enumerate(ratings) if rating is None]:
            self._first_unknown = self._first_unknown or start + int((codes == unknown[0]).argmax()) + 1
            counts = np.bincount(codes)
            self._unknown.update({spellings[code]: int(counts[code]) for code in unknown})
        return np.take(np.array(ratings, np.float64), np.asarray(codes, np.int64))

    def check(self, name: str, column: str, *, is_last: bool) -> None:
        """Waits for the last row, so as to list every wrong value, unless there are too many."""
        if len(self._unknown) > (0 if is_last else _UNKNOWN_SHOWN):
            shown = self._unknown.most_common(_UNKNOWN_SHOWN)
            values = ", ".join(f"{printable(text, 40)!r} ({count:,})" for text, count in shown)
            raise JobError(
                f"`gold.{name}`: the column {column!r} holds values that are not labels, first in row "
                f"{self._first_unknown:,}: {values}{', …' * (len(self._unknown) > len(shown))}. Mend or blank them, "
                f"and run the job again. {suggest('', self._question.labels)}"
            )


def tally_gold(
    output: LabeledOutput, reviewed: Iterable[Reviewed], findings: Findings | None = None
) -> dict[str, Tally]:
    """For each question with a gold column, or else with labels in the sheet's random sample."""
    job = output.job
    sample: dict[bytes, Mapping[str, int]] = {}
    for row in (row for row in reviewed if row.is_random):
        sample[row.digest] = {**sample.get(row.digest, {}), **{name: label[0] for name, label in row.labels.items()}}
    from_sheet = {name for labels in sample.values() for name in labels} - job.gold.keys()
    columns = {name: _GoldColumn(job.questions[name]) for name in job.gold}
    tallies = {
        name: Tally(question, gold_columns(job.gold)[name] if name in job.gold else "the review sheet's random sample")
        for name, question in job.questions.items()
        if name in columns or name in from_sheet
    }
    states = bool(from_sheet or (findings and findings.with_text))
    for batch in output.batches(states=states, exact=bool(from_sheet), gold=True) if tallies else ():
        if findings:
            findings.add(batch)
        for name, column in columns.items():
            tallies[name].add(batch.start, batch.answers[name], column.ratings(batch.start, batch.gold[name]))
            column.check(name, gold_columns(job.gold)[name], is_last=False)
        found = _take_sampled(output, batch, sample) if from_sheet else {}
        for name in from_sheet:
            ratings, counted = np.full(len(batch), np.nan), np.zeros(len(batch), bool)
            ratings[list(found)], counted[list(found)] = [labels.get(name, np.nan) for labels in found.values()], True
            tallies[name].add(batch.start, batch.answers[name], ratings, counted)
    for name, column in columns.items():
        column.check(name, gold_columns(job.gold)[name], is_last=True)
    pa.default_memory_pool().release_unused()  # the metrics come next, and numpy cannot reuse what Arrow holds
    return tallies


def _take_sampled(
    output: LabeledOutput, batch: Batch, sample: dict[bytes, Mapping[str, int]]
) -> dict[int, Mapping[str, int]]:
    """Labels by row. Each is taken out of `sample`: a person judged it once, however many rows share its state."""
    states = enumerate(output.states(batch) if sample else ())
    return {row: sample.pop(digest) for row, state in states if state and (digest := digest_state(state)) in sample}
