"""When the next call may go: under the job's ceilings, and just under whatever limit the service keeps to itself.

Between two refusals a service has given all that it will, so what it accepted in that time measures its limit.
The pace starts a little under that measure and bends upward until a refusal gives a new one.
"""

from collections import deque
from math import inf, log
from typing import NamedTuple

from pipeline.job.schema import Limits

_CEILING_SHARE = 0.99
_CATCH_UP_S = 0.015  # timers wake late; this much lost time is made up
_SETTLE_SHARE = 0.975
_PROBE_S = 9.0  # the pace doubles this long after a measure
_PROBE_CALLS = 200  # or after this many calls, so that slow runs are refused as rarely as fast ones
_LENIENT_S = 20.0
_STRAY_SHARE = 0.15
_REQUESTS, _TOKENS = 0, 1


class Mark(NamedTuple):
    """A call's place in the run: when it left, its size, and all that had left before it, in requests and tokens."""

    time: float
    size: tuple[float, float]
    before: tuple[float, float]


class Pacer:
    """Times are in seconds on any one clock."""

    def __init__(self, limits: Limits) -> None:
        self._ceilings = (
            (limits.requests_per_minute or inf) / 60 * _CEILING_SHARE,
            (limits.tokens_per_second or inf) * _CEILING_SHARE,
        )
        self._free_at = {"requests_per_minute": -inf, "tokens_per_second": -inf, "429": -inf}
        self._sent = (0.0, 0.0)
        self._estimated_tokens = self._billed_tokens = 0.0
        self.limit = HiddenLimit()

    @property
    def correction(self) -> float:
        """Billed tokens for each estimated one, of late."""
        return self._billed_tokens / self._estimated_tokens if self._billed_tokens else 1.0

    def next_turn(self) -> tuple[float, str]:
        """The earliest time for the next call, and what holds it until then."""
        cause = max(self._free_at, key=self._free_at.__getitem__)
        return self._free_at[cause], cause

    def sent(self, now: float, tokens: float) -> Mark:
        mark = Mark(now, (1.0, tokens), self._sent)
        self._sent = (self._sent[0] + 1, self._sent[1] + tokens)
        gaps = (1 / self._ceilings[0], tokens * self.correction / self._ceilings[1], self.limit.gap_s(mark))
        for (cause, free_at), gap_s in zip(self._free_at.items(), gaps, strict=True):
            if gap_s:
                self._free_at[cause] = max(free_at, now - _CATCH_UP_S) + gap_s
        return mark

    def accepted(self, mark: Mark, billed_tokens: int | None) -> None:
        self.limit.accepted(mark)
        if billed_tokens:
            self._estimated_tokens = 0.97 * self._estimated_tokens + mark.size[_TOKENS]
            self._billed_tokens = 0.97 * self._billed_tokens + billed_tokens

    def start_over(self) -> None:
        """Forget the hidden limit, because the calls or the service have changed."""
        self.limit = HiddenLimit()
        self._free_at["429"] = -inf


