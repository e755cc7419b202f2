"""The question with any number of answers, which is asked as one yes/no question for each."""

from itertools import compress
from typing import ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, ValidationInfo, field_validator

from pipeline.errors import suggest
from pipeline.questions.base import (
    BaseQuestion,
    Column,
    Flags,
    Holds,
    LabelPairs,
    Numbers,
    Pairs,
    ReadColumn,
    Share,
    Text,
    described,
    without_dashes,
)
from pipeline.questions.boolean import Boolean, complement, reaches

NO_TAGS = "(none)"
_MOST_TAGS = 1000
_DEFAULT_THRESHOLD = 0.5


class Tag(Boolean):
    """Whether one tag applies. Its wording names no other tag, so that adding a tag leaves its answers valid."""

    tag: str
    description: Text | None
    group_instructions: Text


class Tags(BaseQuestion):
    """Pick every tag that applies. `criteria` maps each tag to its description or None; a list names tags only."""

    takes_several: ClassVar[bool] = True

    type: Literal["tags"] = "tags"
    criteria: dict[str, Text | None] | list[str] = Field(description="1 to 1,000 tags, each with a description.")
    threshold: Share | dict[str, Share] = Field(
        _DEFAULT_THRESHOLD, description="The least probability at which a tag applies, or a map of that by tag."
    )

    _no_dashes = field_validator("criteria", mode="before")(without_dashes)

    @field_validator("criteria")
    @classmethod
    def _tags(cls, criteria: dict[str, Text | None] | list[str]) -> dict[str, Text | None]:
        if not 1 <= len(criteria) <= _MOST_TAGS:
            raise ValueError(f"has {len(criteria):,} tags. Give 1 to {_MOST_TAGS:,}")
        return described(criteria, "a tag")

    @field_validator("threshold")
    @classmethod
    def _names_tags(cls, threshold: float | dict[str, float], info: ValidationInfo) -> float | dict[str, float]:
        tags = info.data.get("criteria")
        if tags and isinstance(threshold, dict) and (unknown := [tag for tag in threshold if tag not in tags]):
            raise ValueError(f"names {unknown[0]!r}, which is not a tag. {suggest(unknown[0], tags).rstrip('.')}")
        return threshold

    @property
    def labels(self) -> list[str]:
        return list(self.criteria)

    @property
    def width(self) -> int:
        return len(self.criteria)

    @property
    def part_count(self) -> int:
        return len(self.criteria)

    @property
    def thresholds(self) -> dict[str, float]:
        if isinstance(self.threshold, dict):
            return {tag: self.threshold.get(tag, _DEFAULT_THRESHOLD) for tag in self.criteria}
        return dict.fromkeys(self.criteria, self.threshold)

    def parts(self, name: str) -> dict[str, Tag]:
        """The questions to ask for it, by name."""
        assert isinstance(self.criteria, dict)
        return {
            f"{name}.{tag}": Tag(
                instructions=_ask_about(tag, description, self.instructions),
                threshold=threshold,
                tag=tag,
                description=description,
                group_instructions=self.instructions,
            )
            for (tag, description), threshold in zip(self.criteria.items(), self.thresholds.values(), strict=True)
        }

    def part_indexes(self, numbers: Numbers) -> Numbers:
        return reaches(numbers, np.array([*self.thresholds.values()]))

    def label_flags(self, indexes: Numbers, labels: list[int]) -> Numbers:
        return indexes[:, labels]

    def count_labels(self, indexes: Numbers) -> NDArray[np.int64]:
        return np.asarray(np.count_nonzero(indexes == 1, axis=0))

    def spell(self, indexes: Numbers) -> str:
        return "; ".join(compress(self.criteria, indexes.tolist())) or NO_TAGS

    def chosen_probability(self, numbers: Numbers, indexes: Numbers) -> Numbers:
        """That of the least certain tag."""
        return np.asarray(_by_tag(numbers, indexes).min(axis=1))

    def runner_up(self, numbers: Numbers, indexes: Numbers) -> str | None:
        """The answer with its least certain tag the other way."""
        chosen = _by_tag(numbers, indexes)
        if np.isnan(chosen).any():
            return None
        other, weakest = indexes.copy(), chosen.argmin()
        other[weakest] = 1 - other[weakest]
        return self.spell(other)

    def answer_columns(self, numbers: Numbers, indexes: Numbers, is_corrected: Flags) -> dict[str, Column]:
        return {"": Column(Holds.LABELS, indexes)}

    @property
    def probability_endings(self) -> list[str]:
        return [f"_p_{tag}" for tag in self.criteria]

    def read_indexes(self, read: ReadColumn) -> Numbers:
        return read("", Holds.LABELS)

    def read_numbers(self, read_answer: ReadColumn, read: ReadColumn) -> Numbers:
        return np.array([read(ending, Holds.NUMBER) for ending in self.probability_endings]).T

    def label_pairs(self, first: Numbers, second: Numbers) -> LabelPairs:
        """One pair for each tag that either has."""
        row, tag = np.nonzero(first + second)
        none = len(self.criteria)
        return LabelPairs(row, np.where(first[row, tag], tag, none), np.where(second[row, tag], tag, none))

    def squared_errors(self, numbers: Numbers, gold: Numbers) -> Numbers:
        return np.asarray(((numbers - gold) ** 2).mean(axis=1))

    def own_scores(self, rows: int, confusion: NDArray[np.int64], pairs: Pairs) -> dict[str, float]:
        in_gold, given = confusion[:-1].sum(axis=1), confusion[:, :-1].sum()
        if not in_gold.sum() + given:
            return {}
        # The best that can be done without reading a row is to give each the commonest few tags.
        blind_hits, blind_given = np.sort(in_gold)[::-1].cumsum(), rows * np.arange(1, len(in_gold) + 1)
        return {
            "micro_f1": float(2 * confusion.trace() / (in_gold.sum() + given)),
            "micro_f1_baseline": float((2 * blind_hits / (in_gold.sum() + blind_given)).max()),
        }


def _by_tag(numbers: Numbers, indexes: Numbers) -> Numbers:
    chosen = np.where(indexes == 1, numbers, complement(numbers))
    return np.where(np.isnan(indexes), np.nan, chosen)


def _ask_about(tag: str, description: Text | None, instructions: Text) -> Text:
    question = f'Does the tag "{tag}" apply?'
    if isinstance(instructions, str) and isinstance(description, str | None):
        meaning = f" It means: {description}" if description else ""
        return f"{instructions}\n{question}{meaning}"
    meanings = {"meaning": description} if description else {}
    return {"task": instructions, "question": question, **meanings}
