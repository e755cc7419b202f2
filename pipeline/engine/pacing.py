"""When the next call may go: under the job's ceilings, and under the service's own limit."""

from math import inf

from pipeline.engine.hidden_limit import HiddenLimit, Mark
from pipeline.job.calls import Limits

_CEILING_SHARE = 0.99
_CATCH_UP_S = 0.1  # a call this late was held up by the machine, and the time is made up; a later one was not waiting


class Pacer:
    """Spaces calls evenly. Times are in seconds on any one clock."""

    def __init__(self, limits: Limits) -> None:
        self.limit = HiddenLimit()
        self._requests_per_s = (limits.requests_per_minute or inf) / 60 * _CEILING_SHARE
        self._tokens_per_s = (limits.tokens_per_second or inf) * _CEILING_SHARE
        self._free_at = {"requests_per_minute": -inf, "tokens_per_second": -inf, "429": -inf}
        self._turn = -inf, "429"
        self._sent = (0.0, 0.0)
        self._estimated_tokens = self._billed_tokens = 0.0

    def next_turn(self) -> tuple[float, str]:
        """The earliest time for the next call, and what holds it until then."""
        return self._turn

    def sent(self, now: float, tokens: float) -> Mark:
        """`tokens` is an estimate, which the latest bills correct."""
        mark = Mark(now, (1.0, tokens), self._sent)
        self._sent = (self._sent[0] + 1, self._sent[1] + tokens)
        if self._billed_tokens:
            tokens *= self._billed_tokens / self._estimated_tokens
        gaps_s = (1 / self._requests_per_s, tokens / self._tokens_per_s, self.limit.sent(mark))
        for cause, gap_s in zip(self._free_at, gaps_s, strict=True):
            if gap_s:
                due = self._free_at[cause]
                self._free_at[cause] = (due if now - due < _CATCH_UP_S else now) + gap_s
                self._turn = max(self._turn, (self._free_at[cause], cause))
        return mark

    def accepted(self, mark: Mark, billed_tokens: int | None) -> None:
        if billed_tokens:
            self._estimated_tokens = 0.97 * self._estimated_tokens + mark.size[1]
            self._billed_tokens = 0.97 * self._billed_tokens + billed_tokens

    def start_over(self) -> None:
        """Forget the service's limit, because the calls or the service have changed."""
        self.limit = HiddenLimit()
