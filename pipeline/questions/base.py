"""What every kind of question has, and what each must say for itself."""

import hashlib
import json
from abc import abstractmethod
from collections.abc import Callable
from enum import Enum, auto
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, JsonValue, field_validator

REFUSED = -1.0
NOISE = 1e-6
"""How far a service's float arithmetic may carry a number past its range."""

Numbers = NDArray[np.float64]
Flags = NDArray[np.bool_]
Text = str | dict[str, JsonValue] | list[JsonValue]
Share = Annotated[float, Field(ge=0, le=1)]
WhenValue = bool | int | float | str


class Holds(Enum):
    """What a column's cells are. Each comes from one number a row, and `LABELS` from a 0 or 1 for each label."""

    NUMBER = auto()
    INTEGER = auto()
    FLAG = auto()
    LABEL = auto()
    LABELS = auto()


class Column(NamedTuple):
    """NaN is null."""

    holds: Holds
    values: Numbers


ReadColumn = Callable[[str, Holds], Numbers]
"""Gives the values of the column whose name has this ending."""


class Pairs(NamedTuple):
    """Distinct pairs of a gold rating and an answer's first number, and how many rows have each."""

    rating: Numbers
    value: Numbers
    rows: Numbers

    def ranks(self, values: Numbers) -> Numbers:
        """For each of the ratings or the values, how many rows have a lower one. An equal one counts as half."""
        _, group = np.unique(values, return_inverse=True)
        sizes = np.bincount(group, self.rows)
        return np.asarray((sizes.cumsum() - sizes / 2)[group])


class LabelPairs(NamedTuple):
    """Two answers for the same rows, label against label. The index after the last label stands for no label."""

    row: NDArray[np.intp]
    first: NDArray[np.intp]
    second: NDArray[np.intp]


class Settings(BaseModel):
    """A frozen record of what a user wrote, in which an unknown key is an error."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True
    )


class BaseQuestion(Settings):
    """`numbers` is rows by `width`. `indexes` is rows by parts, each an index into its part's `labels`, or NaN."""

    is_ordered: ClassVar[bool] = False
    """Whether its labels lie on a scale."""
    takes_several: ClassVar[bool] = False
    """Whether a row may have any number of its labels."""
    is_ranked: ClassVar[bool] = False
    """Whether an answer's first number rises with its label, so that it can be scored as `Pairs`."""

    instructions: Text = Field(description="What to ask about each row: text, an object or an array.")
    review_below: Share | None = Field(None, description="Flag answers less probable than this for review.")
    when: dict[str, WhenValue | list[WhenValue]] = Field(
        {}, description="Ask only where these earlier questions or input columns have one of these values."
    )

    @field_validator("instructions")
    @classmethod
    def _says_something(cls, instructions: Text) -> Text:
        if not (instructions.strip() if isinstance(instructions, str) else instructions):
            raise ValueError("is empty. Write the question to ask about each row")
        return instructions

    def asked(self) -> dict[str, Any]:
        """The part that a model sees."""
        fields = self.model_dump()
        return {key: fields[key] for key in ("type", "instructions", "criteria") if fields[key] is not None}

    def digest(self) -> str:
        """Equal for questions that a model cannot tell apart. Option order counts; names and thresholds do not."""
        return hashlib.sha256(json.dumps(self.asked(), separators=(",", ":")).encode()).hexdigest()[:32]

    @property
    @abstractmethod
    def labels(self) -> list[str]:
        """The answers it can have, by index."""

    @property
    @abstractmethod
    def width(self) -> int: ...

    @property
    @abstractmethod
    def part_count(self) -> int: ...

    @abstractmethod
    def part_indexes(self, numbers: Numbers) -> Numbers:
        """The answers as `indexes`."""

    @abstractmethod
    def label_flags(self, indexes: Numbers, labels: list[int]) -> Numbers:
        """Rows by these labels: 1 where the row has the label, 0 where it does not, NaN where that is not known."""

    @abstractmethod
    def count_labels(self, indexes: Numbers) -> NDArray[np.int64]:
        """How many rows have each label."""

    @abstractmethod
    def spell(self, indexes: Numbers) -> str:
        """One row's answer as a person would write it."""

    @abstractmethod
    def chosen_probability(self, numbers: Numbers, indexes: Numbers) -> Numbers:
        """The probability of these labels, which `review_below` is held against. NaN where it was not given."""

    @abstractmethod
    def runner_up(self, numbers: Numbers, indexes: Numbers) -> str | None:
        """The next likeliest answer of one row."""

    @abstractmethod
    def answer_columns(self, numbers: Numbers, indexes: Numbers, is_corrected: Flags) -> dict[str, Column]:
        """The columns that a correction overrides, by the ending of their names."""

    def name_columns(self, answers: dict[str, Column]) -> dict[str, Column]:
        """Columns that repeat `answer_columns` in words."""
        return {}

    def certainty_columns(self, numbers: Numbers) -> dict[str, Column]:
        return {}

    @property
    def probability_endings(self) -> list[str]:
        """The columns of an answer's last numbers, which `output.probabilities: false` leaves out."""
        return []

    @abstractmethod
    def read_indexes(self, read: ReadColumn) -> Numbers:
        """The reverse of `answer_columns`."""

    @abstractmethod
    def read_numbers(self, read_answer: ReadColumn, read: ReadColumn) -> Numbers:
        """The answers behind the columns. `read_answer` reads `answer_columns` as the model gave them."""

    def confidences(self, numbers: Numbers) -> Numbers:
        """The model's own confidence; NaN where it gives none."""
        return np.full(len(numbers), np.nan)

    @property
    def thresholds(self) -> dict[str, float]:
        """For a question whose numbers are each held against a threshold: that, by the label that it gives."""
        return {}

    @abstractmethod
    def label_pairs(self, first: Numbers, second: Numbers) -> LabelPairs:
        """Of two sets of indexes without NaN."""

    @abstractmethod
    def squared_errors(self, numbers: Numbers, gold: Numbers) -> Numbers:
        """Each row's share of the Brier score. `gold` holds indexes."""

    def own_scores(self, rows: int, confusion: NDArray[np.int64], pairs: Pairs) -> dict[str, float]:
        """The figures of an evaluation that only this kind of question has. `confusion` counts `label_pairs`."""
        return {}


