"""The engine's dispatcher against a rate-limited service, for minutes of virtual time. Answers are not kept."""

import asyncio
import random
from collections import Counter, deque
from contextlib import suppress

from pipeline.engine.calls.admission import Admission
from pipeline.engine.calls.dispatch import Dispatcher
from pipeline.engine.calls.settlement import Settled
from pipeline.engine.calls.work import Call, Purpose, Work
from pipeline.errors import RateLimited
from pipeline.job.loading import build_job
from tests.engine.virtual import VirtualClock, VirtualLoop
from tests.harness import QUESTIONS


class Bucket:
    def __init__(self, burst_s=1.0):
        self.burst_s, self.level, self.time = burst_s, float("inf"), 0.0

    def takes(self, amount, rate, now):
        self.level, self.time = min(self.level + (now - self.time) * rate, rate * self.burst_s), now
        fits = self.level >= amount
        self.level -= amount * fits
        return fits


class SlidingWindow:
    def __init__(self):
        self.taken, self.total = deque(), 0

    def takes(self, amount, rate, now):
        while self.taken and self.taken[0][0] <= now - 1:
            self.total -= self.taken.popleft()[1]
        if fits := self.total + amount <= rate:
            self.taken.append((now, amount))
            self.total += amount
        return fits


class FixedWindow:
    def __init__(self):
        self.second, self.total = 0, 0

    def takes(self, amount, rate, now):
        if int(now + 0.3) != self.second:
            self.second, self.total = int(now + 0.3), 0
        fits = self.total + amount <= rate
        self.total += amount * fits
        return fits


class LimitedService:
    """Stands in for the provider, and for the parts of the engine that deal in rows and money."""

    is_paced, batch_rows, awaits_first_bill = True, None, False

    def __init__(self, rate, *, limiter=None, counts_tokens=False, tokens=lambda rng, now: 375, billed_per_token=1.0,
                 latency_s=0.2, refusal_s=0.002, stray=0.0, slow=0.0):  # fmt: skip
        """`rate` is the limit, or a function of the time that gives it."""
        self.accepted, self.refusals = [], []
        self.clock, self.retries_by_cause = VirtualClock(start=0.0), Counter()
        self._rng, self._limiter = random.Random(0), limiter or Bucket()
        self._rate = rate if callable(rate) else lambda _: rate
        self._counts_tokens, self._tokens, self._billed_per_token = counts_tokens, tokens, billed_per_token
        self._latency_s, self._refusal_s, self._stray, self._slow = latency_s, refusal_s, stray, slow

    def used(self, rate, start, end):
        return sum(amount for time, amount in self.accepted if start <= time < end) / (rate * (end - start))

    def refused_share(self, end=float("inf")):
        refused = sum(time < end for time in self.refusals)
        return refused / (refused + sum(time < end for time, _ in self.accepted))

    def take(self, most):
        sizes = [self._tokens(self._rng, self.clock.now()) for _ in range(most)]
        return [Call([Work(b"", size)], size, Purpose.LABEL, size, size) for size in sizes]

    async def send(self, tokens):
        now, billed = self.clock.now(), round(tokens * self._billed_per_token)
        amount = billed if self._counts_tokens else 1
        if self._rng.random() < self._stray or not self._limiter.takes(amount, self._rate(now), now):
            self.refusals.append(now)
            await asyncio.sleep(self._refusal_s)
            raise RateLimited("rate_limited", "")
        self.accepted.append((now, amount))
        await asyncio.sleep(3.5 if self._rng.random() < self._slow else self._latency_s * self._rng.uniform(0.95, 1.05))
        return billed

    def settle(self, calls):
        return [Settled([], call.tokens, call.landed) for call in calls]

    def reserve(self, ready, most):
        return [ready.popleft() for _ in range(min(most, len(ready)))]

    def ignore(self, *_):
        pass

    add = judge = release = count_sent = ignore


def drive(seconds, rate, *, limits=None, **behaviour):
    service = LimitedService(rate, **behaviour)
    keys = {"input": "a.csv", "state": "text", "questions": QUESTIONS, "provider": "typesafe", "output": "b.csv"}

    async def dispatch():
        admission = Admission(build_job(keys | {"limits": limits or {}}), service)
        dispatcher = Dispatcher(service, service.clock, service, admission, service, service, service)
        with suppress(TimeoutError):
            await asyncio.wait_for(dispatcher.keep_stepping(), seconds)

    with asyncio.Runner(loop_factory=lambda: VirtualLoop(service.clock)) as runner:
        runner.run(dispatch())
    return service
