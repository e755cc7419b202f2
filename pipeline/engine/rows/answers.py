"""The answers that a batch has so far, from the store or from this run's calls, by slot and question."""

from collections import defaultdict
from collections.abc import Mapping
from math import isnan
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pipeline.engine.calls.forms import Forms
from pipeline.engine.calls.work import PastFailure, Purchase, Work
from pipeline.engine.packing.recheck import Recheck
from pipeline.errors import CallError
from pipeline.store import FAILED, FAILED_OWN, Form, Found

NONE = -1
_ALWAYS_THE_ROWS_OWN = {"too_long", "blocked", "invalid_state", "over_budget"}
_OWN_MODEL_RANK = 1 << 48


class RunNumbers(NamedTuple):
    this: int
    first_accepted: int
    """Answers from before it do not count: a refresh asks them again."""
    last_published: int


class Answers:
    def __init__(self, states: int, forms: Forms, recheck: Recheck, runs: RunNumbers) -> None:
        self._forms, self._recheck, self._runs = forms, recheck, runs
        self._columns = forms.columns(forms.names)
        shape = (states + 1, len(forms.names))
        self.numbers = np.full((shape[0], self._columns[-1].stop), np.nan)
        self.cost_usd = np.zeros(shape)
        self.run = np.zeros(shape, np.int32)
        self.form_of = np.full(shape, NONE, np.int32)
        """Indexes into `forms`."""
        self.request_of = np.full(shape, NONE, np.int32)
        """Indexes into `request_ids`."""
        self.forms: list[Form] = []
        self.request_ids: list[str | None] = []
        self.past_failures: dict[int, PastFailure] = {}
        self.errors: dict[int, CallError] = {}
        self.is_unsure = np.zeros(shape[0], bool)
        """Slots with a packed answer that must be asked again alone."""
        self._rank = np.zeros(shape, np.int64)
        self._due_from = np.zeros(shape, np.int32)

    @property
    def is_present(self) -> NDArray[np.bool_]:
        return np.asarray(self.form_of != NONE)

    @property
    def is_stale(self) -> NDArray[np.bool_]:
        """Answers that a refresh failed to replace. They are asked again, and stand in if that fails too."""
        return np.asarray(self.run < self._due_from)

    def weight_bytes(self) -> int:
        return int(self.numbers.nbytes + 5 * self.cost_usd.nbytes)

    def take_purchases(self, work: Mapping[int, Work]) -> None:
        """`work` is by slot."""
        slots: defaultdict[Form, list[int]] = defaultdict(list)
        purchases: defaultdict[Form, list[Purchase]] = defaultdict(list)
        for slot, each in work.items():
            for purchase in each.purchases:
                if purchase.form is not None:
                    slots[purchase.form].append(slot)
                    purchases[purchase.form].append(purchase)
            if each.error is not None:
                self.errors[slot] = each.error
        for form, bought in purchases.items():
            numbers = np.frombuffer(b"".join([each.numbers for each in bought]), "<f8").reshape(-1, form.width)
            runs = np.full(len(bought), self._runs.this)
            self.take(Found(form, np.array(slots[form]), runs, [each.request_id for each in bought], numbers))

    def take(self, found: Found) -> None:
        """Of two answers, the job's own model's stands, then the later run's, then the unpacked one."""
        form = found.form
        if form.layout in (FAILED, FAILED_OWN):
            self._take_failures(found)
            return
        ranks = 2 * found.runs
        if form.layout == "none":
            ranks += 1
        if form.scope == self._forms.scope:
            ranks += _OWN_MODEL_RANK
        start = 1
        for field in form.fields:
            numbers, start = found.numbers[:, start : start + field.width], start + field.width
            if (place := self._forms.place_of.get(field.question)) is None:
                continue
            is_taken = self._is_usable(found, place, numbers) & (ranks >= self._rank[found.slots, place])
            taken = np.flatnonzero(is_taken)
            slots = found.slots[taken]
            self.numbers[slots, self._columns[place]] = numbers[taken]
            self.cost_usd[slots, place] = found.numbers[taken, 0] * field.share
            self.run[slots, place] = found.runs[taken]
            self._rank[slots, place] = ranks[taken]
            self.form_of[slots, place] = len(self.forms)
            self.request_of[slots, place] = len(self.request_ids) + taken
        self.forms.append(form)
        self.request_ids += found.request_ids

    def _is_usable(self, found: Found, place: int, numbers: NDArray[np.float64]) -> NDArray[np.bool_]:
        """A damaged record's answer, and an unsure packed one, count as missing."""
        name = self._forms.names[place]
        is_usable = self._forms.questions[name].is_possible(numbers) & ~np.isnan(numbers[:, 0])
        if found.form.layout != "none" and self._recheck:
            is_unsure = np.zeros(len(numbers), bool)
            is_unsure[is_usable] = self._recheck.is_unsure(name, numbers[is_usable])
            self.is_unsure[found.slots[is_unsure]] = True
            is_usable &= ~is_unsure
        return np.asarray(is_usable)

    def _take_failures(self, found: Found) -> None:
        """A failure's form names its code as the model, and its one number is the run in which it first happened."""
        code = found.form.model
        for slot, run, noted in zip(
            found.slots.tolist(), found.runs.tolist(), found.numbers[:, 0].tolist(), strict=True
        ):
            first_run = run if isnan(noted) else int(noted)
            # A run that stopped may have blamed row after row for a fault that the check does not see.
            is_shown = found.form.layout == FAILED_OWN and first_run <= self._runs.last_published
            other = self.past_failures.get(slot) or PastFailure(first_run, False)
            is_own = other.is_own or is_shown or code in _ALWAYS_THE_ROWS_OWN
            self.past_failures[slot] = PastFailure(min(first_run, other.first_run), is_own)
            if run == self._runs.this:
                self.errors[slot] = CallError(code, "an earlier row with the same state failed; see that row")
        for field in found.form.fields:
            if (place := self._forms.place_of.get(field.question)) is not None:
                self._due_from[found.slots, place] = np.maximum(self._due_from[found.slots, place], found.runs)
