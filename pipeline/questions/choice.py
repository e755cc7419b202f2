"""The question with one answer out of several options."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import Field, field_validator

from pipeline.questions.base import (
    Column,
    Distribution,
    Flags,
    Holds,
    Numbers,
    ReadColumn,
    Text,
    answered,
    described,
    without_dashes,
)


class Choice(Distribution):
    """Pick one option. `criteria` maps each option to its description or None; a list names options only."""

    type: Literal["choice"] = "choice"
    criteria: dict[str, Text | None] | list[str] = Field(description="2 to 255 options, each with a description.")

    _no_dashes = field_validator("criteria", mode="before")(without_dashes)

    @field_validator("criteria")
    @classmethod
    def _options(cls, criteria: dict[str, Text | None] | list[str]) -> dict[str, Text | None]:
        if not 2 <= len(criteria) <= 255:
            raise ValueError(f"has {len(criteria)} option(s). Give a choice 2 to 255 options")
        return described(criteria, "an option")

    @property
    def labels(self) -> list[str]:
        return list(self.criteria)

    @staticmethod
    def confidence(probabilities: Sequence[float]) -> float:
        """TypeSafe's formula: how far the top probability stands above chance."""
        chance = 1 / len(probabilities)
        return max(0.0, (max(probabilities) - chance) / (1 - chance))

    def label_indexes(self, numbers: Numbers) -> Numbers:
        return answered(numbers[:, 0])

    def is_possible(self, numbers: Numbers) -> Flags:
        first = numbers[:, 0]
        is_between_options = np.floor(first) < first
        return np.asarray(super().is_possible(numbers) & ~is_between_options)

    def answer_columns(self, numbers: Numbers, indexes: Numbers, is_corrected: Flags) -> dict[str, Column]:
        return {"": Column(Holds.LABEL, indexes[:, 0])}

    @property
    def probability_endings(self) -> list[str]:
        return [f"_p_{option}" for option in self.criteria]

    def read_indexes(self, read: ReadColumn) -> Numbers:
        return read("", Holds.LABEL)[:, None]

    def read_numbers(self, read_answer: ReadColumn, read: ReadColumn) -> Numbers:
        return self._read_rest(read_answer("", Holds.LABEL), read)
