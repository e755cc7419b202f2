"""Which rows travel together."""

import logging
from bisect import bisect_left
from collections import deque
from collections.abc import Iterable, Sequence
from itertools import groupby, islice
from math import copysign, inf
from operator import attrgetter

from pipeline.engine.calls.queue import WorkQueue
from pipeline.engine.calls.request_size import RequestSizes
from pipeline.engine.calls.work import Call, Purpose, Work, call_for
from pipeline.job.calls import Layout, Limits, Packing
from pipeline.providers.base import Provider
from pipeline.providers.tokens import REQUEST_TOKENS

AUDITED_SHARE = 0.01
_AUDITED_BELOW = round(AUDITED_SHARE * 65536).to_bytes(2)  # a state's hash ends in bytes below these
_PACK_SECONDS = 0.25  # a larger part of the token rate would not fit in the service's burst
_ENVELOPE_BYTES = 100
_LONE_BACKLOG = 64
_MIX_SHARE = 0.8

log = logging.getLogger(__name__)


class Packer(WorkQueue):
    """Gathers work that asks the same questions into packs that the service takes."""

    def __init__(self, packing: Packing, limits: Limits, provider: Provider, sizes: RequestSizes) -> None:
        super().__init__(sizes)
        self.layout: Layout = packing.request_layout
        self.limits = limits
        """The job's, or what a run has found of a hidden one."""
        self.audits_as_it_goes = False
        self._most_rows, self._max_bytes = packing.most_rows, provider.max_pack_bytes
        self._packable: dict[tuple[str, ...], deque[Work]] = {}
        self._last_rows: int | None = None
        self._packs_answered = self._asked_again = self._lone_since_pack = 0
        self._answered_at: dict[int, float] = {}

    def __bool__(self) -> bool:
        return bool(self._lone or self._packable)

    def add(self, work: Iterable[Work]) -> None:
        for names, alike in groupby(work, attrgetter("questions")):
            most_tokens, packable = self.most_state_tokens(names), []
            for each in alike:
                if each.state_tokens <= most_tokens and may_be_packed(each):
                    packable.append(each)
                else:
                    self._lone.append(each)
            if packable:
                self._packable.setdefault(names, deque()).extend(packable)

    def most_state_tokens(self, names: tuple[str, ...]) -> float:
        """The longest state that gains from a pack: it is cheaper there, or a request limit makes it slower alone."""
        if self.layout == "none":
            return -inf
        row = self._sizes.row(names, self.layout)
        saved_tokens = self._sizes.overhead(names) - row.tokens
        cheaper_up_to = saved_tokens / (row.copies - 1) if row.copies > 1 else copysign(inf, saved_tokens)
        if not self.limits.requests_per_minute:
            return cheaper_up_to
        tokens_per_request = (self.limits.tokens_per_second or inf) / (self.limits.requests_per_minute / 60)
        return max(cheaper_up_to, (tokens_per_request - row.tokens) / row.copies)

    def take(self, most: int) -> list[Call]:
        calls: list[Call] = []
        while len(calls) < most and self._packable:
            if self._is_a_packs_turn():
                calls.append(self._next_pack())
                self._lone_since_pack = 0
            else:
                calls += super().take(1)
                self._lone_since_pack += 1
        return calls + super().take(most - len(calls))

    def _is_a_packs_turn(self) -> bool:
        """Packs use up the token limit and their rechecks the request limit, so an even mix leaves neither idle.

        Slightly more packs go than the mix needs, until some lone calls are always waiting.
        """
        if not self._lone:
            return True
        lone_per_pack = self._asked_again / max(self._packs_answered, 1)
        return len(self._lone) < _LONE_BACKLOG and self._lone_since_pack >= _MIX_SHARE * lone_per_pack

    def take_full(self) -> list[Call]:
        """Every call that more work could not add to."""
        calls = super().take(len(self._lone))
        for names in list(self._packable):
            while len(self._packable[names]) > self._most_rows:
                calls.append(self._pack_of(names))
        return calls

    def _next_pack(self) -> Call:
        pack = self._pack_of(next(iter(self._packable)))
        if self._last_rows is not None:
            self._audit(pack.work)
            self._last_rows -= len(pack.work)
            if self._last_rows <= 0:
                self.stop()
        elif self.audits_as_it_goes:
            self._audit([each for each in pack.work if each.digest[-2:] < _AUDITED_BELOW])
        return pack

    def _pack_of(self, names: tuple[str, ...]) -> Call:
        waiting = self._packable[names]
        work = list(islice(waiting, self._most_rows))
        if not self._fits(work):
            fitting = bisect_left(range(1, len(work)), True, key=lambda rows: not self._fits(work[:rows]))
            work = work[: max(fitting, 1)]
        for _ in work:
            waiting.popleft()
        if not waiting:
            del self._packable[names]
        return call_for(work, self.layout, self._sizes)

    def _fits(self, work: Sequence[Work]) -> bool:
        names, state_tokens = work[0].questions, [each.state_tokens for each in work]
        row = self._sizes.row(names, self.layout)
        size = _ENVELOPE_BYTES + len(work) * row.bytes + row.copies * sum([len(each.state) for each in work])
        tokens = REQUEST_TOKENS + len(work) * row.tokens + row.copies * sum(state_tokens)
        return (
            size <= self._max_bytes
            and tokens <= (self.limits.tokens_per_second or inf) * _PACK_SECONDS
            and self._sizes.fits_packed(names, self.layout, state_tokens)
        )

    @staticmethod
    def _audit(work: Sequence[Work]) -> None:
        for each in work:
            each.is_audited = True

    def stop(self) -> None:
        """Send the rest unpacked."""
        self.layout = "none"
        for waiting in self._packable.values():
            self._lone.extend(waiting)
        self._packable.clear()

    def stop_after_auditing(self, rows: int) -> None:
        self._last_rows = rows

    def packs_answered(self, packs: Sequence[Call], *, asked_again: int) -> None:
        self._answered_at.update({len(pack.work): pack.landed_at for pack in packs})
        if self.audits_as_it_goes:
            self._packs_answered += len(packs)
            self._asked_again += asked_again

    def pack_timed_out(self, pack: Call) -> None:
        """Unless packs as large were answered meanwhile, which points to a row, packs are too slow at this size."""
        rows = len(pack.work)
        if not any(size >= rows and when > pack.sent_at for size, when in self._answered_at.items()):
            self._most_rows = min(self._most_rows, max(1, rows // 4))
            log.info("A pack of %d rows timed out, so packs now hold %d", rows, self._most_rows)

    def rows_after_split(self, pack: Call) -> int:
        return min(super().rows_after_split(pack), self._most_rows)


def may_be_packed(work: Work) -> bool:
    """A row that is known to fail by its own fault would only spoil its pack."""
    return work.purpose is Purpose.LABEL and (work.past_failure is None or not work.past_failure.is_own)