class HiddenLimit:
    """What refusals have shown of the service's limit, which may count requests or tokens."""

    def __init__(self) -> None:
        self._rates: tuple[float, float] | None = None
        self._measured_at = 0.0
        self._anchor: Mark | None = None  # the refusal that the current measure starts from
        self._anchor_rates: tuple[float, float] | None = None
        self._refused = (0.0, 0.0)
        self._unsteadiness = [0.01, 0.0]
        self._recent: deque[Mark] = deque(maxlen=64)
        self._surprises = 0
        self._lenient_until: float | None = None
        self._pressure = 0.0

    @property
    def is_known(self) -> bool:
        return self._rates is not None

    @property
    def counts_requests(self) -> bool:
        """The unit that the service counts is the one whose measure holds steadier."""
        return self._unsteadiness[_REQUESTS] < self._unsteadiness[_TOKENS]

    def gap_s(self, mark: Mark) -> float:
        """How long this call keeps the next one waiting."""
        self._pressure = max(0.0, self._pressure - _STRAY_SHARE)
        if self._rates is None:
            return 0.0
        unit = _REQUESTS if self.counts_requests else _TOKENS
        return mark.size[unit] / (self._rates[unit] * self._gain(mark.time))

    def _gain(self, now: float) -> float:
        assert self._rates is not None
        probe_s = min(max(_PROBE_S, _PROBE_CALLS / self._rates[_REQUESTS]), 3 * _PROBE_S)
        return _SETTLE_SHARE + (max(0.0, now - self._measured_at) / probe_s) ** 4

    def accepted(self, mark: Mark) -> None:
        self._recent.append(mark)

    def refused(self, mark: Mark, now: float) -> None:
        if self._is_stray(now):
            return
        if self._anchor is None:
            self._anchor, self._refused = mark, mark.size
            self._set(self._recent_rates(now), now)
            return
        span_s = mark.time - self._anchor.time
        if span_s <= 0:
            return
        requests, tokens = (mark.before[unit] - self._anchor.before[unit] - self._refused[unit] for unit in (0, 1))
        refused_share = self._refused[_REQUESTS] / max(1.0, requests + self._refused[_REQUESTS])
        self._refused = (self._refused[0] + 1, self._refused[1] + mark.size[_TOKENS])
        if requests < 3 and span_s < 2:
            return
        # One call is added because the service was about to have room for it.
        rates = ((max(requests, 0) + 0.5) / span_s, (max(tokens, 0) + mark.size[_TOKENS] / 2) / span_s)
        if span_s >= 1 and requests >= 20:
            rates = self._close_measure(mark, rates, refused_share, now)
        elif span_s >= 5:
            self._anchor, self._refused = mark, mark.size
        self._set(rates, now)

    def _close_measure(
        self, mark: Mark, rates: tuple[float, float], refused_share: float, now: float
    ) -> tuple[float, float]:
        """Learn what a full measure tells, and start the next one."""
        if self._anchor_rates is not None:
            for unit in (_REQUESTS, _TOKENS):
                change = abs(log(rates[unit] / self._anchor_rates[unit]))
                self._unsteadiness[unit] = 0.7 * self._unsteadiness[unit] + change
            fell = all(new < 0.99 * old for new, old in zip(rates, self._anchor_rates, strict=True))
            self._surprises = self._surprises + 1 if fell and self._gain(mark.time) < 1 else 0
        self._anchor, self._anchor_rates, self._refused = mark, rates, mark.size
        if self._surprises >= 4:  # slowing down does not help, so the refusals are not about our rate
            self._surprises, self._lenient_until = 0, now + 3 * _LENIENT_S
        if refused_share < 0.05:  # the limit may have risen late in a long measure
            reached = self._recent_rates(now) or rates
            return max(rates[0], 0.8 * reached[0]), max(rates[1], 0.8 * reached[1])
        return rates

    def _is_stray(self, now: float) -> bool:
        """Until refusals are shown to come from our rate, a thin scatter of them is no reason to slow down."""
        if self._lenient_until is None:
            self._lenient_until = now + _LENIENT_S
        if now >= self._lenient_until:
            return False
        self._pressure += 1
        if self._pressure < 3.5:
            self._anchor = None
            return True
        self._lenient_until = now
        return False

    def _recent_rates(self, now: float) -> tuple[float, float] | None:
        if len(self._recent) < 2:
            return None
        first, last = min(self._recent), max(self._recent)
        span_s = max(last.time - first.time, (now - first.time) / 2, 1e-3)
        return len(self._recent) / span_s, sum(mark.size[_TOKENS] for mark in self._recent) / span_s

    def _set(self, rates: tuple[float, float] | None, now: float) -> None:
        if rates is not None:
            self._rates, self._measured_at = rates, now
