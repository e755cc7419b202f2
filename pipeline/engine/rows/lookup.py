"""Reading a source as batches, each with what the store holds for it."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from pipeline.engine.calls.forms import Forms
from pipeline.engine.calls.work import Work
from pipeline.engine.packing.recheck import Recheck
from pipeline.engine.rows.answers import Answers, RunNumbers
from pipeline.engine.rows.batch import Batch, read_batches
from pipeline.engine.rows.follow_ups import FollowUps, Reach
from pipeline.job.schema import Job
from pipeline.questions import REFUSED, Flags
from pipeline.store import FAILED, FAILED_OWN, Finder, Form, Store
from pipeline.tables.labels.columns import Corrected
from pipeline.tables.labels.corrections import Corrections
from pipeline.tables.sources import Source


class OpenBatch:
    """A batch on its way from the source to the output."""

    def __init__(self, batch: Batch, answers: Answers, follow_ups: FollowUps, corrected: Mapping[str, Corrected]):
        self.batch, self.answers, self.corrected = batch, answers, corrected
        self.work: dict[int, Work] = {}
        """By slot."""
        self.was_asked = np.zeros(answers.run.shape, bool)
        """By slot and question. A batch asks nothing twice, whatever became of it."""
        self.has_follow_ups = follow_ups.has_any
        self._follow_ups = follow_ups
        self._matches = follow_ups.match_cells(batch)

    def reaches(self, *, is_final: bool = False) -> dict[str, Reach]:
        """Until the batch is final, an answer that is about to be asked again decides nothing."""
        numbers = self.answers.numbers[:0]
        if self._follow_ups.has_any:
            numbers = self.answers.numbers[self.batch.slots]
            if not is_final:
                is_due = np.asarray((self.answers.is_stale & self.answers.is_present & ~self.was_asked).any(axis=1))
                numbers[is_due[self.batch.slots]] = np.nan
        return self._follow_ups.reaches(self._matches, numbers, self.corrected)

    def wanted(self, reaches: Mapping[str, Reach]) -> dict[str, Flags]:
        """By question, the rows that need the model's answer.

        A correction stands in for an earlier answer that failed, or that failure would take its follow-ups with it.
        """
        answers, slots = self.answers, self.batch.slots
        wanted = {name: reach.applies for name, reach in reaches.items()}
        for name in self._follow_ups.awaited & self.corrected.keys():
            first = self._follow_ups.numbers_of(name, answers.numbers)[slots, 0]
            has_failed = np.isin(slots, [*answers.past_failures, *answers.errors]) & np.isnan(first)
            is_corrected = ~np.isnan(self.corrected[name].indexes).any(axis=1)
            wanted[name] = wanted[name] & ~(is_corrected & (has_failed | (first == REFUSED)))
        return wanted

    def lacking(self, rows_by_question: Mapping[str, Flags] | None = None) -> Flags:
        """By slot and question: what these rows need, or those to which a question applies, and is still to ask."""
        answers, slots = self.answers, self.batch.slots
        is_lacking = (~answers.is_present | answers.is_stale) & ~self.was_asked
        is_lacking[list(answers.errors.keys() - self.work.keys())] = False  # it has failed in this run
        if self._follow_ups.has_any:
            wanted = rows_by_question or self.wanted(self.reaches())
            rows, places = np.nonzero(self._follow_ups.sent_for(wanted, len(slots)))
            is_needed = np.zeros_like(is_lacking)
            is_needed[slots[rows], places] = True
            is_lacking &= is_needed
        return np.asarray(is_lacking[:-1])


class Lookup:
    def __init__(
        self,
        job: Job,
        store: Store,
        forms: Forms,
        follow_ups: FollowUps,
        corrections: Corrections,
        runs: RunNumbers,
        reused_scopes: Collection[str],
    ) -> None:
        self.is_closed = False
        """Set it to end a reading that another thread has under way."""
        self.stored_elsewhere: Counter[str] = Counter()
        """By model: states of the latest reading that lack an answer which another model or URL has given."""
        self._job, self._store, self._forms, self._follow_ups = job, store, forms, follow_ups
        self._corrections, self._runs, self._recheck = corrections, runs, Recheck(job)
        self._scopes = {forms.scope, *reused_scopes}

    def read(self, source: Source) -> Iterator[OpenBatch]:
        self.stored_elsewhere = Counter()
        finder = self._store.finder(self._serves, self._runs.first_accepted)
        others = self._store.finder(self._would_serve, self._runs.first_accepted)
        batches = read_batches(source, self._job, numbers_per_row=self._forms.columns(self._forms.names)[-1].stop)
        # The store lets go of the interpreter lock, so the next batch is hashed while this one is looked up.
        with ThreadPoolExecutor(1, "hasher") as hasher:
            upcoming = hasher.submit(next, batches, None)
            while not self.is_closed and (batch := upcoming.result()):
                upcoming = hasher.submit(next, batches, None)
                answers = Answers(len(batch.digests), self._forms, self._recheck, self._runs)
                for found in finder.find(batch.digests):
                    answers.take(found)
                opened = OpenBatch(batch, answers, self._follow_ups, self._corrections.of_rows(batch.rows))
                self._count_elsewhere(opened, others)
                yield opened

    def _serves(self, form: Form) -> bool:
        if form.layout in (FAILED, FAILED_OWN):
            return form.scope == self._forms.scope
        return form.scope in self._scopes and self._answers_the_job(form)

    def _would_serve(self, form: Form) -> bool:
        return form.scope not in self._scopes and self._answers_the_job(form)

    def _answers_the_job(self, form: Form) -> bool:
        is_accepted = form.layout in ("none", self._job.packing.request_layout)
        return is_accepted and any(field.question in self._forms.place_of for field in form.fields)

    def _count_elsewhere(self, opened: OpenBatch, others: Finder) -> None:
        lacking, place_of = opened.lacking(), self._forms.place_of
        slots = np.flatnonzero(lacking.any(axis=1))
        is_counted = np.zeros(len(slots), bool)
        for found in others.find([opened.batch.digests[slot] for slot in slots.tolist()]):
            places = [place_of[field.question] for field in found.form.fields if field.question in place_of]
            is_of_use = lacking[slots[found.slots]][:, places].any(axis=1) & ~is_counted[found.slots]
            is_counted[found.slots[is_of_use]] = True
            self.stored_elsewhere[found.form.model] += int(np.count_nonzero(is_of_use))

    def advice_on_reuse(self) -> list[str]:
        models = +Counter(self.stored_elsewhere)
        if not models:
            return []
        return [
            f"{models.total():,} rows to buy have answers stored under another model or URL ({', '.join(models)}). "
            "Name it in `provider.reuse`, and those answers serve this job."
        ]
