"""The question whose answer is a place on a scale."""

import json
from collections.abc import Sequence
from typing import ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, field_validator

from pipeline.questions.base import Column, Distribution, Flags, Holds, Numbers, Pairs, ReadColumn, Text, answered


class Score(Distribution):
    """Place a row on a scale. `criteria` lists the levels from lowest to highest."""

    is_ordered: ClassVar[bool] = True
    is_ranked: ClassVar[bool] = True

    type: Literal["score"] = "score"
    criteria: list[Text] = Field(description="2 to 10 levels, lowest first.")

    @field_validator("criteria")
    @classmethod
    def _levels(cls, criteria: list[Text]) -> list[Text]:
        if not 2 <= len(criteria) <= 10:
            raise ValueError(f"has {len(criteria)} level(s). Give a score 2 to 10 levels, lowest first")
        if any(not level or criteria.count(level) > 1 for level in criteria):
            raise ValueError("has a level that is empty or listed twice. Give each its own words")
        return criteria

    @property
    def labels(self) -> list[str]:
        return [level if isinstance(level, str) else json.dumps(level, ensure_ascii=False) for level in self.criteria]

    @staticmethod
    def confidence(probabilities: Sequence[float]) -> float:
        """TypeSafe's formula: the spread around the likeliest level, against that of an even guess."""
        levels = range(len(probabilities))
        likeliest = max(levels, key=probabilities.__getitem__)
        even_spread = sum(abs(level - levels[-1] / 2) for level in levels) / len(levels)
        return max(0.0, 1 - sum(p * abs(level - likeliest) for level, p in enumerate(probabilities)) / even_spread)

    def label_indexes(self, numbers: Numbers) -> Numbers:
        """The likeliest level or, without probabilities, the one nearest to the score."""
        score = numbers[:, 0]
        index = np.where(np.isnan(numbers[:, 2]), nearest_level(score), numbers[:, 2:].argmax(axis=1))
        return np.where(score >= 0, index, np.nan)

    def answer_columns(self, numbers: Numbers, indexes: Numbers, is_corrected: Flags) -> dict[str, Column]:
        index = indexes[:, 0]
        has_level = is_corrected | ~np.isnan(numbers[:, 2])
        return {
            "": Column(Holds.NUMBER, np.where(is_corrected, index, answered(numbers[:, 0]))),
            "_level": Column(Holds.INTEGER, np.where(has_level, index, np.nan)),
        }

    def name_columns(self, answers: dict[str, Column]) -> dict[str, Column]:
        return {"_level_name": Column(Holds.LABEL, answers["_level"].values)}

    @property
    def probability_endings(self) -> list[str]:
        return [f"_p_{level}" for level in range(len(self.criteria))]

    def read_indexes(self, read: ReadColumn) -> Numbers:
        level = read("_level", Holds.INTEGER)
        return np.where(np.isnan(level), nearest_level(read("", Holds.NUMBER)), level)[:, None]

    def read_numbers(self, read_answer: ReadColumn, read: ReadColumn) -> Numbers:
        return self._read_rest(read_answer("", Holds.NUMBER), read)

    def own_scores(self, rows: int, confusion: NDArray[np.int64], pairs: Pairs) -> dict[str, float]:
        scores = {"mean_absolute_error": float(np.average(np.abs(pairs.rating - pairs.value), weights=pairs.rows))}
        if np.ptp(pairs.rating) and np.ptp(pairs.value):
            spread = np.cov(pairs.ranks(pairs.rating), pairs.ranks(pairs.value), aweights=pairs.rows)
            scores["spearman"] = float(spread[0, 1] / np.sqrt(spread[0, 0] * spread[1, 1]))
        gold, answer = np.indices(confusion.shape)
        squared_gaps = (gold - answer) ** 2
        by_chance = np.outer(confusion.sum(axis=1), confusion.sum(axis=0) / confusion.sum())
        if expected_gaps := np.vdot(squared_gaps, by_chance):
            scores["weighted_kappa"] = float(1 - np.vdot(squared_gaps, confusion) / expected_gaps)
        return scores


def nearest_level(scores: Numbers) -> Numbers:
    """Halves round up, for an answer and its gold alike."""
    return np.floor(scores + 0.5)
