"""Stored answers, found by the hash of a state. No row text is kept.

One record holds all that one request bought for one state. Records move in and out a batch to a statement, because
Python's sqlite3 takes the interpreter lock again for every row it steps over.
"""

import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from hashlib import sha256
from struct import pack

import numpy as np
from msgspec import Struct, json
from numpy.typing import NDArray

DIGEST_BYTES = 16
FAILED = "failed"
FAILED_OWN = "failed_own"
"""Like FAILED, for a failure that was shown to be the row's own."""
RETRACTED = ""
"""Stands in a form for the digest of a question whose answer was withdrawn."""


def digest_state(state: bytes) -> bytes:
    return sha256(state).digest()[:DIGEST_BYTES]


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


class Record(Struct, frozen=True, gc=False):
    state: bytes
    request_id: str | None
    numbers: bytes
    """Little-endian doubles: the cost in dollars (NaN if unknown), then each field's answer."""

    @classmethod
    def of(cls, state: bytes, request_id: str | None, cost_usd: float, answers: Sequence[float]) -> "Record":
        return cls(state, request_id, pack(f"<{1 + len(answers)}d", cost_usd, *answers))


class Found(Struct, frozen=True):
    """Records of one form, as columns. `slots` are positions in the list of states that was looked up."""

    form: Form
    slots: NDArray[np.int64]
    runs: NDArray[np.int64]
    request_ids: list[str | None]
    numbers: NDArray[np.float64]

    @classmethod
    def of(cls, form: Form, slots: Sequence[int], run: int, records: Sequence[Record]) -> "Found":
        numbers = np.frombuffer(b"".join([record.numbers for record in records]), "<f8").reshape(-1, form.width)
        return cls(form, np.array(slots), np.full(len(slots), run), [record.request_id for record in records], numbers)


def save_answers(db: sqlite3.Connection, run: int, records: Mapping[Form, Sequence[Record]]) -> None:
    for form, batch in records.items():
        states = b"".join([record.state for record in batch])
        keyed_ids = zip(digest_keys(states).tolist(), [record.request_id for record in batch], strict=True)
        values = {
            "form": json.encode(form).decode(),
            "run": run,
            "states": states,
            "keyed_ids": json.encode(list(keyed_ids)).decode(),
            "numbers": b"".join([record.numbers for record in batch]),
            "size": 8 * form.width,
        }
        db.execute("INSERT OR IGNORE INTO forms (form) VALUES (:form)", values)
        db.execute(
            """INSERT OR REPLACE INTO answers
               SELECT json_extract(value, '$[0]'), substr(:states, key * 16 + 9, 8),
                      (SELECT id FROM forms WHERE form = :form), :run,
                      json_extract(value, '$[1]'), substr(:numbers, key * :size + 1, :size)
               FROM json_each(:keyed_ids)""",
            values,
        )


def list_forms(db: sqlite3.Connection, *, after: int = 0) -> dict[int, Form]:
    rows = db.execute("SELECT id, form FROM forms WHERE id > ?", (after,))
    return {number: json.decode(text, type=Form) for number, text in rows}


class Finder:
    """Looks up the records that can serve one job: of its scope, in a layout it accepts, from `first_run` on."""

    def __init__(self, db: sqlite3.Connection, scope: str, layout: str, questions: set[str], *, first_run: int) -> None:
        self._db = db
        self._scope = scope
        self._layouts = {"none", layout}
        self._questions = questions
        self._first_run = first_run
        self._forms: dict[int, Form] = {}
        self._last_form = 0

    def find(self, digests: Sequence[bytes]) -> Iterator[Found]:
        self._note_new_forms()
        if not self._forms or not digests:
            return
        states = b"".join(digests)
        keys = digest_keys(states)
        order = np.argsort(keys)  # neighbours in the index then share its pages
        ends = np.frombuffer(states, np.int64)[1::2][order].tobytes()
        *lists, hexadecimal = self._db.execute(
            f"""SELECT json_group_array(form), json_group_array(wanted.key), json_group_array(run),
                       json_group_array(request_id), group_concat(hex(numbers), '')
                FROM json_each(:keys) AS wanted CROSS JOIN answers ON state = wanted.value
                WHERE +form IN ({",".join(map(str, self._forms))}) AND run >= :first_run
                  AND state_end = substr(:ends, wanted.key * 8 + 1, 8)""",
            {"keys": json.encode(keys[order].tolist()).decode(), "ends": ends, "first_run": self._first_run},
        ).fetchone()
        if hexadecimal is None:
            return
        forms, places, runs = (np.array(json.decode(text), np.int64) for text in lists[:3])
        request_ids = np.array(json.decode(lists[3]), object)
        numbers = np.frombuffer(bytes.fromhex(hexadecimal), "<f8")
        present, form_of = np.unique(forms, return_inverse=True)
        widths = np.array([self._forms[number].width for number in present])[form_of]
        starts = np.cumsum(widths) - widths
        for number in present:
            form, own = self._forms[number], forms == number
            matrix = numbers[starts[own, None] + np.arange(form.width)]
            yield Found(form, order[places[own]], runs[own], request_ids[own].tolist(), matrix)

    def _note_new_forms(self) -> None:
        for number, form in list_forms(self._db, after=self._last_form).items():
            self._last_form = max(self._last_form, number)
            answers = form.layout in self._layouts and any(field.question in self._questions for field in form.fields)
            if form.scope == self._scope and (answers or form.layout == FAILED):
                self._forms[number] = form
