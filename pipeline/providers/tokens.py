"""Jev's input tokens, estimated without its vocabulary."""

from collections.abc import Mapping
from string import ascii_letters, digits, punctuation
from typing import Any

import msgspec

REQUEST_TOKENS = 259


def _marking(characters: str) -> bytes:
    """A byte table that turns these characters into `x` and all else into spaces."""
    return bytes(ord("x") if chr(byte) in characters else ord(" ") for byte in range(256))


def _twentieths(first_byte: int) -> int:
    """Twentieths of a token for a character beyond ASCII, by the first byte of its UTF-8 form."""
    if 0xD0 <= first_byte <= 0xD3 or first_byte == 0xE0:
        return 15  # Cyrillic and Indic scripts: 1.5 characters a token, spaces included
    if 0xD8 <= first_byte <= 0xDB:
        return 14  # Arabic: 1.7
    if 0xEA <= first_byte <= 0xED:
        return 17  # Korean: 1.3
    return 20 if first_byte >= 0xC0 else 0


_LETTERS, _DIGITS, _PUNCTUATION = map(_marking, (ascii_letters, digits, punctuation))
_WEIGHTS = bytes(map(_twentieths, range(256)))


def text_tokens(text: bytes) -> float:
    """One per digit, per run of punctuation and per started nine letters of a word; other scripts by their rates."""
    text = b" " + text
    tokens = (
        text.translate(_LETTERS).replace(b"xxxxxxxxx", b"x ").count(b" x")
        + text.translate(_PUNCTUATION).count(b" x")
        + text.translate(_DIGITS).count(b"x")
    )
    if text.isascii():
        return tokens
    weights = text.translate(_WEIGHTS)
    return tokens + sum(weight * weights.count(weight) for weight in (14, 15, 17, 20)) / 20


def value_tokens(value: Any, *, nested: bool = False) -> float:
    """The tokens of a JSON value."""
    if isinstance(value, str):
        return text_tokens(value.encode()) + 2 * nested
    if isinstance(value, dict):
        members = [text_tokens(key.encode()) + 3 + value_tokens(item, nested=True) for key, item in value.items()]
    elif isinstance(value, list):
        members = [value_tokens(item, nested=True) for item in value]
    else:
        return text_tokens(msgspec.json.encode(value))
    return sum(members) + max(len(members) - 1, 0) + 2 * nested


def state_tokens(state: bytes) -> float:
    """The tokens of a state, given as JSON."""
    return value_tokens(msgspec.json.decode(state))


def question_tokens(question: Mapping[str, Any]) -> float:
    """The tokens of a question in its wire form."""
    criteria = question.get("criteria") or {}
    tokens = 7 + value_tokens(question["instructions"])
    if question["type"] == "choice":
        tokens += 4 + sum(5 + value_tokens(option) for option in criteria)
    texts = [text for text in (criteria.values() if isinstance(criteria, dict) else criteria) if text is not None]
    return tokens + (6 + sum(5 + value_tokens(text) for text in texts) if texts else 0)
