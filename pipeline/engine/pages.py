"""A batch of rows on its way through: what the store has for it, what it must ask, and its finished columns."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from itertools import accumulate, chain, compress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from msgspec import json
from numpy.typing import NDArray

from pipeline.engine.asks import Ask
from pipeline.job.schema import Job
from pipeline.providers.base import Provider
from pipeline.providers.tokens import state_tokens
from pipeline.questions import REFUSED
from pipeline.store.answers import FAILED, Finder, Form, Found, Record, digest_state
from pipeline.tables import arrays
from pipeline.tables.batches import CHUNK_BYTES, weight
from pipeline.tables.labels.columns import answer_columns, label_schema
from pipeline.tables.sources import Chunk, Source
from pipeline.tables.states import encode_states

_PAGE_ROWS = 8192
_PAGE_NUMBERS = 1 << 19
_STATUSES = arrays.strings(["ok", "empty", "failed", "pending"])

Corrections = Mapping[str, Mapping[bytes, int]]
"""By question, then by the hash of a state: the index of the label that a person gave."""


class Labeled(NamedTuple):
    columns: pa.RecordBatch
    answers: Mapping[str, NDArray[np.float64]]
    reused_rows: int
    saved_usd: Mapping[tuple[str, str], float]
    """By model and question; NaN where the answers' cost is unknown."""


def scope_of(job: Job, provider: Provider) -> str:
    """Equal for jobs that may use each other's answers."""
    return sha256(json.encode([job.provider.name, provider.url, provider.model])).hexdigest()[:32]


