"""Whether packed answers agree with unpacked ones, measured on the job's own rows as their replies land."""

import asyncio
import logging
from collections.abc import Sequence
from math import isnan

import numpy as np

from pipeline.engine.calls.forms import Forms
from pipeline.engine.calls.pricing import Bills
from pipeline.engine.calls.request_size import RequestSizes
from pipeline.engine.calls.settlement import Review
from pipeline.engine.calls.work import Call, Purpose, Work
from pipeline.engine.packing.evidence import Evidence
from pipeline.engine.packing.forecast import round_rows
from pipeline.engine.packing.packer import Packer
from pipeline.engine.packing.recheck import Recheck
from pipeline.engine.summary import PackingSummary
from pipeline.job.calls import Packing
from pipeline.questions import Flags, Numbers

log = logging.getLogger(__name__)


class Audit:
    """The settlement's reviewer in a packed run. It stops the packer when the evidence calls for that."""

    def __init__(self, packing: Packing, packer: Packer, forms: Forms, sizes: RequestSizes, recheck: Recheck) -> None:
        labels = {name: question.labels for name, question in forms.questions.items()}
        self.evidence = Evidence(labels, packing.least_agreement)
        self.unpacked_because: str | None = None
        self.distrusted: set[str] = set()
        """Questions whose packed answers are proven to disagree."""
        self.retracted: set[str] = set()
        """Those of them whose packed answers rows have been given, and are to be asked again."""
        self.has_new_proof = asyncio.Event()
        self.rows_answered = self.rows_compared = 0
        self._packing, self._packer, self._forms, self._sizes, self._recheck = packing, packer, forms, sizes, recheck
        self._packed_rows = self._rechecked_rows = self._packed_answers = self._unsure_answers = 0
        self._estimated_tokens = self._billed_tokens = self._tokens_if_alone = self._audit_tokens = 0.0

    @property
    def unsure_share(self) -> float:
        return self._unsure_answers / max(self._packed_answers, 1)

    def give_up(self, reason: str) -> None:
        log.info("Going on unpacked, because %s", reason)
        self.unpacked_because = self.unpacked_because or reason
        self._packer.stop()

    def begin_bulk(self) -> None:
        self._packer.audits_as_it_goes = True

    def end_bulk(self) -> None:
        """No more evidence will come, so for `auto`, whose promise is strict, the figures decide as they stand."""
        if self._packing.is_auto and self._packed_rows:
            self._distrust(self.evidence.looks_low())

    def review(self, calls: Sequence[Call], work: Sequence[Work], answers: Numbers, bills: Bills) -> Review | None:
        self._count_tokens(calls, work, bills)
        if calls[0].is_pack:
            return self._review_packs(calls, work, answers)
        if calls[0].purpose is Purpose.AUDIT:
            self._compare(calls[0].request.questions, work, answers)
        for each in work:
            each.is_audited, each.packed_answers = False, None
        return None

    def _review_packs(self, packs: Sequence[Call], work: Sequence[Work], answers: Numbers) -> Review:
        names = packs[0].request.questions
        is_audited = np.array([each.is_audited for each in work])
        for row in np.flatnonzero(is_audited).tolist():
            work[row].packed_answers = answers[row].copy()
        is_withheld = is_audited[:, None] | np.array([name in self.distrusted for name in names])
        by_question = zip(names, self._forms.columns(names), strict=True)
        is_unsure = np.column_stack([self._recheck.is_unsure(name, answers[:, at]) for name, at in by_question])
        has_gap = np.isnan(answers[:, [at.start for at in self._forms.columns(names)]])
        asks_again = is_withheld | is_unsure | _is_in_blank_pack(packs, has_gap)[:, None]
        asks_again |= has_gap & asks_again.any(axis=1, keepdims=True)

        self._packer.packs_answered(packs, asked_again=int(np.count_nonzero(asks_again.any(axis=1))))
        self._packed_rows += int(np.count_nonzero(~is_withheld.all(axis=1)))
        self._rechecked_rows += int(np.count_nonzero(is_unsure.any(axis=1) & ~is_audited))
        self._packed_answers += is_unsure.size
        self._unsure_answers += int(np.count_nonzero(is_unsure))
        return Review(is_withheld, asks_again)

    def _compare(self, names: tuple[str, ...], work: Sequence[Work], unpacked: Numbers) -> None:
        self.rows_compared += len(work)
        packed = np.array([each.packed_answers for each in work])
        for name, at in zip(names, self._forms.columns(names), strict=True):
            question = self._forms.questions[name]
            would_stand = ~self._recheck.is_unsure(name, packed[:, at])
            in_pack = question.label_indexes(packed[would_stand, at]).tolist()
            alone = question.label_indexes(unpacked[would_stand, at]).tolist()
            for packed_label, label in zip(in_pack, alone, strict=True):
                if not isnan(label):
                    self.evidence.questions[name].add(None if isnan(packed_label) else int(packed_label), int(label))
        if self._packer.audits_as_it_goes:
            self._distrust(self.evidence.proven_low())

    def _distrust(self, reasons: dict[str, str]) -> None:
        for name, reason in reasons.items():
            if not self.distrusted:
                log.info("Retracting packed answers, because %s", reason)
                self.unpacked_because = reason
                # What spoiled one question may have spoiled others, and one more round shows it.
                self._packer.stop_after_auditing(round_rows(self._packing))
            if name not in self.distrusted:
                self.distrusted.add(name)
                self.retracted.add(name)
                self.has_new_proof.set()

    def _count_tokens(self, calls: Sequence[Call], work: Sequence[Work], bills: Bills) -> None:
        estimates = np.array([call.tokens for call in calls])
        billed = float(np.where(np.isnan(bills.input_tokens), estimates, bills.input_tokens).sum())
        self._estimated_tokens += float(estimates.sum())
        self._billed_tokens += billed
        if calls[0].purpose is Purpose.AUDIT:
            self._audit_tokens += billed
        elif calls[0].purpose is Purpose.LABEL:
            self.rows_answered += len(work)
            overhead = self._sizes.overhead(calls[0].request.questions)
            self._tokens_if_alone += len(work) * overhead + sum([each.state_tokens for each in work])

    def summary(self, cost_usd: float | None) -> PackingSummary:
        """`cost_usd` is what the whole run has cost."""
        saved_tokens = 0.0
        usd_per_token = None if cost_usd is None else 0.0
        if self._billed_tokens:
            saved_tokens = self._billed_tokens * (self._tokens_if_alone / self._estimated_tokens - 1)
            usd_per_token = None if cost_usd is None else cost_usd / self._billed_tokens
        return PackingSummary(
            layout=self._packing.layout,
            min_agreement=self._packing.least_agreement,
            unpacked_because=self.unpacked_because,
            packed_rows=self._packed_rows,
            rechecked_rows=self._rechecked_rows,
            retracted=sorted(self.retracted),
            agreement=self.evidence.agreements(),
            audit_input_tokens=round(self._audit_tokens),
            audit_cost_usd=None if usd_per_token is None else usd_per_token * self._audit_tokens,
            saved_input_tokens=round(saved_tokens),
            saved_usd=None if usd_per_token is None else usd_per_token * saved_tokens,
        )


def _is_in_blank_pack(packs: Sequence[Call], has_gap: Flags) -> Flags:
    """By row. A pack that got no answer at all may have been spoiled by one row, which must not fail the others."""
    sizes = [len(pack.work) for pack in packs]
    starts = np.cumsum([0, *sizes[:-1]])
    return np.repeat(np.logical_and.reduceat(has_gap.all(axis=1), starts), sizes)
