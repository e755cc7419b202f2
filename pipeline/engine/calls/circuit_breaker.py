"""Whether the service is worth calling: when to pause the whole run, and when to give it up."""

import logging
from math import inf

from pipeline.errors import CallError, PassingError, RateLimited, RunStopped

NO_SUCCESS_S = 15 * 60.0
DOWN_S = 120.0
DOWN_FROM_THE_START_S = 60.0
_FAILURES_TO_OPEN = 8
_LONGEST_PAUSE_S = 2.0
_LEAST_STREAK, _MOST_STREAK = 50, 500
_PACK_ROWS = 20
_PACK_SHARE = 0.4  # one bad pack may be one row's doing, and three in a row are not
_SAYS_NOTHING_OF_THE_SERVICE = {"too_long", "over_budget"}

log = logging.getLogger(__name__)


class CircuitBreaker:
    """Opens when several calls in a row fail, and closes at the next answer.

    Opened by refusals, which cost nothing, it lets calls through one at a time. Opened by faults, it lets through
    only the check of the service.
    """

    def __init__(self) -> None:
        self.paused_until = 0.0
        self.opened_at = inf
        """When it opened; infinity while it is closed."""
        self.has_answered = False
        self.last_fault: CallError | None = None
        self._failures_in_a_row = 0
        self._pause_s = 0.0
        self._failing_since: float | None = None
        self._down_since: float | None = None

    @property
    def is_open(self) -> bool:
        return self._failures_in_a_row >= _FAILURES_TO_OPEN

    @property
    def awaits_check(self) -> bool:
        return self.is_open and not isinstance(self.last_fault, RateLimited)

    def sent(self, now: float) -> None:
        if self.is_open:
            self._pause_s = min(max(2 * self._pause_s, 0.1), _LONGEST_PAUSE_S)
            self.paused_until = now + self._pause_s

    def answered(self, now: float) -> float:
        """Note a sign of life. Returns how long the pause lasted that this ends, else 0."""
        paused_s = 0.0
        if self.is_open and self._failing_since is not None:
            paused_s = now - self._failing_since
            log.info("The service answers again after %.1f s", paused_s)
        self.has_answered = True
        self.opened_at = inf
        self._failures_in_a_row = 0
        self._pause_s = self.paused_until = 0.0
        self._failing_since = self._down_since = self.last_fault = None
        return paused_s

    def failed(self, fault: CallError, now: float, *, is_news: bool) -> None:
        """A call that has failed before is no news: one bad row must not pause the run."""
        self.last_fault = fault
        if self._failing_since is None:
            self._failing_since = now
        if is_news:
            self._failures_in_a_row += 1
            if self._failures_in_a_row == _FAILURES_TO_OPEN:
                self.opened_at = now
                log.info("Pausing: %d calls in a row failed, the last with %s", _FAILURES_TO_OPEN, fault.code)
        if isinstance(fault, RateLimited):
            self._down_since = None
        if self.is_open and isinstance(fault, PassingError) and fault.wait_s:
            self.paused_until = max(self.paused_until, now + fault.wait_s)

    def check_failed(self, fault: PassingError, sent_at: float) -> None:
        """Even the check got no answer, so it is an outage."""
        if self._down_since is None and not isinstance(fault, RateLimited):
            self._down_since = sent_at + (fault.wait_s or 0)

    def stop_if_hopeless(self, now: float) -> None:
        """Raises RunStopped once the service has been of no use for too long."""
        fault = self.last_fault
        if fault is None:
            return
        if self._down_since is not None and now - self._down_since > self._patience_s(fault):
            raise no_answer(fault, self._patience_s(fault))
        is_unanswered = isinstance(fault, PassingError)  # after an unusable reply, there may be nothing more to send
        if is_unanswered and self._failing_since is not None and now - self._failing_since > NO_SUCCESS_S:
            raise no_answer(fault, NO_SUCCESS_S)

    def _patience_s(self, fault: CallError) -> float:
        if self.has_answered:
            return DOWN_S
        is_likely_a_wrong_url = fault.code == "unreachable"
        return DOWN_FROM_THE_START_S / 2 if is_likely_a_wrong_url else DOWN_FROM_THE_START_S


def no_answer(fault: CallError, seconds: float) -> RunStopped:
    is_slow = fault.code == "timeout"
    mend = "If it is only slow, raise that or lower `limits.concurrency`" if is_slow else "Check its status"
    return RunStopped(
        f"The service gave no answer for {seconds:g} s ({fault}). {mend}, and check `provider.url`. "
        "Then run the same command."
    )


class FailureStreak:
    """Stops a run whose rows nearly all fail. A streak can be the data's doing, so it may last while the run could
    still succeed."""

    def __init__(self, *, tolerable_failures: float) -> None:
        self._patience = min(max(tolerable_failures, _LEAST_STREAK), _MOST_STREAK)
        self._length = 0.0

    def answered(self, calls: int) -> None:
        self._length = max(0, self._length - 10 * calls)

    def failed(self, rows: int, error: CallError) -> None:
        """Note one call's failed rows, less those known to fail by their own fault. Raises RunStopped."""
        if error.code in _SAYS_NOTHING_OF_THE_SERVICE:
            return
        is_whole_pack = rows >= _PACK_ROWS
        self._length += self._patience * _PACK_SHARE if is_whole_pack else rows
        if self._length > self._patience:
            raise nearly_all_failing(error)


def nearly_all_failing(error: CallError) -> RunStopped:
    return RunStopped(
        f"Nearly every row is failing ({error}). Check the provider and the questions, then run the same command."
    )