class Pages:
    """Cuts a source into pages, each filled with what the store holds when it is read."""

    def __init__(self, job: Job, provider: Provider, db: sqlite3.Connection, *, run: int = -1, first_run: int = 0):
        self.job, self.run = job, run
        self.is_closed = False
        """Set it to end a reading that another thread has under way."""
        self._hasher = ThreadPoolExecutor(1, "hasher")
        self.schema = label_schema(job)
        distinct = job.distinct_questions
        self.names = tuple(distinct)
        self.location_of = {question.digest(): place for place, question in enumerate(distinct.values())}
        self.places = {name: self.location_of[question.digest()] for name, question in job.questions.items()}
        self.edges = list(accumulate((question.width for question in distinct.values()), initial=0))
        self._finder = Finder(
            db, scope_of(job, provider), job.packing.layout, set(self.location_of), first_run=first_run
        )

    def read(self, source: Source) -> Iterator["Page"]:
        max_rows = max(1, min(_PAGE_ROWS, _PAGE_NUMBERS // self.edges[-1]))
        blanks = (Page(self, chunks) for chunks in _gathered(source, max_rows))
        # SQLite lets go of the interpreter lock, so the next page is hashed while this one is looked up.
        upcoming = self._hasher.submit(next, blanks, None)
        while not self.is_closed and (page := upcoming.result()):
            upcoming = self._hasher.submit(next, blanks, None)
            for found in self._finder.find(page.digests):
                page.fill(found)
            yield page


def _gathered(source: Source, max_rows: int) -> Iterator[list[Chunk]]:
    """A page has a fixed cost, so the chunks of small files share one."""
    chunks: list[Chunk] = []
    rows = size = 0
    for chunk in source.chunks(max_rows):
        chunks.append(chunk)
        rows, size = rows + chunk.rows.num_rows, size + _chunk_bytes(chunk)
        if 2 * rows >= max_rows or 4 * size >= CHUNK_BYTES:
            yield chunks
            chunks, rows, size = [], 0, 0
    if chunks:
        yield chunks


def _chunk_bytes(chunk: Chunk) -> int:
    return weight(chunk.rows) + 256 * len(chunk.rows.schema)


class Page:
    """Each distinct state has a slot. Tables have one more slot, the last, which stands for the empty rows."""

    def __init__(self, pages: Pages, chunks: list[Chunk]) -> None:
        self.chunks = chunks
        self._pages = pages
        slot_of: dict[bytes | None, int] = {None: -1}
        states = chain.from_iterable(encode_states(chunk.rows, pages.job) for chunk in chunks)
        self.slots = np.array([slot_of.setdefault(state, len(slot_of) - 1) for state in states], np.int64)
        self._states: list[bytes] = list(filter(None, slot_of))
        self.digests = list(map(digest_state, self._states))
        self.asks: dict[int, Ask] = {}
        self._paid: list[int] = []
        shape = (len(slot_of), len(pages.names))
        self._numbers = np.full((shape[0], pages.edges[-1]), np.nan)
        self._bought_usd = np.zeros(shape)
        self._runs = np.zeros(shape, np.int32)
        self._due_from = np.ones(shape, np.int32)  # an answer from before this run is asked again
        self._form_of = np.full(shape, -1, np.int32)
        self._request_of = np.full(shape, -1, np.int32)
        self._forms: list[Form] = []
        self._request_ids: list[str | None] = []
        self._failed_before: dict[int, str] = {}
        self._errors: dict[int, str] = {}

    def weight_bytes(self) -> int:
        """Roughly the memory that it holds while it waits."""
        asks = sum(len(ask.state) + 500 + 8 * self._pages.edges[-1] for ask in self.asks.values())
        return sum(map(_chunk_bytes, self.chunks)) + int(self._numbers.nbytes) + 250 * len(self.digests) + asks + 10_000

    def fill(self, found: Found) -> None:
        """Take in these records. Of two answers to a question, the later run's stands."""
        form = found.form
        if form.layout == FAILED:
            self._failed_before.update(dict.fromkeys(found.slots.tolist(), form.model))
            reason = "set `max_state_chars` to cut it" if form.model == "too_long" else "see that row"
            error = f"{form.model}: an earlier row with the same state failed; {reason}"
            self._errors.update(dict.fromkeys(found.slots[found.runs == self._pages.run].tolist(), error))
            for field in form.fields:
                if (place := self._pages.location_of.get(field.question)) is not None:
                    self._due_from[found.slots, place] = np.maximum(self._due_from[found.slots, place], found.runs)
            return
        edges = self._pages.edges
        for field, start in zip(form.fields, accumulate((f.width for f in form.fields), initial=1), strict=False):
            if (place := self._pages.location_of.get(field.question)) is not None:
                taken = np.flatnonzero(found.runs >= self._runs[found.slots, place])
                slots = found.slots[taken]
                self._numbers[slots, edges[place] : edges[place + 1]] = found.numbers[
                    taken, start : start + field.width
                ]
                self._bought_usd[slots, place] = found.numbers[taken, 0] * field.share
                self._runs[slots, place] = found.runs[taken]
                self._form_of[slots, place] = len(self._forms)
                self._request_of[slots, place] = len(self._request_ids) + taken
        self._forms.append(form)
        self._request_ids += found.request_ids

    def new_asks(self, open_asks: dict[bytes, Ask], *, below: bytes | None = None) -> list[Ask]:
        """Ask for what is missing, unless `open_asks` has the state already. The new asks are added to it.

        With `below`, only states with a lower hash count.
        """
        missing = (self._runs < self._due_from)[:-1]
        wanted = missing.sum(axis=1) > 0
        wanted[list(self._errors)] = False
        if open_asks:
            wanted |= np.fromiter(map(open_asks.__contains__, self.digests), bool, len(self.digests))
        if below is not None:
            wanted &= np.fromiter(map(below.__gt__, self.digests), bool, len(self.digests))
        slots = np.flatnonzero(wanted)
        names_of: dict[tuple[bool, ...], tuple[str, ...]] = {}
        new = []
        for slot, lacks in zip(slots.tolist(), map(tuple, missing[slots].tolist()), strict=True):
            digest, state = self.digests[slot], self._states[slot]
            if (ask := open_asks.get(digest)) is None:
                names = names_of.get(lacks) or names_of.setdefault(lacks, tuple(compress(self._pages.names, lacks)))
                ask = open_asks[digest] = Ask(state, digest, names, state_tokens(state), self._failed_before.get(slot))
                new.append(ask)
            if not ask.has_payer:
                ask.has_payer = True
                self._paid.append(slot)
            self.asks[slot] = ask
        self._states = []
        return new

    def paid_asks(self) -> list[Ask]:
        """The asks whose first row is on this page."""
        return [self.asks[slot] for slot in self._paid]

    def finish(self, corrections: Corrections) -> Labeled:
        """The page's columns. Call it once every ask is done."""
        self._take_answers()
        pages, slots = self._pages, self.slots
        usage = np.zeros((len(self._numbers), 3))
        is_bought = np.zeros(self._form_of.shape, bool)
        if paid := self.paid_asks():
            usage[self._paid] = [(ask.input_tokens, ask.output_tokens, ask.cost_usd) for ask in paid]
            sets: dict[tuple[str, ...], int] = {}
            set_of = [sets.setdefault(ask.questions, len(sets)) for ask in paid]
            is_bought[self._paid] = np.array([[name in asked for name in pages.names] for asked in sets])[set_of]
        is_first = (slots > np.maximum.accumulate(np.r_[-1, slots[:-1]]))[:, None]
        usage, is_bought = np.where(is_first, usage[slots], 0), is_bought[slots] & is_first
        saved_usd = np.where(is_bought, 0, self._bought_usd[slots])

        numbers = self._numbers[slots]
        answers = {name: numbers[:, pages.edges[at] : pages.edges[at + 1]] for name, at in pages.places.items()}
        columns: dict[str, pa.Array] = {}
        for name, block in answers.items():
            columns.update(answer_columns(pages.job, name, block, self._corrected(corrections.get(name, {}))))
        statuses, errors = self._statuses()
        columns |= {
            "jev_status": _STATUSES.take(arrays.numbers(statuses[slots])),
            "jev_error": errors.take(arrays.numbers(slots % len(errors))),
            "jev_model": self._named([form.model for form in self._forms], self._form_of),
            "jev_request_id": self._named(self._request_ids, self._request_of),
            "jev_input_tokens": arrays.nullable(usage[:, 0], np.int64),
            "jev_output_tokens": arrays.nullable(usage[:, 1], np.int64),
            "jev_cost_usd": arrays.nullable(usage[:, 2]),
            "jev_saved_usd": arrays.nullable(saved_usd.sum(axis=1)),
        }
        if pages.job.packing.layout != "none":
            columns["jev_packing"] = self._named([form.layout for form in self._forms], self._form_of)
        form_of = self._form_of[slots]
        saved: defaultdict[tuple[str, str], float] = defaultdict(float)
        for number, form in enumerate(self._forms):
            for name, usd in zip(pages.names, np.where(form_of == number, saved_usd, 0).sum(axis=0), strict=True):
                saved[form.model, name] += float(usd)
        reused = int(((form_of >= 0) & ~is_bought).all(axis=1).sum())
        return Labeled(
            pa.record_batch([columns[name] for name in pages.schema.names], pages.schema), answers, reused, saved
        )

    def _take_answers(self) -> None:
        by_form: defaultdict[Form, dict[int, Record]] = defaultdict(dict)
        for slot, ask in self.asks.items():
            if ask.form is not None and ask.record is not None:
                by_form[ask.form][slot] = ask.record
            if ask.error is not None:
                self._errors[slot] = ask.error
        for form, records in by_form.items():
            self.fill(Found.of(form, list(records), self._pages.run, list(records.values())))

    def _statuses(self) -> tuple[NDArray[np.int64], pa.Array]:
        """Each slot's index into _STATUSES, and its error."""
        is_missing = self._form_of.min(axis=1) < 0
        is_refused = self._numbers[:, self._pages.edges[:-1]] == REFUSED
        errors: list[str | None] = [None] * len(is_missing)
        statuses = np.where(is_missing, 3, 0)
        for slot in np.flatnonzero(is_refused.any(axis=1) & ~is_missing).tolist():
            names = ", ".join(compress(self._pages.names, is_refused[slot]))
            errors[slot], statuses[slot] = f"refused: the model declined to answer {names}", 2
        for slot, error in self._errors.items():
            if is_missing[slot]:
                errors[slot], statuses[slot] = error, 2
        statuses[-1] = 1
        return statuses, arrays.strings(errors)

    def _named(self, names: Sequence[str | None], indexes: NDArray[np.int32]) -> pa.Array:
        """For each row, the names that its answers point to, joined by commas."""
        texts = [*names, None]
        chosen = indexes.max(axis=1).astype(np.int64)
        mixed = np.flatnonzero(((indexes != chosen[:, None]) & (indexes >= 0)).any(axis=1))
        joined = [
            ",".join(dict.fromkeys(filter(None, map(texts.__getitem__, each)))) or None
            for each in indexes[mixed].tolist()
        ]
        chosen[chosen < 0] = len(names)
        chosen[mixed] = len(texts) + np.arange(len(mixed))
        return arrays.strings(texts + joined).take(arrays.numbers(chosen[self.slots]))

    def _corrected(self, labels: Mapping[bytes, int]) -> NDArray[np.float64]:
        if not labels:
            return np.full(len(self.slots), np.nan)
        return np.array([*map(labels.get, self.digests), None], float)[self.slots]
