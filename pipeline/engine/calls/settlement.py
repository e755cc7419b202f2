"""Replies that have landed, settled together on arrays: decoded, priced, stored and handed to their rows."""

from collections import defaultdict
from collections.abc import Container, Sequence
from itertools import compress, repeat
from typing import NamedTuple, Protocol

import numpy as np

from pipeline.engine.calls.failures import Failures
from pipeline.engine.calls.forms import Forms
from pipeline.engine.calls.pricing import Bills, Pricing
from pipeline.engine.calls.request_size import RequestSizes
from pipeline.engine.calls.spend import Spend
from pipeline.engine.calls.work import Call, Purchase, Purpose, Work, row_patterns
from pipeline.engine.limits.store_writer import StoreWriter
from pipeline.errors import CallError, Malformed, RowError
from pipeline.providers.base import Provider, Replies
from pipeline.providers.tokens import REQUEST_TOKENS
from pipeline.questions import REFUSED, Flags, Numbers
from pipeline.store import Records

_DECLINED = RowError("refused", "the model declines to answer")


class Review(NamedTuple):
    """By row and question."""

    is_withheld: Flags
    """Answers that are paid for, but neither stored nor used."""
    asks_again: Flags


class Reviewer(Protocol):
    def review(self, calls: Sequence[Call], work: Sequence[Work], answers: Numbers, bills: Bills) -> Review | None:
        """Look at what calls of one kind have bought. None leaves every answer standing."""


class Settled(NamedTuple):
    follow_on: list[Work]
    """Work that is now to be asked alone."""
    estimated_tokens: float
    billed_tokens: float
    """Both of the calls whose usage is known."""


