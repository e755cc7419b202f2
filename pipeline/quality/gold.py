"""Where each question's true labels come from: a column of the input, or the random rows of the review sheets."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pipeline.errors import JobError
from pipeline.job.schema import Job
from pipeline.quality.answers import Answers
from pipeline.quality.labeled import Batch, LabeledTable
from pipeline.questions.base import Flags, Numbers
from pipeline.questions.score import nearest_level
from pipeline.tables.labels.corrections import Corrections, label_matrix
from pipeline.tables.labels.examples import read_examples
from pipeline.tables.labels.gold import GoldColumn
from pipeline.tables.labels.sheets import UNSAID
from pipeline.tables.names import find_column


@dataclass(frozen=True)
class Judged:
    """One question's rows of a batch that have both an answer and gold."""

    answers: Answers
    rows: NDArray[np.intp]
    """Into the batch. The other arrays have one entry for each of these."""
    ratings: Numbers
    """Gold as indexes, with a fraction for a mean rating."""

    @cached_property
    def gold(self) -> Numbers:
        return nearest_level(self.ratings)

    @cached_property
    def given(self) -> Numbers:
        return np.asarray(self.answers.indexes[self.rows])

    @cached_property
    def numbers(self) -> Numbers:
        return np.asarray(self.answers.numbers[self.rows])

    @cached_property
    def is_right(self) -> Flags:
        return np.asarray((self.gold == self.given).all(axis=1))

    @cached_property
    def gold_probability(self) -> Numbers:
        return self.answers.question.chosen_probability(self.numbers, self.gold)

    @cached_property
    def belief(self) -> Numbers:
        """For ranking mistakes: `gold_probability`, or without one, how little sure the model was of its own answer."""
        doubt = 1 - np.nan_to_num(self.answers.certainty[self.rows])
        return np.where(np.isnan(self.gold_probability), doubt, self.gold_probability)

    def gold_label(self, place: int) -> str:
        return self.answers.question.spell(self.gold[place])


def judge(answers: Answers, ratings: Numbers, is_counted: Flags | bool = True) -> Judged:
    rows = np.flatnonzero(is_counted & answers.is_answered & ~np.isnan(ratings).any(axis=1))
    return Judged(answers, rows, ratings[rows])


class GoldSource(ABC):
    name: str
    """Where the gold comes from, in words."""
    columns: Sequence[str] = ()
    """The input's columns that it reads."""
    must_be_whole = False
    """Whether rows that were left blank would bias the figures."""
    deleted = 0
    """How many rows were taken out of it, which may have been the right ones."""
    unreviewed_parts: Sequence[int] = ()
    """The tags that some of its rows were reviewed without."""
    disputed: frozenset[bytes] = frozenset()
    """The hashes of its states on which reviewers disagree."""

    @abstractmethod
    def read(self, batch: Batch, digests: Sequence[bytes]) -> tuple[Numbers, Flags]:
        """Each row's gold as indexes, and which rows should have some."""

    @abstractmethod
    def finish(self) -> dict[str, str]:
        """The label that each cell was taken for. Raises JobError if some were no labels."""


class ColumnGold(GoldSource):
    def __init__(self, table: LabeledTable, name: str) -> None:
        schema, self.name = _find_gold(table, name)
        self.columns = [self.name]
        self._column = GoldColumn(name, table.questions[name], table.job.gold[name], schema)
        self._column.survey(table.cells(self.name))

    def read(self, batch: Batch, digests: Sequence[bytes]) -> tuple[Numbers, Flags]:
        return self._column.read(batch.column(self.name)), np.ones(len(batch), bool)

    def finish(self) -> dict[str, str]:
        self._column.check()
        return self._column.mapping


def _find_gold(table: LabeledTable, name: str) -> tuple[pa.Schema, str]:
    column, key = table.job.gold[name].column, f"gold.{name}"
    schema = table.input_schema(column, key)
    return schema, find_column(schema, column, key)


class SampleGold(GoldSource):
    """The random rows of each sheet in which someone began on them. A state counts once, however many rows have it."""

    name = "the review sheet's random sample"
    must_be_whole = True

    def __init__(self, corrections: Corrections, name: str, parts: int) -> None:
        self._labels, self._parts = corrections.labels[name], parts
        self.unseen: set[bytes] = set()
        for sheet in corrections.sheets:
            if any(row.is_random and name in row.labels for row in sheet.rows):
                self.unseen.update(row.digest for row in sheet.rows if row.is_random)
                self.deleted = max(self.deleted, sheet.deleted_random_rows)
        labels = [self._labels[digest] for digest in self.unseen & self._labels.keys()]
        self.unreviewed_parts = [part for part in range(parts) if any(label[part] == UNSAID for label in labels)]
        self.disputed = frozenset(self.unseen & corrections.disputes[name].keys())

    def read(self, batch: Batch, digests: Sequence[bytes]) -> tuple[Numbers, Flags]:
        is_sampled = np.zeros(len(batch), bool)
        for row, digest in enumerate(digests):
            if digest in self.unseen:
                self.unseen.remove(digest)
                is_sampled[row] = True
        return label_matrix(self._labels, digests, self._parts), is_sampled

    def finish(self) -> dict[str, str]:
        return {}


def gold_sources(table: LabeledTable, corrections: Corrections) -> dict[str, GoldSource]:
    """For each question with a gold column, or else with labels in the sheets' random sample."""
    sources: dict[str, GoldSource] = {}
    missing: list[JobError] = []
    for name, question in table.questions.items():
        if name in table.job.gold:
            try:
                _find_gold(table, name)
            except JobError as error:
                missing.append(error)
            else:
                sources[name] = ColumnGold(table, name)
        if name not in sources and (sample := SampleGold(corrections, name, question.part_count)).unseen:
            sources[name] = sample
    # With `examples`, `gold` may name columns that only the examples have.
    if missing and not (sources and table.job.examples):
        raise missing[0]
    return sources


def example_rows(job: Job) -> Mapping[str, frozenset[bytes]]:
    """By question, the hashes of the states that the model learned from. Only the local one learns."""
    return read_examples(job).rows if job.examples and job.provider.name == "local" else {}
