"""A column of true labels, read as label indexes."""

from collections import Counter
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from pipeline.errors import JobError, printable, suggest
from pipeline.job.gold import Gold
from pipeline.questions import Numbers, Question
from pipeline.questions.score import nearest_level
from pipeline.tables.labels.cells import coded, texts
from pipeline.tables.labels.parsing import LabelReader, Names, as_amount
from pipeline.tables.names import loose
from pipeline.tables.values import as_text

_SHOWN = 20
_REMEMBERED_CELLS = 10_000
_UNLABELED_CLASS = "-1"  # Hugging Face's mark for a row without a label


class GoldColumn:
    """Call `survey`, then `read` for each batch, then `check`. `schema` is that of the table with the column."""

    def __init__(self, name: str, question: Question, gold: Gold, schema: pa.Schema) -> None:
        self._name, self._question, self._gold = name, question, gold
        if gold.scale and not question.is_ordered:
            raise JobError(f"`gold.{name}.scale` is for a score, not a {question.type}. Use `gold.{name}.values`.")
        self._reader = LabelReader(question, gold.scale)
        self._cells = Names(list(gold.values), as_amount)
        self._values = [self._checked_value(cell, value) for cell, value in gold.values.items()]
        self._classes = {} if gold.scale else self._usable(class_names(schema, gold.column))
        self._parsed: dict[str, list[float] | None] = {}
        self._unknown: Counter[str] = Counter()
        self._rows_read = self._first_unknown = 0
        self._meanings: dict[str, str] = {}
        self._has_ratings = False

    def _checked_value(self, cell: str, value: object) -> list[str] | None:
        if value is None:
            return None
        items = list(map(as_text, value)) if isinstance(value, list) else self._reader.split(as_text(value))
        if self._reader.read_parts(items) is None:
            complaint = self._reader.complaint("; ".join(items or ()), self._name)
            raise JobError(f"`gold.{self._name}.values.{printable(cell)}`: {complaint}")
        return items

    def _usable(self, classes: list[str]) -> dict[str, str]:
        """Class names by id. Where they say nothing of this question, as `neg` and `pos` may not, ids stay numbers."""
        means_something = any(self._reader.is_name(each) or self._cells.find(each) is not None for each in classes)
        ids_are_labels = all(self._reader.read(str(number)) is not None for number in range(len(classes)))
        if ids_are_labels and not means_something:
            return {}
        return {str(number): each for number, each in enumerate(classes)}

    def survey(self, columns: Iterable[pa.Array]) -> None:
        """Finds out whether a score's ratings count from 0 or from 1. Other questions leave `columns` unread."""
        if not self._reader.counts_levels or self._classes:
            return
        levels = len(self._question.labels)
        lowest, highest = np.inf, -np.inf
        has_top_rating = False
        for column in columns:
            ratings = [float(as_amount(cell)) for cell in coded(texts(column))[0] if cell and self._is_rating(cell)]
            lowest, highest = min([lowest, *ratings]), max([highest, *ratings])
            has_top_rating |= any(levels - 1 < rating <= levels for rating in ratings)
            if lowest < 1:
                return
        if has_top_rating:
            self._reader = LabelReader(self._question, (1, levels))
        elif lowest <= highest <= levels - 1:
            raise JobError(
                f"`gold.{self._name}`: the ratings in {self._gold.column!r} run from {lowest:g} to {highest:g}, so the "
                f"{levels} levels could count from 0 or from 1. Set `gold.{self._name}.scale` to [0, {levels - 1}] or "
                f"[1, {levels}], as in `{self._name}: {{column: {self._gold.column}, scale: [1, {levels}]}}`."
            )

    def _is_rating(self, cell: str) -> bool:
        return (
            isinstance(as_amount(cell), Decimal) and self._cells.find(cell) is None and not self._reader.is_name(cell)
        )

    def read(self, column: pa.Array) -> Numbers:
        """Rows by the question's parts: label indexes, with a fraction for a mean rating. NaN without gold."""
        cells, codes = coded(texts(column))
        parsed = [self._parse(cell or "") for cell in cells]
        if unknown := [code for code, indexes in enumerate(parsed) if indexes is None]:
            self._first_unknown = self._first_unknown or self._rows_read + int((codes == unknown[0]).argmax()) + 1
            counts = np.bincount(codes)
            for code in unknown:
                self._unknown[self._wrong_item(cells[code] or "")] += int(counts[code])
            if len(self._unknown) > _SHOWN:
                self.check()
        self._rows_read += len(column)
        blank = [np.nan] * self._question.part_count
        return np.asarray(np.array([indexes or blank for indexes in parsed], np.float64)[codes])

    def _parse(self, cell: str) -> list[float] | None:
        if cell not in self._parsed:
            if len(self._parsed) == _REMEMBERED_CELLS:
                self._parsed.clear()
            self._parsed[cell] = self._reader.read_parts(self._items(cell))
        return self._parsed[cell]

    def _items(self, cell: str) -> list[str] | None:
        """The labels that a cell stands for; None if it holds no gold."""
        if self._cells.find(cell) is not None:
            return self._translated(cell)
        if (items := self._reader.split(cell)) is None:
            return None
        translated = [self._translated(item) for item in items]
        if translated and all(each is None for each in translated):
            return None
        return [label for each in translated for label in each or ()]

    def _translated(self, item: str) -> list[str] | None:
        labels: list[str] | None = [item]
        if (place := self._cells.find(item)) is not None:
            labels = self._values[place]
        elif self._classes and item == _UNLABELED_CLASS:
            labels = None
        elif class_name := self._classes.get(item):
            place = self._cells.find(class_name)
            labels = [class_name] if place is None else self._values[place]
        elif self._reader.ratings and isinstance(as_amount(item), Decimal):
            self._has_ratings = True
            return labels
        self._remember(item, labels)
        return labels

    def _remember(self, item: str, labels: Sequence[str] | None) -> None:
        if item in self._meanings or len(self._meanings) >= _REMEMBERED_CELLS:
            return
        if labels is None:
            self._meanings[item] = "left out"
        elif (indexes := self._reader.read_parts(labels)) is not None and not np.isnan(indexes).any():
            self._meanings[item] = self._question.spell(nearest_level(np.array(indexes)))

    def _wrong_item(self, cell: str) -> str:
        return next((item for item in self._items(cell) or () if self._reader.read(item) is None), cell)[:1000]

    @property
    def mapping(self) -> dict[str, str]:
        """The label that each cell was taken for, where the cell is not that label's name."""
        rated = zip(self._reader.ratings, self._question.labels, strict=False) if self._has_ratings else ()
        renamed = {cell: label for cell, label in self._meanings.items() if loose(cell) != loose(label)}
        return {f"{rating:g}": label for rating, label in rated} | dict(sorted(renamed.items(), key=_natural))

    def check(self) -> None:
        """Raises JobError, listing them, if any cells were no labels."""
        if not self._unknown:
            return
        shown = self._unknown.most_common(_SHOWN)
        values = ", ".join(f"{printable(text, 40)!r} ({count:,})" for text, count in shown)
        more = ", …" if len(self._unknown) > len(shown) else ""
        key, ratings = f"gold.{self._name}", self._reader.ratings
        numbers = f" Or use a number from {ratings[0]:g} to {ratings[-1]:g}, or set `{key}.scale`." if ratings else ""
        raise JobError(
            f"`{key}`: the column {self._gold.column!r} holds values that are not labels, first in row "
            f"{self._first_unknown:,}: {values}{more}. Say what they stand for in `{key}.values`, or mend or blank "
            f"them and run the job again. {suggest('', self._question.labels)}{numbers}"
        )


def _natural(pair: tuple[str, str]) -> tuple[int, str]:
    return len(pair[0]), pair[0]


def class_names(schema: pa.Schema, column: str) -> list[str]:
    """The names of a Hugging Face `ClassLabel` column, or of a list of them, by id."""
    try:
        features = msgspec.json.decode((schema.metadata or {})[b"huggingface"])["info"]["features"]
        feature: Any = features.get(column) or {loose(name): each for name, each in features.items()}[loose(column)]
        feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        return list(map(str, feature["names"])) if feature["_type"] == "ClassLabel" else []
    except LookupError, TypeError, AttributeError, msgspec.DecodeError:
        return []