class Settlement:
    def __init__(
        self,
        provider: Provider,
        sizes: RequestSizes,
        forms: Forms,
        pricing: Pricing,
        spend: Spend,
        failures: Failures,
        writer: StoreWriter,
    ) -> None:
        self.reviewer: Reviewer | None = None
        self._provider, self._sizes, self._forms = provider, sizes, forms
        self._pricing, self._spend, self._failures, self._writer = pricing, spend, failures, writer
        self._unanswered: list[tuple[Sequence[Work], Malformed]] = []
        self._wasted: list[tuple[Sequence[Work], CallError]] = []

    def settle(self, calls: Sequence[Call]) -> list[Settled]:
        """Gives `error` to each call whose reply turns out to be of no use."""
        kinds: defaultdict[object, list[Call]] = defaultdict(list)
        for call in calls:
            kinds[call.request.questions, call.request.layout, call.purpose].append(call)
        return [self._settle(alike, replies) for kind in kinds.values() for alike, replies in self._read(kind)]

    def judge(self) -> None:
        """Fail the packed rows that got no answer. It may raise RunStopped, so it comes after all is entered."""
        while self._unanswered:
            self._failures.fail(*self._unanswered.pop(), is_own=False)
        while self._wasted:
            self._failures.count(*self._wasted.pop())

    def _read(self, calls: list[Call]) -> list[tuple[list[Call], Replies]]:
        """The replies, in groups that one model gave. Mixed groups are rare, so they are simply read again."""
        replies = self._provider.read([call.request for call in calls], [call.landed for call in calls])
        if not replies.errors and len(set(replies.models)) == 1:
            return [(calls, replies)]
        by_model: defaultdict[str, list[Call]] = defaultdict(list)
        for position, (call, model) in enumerate(zip(calls, replies.models, strict=True)):
            call.error = replies.errors.get(position)
            if call.error is None:
                by_model[model].append(call)
        return [group for alike in by_model.values() for group in self._read(alike)]

    def _settle(self, calls: list[Call], replies: Replies) -> Settled:
        names = calls[0].request.questions
        work = [each for call in calls for each in call.work]
        bills = self._pricing.bill(calls, replies.usage)
        self._spend.enter(calls, bills, replies.models[0])
        self._spend.count_warnings(replies.warnings)

        firsts = replies.answers[:, [columns.start for columns in self._forms.columns(names)]]
        is_kept = ~np.isnan(firsts)  # a gap must not replace an answer that is stored already
        if calls[0].purpose is Purpose.CHECK:
            is_kept[:] = False
        review = self.reviewer.review(calls, work, replies.answers, bills) if self.reviewer else None
        if review is not None:
            is_kept &= ~review.is_withheld
        self._hand_out(calls, work, replies, bills, is_kept)

        follow_on = {} if review is None else _to_ask_again(work, names, review.asks_again)
        faults = replies.faults
        self._note_outcomes(calls, faults, follow_on, is_refused=(firsts == REFUSED).any(axis=1))
        for row, each in enumerate(work):
            if row not in follow_on and row not in faults:
                each.finish()
        is_counted = bills.input_tokens > 0
        estimated_tokens = sum(compress([call.tokens for call in calls], is_counted.tolist()))
        return Settled(list(follow_on.values()), estimated_tokens, float(bills.input_tokens[is_counted].sum()))

    def _hand_out(self, calls: list[Call], work: list[Work], replies: Replies, bills: Bills, is_kept: Flags) -> None:
        """Give each row its purchase, and the store a record of the answers that are kept."""
        names, layout = calls[0].request.questions, calls[0].request.layout
        usage, request_ids = np.column_stack(bills[:3]), replies.request_ids
        if layout != "none":
            usage = self._shared_out(calls, work, usage)
            request_ids = [each for call, each in zip(calls, request_ids, strict=True) for _ in call.work]
        for kept, rows in row_patterns(is_kept):
            buyers, ids = [work[row] for row in rows], [request_ids[row] for row in rows]
            amounts = usage[rows].T.tolist()
            if any(kept):
                form = self._forms.form(tuple(compress(names, kept)), layout, replies.models[0])
                answers = replies.answers[rows]
                if not all(kept):
                    answers = np.hstack([answers[:, each] for each in compress(self._forms.columns(names), kept)])
                numbers = np.column_stack([usage[rows, 2], answers]).astype("<f8", order="C")
                self._writer.records.append(Records(form, [each.digest for each in buyers], ids, numbers))
                records = numbers.view(f"V{8 * form.width}").ravel().tolist()
                purchases = map(Purchase, *amounts, repeat(form), ids, records)
            else:
                purchases = map(Purchase, *amounts, strict=True)
            for each, purchase in zip(buyers, purchases, strict=True):
                each.purchases += (purchase,)

    def _shared_out(self, packs: list[Call], work: list[Work], usage: Numbers) -> Numbers:
        """Each row's part of its pack's usage, by its estimate. Tokens stay whole, and sum to the pack's."""
        size = self._sizes.row(packs[0].request.questions, packs[0].request.layout)
        counts = np.array([len(pack.work) for pack in packs])
        pack_of = np.repeat(np.arange(len(packs)), counts)
        state_tokens = np.array([each.state_tokens for each in work])
        estimates = size.tokens + size.copies * state_tokens + REQUEST_TOKENS / counts[pack_of]
        shares = estimates / np.bincount(pack_of, estimates)[pack_of]
        # Rounding where a row's stretch of the pack ends, and not its length, keeps the sum.
        ends = (np.cumsum(shares) - pack_of).round(9)  # without the last digits, which depend on the packs before
        starts = np.where(np.diff(pack_of, prepend=-1) > 0, 0, np.roll(ends, 1))
        tokens = usage[pack_of, :2]
        whole_tokens = np.round(tokens * ends[:, None]) - np.round(tokens * starts[:, None])
        return np.column_stack([whole_tokens, usage[pack_of, 2] * shares])

    def _note_outcomes(
        self, calls: list[Call], faults: dict[int, str], follow_on: Container[int], *, is_refused: Flags
    ) -> None:
        if not faults and not is_refused.any():
            self._count_answered(calls)
            return
        start = 0
        for call in calls:
            rows = range(start, start + len(call.work))
            start = rows.stop
            faulty = [row for row in rows if row in faults]
            if not faulty:
                if is_refused[rows].all() and call.purpose is not Purpose.CHECK:
                    self._wasted.append((call.work, _DECLINED))
                else:
                    self._count_answered([call])
                continue
            error = Malformed("malformed", faults[faulty[0]])
            if not call.is_pack:
                call.error = error  # the check of the service tells whose fault it is
            elif unanswered := [call.work[row - rows.start] for row in faulty if row not in follow_on]:
                self._unanswered.append((unanswered, error))
            elif len(faulty) == len(rows):  # they are asked again alone, but such packs must not go on for long
                self._wasted.append(([each for each in call.work if not each.is_audited], error))

    def _count_answered(self, calls: list[Call]) -> None:
        if calls[0].purpose is Purpose.LABEL:
            self._failures.count_answered(len(calls))


def _to_ask_again(work: list[Work], names: tuple[str, ...], asks_again: Flags) -> dict[int, Work]:
    """By row, with the questions that each now asks."""
    again = {}
    for asked, rows in row_patterns(asks_again):
        if questions := tuple(compress(names, asked)):
            for row in rows:
                again[row] = each = work[row]
                each.questions = questions
                each.purpose = Purpose.RECHECK if each.packed_answers is None else Purpose.AUDIT
    return again
