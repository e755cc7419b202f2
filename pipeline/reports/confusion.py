"""The part of a confusion matrix that fits on a page."""

from collections.abc import Sequence
from string import ascii_uppercase
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pipeline.units import compact

_MOST_LABELS = 8
_LINE_CHARS = 36


class Cell(NamedTuple):
    text: str
    share: float
    """Of the rows with this gold label."""


class Matrix(NamedTuple):
    labels: list[str]
    letters: str
    """They head the columns where the labels are too wide; empty otherwise."""
    cells: list[list[Cell]]


def excerpt(labels: Sequence[str], confusion: Sequence[Sequence[int]]) -> Matrix:
    whole = np.array(confusion)
    chosen = _most_confused(whole)
    names = [labels[label] for label in chosen]
    spell = "{:,}".format if len(chosen) <= 3 else _narrow
    cells = [
        [Cell(spell(count), count / max(whole[gold].sum(), 1)) for count in whole[gold, chosen].tolist()]
        for gold in chosen
    ]
    names_fit = (len(names) + 1) * (1 + max(map(len, names))) <= _LINE_CHARS
    return Matrix(names, "" if names_fit else ascii_uppercase[: len(names)], cells)


def _narrow(count: int) -> str:
    return str(count) if count < 1000 else compact(float(f"{count:.2g}"))


def _most_confused(confusion: NDArray[np.int64]) -> list[int]:
    """All the labels if they fit, else those of the commonest mistakes, and then the commonest labels."""
    if len(confusion) <= _MOST_LABELS:
        return list(range(len(confusion)))
    mistakes = confusion - np.diag(confusion.diagonal())
    worst_cells = np.argsort(-mistakes, axis=None, stable=True)[: np.count_nonzero(mistakes)]
    confused = np.column_stack(np.unravel_index(worst_cells, mistakes.shape)).ravel().tolist()
    commonest = np.argsort(-confusion.sum(axis=1), stable=True).tolist()
    return list(dict.fromkeys(confused + commonest))[:_MOST_LABELS]
