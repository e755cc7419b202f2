"""The yes/no question."""

from typing import ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, field_validator

from pipeline.questions.base import (
    Column,
    Flags,
    Holds,
    Numbers,
    Pairs,
    ReadColumn,
    Share,
    SingleLabel,
    Text,
    answered,
    is_within,
)


class Boolean(SingleLabel):
    """A yes/no question. The answer is true when its probability reaches `threshold`."""

    is_ranked: ClassVar[bool] = True

    type: Literal["boolean"] = "boolean"
    criteria: dict[str, Text] | None = Field(None, description="What `true` and `false` mean.")
    threshold: Share = Field(0.5, description="The least probability that counts as true.")

    @field_validator("criteria", mode="before")
    @classmethod
    def _true_and_false(cls, criteria: object) -> object:
        if not isinstance(criteria, dict):
            return criteria
        named = {str(key).lower(): text for key, text in criteria.items()}
        if len(named) < len(criteria) or not named.keys() <= {"true", "false"}:
            raise ValueError(
                f"has {', '.join(map(repr, criteria))}. A boolean's criteria are `true` and `false`, once each; "
                "rename them, or use `type: choice`"
            )
        return {key: text for key, text in named.items() if text is not None} or None

    @property
    def labels(self) -> list[str]:
        return ["false", "true"]

    @property
    def width(self) -> int:
        return 1

    @property
    def thresholds(self) -> dict[str, float]:
        return {"true": self.threshold}

    def label_indexes(self, numbers: Numbers) -> Numbers:
        return reaches(numbers[:, 0], self.threshold)

    def probabilities(self, numbers: Numbers) -> Numbers:
        probability = answered(numbers[:, 0])
        return np.column_stack([complement(probability), probability])

    def is_possible(self, numbers: Numbers) -> Flags:
        return is_within(numbers[:, 0], 1)

    def sureness(self, numbers: Numbers) -> Numbers:
        return np.round(0.5 + np.abs(answered(numbers[:, 0]) - self.threshold), 12)

    def answer_columns(self, numbers: Numbers, indexes: Numbers, is_corrected: Flags) -> dict[str, Column]:
        return {"": Column(Holds.FLAG, indexes[:, 0])}

    def certainty_columns(self, numbers: Numbers) -> dict[str, Column]:
        return {"_probability": Column(Holds.NUMBER, answered(numbers[:, 0]))}

    def read_indexes(self, read: ReadColumn) -> Numbers:
        return read("", Holds.FLAG)[:, None]

    def read_numbers(self, read_answer: ReadColumn, read: ReadColumn) -> Numbers:
        return read("_probability", Holds.NUMBER)[:, None]

    def squared_errors(self, numbers: Numbers, gold: Numbers) -> Numbers:
        """By custom, a yes/no question counts its miss on one side only."""
        return np.asarray((numbers[:, 0] - gold[:, 0]) ** 2)

    def own_scores(self, rows: int, confusion: NDArray[np.int64], pairs: Pairs) -> dict[str, float]:
        """The AUC is the chance that a yes outranks a no, which is Mann and Whitney's U as a share."""
        if len(np.unique(pairs.rating)) < 2:
            return {}
        is_yes = pairs.rating == pairs.rating.max()
        yeses, noes = pairs.rows[is_yes].sum(), pairs.rows[~is_yes].sum()
        rank_sum = np.vdot(pairs.ranks(pairs.value)[is_yes], pairs.rows[is_yes])
        return {"auc": float((rank_sum - yeses**2 / 2) / (yeses * noes))}


def reaches(probability: Numbers, threshold: float | Numbers) -> Numbers:
    """1 or 0; NaN for no answer."""
    return np.where(probability >= 0, probability >= threshold, np.nan)


def complement(probability: Numbers) -> Numbers:
    return np.round(1 - probability, 12)  # 1 - 0.9 falls short of 0.1
