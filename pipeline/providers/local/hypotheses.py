"""Questions as statements that an entailment model can weigh, and its verdicts as answers."""

import re
from collections.abc import Sequence
from statistics import fmean

import numpy as np
from pydantic import JsonValue

from pipeline.questions import Boolean, Choice, Question, Score

RECIPE = 1
"""Part of every stored answer's key. Raise it with any change here, or in the forward pass, that moves an answer."""

# Without a parser, only a known noun shows where the subject ends: "Is this review fake?", "Is this fake news?"
_NOUN = (
    "text|message|email|ticket|review|comment|post|tweet|article|document|sentence|passage|line|note|report|request|"
    "question|answer|reply|response|conversation|transcript|call|description|content|tone|sentiment|issue|problem|"
    "product|item|order|company|customer|user|author|writer|sender|speaker|caller|reviewer|person|agent|patient"
)
_YES_NO_QUESTION = re.compile(
    r"(?:^|(?<=[.?!:] ))(?P<verb>is|are|was|were|does|do|did|has|have|can|could|will|would|should) "
    rf"(?P<subject>(?:the|this|that|these) (?:{_NOUN})s?|(?:this|these|it|they|he|she|there)(?! (?:{_NOUN})\b)) "
    r"(?!(?:service|support|number|of|or|and)\b)(?P<rest>[^?\n]+)\?",
    re.IGNORECASE | re.MULTILINE,
)


def readable(value: JsonValue) -> str:
    """JSON as plain text: a line for each field, commas between items, and nothing for null."""
    if isinstance(value, dict):
        return "\n".join(f"{_words(key)}: {text}" for key, item in value.items() if (text := readable(item)))
    if isinstance(value, list):
        separator = "\n" if any(isinstance(item, dict | list) for item in value) else ", "
        return separator.join(filter(None, map(readable, value)))
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if value is None else str(value).strip()


def hypotheses(question: Question) -> list[list[str]]:
    """The statements that speak for each option or level. A boolean has one group, for true."""
    if isinstance(question, Boolean):
        texts = [question.instructions, (question.criteria or {}).get("true")]
        return [[_statement(text) for text in map(readable, texts) if text] or [""]]
    if isinstance(question, Choice):
        descriptions = question.criteria if isinstance(question.criteria, dict) else {}
        return [
            [f"This text is about {_words(name)}.", *filter(None, [readable(descriptions.get(name))])]
            for name in question.labels
        ]
    return [[_level(readable(level))] for level in question.criteria]


def answer(question: Question, log_odds: Sequence[Sequence[float]]) -> list[float]:
    """The answer's numbers, from the log-odds of entailment of each of `hypotheses(question)`."""
    if isinstance(question, Boolean):
        return _softmax([max(log_odds[0]), 0])[:1]
    if isinstance(question, Choice):
        options = _softmax([fmean(group) for group in log_odds])
        return [float(np.argmax(options)), Choice.confidence(options), *options]
    # Halved, or one level takes nearly all the weight and the expected level cannot rank rows within it.
    levels = _softmax([group[0] / 2 for group in log_odds])
    return [sum(level * p for level, p in enumerate(levels)), Score.confidence(levels), *levels]


def _words(name: str) -> str:
    return name.replace("_", " ").strip()


def _statement(text: str) -> str:
    """Turns "Is this spam?" into "This is spam." Any other wording stays as it is."""
    return _YES_NO_QUESTION.sub(lambda q: f"{q['subject'].capitalize()} {q['verb'].lower()} {q['rest']}.", text)


def _level(text: str) -> str:
    if text.endswith("."):
        return text
    return f"This text is {text[:1].lower() + text[1:] if text[1:2].islower() else text}."


def _softmax(scores: Sequence[float]) -> list[float]:
    weights = np.exp(np.subtract(scores, max(scores)))
    return [float(weight) for weight in weights / weights.sum()]
