"""How many calls may be in flight: enough for the rate times the latency, and no more than helps."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from statistics import median

from pipeline.job.calls import Limits

FIRST_SIZE = 8  # all that a bad key can cost
_LARGEST = 1024
_SPARE_FILES = 64
_CLUMP_S = 0.005  # sleeps are no finer
_SLOW_S = 1.0
_TIMEOUT_SHARE = 0.9


def _socket_allowance() -> int:
    if sys.platform == "win32":
        return _LARGEST
    import resource

    # A closing socket can outlive its call, so each call is given room for more than one.
    wanted = _SPARE_FILES + _LARGEST * 3 // 2
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < wanted:  # macOS starts at 256 and Linux often at 1,024, both far below what they allow
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(wanted, hard), hard))
    open_files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return _LARGEST if open_files < 0 else max(1, (open_files - _SPARE_FILES) * 2 // 3)


class Concurrency:
    """Grows while more calls in flight do not make answers slower. A round is as many answers as calls in flight."""

    def __init__(self, limits: Limits) -> None:
        self._ceiling = min(limits.concurrency or _LARGEST, _socket_allowance())
        self.size = float(min(FIRST_SIZE, self._ceiling))
        self.free_at = 0.0
        self._is_paced = bool(limits.requests_per_minute or limits.tokens_per_second)
        self._timeout_s = limits.timeout_s
        self._patience_s = limits.timeout_s / 4
        self._round: list[float] = []
        self._round_start = float("-inf")
        self._peak = 0
        self._base_s = 0.0
        self._is_queueing = False

    def due(self, now: float) -> int:
        """How many calls may leave together, once `free_at` has come."""
        if not self._base_s:
            return _LARGEST
        return 1 + int(min(now - self.free_at, _CLUMP_S) / self._gap_s())

    def sent(self, now: float, calls: int) -> None:
        self.free_at = max(self.free_at, now - _CLUMP_S) + calls * self._gap_s()

    def _gap_s(self) -> float:
        """Calls are spread over half a latency. Sent at once, all would be gone before a first refusal is back."""
        return self._base_s / self.size / 2

    def landed(self, now: float, latencies_s: Sequence[float], in_flight: int) -> None:
        """Note answered calls. `in_flight` counts them."""
        self._peak = max(self._peak, in_flight)
        slowest_s = max(latencies_s)
        is_slow = slowest_s >= min(self._patience_s, _SLOW_S)
        if not is_slow:
            self._grow_to(self.size + self._step(slowest_s) * len(latencies_s))
        # Calls that left before the size last jumped say nothing about the new one.
        longest_s = now - self._round_start
        self._round += [each for each in latencies_s if each <= longest_s]
        if len(self._round) >= max(self._peak, 4):
            self._end_round(now)
            self._peak = in_flight

    def _step(self, latency_s: float) -> float:
        if self._is_paced:
            return 4
        if self.size < 16:
            return 1
        return min(1.0, 0.05 / max(latency_s, 1e-3))  # a refusal takes a latency to come back

    def _grow_to(self, size: float) -> None:
        if not self._is_queueing:
            self.size = max(self.size, min(size, 2 * self._peak, self._ceiling))

    def _end_round(self, now: float) -> None:
        typical_s, slowest_s = median(self._round), max(self._round)
        self._round.clear()
        is_steady = not self._base_s or typical_s < 1.25 * self._base_s
        # The base drifts up, in case rows got longer.
        drifted_s = (self._base_s or typical_s) * (1 + 0.02 * min(typical_s, _SLOW_S))
        self._base_s = min(typical_s, drifted_s)
        self._is_queueing = typical_s > 2 * self._base_s
        if self._is_queueing and typical_s > self._patience_s:
            self.shrink(0.7)
        elif is_steady and typical_s >= min(self._patience_s, _SLOW_S):
            # One jump a round, so small that no call times out even if the server only queues the added calls.
            self._grow_to(self.size * _TIMEOUT_SHARE * self._timeout_s / slowest_s)
            self._round_start = now

    def shrink(self, factor: float) -> None:
        self.size = max(1.0, self.size * factor)

    def start_over(self, size: int) -> None:
        self.size = min(size, self.size)
        self._base_s, self._is_queueing, self._peak = 0.0, False, 0
        self._round.clear()
