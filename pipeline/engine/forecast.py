"""What a run has yet to ask, found by reading the input as the run would, and what that takes in each layout."""

from collections.abc import Iterator, Sequence
from contextlib import closing

import numpy as np

from pipeline.engine.asks import Ask, Call
from pipeline.engine.packs import Packs
from pipeline.engine.pages import Pages
from pipeline.engine.sizes import Sizes
from pipeline.job.schema import Job, Layout
from pipeline.providers.base import Provider
from pipeline.store.seen import Seen
from pipeline.tables.sources import Source

AUDITED_SHARE = 0.01
_FIRST_AUDIT_ROWS = 200


def first_audit_rows(job: Job) -> int:
    """About 200, in whole packs."""
    return max(1, round(_FIRST_AUDIT_ROWS / job.packing.rows)) * job.packing.rows


class Survey:
    """Counts rows while it lists the asks."""

    def __init__(self) -> None:
        self.rows = self.empty = self.unanswered = 0

    def asks(self, pages: Pages, source: Source) -> Iterator[Ask]:
        with closing(Seen()) as seen:
            for page in pages.read(source):
                asks = page.new_asks({})
                self.rows += len(page.slots)
                self.empty += int((page.slots < 0).sum())
                self.unanswered += int(np.isin(page.slots, list(page.asks)).sum())
                repeated = seen.add([ask.digest for ask in asks]) if asks else set()
                yield from (ask for place, ask in enumerate(asks) if place not in repeated)


class Forecast:
    """Adds up the requests and tokens that asks take in one layout."""

    def __init__(self, job: Job, layout: Layout, provider: Provider, sizes: Sizes) -> None:
        self.first_call: Call | None = None
        self._job, self._sizes = job, sizes
        self._packs = Packs(job, layout, provider, sizes)
        self._asks = self._packed = self._requests = 0
        self._tokens = self._tokens_alone = self._packed_tokens_alone = 0.0

    def add(self, ask: Ask) -> None:
        if group := self._packs.add(ask):
            self._count(group)

    def _count(self, group: Sequence[Ask]) -> None:
        call = Call.of(group, self._packs.layout, self._sizes)
        alone = sum([self._sizes.alone(ask.questions, ask.state_tokens) for ask in group])
        self.first_call = self.first_call or call
        self._asks += len(group)
        self._requests += 1
        self._tokens += call.tokens
        self._tokens_alone += alone
        if len(group) > 1:
            self._packed += len(group)
            self._packed_tokens_alone += alone

    def totals(self) -> tuple[int, float, bool]:
        """Requests, input tokens, and whether the run would pack: it does only where that repays the audit."""
        for group in self._packs.flush():
            self._count(group)
        first = min(self._packed, first_audit_rows(self._job))
        audited = round(first + AUDITED_SHARE * (self._packed - first))
        requests = self._requests + audited
        tokens = self._tokens + audited * self._packed_tokens_alone / max(self._packed, 1)
        packed_s, alone_s = (self._limited(*each)[0] or 0 for each in ((requests, tokens), self._unpacked))
        if self._packed and (tokens < self._tokens_alone or packed_s < alone_s):
            return requests, tokens, True
        return *self._unpacked, False

    def duration(self) -> tuple[float | None, str | None]:
        """The seconds that the job's limits allow, and the limit that binds; None where it sets none."""
        return self._limited(*self.totals()[:2])

    @property
    def _unpacked(self) -> tuple[int, float]:
        return self._asks, self._tokens_alone

    def _limited(self, requests: int, tokens: float) -> tuple[float | None, str | None]:
        limits = self._job.limits
        times = []
        if limits.requests_per_minute:
            times.append((60 * requests / limits.requests_per_minute, "requests_per_minute"))
        if limits.tokens_per_second:
            times.append((tokens / limits.tokens_per_second, "tokens_per_second"))
        return max(times) if times else (None, None)
