"""The kinds of question. Each says how its answers are laid out, written as columns, read back and scored.

An answer is `question.width` floats, so that a batch of answers is one matrix:

    boolean  probability
    choice   index of the chosen option, confidence, one probability per option
    score    expected level, confidence, one probability per level
    tags     one probability per tag

NaN stands for a number that was not given. A first number of NaN means no answer; `REFUSED` means a refusal.
Providers see only `Asked` questions: tags reach them as `parts`, one yes/no question for each tag.
"""

from typing import Annotated

from pydantic import BeforeValidator, Field

from pipeline.questions.base import REFUSED, Flags, Numbers, Settings, Share, Text
from pipeline.questions.boolean import Boolean
from pipeline.questions.choice import Choice
from pipeline.questions.score import Score
from pipeline.questions.tags import Tag, Tags

__all__ = [
    "REFUSED",
    "Asked",
    "Boolean",
    "Choice",
    "Flags",
    "Numbers",
    "Question",
    "Score",
    "Settings",
    "Share",
    "Tag",
    "Tags",
    "Text",
    "TypedQuestion",
]


def _plain_type(question: object) -> object:
    if isinstance(question, dict) and isinstance(kind := question.get("type"), str):
        return {**question, "type": kind.strip().lower().replace("noul", "boolean")}
    return question


Asked = Boolean | Choice | Score
Question = Boolean | Choice | Score | Tags
TypedQuestion = Annotated[Question, Field(discriminator="type"), BeforeValidator(_plain_type)]
