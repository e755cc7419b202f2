"""How many calls may be in flight: enough for the rate times the latency, and no more than helps."""

import sys
from statistics import median

from pipeline.job.calls import Limits

FIRST_SIZE = 8  # all that a bad key can cost
_LARGEST = 1024
_SPARE_FILES = 64
_CLUMP_S = 0.005  # sleeps are no finer


def _socket_allowance() -> int:
    if sys.platform == "win32":
        return _LARGEST
    import resource

    open_files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    # A closing socket can outlive its call, so each call is given room for more than one.
    return _LARGEST if open_files < 0 else max(1, (open_files - _SPARE_FILES) * 2 // 3)


class Window:
    def __init__(self, limits: Limits) -> None:
        self.ceiling = min(limits.concurrency or _LARGEST, _socket_allowance())
        self.size = float(min(FIRST_SIZE, self.ceiling))
        self._is_paced = bool(limits.requests_per_minute or limits.tokens_per_second)
        self._patience_s = limits.timeout_s / 4
        self._latencies: list[float] = []
        self._peak = 0
        self._base_s: float | None = None
        self._is_queueing = False
        self.free_at = 0.0

    def sent(self, now: float) -> None:
        """Spread a window's calls over half a latency. Sent at once, all are gone before a first refusal is back."""
        self.free_at = max(self.free_at, now - _CLUMP_S) + (self._base_s or 0) / self.size / 2

    def landed(self, latency_s: float, in_flight: int) -> None:
        """Note an answered call. `in_flight` counts it."""
        self._peak = max(self._peak, in_flight)
        # The window can double before a queue shows in the latency, so it stops growing well short of the time-out.
        if not self._is_queueing and latency_s < self._patience_s and self.size < 2 * self._peak:
            # A refusal takes a latency to come back, so a slow service is approached in smaller steps.
            step = 4 if self._is_paced else 1 if self.size < 16 else min(1.0, 0.05 / max(latency_s, 1e-3))
            self.size = min(self.size + step, self.ceiling)
        self._latencies.append(latency_s)
        if len(self._latencies) >= max(self._peak, 4):
            self._judge(median(self._latencies))
            self._latencies.clear()
            self._peak = in_flight

    def _judge(self, typical_s: float) -> None:
        """More calls only queue once latency rises with them. The base drifts up, in case rows got longer."""
        self._base_s = min(typical_s, (self._base_s or typical_s) * (1 + 0.02 * typical_s))
        self._is_queueing = typical_s > 2 * self._base_s
        if self._is_queueing and typical_s > self._patience_s:
            self.shrink(0.7)

    def shrink(self, factor: float) -> None:
        self.size = max(1.0, self.size * factor)

    def start_over(self, size: int) -> None:
        self.size, self._base_s, self._is_queueing, self._peak = min(size, self.size), None, False, 0
        self._latencies.clear()
