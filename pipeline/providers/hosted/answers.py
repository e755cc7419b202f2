"""Many answers to one question, checked and turned into numbers. Nothing is filled in."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import chain, repeat
from math import nan
from operator import attrgetter, itemgetter

import numpy as np
from numpy.typing import NDArray

from pipeline.providers.hosted.decoding import NOISE, Answer, Unreadable
from pipeline.questions import REFUSED, Asked, Choice, Numbers, Score

_ROUNDING = 0.005  # each probability is rounded to two decimals
_CHOICE_MAY_TRAIL_BY = 0.02  # the service has chosen an option at 0.12 beside one at 0.13
_SCORE_MAY_STRAY_BY = 0.5  # from the level that its probabilities expect


class _Faults(dict[int, str]):
    """By row, the first thing found wrong with its answer."""

    def add(self, is_faulty: NDArray[np.bool_], describe: Callable[[int], str]) -> None:
        for row in is_faulty.nonzero()[0].tolist():
            self.setdefault(row, describe(row))


class AnswerReader:
    """Reads an answer of one number, which is all that a boolean has."""

    def __init__(self, question: Asked, wire_type: str, *, probabilities_optional: bool) -> None:
        self.width = question.width
        self._wire_type = wire_type
        self._probabilities_optional = probabilities_optional
        self._first = attrgetter("probability" if wire_type == "boolean" else wire_type)

    def read(self, answers: Sequence[Answer], numbers: Numbers) -> dict[int, str]:
        """Fill a row of `numbers` for each answer. Returns, by row, why it holds only NaN."""
        faults, refused = self._check_types(answers)
        numbers[:, 0] = self._first_numbers(answers)
        faults.add(np.isnan(numbers[:, 0]), lambda row: self._why_absent(answers[row]))
        self._read_rest(answers, numbers, faults)
        if faults:
            numbers[list(faults)] = nan
        for row in refused:
            numbers[row, 0] = REFUSED
            del faults[row]
        return faults

    def _check_types(self, answers: Sequence[Answer]) -> tuple[_Faults, list[int]]:
        """The rows whose answer is of another type, and those of them that are refusals."""
        expected = {self._wire_type, None}
        if expected.issuperset([answer.type for answer in answers]):
            return _Faults(), []
        others = {row: answer.type for row, answer in enumerate(answers) if answer.type not in expected}
        faults = _Faults({row: f"the answer is of type {kind!r}" for row, kind in others.items()})
        return faults, [row for row, kind in others.items() if kind == "refusal"]

    def _first_numbers(self, answers: Sequence[Answer]) -> Numbers:
        return np.fromiter(map(self._first, answers), np.float64, len(answers))  # None becomes NaN

    def _why_absent(self, answer: Answer) -> str:
        if isinstance(answer, Unreadable):
            return answer.why
        return f"its {self._wire_type} is absent or not one that was offered"

    def _read_rest(self, answers: Sequence[Answer], numbers: Numbers, faults: _Faults) -> None:
        """Fill the numbers after the first."""


class _DistributionReader(AnswerReader, ABC):
    def __init__(self, question: Choice | Score, wire_type: str, *, probabilities_optional: bool) -> None:
        super().__init__(question, wire_type, probabilities_optional=probabilities_optional)
        self._confidence = question.confidence
        self._index = {key: float(index) for index, key in enumerate(self._keys(question.labels))}
        self._in_order = itemgetter(*self._index)
        self._no_probabilities = dict.fromkeys(self._index, nan)

    @abstractmethod
    def _keys(self, labels: list[str]) -> list[str]:
        """What a reply calls each label."""

    @abstractmethod
    def _check_first(self, first: Numbers, probabilities: Numbers, faults: _Faults) -> None:
        """Find the answers that their own probabilities contradict."""

    def _read_rest(self, answers: Sequence[Answer], numbers: Numbers, faults: _Faults) -> None:
        """The confidence, then the probabilities in the question's order. A comparison with NaN finds no fault."""
        first, count = numbers[:, 0], len(self._index)
        numbers[:, 2:] = probabilities = self._probabilities(answers, faults)
        totals = probabilities @ np.ones(count)
        is_no_distribution = (totals == 0) | (abs(totals - 1) > _ROUNDING * count + 0.01)
        faults.add(is_no_distribution, lambda row: f"its probabilities sum to {totals[row]:.2f}")
        self._check_first(first, probabilities, faults)
        numbers[:, 1] = confidence = np.array([answer.confidence for answer in answers], np.float64)
        for row in (np.isnan(confidence) & (totals > 0)).nonzero()[0].tolist():
            numbers[row, 1] = self._confidence(probabilities[row].tolist())

    def _probabilities(self, answers: Sequence[Answer], faults: _Faults) -> Numbers:
        given = [answer.probabilities or {} for answer in answers]
        if set(map(len, given)) == {len(self._index)}:
            with suppress(KeyError):
                return self._matrix(given)
        for row, probabilities in enumerate(given):
            if probabilities.keys() != self._index.keys():
                given[row] = self._no_probabilities
                if probabilities or not self._probabilities_optional:
                    faults.setdefault(row, "its probabilities do not match the options")
        return self._matrix(given)

    def _matrix(self, given: list[dict[str, float]]) -> Numbers:
        rows, count = len(given), len(self._index)
        flat = np.fromiter(chain.from_iterable(map(self._in_order, given)), np.float64, rows * count)
        return flat.reshape(rows, count)


class _ChoiceReader(_DistributionReader):
    def _keys(self, labels: list[str]) -> list[str]:
        return labels

    def _first_numbers(self, answers: Sequence[Answer]) -> Numbers:
        return np.fromiter(map(self._index.get, map(self._first, answers), repeat(nan)), np.float64, len(answers))

    def _check_first(self, first: Numbers, probabilities: Numbers, faults: _Faults) -> None:
        rows = np.arange(len(first))
        own = probabilities[rows, np.fmax(first, 0).astype(np.intp)]  # fmax turns NaN into 0
        top = probabilities[rows, probabilities.argmax(axis=1)]
        faults.add(
            top - own > _CHOICE_MAY_TRAIL_BY + NOISE,
            lambda row: f"its choice has probability {own[row]:.2f}, beside another at {top[row]:.2f}",
        )


class _ScoreReader(_DistributionReader):
    def _keys(self, labels: list[str]) -> list[str]:
        return [str(level) for level in range(len(labels))]

    def _first_numbers(self, answers: Sequence[Answer]) -> Numbers:
        scores = super()._first_numbers(answers)
        scores[(scores < 0) | (scores > len(self._index) - 1 + NOISE)] = nan
        return scores

    def _check_first(self, first: Numbers, probabilities: Numbers, faults: _Faults) -> None:
        expected = probabilities @ np.arange(probabilities.shape[1], dtype=np.float64)
        faults.add(
            abs(first - expected) > _SCORE_MAY_STRAY_BY,
            lambda row: f"its score is {first[row]:.2f}, where its probabilities give {expected[row]:.2f}",
        )


READERS: dict[str, type[AnswerReader]] = {"boolean": AnswerReader, "choice": _ChoiceReader, "score": _ScoreReader}
"""By the question's type."""
