"""A question's `when`: the earlier answers and the input cells for which it is asked."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pipeline.errors import JobError, printable, suggest
from pipeline.job.schema import Job
from pipeline.questions import Question
from pipeline.tables.labels.cells import coded, is_text
from pipeline.tables.labels.gold import class_names
from pipeline.tables.labels.parsing import LabelReader, as_amount, as_truth, folded
from pipeline.tables.names import find_column, loose
from pipeline.tables.values import as_text, plain

_SPELLINGS_KEPT = 4096
_LONGEST_CELL = 1000
_TRUTH_WORDS = {"true", "false", "yes", "no"}


class Conditions:
    """Every `when` of a job, checked against its input. Raises JobError for one that no row could meet."""

    def __init__(self, job: Job, source_schema: pa.Schema) -> None:
        self._earlier: dict[str, dict[str, list[int]]] = {name: {} for name in job.questions}
        self._cells: dict[str, list[_CellTest]] = {name: [] for name in job.questions}
        for name, question in job.questions.items():
            for subject, given in question.when.items():
                key = f"questions.{name}.when.{subject}"
                values = [as_text(value) for value in (given if isinstance(given, list) else [given])]
                if subject in job.questions:
                    indexes = {_label_index(job.questions[subject], value, key) for value in values}
                    self._earlier[name][subject] = sorted(indexes)
                else:
                    field = _find_field(job, source_schema, subject, key)
                    cells = _class_numbers(values, class_names(source_schema, field.name))
                    self._cells[name].append(_CellTest(field, cells, key))

    def earlier(self, name: str) -> dict[str, list[int]]:
        """For each earlier question, the labels of which a row must have one, by index."""
        return self._earlier[name]

    def cells_match(self, name: str, rows: pa.RecordBatch) -> NDArray[np.bool_]:
        """Which rows meet all of the question's conditions on input columns."""
        matches = np.ones(rows.num_rows, bool)
        for test in self._cells[name]:
            matches &= test.matches(rows)
        return matches


def _label_index(question: Question, value: str, key: str) -> int:
    index = LabelReader(question).read(value)
    if index is None or math.isnan(index) or index != int(index):
        by_number = " A level's number works too." if question.is_ordered else ""
        raise JobError(
            f"`{key}`: {printable(value, 60)!r} is not an answer of that question. "
            f"{suggest(value, question.labels)}{by_number}"
        )
    return int(index)


def _find_field(job: Job, schema: pa.Schema, name: str, key: str) -> pa.Field:
    if loose(name) not in map(loose, schema.names):
        raise JobError(
            f"`{key}` is neither a question nor a column of the input. {suggest(name, [*job.questions, *schema.names])}"
        )
    return schema.field(find_column(schema, name, key))


def _class_numbers(values: list[str], classes: Sequence[str]) -> list[str]:
    """A Hugging Face `ClassLabel` column holds the number of each row's class."""
    numbers = {folded(name): str(number) for number, name in enumerate(classes)}
    return [numbers.get(folded(value), value) for value in values]


class _CellTest:
    """Reads a cell as gold is read: case and padding do not count, 1.0 is 1, and Y is yes. A list needs one match."""

    def __init__(self, field: pa.Field, values: Sequence[str], key: str) -> None:
        self._column = field.name
        self._amounts = {as_amount(value) for value in values}
        is_boolean = pa.types.is_boolean(field.type)
        # Elsewhere a lone letter or digit, such as the grade F, stands for nothing but itself.
        self._truths = {as_truth(value) for value in values if is_boolean or folded(value) in _TRUTH_WORDS} - {None}
        self._is_wanted = lru_cache(_SPELLINGS_KEPT)(self._read)
        for value in values:
            if not _could_hold(field.type, value):
                raise JobError(
                    f"`{key}`: the column {field.name!r} holds {'true or false' if is_boolean else 'numbers'}, "
                    f"so it is never {printable(value, 60)!r}. Use a value that it can hold."
                )

    def matches(self, rows: pa.RecordBatch) -> NDArray[np.bool_]:
        column = rows.column(self._column)
        if not is_text(column.type):
            return np.fromiter(map(self._holds, plain(column)), bool, len(column))
        texts, codes = coded(column)
        return np.array([self._holds(text) for text in texts])[codes]

    def _holds(self, cell: object) -> bool:
        if isinstance(cell, list):
            return any(map(self._holds, cell))
        text = "" if cell is None else as_text(cell)
        return len(text) <= _LONGEST_CELL and self._is_wanted(text)

    def _read(self, text: str) -> bool:
        return as_amount(text) in self._amounts or as_truth(text) in self._truths


def _could_hold(kind: pa.DataType, value: str) -> bool:
    if not value or as_truth(value) is not None:
        return True
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return not isinstance(as_amount(value), str)
    return not pa.types.is_boolean(kind)
