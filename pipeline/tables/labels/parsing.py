"""Labels as people type them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from decimal import Decimal

import numpy as np

from pipeline.questions import Question, Score

_NUMBER = re.compile(r"[+-]?(\d{1,30}([.,]\d{0,30})?|\.\d{1,30})(e[+-]?\d{1,2})?")
_TRUTHS = dict.fromkeys(["true", "yes", "t", "y", 1], True) | dict.fromkeys(["false", "no", "f", "n", 0], False)


def folded(text: str) -> str:
    """Without case, stray spaces, or characters that cannot be seen or that a workbook cannot hold."""
    words = unicodedata.normalize("NFKC", text).casefold().replace("\ufffd", " ")
    return " ".join((words if words.isprintable() else "".join(c if c.isprintable() else " " for c in words)).split())


def _amount(text: str) -> Decimal | str:
    text = folded(text)
    return Decimal(text.replace(",", ".")) if _NUMBER.fullmatch(text) else text


def _truth(text: str) -> bool | None:
    return _TRUTHS.get(_amount(text))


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
    """Reads one question's labels."""

    def __init__(self, question: Question) -> None:
        labels = question.labels
        is_yes_or_no = len(labels) == 2 and set(map(_truth, labels)) == {True, False}
        self._names = Names(labels, _amount, *[_truth] * is_yes_or_no)
        self._scale: list[float] = []
        if isinstance(question, Score):
            # Levels that are named 1 to 5 are rated 1 to 5. Others are rated by their index.
            amounts = [float(each) for each in map(_amount, labels) if isinstance(each, Decimal)]
            self._scale = amounts if len(amounts) == len(labels) else list(range(len(labels)))
        self.numbers_advice = f" Or use a number from {self._scale[0]:g} to {self._scale[-1]:g}." if self._scale else ""

    def read(self, text: str) -> float | None:
        """The label's index, which for a mean rating has a fraction. NaN for a blank; None if it is no label."""
        if (index := self._names.find(text)) is not None:
            return index
        if (amount := _amount(text)) in ("", "nan"):
            return np.nan
        if isinstance(amount, Decimal) and self._scale and min(self._scale) <= float(amount) <= max(self._scale):
            return float(np.interp(float(amount), sorted(self._scale), np.argsort(self._scale)))
        return None
