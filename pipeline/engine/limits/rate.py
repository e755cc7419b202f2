"""When the next call may go: under the job's ceilings, and under the service's own limit."""

from math import inf
from typing import NamedTuple

from pipeline.engine.limits.rate_estimator import Departure, RateEstimator
from pipeline.job.calls import Limits

_CEILING_SHARE = 0.99
_CATCH_UP_S = 0.1  # a call this late was held up by the machine, and the time is made up; a later one was not waiting
_MIXED_CATCH_UP_S = 0.4
_BILL_MEMORY = 0.97


class Wait(NamedTuple):
    """`cause` is a value of `Summary.bound_by`."""

    until: float
    cause: str


class Pacer:
    """Spaces calls evenly. With `mixes_sizes`, packs and lone calls may each use the gaps that the others leave."""

    def __init__(self, limits: Limits, *, mixes_sizes: bool = False) -> None:
        self.estimator = RateEstimator()
        self.next_call = Wait(-inf, "429")
        self._has_ceiling = bool(limits.requests_per_minute or limits.tokens_per_second)
        self._requests_per_s = (limits.requests_per_minute or inf) / 60 * _CEILING_SHARE
        self._tokens_per_s = (limits.tokens_per_second or inf) * _CEILING_SHARE
        self._mixes_sizes = mixes_sizes
        self._free_at = {"requests_per_minute": -inf, "tokens_per_second": -inf, "429": -inf}
        self._sent = (0.0, 0.0)
        self._estimated_tokens = self._billed_tokens = 0.0

    @property
    def is_pacing(self) -> bool:
        """Whether calls must go one at a time, each waiting for `next_call`."""
        return self._has_ceiling or self.estimator.is_known

    def sent(self, now: float, calls: int, tokens: float) -> Departure:
        """`tokens` is an estimate, which the latest bills correct."""
        departure = Departure(now, (calls, tokens), self._sent)
        self._sent = (self._sent[0] + calls, self._sent[1] + tokens)
        if self._billed_tokens:
            tokens *= self._billed_tokens / self._estimated_tokens
        self._leave_gap(now, calls / self._requests_per_s, "requests_per_minute")
        self._leave_gap(now, tokens / self._tokens_per_s, "tokens_per_second")
        self._leave_gap(now, self.estimator.sent(departure), "429")
        return departure

    def _leave_gap(self, now: float, gap_s: float, cause: str) -> None:
        if not gap_s:
            return
        due = self._free_at[cause]
        if self._mixes_sizes and due > -inf:
            start = max(due, now - _MIXED_CATCH_UP_S)
        else:
            start = due if now - due < _CATCH_UP_S else now
        self._free_at[cause] = start + gap_s
        self.next_call = max(self.next_call, Wait(start + gap_s, cause))

    def billed(self, calls: int, estimated_tokens: float, billed_tokens: float) -> None:
        kept = _BILL_MEMORY**calls
        self._estimated_tokens = kept * self._estimated_tokens + estimated_tokens
        self._billed_tokens = kept * self._billed_tokens + billed_tokens

    def start_over(self) -> None:
        """Forget the service's limit, because the calls or the service have changed."""
        self.estimator = RateEstimator()
