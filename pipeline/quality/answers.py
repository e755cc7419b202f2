"""A table's label columns read back as the model's answers."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pipeline.errors import JobError, printable
from pipeline.questions import Question
from pipeline.questions.base import Flags, Holds, Numbers
from pipeline.tables.labels.cells import UnknownLabel, from_arrow

_UNCORRECTED = "_uncorrected"


@dataclass(frozen=True)
class Answers:
    """The model's own answers to one question, whatever a person corrected. NaN is a number that is not known."""

    question: Question
    numbers: Numbers
    indexes: Numbers
    corrected_indexes: Numbers
    """As the table shows them."""
    corrected: Flags
    disputed: Flags
    skipped: Flags
    """Where the question's `when` did not hold."""

    @cached_property
    def is_answered(self) -> Flags:
        return np.asarray(~np.isnan(self.indexes[:, 0]))

    @cached_property
    def probability(self) -> Numbers:
        """Of the chosen answer, as `review_below` sees it."""
        return self.question.chosen_probability(self.numbers, self.indexes)

    @cached_property
    def certainty(self) -> Numbers:
        """For ranking: `probability`, or the model's confidence where that is not known."""
        return np.where(np.isnan(self.probability), self.question.confidences(self.numbers), self.probability)

    def take(self, rows: NDArray[np.intp]) -> Answers:
        return Answers(
            self.question,
            self.numbers[rows],
            self.indexes[rows],
            self.corrected_indexes[rows],
            self.corrected[rows],
            self.disputed[rows],
            self.skipped[rows],
        )

    def label(self, row: int) -> str:
        return self.question.spell(self.indexes[row])

    def runner_up(self, row: int) -> str | None:
        return self.question.runner_up(self.numbers[row], self.indexes[row])


class AnswerReader:
    """Reads one question's columns out of those in `columns`. `stale` makes the error for a table that does not fit."""

    def __init__(
        self, name: str, question: Question, columns: Collection[str], stale: Callable[[str], JobError]
    ) -> None:
        self._name, self._question, self._stale = name, question, stale
        self._labels = question.labels
        numbers = np.empty((0, question.width))
        answers = question.answer_columns(numbers, question.part_indexes(numbers), np.empty(0, bool))
        self.needed = [name + ending for ending in answers | question.certainty_columns(numbers)]
        self.probability_columns = [name + ending for ending in question.probability_endings]
        optional = ["_corrected", "_disputed", *(_UNCORRECTED + ending for ending in answers)]
        unread = ["_needs_review", *question.name_columns(answers)]
        wanted = [*self.needed, *self.probability_columns, *(name + ending for ending in optional)]
        self.columns = {column for column in wanted if column in columns}
        """Those that it reads."""
        self.possible_columns = {*wanted, *(name + ending for ending in unread)}

    def read(self, rows: pa.RecordBatch, is_whole: Flags) -> Answers:
        """`is_whole` marks the rows that got every answer that applies to them."""
        question = self._question

        def shown(ending: str, holds: Holds) -> Numbers:
            return self._values(rows, ending, holds)

        def uncorrected(ending: str, holds: Holds) -> Numbers:
            values = shown(ending, holds).copy()
            if corrected.any():
                values[corrected] = shown(_UNCORRECTED + ending, holds)[corrected]
            return values

        corrected, disputed = (shown(ending, Holds.FLAG) == 1 for ending in ("_corrected", "_disputed"))
        corrected_indexes = question.read_indexes(shown)
        indexes = question.read_indexes(uncorrected) if corrected.any() else corrected_indexes
        if (indexes >= max(len(self._labels), 2)).any():
            raise self._stale(f"{printable(self._name)!r} has more levels")
        skipped = np.isnan(indexes[:, 0]) & is_whole if question.when else np.zeros(len(rows), bool)
        numbers = question.read_numbers(uncorrected, shown)
        return Answers(question, numbers, indexes, corrected_indexes, corrected, disputed, skipped)

    def check_thresholds(self, answers: Answers) -> None:
        if self._question.thresholds:
            # NaN, for a probability that was not written, is unequal to nothing here.
            gaps = np.abs(self._question.part_indexes(answers.numbers) - answers.indexes)
            if (gaps > 0).any():
                raise self._stale(f"{printable(self._name)!r} was answered with another `threshold`")

    def _values(self, rows: pa.RecordBatch, ending: str, holds: Holds) -> Numbers:
        name = printable(self._name)
        if self._name + ending not in self.columns:
            return np.full((len(rows), len(self._labels)) if holds is Holds.LABELS else len(rows), np.nan)
        try:
            return from_arrow(rows[self._name + ending], holds, self._labels)
        except UnknownLabel as label:
            raise self._stale(f"{name!r} holds {printable(str(label), 60)!r}, which is not an option") from None
        except ValueError:
            raise self._stale(f"{name!r} does not hold the answers of a {self._question.type}") from None
