"""The three kinds of question, and how an answer to each is laid out as numbers.

An answer is `question.width` floats, so that a batch of answers is one matrix:

    boolean  probability
    choice   index of the chosen option, confidence, one probability per option
    score    expected level, confidence, one probability per level

NaN stands for a number that was not given. A first number of NaN means no answer; `REFUSED` means a refusal.
"""

import hashlib
import json
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, JsonValue, field_validator

REFUSED = -1.0

Text = str | dict[str, JsonValue] | list[JsonValue]
Share = Annotated[float, Field(ge=0, le=1)]


class Settings(BaseModel):
    """A frozen record of what a user wrote, in which an unknown key is an error."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True
    )


class _Question(Settings):
    instructions: Text = Field(description="What to ask about each row: text, an object or an array.")
    review_below: Share | None = Field(None, description="Flag answers less probable than this for review.")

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


class Boolean(_Question):
    """A yes/no question. The answer is true when its probability reaches `threshold`."""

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
        """The answers it can have, by index."""
        return ["false", "true"]

    @property
    def width(self) -> int:
        return 1


class Choice(_Question):
    """Pick one option. `criteria` maps each option to its description or None; a list names options only."""

    type: Literal["choice"] = "choice"
    criteria: dict[str, Text | None] | list[str] = Field(description="2 to 255 options, each with a description.")

    @field_validator("criteria", mode="before")
    @classmethod
    def _no_dashes(cls, criteria: object) -> object:
        if isinstance(criteria, list) and any(isinstance(option, dict) for option in criteria):
            raise ValueError("is a list of maps. Write each option as `name: description`, without a dash")
        return criteria

    @field_validator("criteria")
    @classmethod
    def _options(cls, criteria: dict[str, Text | None] | list[str]) -> dict[str, Text | None]:
        if not 2 <= len(criteria) <= 255:
            raise ValueError(f"has {len(criteria)} option(s). Give a choice 2 to 255 options")
        if not all(option.strip() for option in criteria):
            raise ValueError("has an option with no name. Name it or remove it")
        if len(set(criteria)) < len(criteria):
            raise ValueError("lists an option twice. Remove one")
        return criteria if isinstance(criteria, dict) else dict.fromkeys(criteria)

    @property
    def labels(self) -> list[str]:
        """The answers it can have, by index."""
        return list(self.criteria)

    @property
    def width(self) -> int:
        return 2 + len(self.criteria)

    @staticmethod
    def confidence(probabilities: Sequence[float]) -> float:
        """TypeSafe's formula: how far the top probability stands above chance."""
        chance = 1 / len(probabilities)
        return max(0.0, (max(probabilities) - chance) / (1 - chance))


class Score(_Question):
    """Place a row on a scale. `criteria` lists the levels from lowest to highest."""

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
        """The answers it can have, by index."""
        return [level if isinstance(level, str) else json.dumps(level, ensure_ascii=False) for level in self.criteria]

    @property
    def width(self) -> int:
        return 2 + len(self.criteria)

    @staticmethod
    def confidence(probabilities: Sequence[float]) -> float:
        """TypeSafe's formula: the spread around the likeliest level, against that of an even guess."""
        levels = range(len(probabilities))
        likeliest = max(levels, key=probabilities.__getitem__)
        even_spread = sum(abs(level - levels[-1] / 2) for level in levels) / len(levels)
        return max(0.0, 1 - sum(p * abs(level - likeliest) for level, p in enumerate(probabilities)) / even_spread)


def _plain_type(question: object) -> object:
    if isinstance(question, dict) and isinstance(kind := question.get("type"), str):
        return {**question, "type": kind.strip().lower().replace("noul", "boolean")}
    return question


Question = Boolean | Choice | Score
TypedQuestion = Annotated[Question, Field(discriminator="type"), BeforeValidator(_plain_type)]
