"""What asks take in one layout: requests, tokens and time."""

from collections.abc import Sequence
from typing import NamedTuple

from pipeline.engine.asks import Ask, Call
from pipeline.engine.packs import Packs
from pipeline.engine.sizes import Sizes
from pipeline.job.calls import Layout
from pipeline.job.schema import Job
from pipeline.providers.base import Provider

AUDITED_SHARE = 0.01
_FIRST_AUDIT_ROWS = 200


def first_audit_rows(job: Job) -> int:
    """About 200, in whole packs."""
    return max(1, round(_FIRST_AUDIT_ROWS / job.packing.rows)) * job.packing.rows


class Totals(NamedTuple):
    requests: int
    tokens: float
    packs: bool
    """Whether the run would pack: it does only where that repays the audit."""
    seconds: float | None
    """What the job's limits allow; None where it sets none."""
    bound_by: str | None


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

    def totals(self, *, scale: float = 1) -> Totals:
        """With the audit included, for `scale` times the asks that were added."""
        for group in self._packs.flush():
            self._count(group)
        first = min(scale * self._packed, first_audit_rows(self._job))
        audited = first + AUDITED_SHARE * (scale * self._packed - first)
        audit_tokens = audited * self._packed_tokens_alone / max(self._packed, 1)
        packed = self._timed(scale * self._requests + audited, scale * self._tokens + audit_tokens, packs=True)
        alone = self._timed(scale * self._asks, scale * self._tokens_alone, packs=False)
        gains = packed.tokens < alone.tokens or (packed.seconds or 0) < (alone.seconds or 0)
        return packed if self._packed and gains else alone

    def _timed(self, requests: float, tokens: float, *, packs: bool) -> Totals:
        limits = self._job.limits
        times = []
        if limits.requests_per_minute:
            times.append((60 * requests / limits.requests_per_minute, "requests_per_minute"))
        if limits.tokens_per_second:
            times.append((tokens / limits.tokens_per_second, "tokens_per_second"))
        return Totals(round(requests), tokens, packs, *(max(times) if times else (None, None)))
