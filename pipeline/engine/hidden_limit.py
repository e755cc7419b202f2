"""What refusals show of a rate limit that the service keeps to itself.

Each refusal brackets the limit. It is at least what was accepted since an earlier refusal, and at most what was
accepted in the second before this one. The pace drops to the first, climbs to just under the second, and then bends
upward until the next refusal. Rates come in pairs, requests and tokens, since the service may count either.
"""

from collections import deque
from math import log
from typing import NamedTuple

_SETTLE_SHARE = 0.975
_CLIMB_S = 1.5
_PROBE_S = 9.0  # the pace doubles this long after a refusal
_PROBE_CALLS = 200  # or after this many calls, so that slow runs are refused as rarely as fast ones
_MEMORY_S = 3.0
_MEASURE_CALLS = 20
_STRAY_SHARE = 0.15
_LENIENT_S = 20.0
_REQUESTS, _TOKENS = _UNITS = 0, 1

Pair = tuple[float, ...]


class Mark(NamedTuple):
    """A call's place in the run: when it left, its size, and all that had left before it."""

    time: float
    size: Pair
    before: Pair


class HiddenLimit:
    def __init__(self) -> None:
        self._low: Pair = ()
        self._high: Pair = ()
        self._refused_at = 0.0
        self._sent: deque[Mark] = deque()
        self._refusals: deque[Mark] = deque()
        self._anchor: Mark | None = None  # the refusal that the current measure starts from
        self._refused: Pair = (0, 0)  # since then
        self._measure: Pair = ()
        self._unsteadiness = [0.01, 0.0]
        self._surprises = 0
        self._strays = _Strays(_STRAY_SHARE, burst=3.5, lasting_s=_LENIENT_S)

    @property
    def is_known(self) -> bool:
        return bool(self._low)

    def sent(self, mark: Mark) -> float:
        """Note a call. Returns how long it keeps the next one waiting."""
        _remember(self._sent, mark)
        self._strays.sent()
        if not self._low:
            return 0.0
        unit = min(_UNITS, key=self._unsteadiness.__getitem__)  # the one that is counted gives the steadier measure
        since_s, low, high = max(0.0, mark.time - self._refused_at), self._low[unit], self._high[unit]
        probe_s = min(max(_PROBE_S, _PROBE_CALLS / self._high[_REQUESTS]), 3 * _PROBE_S)
        probe_s /= 1 if self._measure else 3  # the first refusals may come from a burst, far below the limit
        rate = low + (high - low) * min(1.0, since_s / _CLIMB_S) ** 2
        return min(mark.size[unit] / rate / (_SETTLE_SHARE + (since_s / probe_s) ** 4), _MEMORY_S)

    def refused(self, mark: Mark, now: float) -> None:
        _remember(self._refusals, mark)
        if self._strays.excuses(now):
            return
        high = self._accepted_in_the_second_before(mark)
        if self._anchor is None:
            self._anchor, self._refused = mark, mark.size
            self._bracket(tuple(rate / 2 for rate in high), high, mark, now)
        elif (span_s := mark.time - self._anchor.time) > 0:
            accepted = [max(0, mark.before[unit] - self._anchor.before[unit] - self._refused[unit]) for unit in _UNITS]
            self._refused = tuple(self._refused[unit] + mark.size[unit] for unit in _UNITS)
            low = tuple((accepted[unit] + mark.size[unit] / 4) / span_s for unit in _UNITS)
            if accepted[_REQUESTS] >= 3 or span_s >= 1:
                self._bracket(low, high, mark, now)
            if span_s >= (1 if accepted[_REQUESTS] >= _MEASURE_CALLS else 3):
                self._close_measure(low, high, accepted[_REQUESTS])
                self._anchor, self._refused = (mark if self._low else None), mark.size

    def _accepted_in_the_second_before(self, mark: Mark) -> Pair:
        first = next((each for each in self._sent if each.time > mark.time - 1), mark)
        refused = [each.size for each in self._refusals if first.time <= each.time < mark.time]
        accepted = [mark.before[unit] - first.before[unit] - sum(size[unit] for size in refused) for unit in _UNITS]
        span_s = 1.0 if first.before[_REQUESTS] else max(0.2, mark.time - first.time)  # the run may be younger
        return tuple(amount / span_s for amount in accepted)

    def _bracket(self, low: Pair, high: Pair, mark: Mark, now: float) -> None:
        self._low = tuple(max(low[unit], high[unit] / 8, mark.size[unit] / _MEMORY_S) for unit in _UNITS)
        self._high = tuple(max(self._low[unit], high[unit] - mark.size[unit]) for unit in _UNITS)
        self._refused_at = now

    def _close_measure(self, low: Pair, high: Pair, accepted: float) -> None:
        if self._measure:
            for unit in _UNITS:
                self._unsteadiness[unit] = 0.7 * self._unsteadiness[unit] + abs(log(low[unit] / self._measure[unit]))
            fell = all(max(low[unit], high[unit]) < 0.99 * self._measure[unit] for unit in _UNITS)
            self._surprises = self._surprises + 1 if fell else 0
        self._measure = low
        if self._surprises >= 3:  # slowing down does not help, so the refusals are not about our rate
            share = self._refused[_REQUESTS] / (self._refused[_REQUESTS] + accepted)
            self._strays = _Strays(min(0.6, _STRAY_SHARE + share), burst=10, lasting_s=6 * _LENIENT_S)
            self._low, self._measure, self._surprises = (), (), 0


class _Strays:
    """For a while, excuses refusals up to a share of the calls. A burst above that share ends it."""

    def __init__(self, share: float, *, burst: float, lasting_s: float) -> None:
        self._share, self._burst, self._lasting_s = share, burst, lasting_s
        self._until: float | None = None
        self._excess = 0.0

    def sent(self) -> None:
        self._excess = max(0.0, self._excess - self._share)

    def excuses(self, now: float) -> bool:
        self._excess += 1
        if self._until is None or self._excess >= self._burst:
            self._until = now + self._lasting_s if self._until is None else now
        return now < self._until


def _remember(marks: deque[Mark], mark: Mark) -> None:
    marks.append(mark)
    while marks[0].time < mark.time - _MEMORY_S:
        marks.popleft()