class SingleLabel(BaseQuestion):
    """A question that a provider answers as it is, with one label a row."""

    def parts(self, name: str) -> dict[str, Self]:
        """The questions to ask for it, by name."""
        return {name: self}

    @property
    def part_count(self) -> int:
        return 1

    @abstractmethod
    def label_indexes(self, numbers: Numbers) -> Numbers:
        """Each answer as an index into `labels`; NaN for no answer."""

    @abstractmethod
    def probabilities(self, numbers: Numbers) -> Numbers:
        """Rows by labels."""

    @abstractmethod
    def is_possible(self, numbers: Numbers) -> Flags:
        """False for numbers that no provider could have given. A refusal, or no answer, is possible."""

    def sureness(self, numbers: Numbers) -> Numbers:
        """How far each answer is from being another label, up to about 1; NaN where that was not given."""
        return self.chosen_probability(numbers, self.part_indexes(numbers))

    def part_indexes(self, numbers: Numbers) -> Numbers:
        return self.label_indexes(numbers)[:, None]

    def label_flags(self, indexes: Numbers, labels: list[int]) -> Numbers:
        return np.where(np.isnan(indexes), np.nan, indexes == np.array(labels))

    def count_labels(self, indexes: Numbers) -> NDArray[np.int64]:
        return np.bincount(indexes[~np.isnan(indexes)].astype(np.intp), minlength=len(self.labels))

    def spell(self, indexes: Numbers) -> str:
        return self.labels[int(indexes[0])]

    def chosen_probability(self, numbers: Numbers, indexes: Numbers) -> Numbers:
        chosen = np.take_along_axis(self.probabilities(numbers), np.nan_to_num(indexes).astype(np.intp), axis=1)
        return np.where(np.isnan(indexes), np.nan, chosen).ravel()

    def runner_up(self, numbers: Numbers, indexes: Numbers) -> str | None:
        others = np.nan_to_num(self.probabilities(numbers[None])[0])
        others[int(indexes[0])] = -1
        return self.labels[others.argmax()] if others.max() > 0 or len(others) == 2 else None

    def label_pairs(self, first: Numbers, second: Numbers) -> LabelPairs:
        return LabelPairs(np.arange(len(first)), first[:, 0].astype(np.intp), second[:, 0].astype(np.intp))

    def squared_errors(self, numbers: Numbers, gold: Numbers) -> Numbers:
        misses = self.probabilities(numbers).copy()
        misses[np.arange(len(gold)), gold[:, 0].astype(np.intp)] -= 1
        return np.asarray((misses**2).sum(axis=1))


class Distribution(SingleLabel):
    """An answer of a first number, a confidence, and a probability for each label."""

    @property
    def width(self) -> int:
        return 2 + len(self.labels)

    def probabilities(self, numbers: Numbers) -> Numbers:
        return numbers[:, 2:]

    def confidences(self, numbers: Numbers) -> Numbers:
        return numbers[:, 1]

    def is_possible(self, numbers: Numbers) -> Flags:
        first, shares = numbers[:, 0], numbers[:, 1:]
        has_odd_share = ((shares < -NOISE) | (shares > 1 + NOISE)).any(axis=1)
        return np.asarray(is_within(first, len(self.labels) - 1) & ~has_odd_share)

    def certainty_columns(self, numbers: Numbers) -> dict[str, Column]:
        return {"_confidence": Column(Holds.NUMBER, numbers[:, 1])}

    def _read_rest(self, first: Numbers, read: ReadColumn) -> Numbers:
        rest = [read(ending, Holds.NUMBER) for ending in ("_confidence", *self.probability_endings)]
        return np.array([first, *rest]).T


def is_within(first: Numbers, highest: float) -> Flags:
    """Whether each first number is an answer from 0 to `highest`, a refusal, or no answer."""
    return np.asarray(((first >= 0) & (first <= highest + NOISE)) | (first == REFUSED) | np.isnan(first))


def answered(first: Numbers) -> Numbers:
    """With NaN for a refusal."""
    return np.where(first >= 0, first, np.nan)


def described(criteria: dict[str, Text | None] | list[str], noun: str) -> dict[str, Text | None]:
    """Options or tags as a map to their descriptions. `noun` is one of them, with its article."""
    if not all(name.strip() for name in criteria):
        raise ValueError(f"has {noun} with no name. Name it or remove it")
    if len(set(criteria)) < len(criteria):
        raise ValueError(f"lists {noun} twice. Remove one")
    return criteria if isinstance(criteria, dict) else dict.fromkeys(criteria)


def without_dashes(criteria: object) -> object:
    if isinstance(criteria, list) and any(isinstance(option, dict) for option in criteria):
        raise ValueError("is a list of maps. Write each option as `name: description`, without a dash")
    return criteria
