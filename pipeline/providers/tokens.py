"""Jev's input tokens, estimated without its vocabulary."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from string import ascii_letters, digits, punctuation
from typing import Any

import numpy as np
from msgspec import json
from numpy.typing import NDArray

REQUEST_TOKENS = 259

_LETTERS_A_TOKEN = 9
_GROUP_BYTES = 1 << 18  # counted at once; the arrays stay in the processor's cache
_OTHER, _LETTER, _DIGIT, _PUNCTUATION = range(4)


def _kind(byte: int) -> int:
    kinds = {ascii_letters: _LETTER, digits: _DIGIT, punctuation: _PUNCTUATION}
    return next((kind for characters, kind in kinds.items() if chr(byte) in characters), _OTHER)


def _twentieths(first_byte: int) -> int:
    """Twentieths of a token for a character beyond ASCII, by the first byte of its UTF-8 form."""
    if 0xD0 <= first_byte <= 0xD3 or first_byte == 0xE0:
        return 15  # Cyrillic and Indic scripts: 1.5 characters a token, spaces included
    if 0xD8 <= first_byte <= 0xDB:
        return 14  # Arabic: 1.7
    if 0xEA <= first_byte <= 0xED:
        return 17  # Korean: 1.3
    return 20 if first_byte >= 0xC0 else 0


_KINDS = bytes(map(_kind, range(256)))
_WEIGHTS = bytes(map(_twentieths, range(256)))


def states_tokens(states: Sequence[bytes]) -> list[float]:
    """The tokens of each state, given as JSON. A call has a fixed cost, so pass many."""
    tokens: list[float] = []
    for group in _groups(states):
        tokens += _values_tokens(json.decode(b"[%b]" % b",".join(group)))
    return tokens


def value_tokens(value: Any) -> float:
    """The tokens of a JSON value."""
    return _values_tokens([value])[0]


def question_tokens(question: Mapping[str, Any]) -> float:
    """The tokens of a question in its wire form."""
    criteria = question.get("criteria") or {}
    options = list(criteria) if question["type"] == "choice" else []
    texts = [text for text in (criteria.values() if isinstance(criteria, dict) else criteria) if text]
    framing = 7 + 5 * (len(options) + len(texts))
    if options:
        framing += 4
    if texts:
        framing += 6
    return framing + sum(_values_tokens([question["instructions"], *options, *texts]))


def _groups(states: Sequence[bytes]) -> Iterator[Sequence[bytes]]:
    group_numbers = np.fromiter(map(len, states), np.int64, len(states)).cumsum() // _GROUP_BYTES
    starts = np.flatnonzero(np.diff(group_numbers, prepend=-1)).tolist()
    for start, end in pairwise([*starts, len(states)]):
        yield states[start:end]


def _values_tokens(values: list[Any]) -> list[float]:
    texts, structure = values.copy(), np.zeros(len(values))
    for row, value in enumerate(values):
        if type(value) is not str:
            parts: list[str] = []
            structure[row] = _take_apart(value, parts)
            texts[row] = " ".join(parts)
    tokens: list[float] = (structure + _texts_tokens(list(map(str.encode, texts)))).tolist()
    return tokens


def _take_apart(value: Any, parts: list[str]) -> int:
    """Add the text of a value's keys and leaves to `parts`. Returns the tokens of the structure around them."""
    if isinstance(value, dict):
        parts += value
        tokens, members = 3 * len(value), list(value.values())
    elif isinstance(value, list):
        tokens, members = 0, value
    else:
        parts.append(json.encode(value).decode())
        return 0
    for member in members:
        if isinstance(member, str):
            parts.append(member)
        else:
            tokens += _take_apart(member, parts)
        if isinstance(member, str | dict | list):
            tokens += 2  # its quotes or brackets
    separators = max(len(members) - 1, 0)
    return tokens + separators


def _texts_tokens(texts: list[bytes]) -> NDArray[np.float64]:
    """One per digit, per run of punctuation and per started nine letters of a word; other scripts by their rates."""
    joined = b" ".join([b"", *texts, b""])
    spans = np.fromiter(map(len, texts), np.int64, len(texts)) + 1
    starts = spans.cumsum() - spans
    kinds = np.frombuffer(joined.translate(_KINDS), np.uint8)
    before, here = kinds[:-1], kinds[1:]
    starts_token = ((here != before) & (here != _OTHER)) | (here == _DIGIT)
    tokens = np.add.reduceat(starts_token, starts, dtype=np.uint32).astype(np.float64)
    word_starts, letters = _long_words(kinds == _LETTER)
    owners = starts.searchsorted(word_starts, side="right") - 1
    tokens += np.bincount(owners, (letters - 1) // _LETTERS_A_TOKEN, len(texts))
    if not joined.isascii():
        weights = np.frombuffer(joined.translate(_WEIGHTS), np.uint8)
        tokens += np.add.reduceat(weights, starts, dtype=np.int64) / 20
    return tokens


def _long_words(is_letter: NDArray[np.bool_]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """For each word of more than one token, the place just before it and its length. The text ends in no letter."""
    run, letters_follow = 1, is_letter
    while run <= _LETTERS_A_TOKEN:  # at each place, whether `run` letters start there
        step = min(run, _LETTERS_A_TOKEN + 1 - run)
        letters_follow = letters_follow[:-step] & letters_follow[step:]
        run += step
    edges = np.flatnonzero(letters_follow[1:] != letters_follow[:-1])
    return edges[::2], edges[1::2] - edges[::2] + _LETTERS_A_TOKEN
