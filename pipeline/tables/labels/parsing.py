"""Labels as people type them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from decimal import Decimal

import msgspec
import numpy as np

from pipeline.errors import printable, suggest
from pipeline.questions import Question
from pipeline.questions.tags import NO_TAGS

_NUMBER = re.compile(r"[+-]?(\d{1,30}([.,]\d{0,30})?|\.\d{1,30})(e[+-]?\d{1,2})?")
_SEPARATOR = re.compile(r"([,;\n])")
_LIST_ITEM = re.compile(r"""'([^']*)'|"([^"]*)"|([^,;'"\s][^,;'"]*)""")
_NO_TAGS = (NO_TAGS, "none", "-")
_TRUTHS = dict.fromkeys(["true", "yes", "t", "y", 1], True) | dict.fromkeys(["false", "no", "f", "n", 0], False)


def folded(text: str) -> str:
    """Without case, stray spaces, or characters that cannot be seen or that a workbook cannot hold."""
    words = unicodedata.normalize("NFKC", text).casefold().replace("\ufffd", " ")
    return " ".join((words if words.isprintable() else "".join(c if c.isprintable() else " " for c in words)).split())


def as_amount(text: str) -> Decimal | str:
    """The number that the text spells, or else the text folded."""
    text = folded(text)
    return Decimal(text.replace(",", ".")) if _NUMBER.fullmatch(text) else text


def as_truth(text: str) -> bool | None:
    return _TRUTHS.get(as_amount(text))


class Names:
    """Finds a name by its exact spelling, else by the first looser one that fits no other name."""

    def __init__(self, names: Sequence[str], *looser: Callable[[str], object]) -> None:
        self._tables = []
        for key in (str, folded, *looser):
            uses = Counter(map(key, names))
            self._tables.append((key, {key(name): place for place, name in enumerate(names) if uses[key(name)] == 1}))

    def find(self, text: str) -> int | None:
        return next((table[spelled] for key, table in self._tables if (spelled := key(text)) in table), None)


class LabelReader:
    """Reads one question's labels. `scale` has the ratings of a score's first and last level."""

    def __init__(self, question: Question, scale: tuple[float, float] | None = None) -> None:
        self._question, self._labels = question, question.labels
        is_yes_or_no = len(self._labels) == 2 and set(map(as_truth, self._labels)) == {True, False}
        self._names = Names(self._labels, as_amount, as_truth) if is_yes_or_no else Names(self._labels, as_amount)
        self._has_scale = scale is not None
        self._most_pieces = max(len(_SEPARATOR.split(label)) for label in self._labels)
        named = [float(each) for each in map(as_amount, self._labels) if isinstance(each, Decimal)]
        self.counts_levels = question.is_ordered and not scale and len(named) < len(self._labels)
        """Whether a number is taken for a level's index, because nothing says what else it could be."""
        self.ratings: list[float] = []
        """The number that stands for each level of a score."""
        if scale:
            self.ratings = np.linspace(*scale, len(self._labels)).tolist()
        elif question.is_ordered:
            self.ratings = list(range(len(self._labels))) if self.counts_levels else named

    def read(self, text: str) -> float | None:
        """One label's index, which for a mean rating has a fraction. NaN for a blank; None if it is no label."""
        number = as_amount(text)
        is_rating = isinstance(number, Decimal) and self._has_scale
        if not is_rating and (index := self._names.find(text)) is not None:
            return index
        if number in ("", "nan"):
            return np.nan
        if isinstance(number, Decimal) and self.ratings and min(self.ratings) <= float(number) <= max(self.ratings):
            return float(np.interp(float(number), sorted(self.ratings), np.argsort(self.ratings)))
        return None

    def is_name(self, text: str) -> bool:
        return self._names.find(text) is not None

    def split(self, text: str) -> list[str] | None:
        """The labels in a cell, as they are written; None for a blank."""
        if self.is_name(text):
            return [text]
        if folded(text) in ("", "nan"):
            return None
        if not self._question.takes_several:
            return [text]
        if folded(text) in _NO_TAGS:
            return []
        if (items := _listed(text)) is not None:
            return items
        pieces, items = _SEPARATOR.split(text), []
        while pieces:
            # A tag's own name may hold a comma, so the longest name goes first.
            longest = min(len(pieces), self._most_pieces)
            count = next((count for count in range(longest, 1, -2) if self.is_name("".join(pieces[:count]))), 1)
            items.append("".join(pieces[:count]).strip())
            del pieces[: count + 1]
        return [item for item in items if item]

    def read_parts(self, items: Sequence[str] | None) -> list[float] | None:
        """What `split` gave, as one index for each part of the question. NaN for a blank; None if one is no label."""
        if items is None:
            return [np.nan] * self._question.part_count
        indexes = [self.read(item) for item in items]
        known = [index for index in indexes if index is not None]
        if len(known) < len(indexes):
            return None
        if not self._question.takes_several:
            return known if len(known) == 1 else None
        flags = [0.0] * len(self._labels)
        for index in known:
            if not np.isnan(index):
                flags[int(index)] = 1.0
        return flags

    def complaint(self, text: str, name: str) -> str:
        """Why a cell that should hold whole labels does not."""
        wrong = next((item for item in self.split(text) or () if self.read(item) is None), text)
        return f"{printable(wrong, 60)!r} is not a label of {printable(name)!r}. {suggest(wrong[:200], self._labels)}"


def _listed(text: str) -> list[str] | None:
    """The items of a list that JSON, Python or NumPy wrote out."""
    text = text.strip()
    if not (text.startswith("[") and text.endswith("]")):
        return None
    try:
        return [str(item) for item in msgspec.json.decode(text, type=list[str | int | None]) if item is not None]
    except msgspec.DecodeError:
        return [single or double or bare for single, double, bare in _LIST_ITEM.findall(text[1:-1])]
