"""What the store keeps of an answer. One record holds all that one request bought for one state, under its hash.

No row text is kept.
"""

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

DIGEST_BYTES = 16
FAILED = "failed"
FAILED_OWN = "failed_own"
"""Like FAILED, for a failure that was shown to be the row's own."""
RETRACTED = ""
"""Stands in a form for the digest of a question whose answer was withdrawn."""


def digest_keys(digests: bytes) -> NDArray[np.int64]:
    """The first half of each of these joined hashes, as the integer that SQLite finds it by."""
    return np.frombuffer(digests, ">i8")[::2].astype(np.int64)


class Field(Struct, frozen=True, array_like=True):
    """One question's place in a record: its digest, how many numbers it takes, and its share of the cost."""

    question: str
    width: int
    share: float


class Form(Struct, frozen=True, cache_hash=True):
    """What many records have in common.

    With the layout FAILED, they note rows that failed: `model` is the code, and `fields` are what a refresh missed.
    A note's first number is the run in which the state first failed, or NaN if that is not known.
    """

    scope: str
    """A hash of the provider, URL and model that were asked."""
    layout: str
    model: str
    fields: tuple[Field, ...] = ()

    @property
    def width(self) -> int:
        return 1 + sum(field.width for field in self.fields)

    @property
    def answer_count(self) -> int:
        """How many answers each of its records gives."""
        if self.layout in (FAILED, FAILED_OWN):
            return 0
        return sum(field.question != RETRACTED for field in self.fields)


class Records(Struct, frozen=True):
    """Records of one form, as columns."""

    form: Form
    digests: list[bytes]
    request_ids: list[str | None]
    numbers: NDArray[np.float64]
    """A row for each record: the cost in dollars (NaN if unknown), then each field's answer."""


class Found(Struct, frozen=True):
    """Records of one form, as columns. `slots` are positions in the list of states that was looked up."""

    form: Form
    slots: NDArray[np.int64]
    runs: NDArray[np.int64]
    request_ids: list[str | None]
    numbers: NDArray[np.float64]
