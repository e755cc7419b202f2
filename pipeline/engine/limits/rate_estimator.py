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
_DOUBLING_S = 9.0  # the pace doubles this long after a refusal
_DOUBLING_CALLS = 200  # or after this many calls, so that slow runs are refused as rarely as fast ones
_MEMORY_S = 3.0
_MEASURE_CALLS = 20
_STRAY_SHARE = 0.15
_LENIENT_S = 20.0
_REQUESTS, _TOKENS = _UNITS = 0, 1

type Pair = tuple[float, ...]


class Departure(NamedTuple):
    """When some calls left, their size, and the size of all that had left before them."""

    time: float
    size: Pair
    before: Pair


class RateEstimator:
    def __init__(self) -> None:
        self._low: Pair = ()
        self._high: Pair = ()
        self._refused_at = 0.0
        self._sent: deque[Departure] = deque()
        self._refusals: deque[Departure] = deque()
        self._anchor: Departure | None = None  # the refusal that the current measure starts from
        self._refused: Pair = (0, 0)  # since then
        self._measure: Pair = ()
        self._unsteadiness = [0.01, 0.0]
        self._falling_measures = 0
        self._strays = _StrayRefusals(_STRAY_SHARE, burst=3.5, lasting_s=_LENIENT_S)

    @property
    def is_known(self) -> bool:
        return bool(self._low)

    @property
    def requests_per_s(self) -> float:
        """The least that the service has been seen to take. Only once it `is_known`."""
        return self._low[_REQUESTS]

    def sent(self, departure: Departure) -> float:
        """Note calls that left. Returns how long they keep the next one waiting."""
        _remember(self._sent, departure)
        self._strays.sent(departure.size[_REQUESTS])
        if not self._low:
            return 0.0
        unit = min(_UNITS, key=self._unsteadiness.__getitem__)  # the one that is counted gives the steadier measure
        since_s = max(0.0, departure.time - self._refused_at)
        climbed = min(1.0, since_s / _CLIMB_S) ** 2
        rate = self._low[unit] + (self._high[unit] - self._low[unit]) * climbed
        rate *= _SETTLE_SHARE + (since_s / self._doubling_s()) ** 4
        return min(departure.size[unit] / rate, _MEMORY_S)

    def _doubling_s(self) -> float:
        seconds = min(max(_DOUBLING_S, _DOUBLING_CALLS / self._high[_REQUESTS]), 3 * _DOUBLING_S)
        # The first refusals may come from a burst, far below the limit.
        return seconds if self._measure else seconds / 3

    def refused(self, call: Departure, now: float) -> None:
        _remember(self._refusals, call)
        if self._strays.excuses(now):
            return
        high = self._accepted_in_the_second_before(call)
        if self._anchor is None:
            self._anchor, self._refused = call, call.size
            self._bracket(tuple(rate / 2 for rate in high), high, call, now)
            return
        span_s = call.time - self._anchor.time
        if span_s <= 0:
            return
        accepted = [max(0, call.before[unit] - self._anchor.before[unit] - self._refused[unit]) for unit in _UNITS]
        self._refused = tuple(self._refused[unit] + call.size[unit] for unit in _UNITS)
        low = tuple((accepted[unit] + call.size[unit] / 4) / span_s for unit in _UNITS)
        if accepted[_REQUESTS] >= 3 or span_s >= 1:
            self._bracket(low, high, call, now)
        long_enough_s = 1 if accepted[_REQUESTS] >= _MEASURE_CALLS else 3
        if span_s >= long_enough_s:
            self._close_measure(low, high, accepted[_REQUESTS])
            self._anchor = call if self._low else None
            self._refused = call.size

    def _accepted_in_the_second_before(self, call: Departure) -> Pair:
        first = next((each for each in self._sent if each.time > call.time - 1), call)
        refused = [each.size for each in self._refusals if first.time <= each.time < call.time]
        accepted = [call.before[unit] - first.before[unit] - sum(size[unit] for size in refused) for unit in _UNITS]
        span_s = 1.0 if first.before[_REQUESTS] else max(0.2, call.time - first.time)  # the run may be younger
        return tuple(amount / span_s for amount in accepted)

    def _bracket(self, low: Pair, high: Pair, call: Departure, now: float) -> None:
        self._low = tuple(max(low[unit], high[unit] / 8, call.size[unit] / _MEMORY_S) for unit in _UNITS)
        self._high = tuple(max(self._low[unit], high[unit] - call.size[unit]) for unit in _UNITS)
        self._refused_at = now

    def _close_measure(self, low: Pair, high: Pair, accepted: float) -> None:
        if self._measure:
            for unit in _UNITS:
                self._unsteadiness[unit] = 0.7 * self._unsteadiness[unit] + abs(log(low[unit] / self._measure[unit]))
            has_fallen = all(max(low[unit], high[unit]) < 0.99 * self._measure[unit] for unit in _UNITS)
            self._falling_measures = self._falling_measures + 1 if has_fallen else 0
        self._measure = low
        if self._falling_measures >= 3:  # slowing down does not help, so the refusals are not about our rate
            share = self._refused[_REQUESTS] / (self._refused[_REQUESTS] + accepted)
            self._strays = _StrayRefusals(min(0.6, _STRAY_SHARE + share), burst=10, lasting_s=6 * _LENIENT_S)
            self._low = self._measure = ()
            self._falling_measures = 0


class _StrayRefusals:
    """For a while, excuses refusals up to a share of the calls. A burst above that share ends it."""

    def __init__(self, share: float, *, burst: float, lasting_s: float) -> None:
        self._share, self._burst, self._lasting_s = share, burst, lasting_s
        self._until: float | None = None
        self._excess = 0.0

    def sent(self, calls: float) -> None:
        self._excess = max(0.0, self._excess - self._share * calls)

    def excuses(self, now: float) -> bool:
        self._excess += 1
        if self._until is None:
            self._until = now + self._lasting_s
        elif self._excess >= self._burst:
            self._until = now
        return now < self._until


def _remember(departures: deque[Departure], departure: Departure) -> None:
    departures.append(departure)
    while departures[0].time < departure.time - _MEMORY_S:
        departures.popleft()
