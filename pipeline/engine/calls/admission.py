"""How many calls the rate, the concurrency and the circuit breaker let go now, and what landings teach them."""

import logging
from collections.abc import Sequence
from math import inf

from pipeline.engine.calls.circuit_breaker import CircuitBreaker
from pipeline.engine.calls.work import Call
from pipeline.engine.limits.concurrency import FIRST_SIZE, Concurrency
from pipeline.engine.limits.rate import Pacer, Wait
from pipeline.errors import CallError, RateLimited
from pipeline.job.schema import Job
from pipeline.providers.base import Provider

_LONG_PAUSE_S = 2.0  # after one, what was learned of the service is stale
_TELLING_REFUSALS = 3  # more of one call in a row may be about its row, and not about the rate

log = logging.getLogger(__name__)


class Admission:
    def __init__(self, job: Job, provider: Provider) -> None:
        self.pacer = Pacer(job.limits, mixes_sizes=job.packing.least_sureness > 0)
        self.breaker = CircuitBreaker()
        self._concurrency = Concurrency(job.limits)
        self._provider, self._most_calls = provider, job.limits.concurrency

    def room(self, now: float, in_flight: int, *, is_check: bool) -> int | Wait:
        """How many calls may leave now, or else what the next one waits for."""
        breaker, concurrency = self.breaker, self._concurrency
        if breaker.awaits_check and not is_check:
            return Wait(inf, "faults")
        if breaker.paused_until > now:
            return Wait(breaker.paused_until, "faults" if breaker.awaits_check else "429")
        size = self._size()
        if in_flight >= size:
            return Wait(inf, "concurrency" if size == self._most_calls else "latency")
        spread_until = concurrency.free_at if self._provider.is_paced else -inf
        wait = max(self.pacer.next_call, Wait(spread_until, "latency"))
        if wait.until > now:
            return wait
        if breaker.is_open or self.pacer.is_pacing:
            return 1
        return min(size - in_flight, concurrency.due(now)) if self._provider.is_paced else size - in_flight

    def _size(self) -> int:
        if (wanted := self._provider.batch_rows) is not None:
            return min(wanted, self._most_calls or wanted)
        return int(self._concurrency.size)

    def sent(self, now: float, calls: Sequence[Call]) -> None:
        departure = self.pacer.sent(now, len(calls), sum([call.tokens for call in calls]))
        for call in calls:
            call.departure = departure
        self._concurrency.sent(now, len(calls))
        self.breaker.sent(now)

    def answered(self, now: float, calls: Sequence[Call], in_flight: int) -> None:
        """`in_flight` counts these calls."""
        self.sign_of_life(now)
        if self._provider.is_paced:
            self._concurrency.landed(now, [call.landed_at - call.sent_at for call in calls], in_flight)

    def sign_of_life(self, now: float) -> None:
        if self.breaker.answered(now) > _LONG_PAUSE_S:
            self.start_over()

    def failed(self, now: float, call: Call, fault: CallError) -> None:
        """The call's counts include this fault."""
        past = call.work[0].past_failure
        is_expected = past is not None and past.is_own and not call.is_pack
        if isinstance(fault, RateLimited):
            # The calls that trickle out during a pause say nothing about the usual limit.
            if call.sent_at <= self.breaker.opened_at and call.refusals <= _TELLING_REFUSALS:
                assert call.departure is not None
                self.pacer.estimator.refused(call.departure._replace(size=(1, call.tokens)), now)
        elif fault.code == "timeout" and not is_expected:  # a slow server may be queueing the calls
            self._concurrency.shrink(0.9 if self.breaker.has_answered else 0.5)
        self.breaker.failed(fault, now, is_news=call.refusals + call.faults == 1 and not is_expected)

    def start_over(self, *, calls_in_flight: int = FIRST_SIZE) -> None:
        """Find the service's limit afresh."""
        log.debug("Finding the service's limit afresh")
        self.pacer.start_over()
        self._concurrency.start_over(calls_in_flight)
