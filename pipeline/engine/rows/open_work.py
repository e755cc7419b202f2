"""Turning what a batch lacks into work. Equal states share one `Work`, so that each is paid for once."""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import compress, repeat
from typing import NamedTuple

import numpy as np

from pipeline.engine.calls.forms import Forms
from pipeline.engine.calls.request_size import RequestSizes
from pipeline.engine.calls.work import Purpose, Work, row_patterns
from pipeline.engine.rows.lookup import OpenBatch
from pipeline.providers.base import Provider
from pipeline.questions import Flags

_FAILURES_KEPT = 10_000


class Wave(NamedTuple):
    to_submit: list[Work]
    to_await: list[Work]
    """Also the work that other batches began."""


class WorkMaker:
    def __init__(self, provider: Provider, sizes: RequestSizes, forms: Forms) -> None:
        self._provider, self._sizes, self._forms = provider, sizes, forms

    def groups(self, lacking: Flags) -> Iterator[tuple[tuple[str, ...], list[int]]]:
        """The slots that lack the same questions."""
        slots = np.flatnonzero(lacking.any(axis=1))
        for flags, positions in row_patterns(lacking[slots]):
            yield tuple(compress(self._forms.names, flags)), slots[positions].tolist()

    def make(self, opened: OpenBatch, names: tuple[str, ...], slots: Sequence[int]) -> list[Work]:
        """Work for each slot. Where one request cannot hold the questions, it asks the first that do fit."""
        batch, answers = opened.batch, opened.answers
        states = [batch.states[slot] for slot in slots]
        tokens = self._provider.count_tokens(states)
        work = list(map(Work, [batch.digests[slot] for slot in slots], tokens, states, repeat(names)))
        if self._sizes.must_divide(names, max(tokens, default=0)):
            for each in work:
                each.questions = self._sizes.divided(names, each.state_tokens)[0]
        if answers.past_failures or answers.is_unsure.any():
            for slot, each in zip(slots, work, strict=True):
                each.past_failure = answers.past_failures.get(slot)
                each.purpose = Purpose.RECHECK if answers.is_unsure[slot] else Purpose.LABEL
        return work


class OpenWork:
    """The work that some open batch may still need, by the hash of its state."""

    def __init__(self, maker: WorkMaker, forms: Forms) -> None:
        self._maker = maker
        self._place_of = {name: place for place, name in enumerate(forms.names)}
        self._work: dict[bytes, Work] = {}
        self._stored: deque[tuple[int, list[Work]]] = deque()
        self._failures_kept = 0

    def adopt(self, work: Sequence[Work]) -> None:
        """Work that was begun before its rows were read. They find it here, and take its bill."""
        self._work.update({each.digest: each for each in work})

    def attach(self, opened: OpenBatch) -> None:
        """Give a new batch the work that exists for its states."""
        if self._work.keys().isdisjoint(opened.batch.digests):
            return
        for slot, work in enumerate(map(self._work.get, opened.batch.digests)):
            if work is not None:
                opened.work[slot] = work
                work.batches += 1

    def next_wave(self, opened: OpenBatch) -> Wave:
        """What the batch must ask or wait for now. With nothing to await, it is done."""
        opened.answers.take_purchases(opened.work)
        wave, digests = Wave([], []), opened.batch.digests
        for names, slots in self._maker.groups(opened.lacking()):
            new = [slot for slot in slots if digests[slot] not in self._work]
            if len(new) < len(slots):
                for slot in sorted(set(slots).difference(new)):
                    self._share(opened, names, slot, wave)
            self._begin(opened, names, new, wave)
        return wave

    def _begin(self, opened: OpenBatch, names: tuple[str, ...], new: list[int], wave: Wave) -> None:
        if not new:
            return
        work = self._maker.make(opened, names, new)
        opened.was_asked[np.ix_(new, [self._place_of[name] for name in names])] = True
        for slot, each in zip(new, work, strict=True):
            self._work[each.digest] = opened.work[slot] = each
            each.batches = 1
            if each.questions is not names:
                opened.was_asked[slot, [self._place_of[name] for name in names[len(each.questions) :]]] = False
        wave.to_submit.extend(work)
        wave.to_await.extend(work)

    def _share(self, opened: OpenBatch, names: tuple[str, ...], slot: int, wave: Wave) -> None:
        """The state has work already. See what that buys, and only then ask for what is still lacking."""
        work = self._work[opened.batch.digests[slot]]
        if slot not in opened.work:
            opened.work[slot] = work
            work.batches += 1
        elif not work.questions:
            asked = [name for name in names if name in work.given_up]
            if rest := tuple(name for name in names if name not in work.given_up):
                (fresh,) = self._maker.make(opened, rest, [slot])
                work.state, work.questions, work.purpose = fresh.state, fresh.questions, fresh.purpose
                asked += work.questions
                wave.to_submit.append(work)
            opened.was_asked[slot, [self._place_of[name] for name in asked]] = True
        wave.to_await.append(work)

    def stored(self, opened: OpenBatch, *, last_unaware_batch: int) -> None:
        """The batch's answers are in the store, but batches up to this number may have been looked up before."""
        self._stored.append((last_unaware_batch, list(opened.work.values())))

    def release(self, served_batch: float) -> None:
        """Batches up to this number look for no more work. Forget what every later one finds in the store."""
        while self._stored and self._stored[0][0] <= served_batch:
            for work in self._stored.popleft()[1]:
                work.batches -= 1
                if work.batches:
                    continue
                if work.error is not None and self._failures_kept < _FAILURES_KEPT:
                    self._failures_kept += 1  # the store has its code, but not the service's words
                else:
                    del self._work[work.digest]
