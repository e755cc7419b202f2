"""Minutes of calls against a rate-limited service, in virtual time."""

import heapq
import random
from collections import deque
from dataclasses import dataclass, field

from pipeline.engine.pacing import Pacer
from pipeline.engine.window import Window
from pipeline.job.calls import Limits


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


@dataclass
class Traffic:
    accepted: list = field(default_factory=list)
    refused: int = 0

    def used(self, rate, start, end):
        return sum(amount for time, amount in self.accepted if start <= time < end) / (rate * (end - start))

    @property
    def refused_share(self):
        return self.refused / (self.refused + len(self.accepted))


def drive(seconds, rate, *, limiter=None, limits=None, counts_tokens=False, tokens=lambda rng, now: 375,
          billed_per_token=1.0, latency_s=0.2, refusal_s=0.002, stray=0.0, slow=0.0, seed=0):  # fmt: skip
    """`rate` is the service's limit, or a function of the time that gives it."""
    rng, limiter, limits = random.Random(seed), limiter or Bucket(), Limits(**limits or {})
    pacer, window, traffic, flights, now = Pacer(limits), Window(limits), Traffic(), [], 0.0
    while now < seconds:
        turn = max(now, pacer.next_turn()[0], window.free_at) if len(flights) < int(window.size) else float("inf")
        if flights and flights[0][0] <= turn:
            now, mark, billed = heapq.heappop(flights)
            if billed:
                pacer.accepted(mark, billed)
                window.landed(now - mark.time, len(flights) + 1)
            else:
                pacer.limit.refused(mark, now)
            continue
        now = turn + rng.uniform(0, 2e-4)
        window.sent(now)
        size = tokens(rng, now)
        mark, billed = pacer.sent(now, size), round(size * billed_per_token)
        amount = billed if counts_tokens else 1
        if rng.random() >= stray and limiter.takes(amount, rate(now) if callable(rate) else rate, now):
            traffic.accepted.append((now, amount))
            latency = 3.5 if rng.random() < slow else latency_s * rng.uniform(0.95, 1.05)
            heapq.heappush(flights, (now + latency, mark, billed))
        else:
            traffic.refused += 1
            heapq.heappush(flights, (now + refusal_s, mark, 0))
    return traffic
