"""Looking up the stored records for a batch of states."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from pipeline.store.answers import DIGEST_BYTES, Form, Found, digest_keys
from pipeline.store.batches import Batch, read_batches
from pipeline.store.dialects.base import NO_PLACE, Connection, Damaged, Matches
from pipeline.store.forms import read_forms
from pipeline.store.session import Session

MOST_RECORD_USD = 1000.0
"""No answer costs this much, so a record that says so is damaged."""


class Finder:
    """Finds the records whose form it `accepts`, from `first_run` on. It never waits for a commit."""

    def __init__(self, session: Session, accepts: Callable[[Form], bool], first_run: int) -> None:
        self._session = session
        self._accepts = accepts
        self._first_run = first_run
        self._forms: dict[int, Form] = {}
        self._last_form = 0

    def find(self, digests: Sequence[bytes]) -> Iterator[Found]:
        """The records of these distinct states, a form at a time. While a run is writing, one may come twice."""
        return iter(self._session.run(partial(self._look_up, digests)) if digests else ())

    def _look_up(self, digests: Sequence[bytes], db: Connection) -> list[Found]:
        for number, form in read_forms(db, after=self._last_form).items():
            self._last_form = number
            if self._accepts(form):
                self._forms[number] = form
        if not self._forms:
            return []
        joined = b"".join(digests)
        order = np.argsort(digest_keys(joined))  # neighbours in the index then share its pages
        in_order = np.frombuffer(joined, f"V{DIGEST_BYTES}")[order].tobytes()
        sizes = {number: 8 * form.width for number, form in self._forms.items()}
        # Records move from batches to answers, so reading in this order misses none.
        batches = [batch for batch in read_batches(db) if self._wants(batch, sizes)]
        everywhere = [db.find_answers(in_order, sizes, self._first_run), *_match(batches, in_order)]
        return [found for matches in everywhere if matches is not None for found in self._by_form(matches, order)]

    def _wants(self, batch: Batch, sizes: Mapping[int, int]) -> bool:
        is_whole = len(batch.numbers) == len(batch.request_ids) * sizes.get(batch.form, 0)
        return is_whole and batch.run >= self._first_run

    def _by_form(self, matches: Matches, order: NDArray[np.int64]) -> Iterator[Found]:
        distinct, form_of = np.unique(matches.forms, return_inverse=True)
        present = distinct.tolist()
        widths = np.array([self._forms[number].width for number in present])[form_of]
        if 8 * widths.sum() != len(matches.numbers):
            raise Damaged("an answer is not stored as numbers")
        starts = np.cumsum(widths) - widths
        numbers = np.frombuffer(matches.numbers, "<f8")
        request_ids = np.array(matches.request_ids, object)
        for number in present:
            form = self._forms[number]
            own = (matches.forms == number) & (matches.places != NO_PLACE)
            matrix = numbers[starts[own, None] + np.arange(form.width)]
            if form.answer_count:
                costs_usd = matrix[:, 0]
                costs_usd[(costs_usd < 0) | (costs_usd > MOST_RECORD_USD)] = np.nan
            yield Found(form, order[matches.places[own]], matches.runs[own], request_ids[own].tolist(), matrix)


def _match(batches: Sequence[Batch], digests: bytes) -> Iterator[Matches]:
    """The records of these batches that are for these digests, which are sorted by key."""
    keys, wanted = digest_keys(digests), np.frombuffer(digests, f"S{DIGEST_BYTES}")
    for batch in batches:
        places = np.searchsorted(keys, digest_keys(batch.digests)).clip(max=len(keys) - 1)
        is_wanted = wanted[places] == np.frombuffer(batch.digests, f"S{DIGEST_BYTES}")
        if count := int(is_wanted.sum()):
            taken = batch.take(np.flatnonzero(is_wanted))
            forms, runs = np.full(count, batch.form), np.full(count, batch.run)
            yield Matches(places[is_wanted], forms, runs, taken.request_ids, taken.numbers)
