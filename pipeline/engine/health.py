"""Whether the service is worth calling: when to pause the whole run, and when to give it up."""

from pipeline.errors import PassingError, RateLimited, RunStopped

NO_SUCCESS_S = 15 * 60.0
DOWN_S = 120.0
DOWN_FROM_THE_START_S = 30.0
_FAILURES_TO_PAUSE = 8
_LONGEST_PAUSE_S = 2.0
_NEVER_THE_ROW = {"unreachable", "http_402", "http_502", "http_503", "http_529"}
_UNUSABLE_TO_STOP = 50
_REJECTED_TO_STOP = 500


class Health:
    """Times are in seconds on any one clock. A row that failed in an earlier run says nothing about the service."""

    def __init__(self, *, tolerable_failures: float) -> None:
        self.paused_until = 0.0
        self.has_answered = False
        self.last_fault: PassingError | None = None
        self._failures_in_a_row = 0
        self._pause_s = 0.0
        self._failing_since: float | None = None
        self._down_since: float | None = None
        self._long_wait: tuple[float, PassingError] | None = None
        self._bad_rows = {"unusable": 0, "rejected": 0}
        self._patience = {
            "unusable": _UNUSABLE_TO_STOP,
            # A streak of rejected rows can be the data's doing, so it may last while the run could still succeed.
            "rejected": min(max(tolerable_failures, _UNUSABLE_TO_STOP), _REJECTED_TO_STOP),
        }

    @property
    def is_paused(self) -> bool:
        return self._failures_in_a_row >= _FAILURES_TO_PAUSE

    def sent(self, now: float) -> None:
        """While the run is paused, calls go one at a time, further and further apart."""
        if self.is_paused:
            self._pause_s = min(2 * self._pause_s or 0.1, _LONGEST_PAUSE_S)
            self.paused_until = now + self._pause_s

    def answered(self, now: float) -> float:
        """Note a reply that settles its call. Returns how long the pause lasted that this ends, else 0."""
        paused_s = now - self._failing_since if self.is_paused and self._failing_since is not None else 0.0
        self.has_answered = True
        self._failures_in_a_row = 0
        self._pause_s = self.paused_until = 0.0
        self._failing_since = self._down_since = self.last_fault = None
        if self._long_wait and now < self._long_wait[0]:  # a call is still waiting as it was told
            self._failing_since, self.last_fault = now, self._long_wait[1]
        return paused_s

    def failed(self, fault: PassingError, now: float, *, is_first_fault: bool, failed_before: bool) -> bool:
        """Note a passing fault. Returns whether it may be the row's own, and so uses up one of its tries."""
        is_refusal = isinstance(fault, RateLimited)
        is_telling = not failed_before or fault.code in _NEVER_THE_ROW
        self.last_fault = fault
        self._failures_in_a_row += is_refusal or (is_first_fault and is_telling)
        if self._failing_since is None:
            self._failing_since = now
        if fault.wait_s and fault.wait_s > NO_SUCCESS_S:
            self._long_wait = now + fault.wait_s, fault
        if self.is_paused and fault.wait_s:
            self.paused_until = max(self.paused_until, now + fault.wait_s)
        is_outage = self.is_paused or fault.code == "unreachable" or (is_telling and not self.has_answered)
        if is_refusal:
            self._down_since = None
        elif is_outage and self._down_since is None:
            self._down_since = now + (fault.wait_s or 0)
        return not (is_refusal or is_outage)

    def check(self, now: float) -> None:
        """Raises RunStopped once the service has been of no use for too long."""
        down_s = DOWN_S if self.has_answered else DOWN_FROM_THE_START_S
        for since, limit_s in ((self._down_since, down_s), (self._failing_since, NO_SUCCESS_S)):
            if since is not None and now - since > limit_s:
                is_slow = self.last_fault is not None and self.last_fault.code == "timeout"
                mend = "If it is only slow, raise that or lower `limits.concurrency`" if is_slow else "Check its status"
                raise RunStopped(
                    f"The service gave no answer for {limit_s:g} s ({self.last_fault}). {mend}, and check "
                    "`provider.url`. Then run the same command."
                )

    def judge_rows(self, rows: int, error: str | None) -> None:
        """Note how a call's new rows ended. Raises RunStopped when nearly all of them fail."""
        if error is None:
            for kind, count in self._bad_rows.items():
                self._bad_rows[kind] = max(0, count - 10)
        elif not error.startswith("too_long"):
            kind = "rejected" if error.startswith(("blocked", "refused", "invalid_state")) else "unusable"
            self._bad_rows[kind] += min(rows, 20)  # one bad pack is not enough
            if self._bad_rows[kind] > self._patience[kind]:
                raise RunStopped(
                    f"Nearly every row is failing ({error}). Check the provider and the questions, "
                    "then run the same command."
                )
