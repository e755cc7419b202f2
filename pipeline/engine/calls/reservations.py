"""Each call's reservation against the budget, and what becomes of a call that does not get one."""

from collections import deque
from collections.abc import Sequence

from pipeline.engine.calls.failures import Failures
from pipeline.engine.calls.pricing import Pricing
from pipeline.engine.calls.request_size import RequestSizes
from pipeline.engine.calls.work import Call, Purpose, split
from pipeline.engine.limits.budget import Budget
from pipeline.engine.limits.store_writer import StoreWriter
from pipeline.errors import BudgetReached, RowError

_UNPAID_TO_STOP = 1000


class Reservations:
    def __init__(
        self, budget: Budget, writer: StoreWriter, pricing: Pricing, sizes: RequestSizes, failures: Failures
    ) -> None:
        self.shortfall: BudgetReached | None = None
        """Set once a row has been left pending for want of budget."""
        self.is_exhausted = False
        """Whether it is no use to read further rows."""
        self._budget, self._writer, self._pricing = budget, writer, pricing
        self._sizes, self._failures = sizes, failures
        self._unpaid_in_a_row = 0

    @property
    def awaits_first_bill(self) -> bool:
        """Under a budget the first call goes alone: its bill shows how far the reservations can be trusted."""
        return self._budget.has_caps and not self._pricing.has_seen_a_bill

    def reserve(self, ready: deque[Call], most: int) -> list[Call]:
        """Take calls from the front for as long as the hold covers them."""
        calls: list[Call] = []
        for _ in range(min(most, len(ready))):
            call = ready[0]
            call.reserved_usd = self._reservation_usd(call)
            if not self._budget.reserve(call.reserved_usd):
                break
            calls.append(ready.popleft())
        if calls:
            self._unpaid_in_a_row = 0
            if self._budget.is_low:
                self._writer.commit_now()
        return calls

    def _reservation_usd(self, call: Call) -> float:
        most_usd = self._pricing.most_usd(call.most_tokens)
        if self._pricing.has_seen_a_bill:
            return most_usd
        # The first call's wider margin must not shut out a row that the cap could pay for.
        return max(most_usd, min(self._pricing.first_usd(call), self._budget.smallest_cap_usd))

    def release(self, calls: Sequence[Call]) -> None:
        self._budget.release(len(calls), sum([call.reserved_usd for call in calls]))
        self._writer.commit_soon()

    def can_wait_for(self, call: Call) -> bool:
        """Whether a later commit may cover the call that `reserve` stopped at. If one would now, it is begun."""
        if call.reserved_usd > self._budget.smallest_cap_usd or self._budget.cannot_pay(call.reserved_usd):
            return False
        if self._budget.renewal_would_help(call.reserved_usd):
            self._writer.commit_now()
        return True

    def turn_away(self, call: Call) -> list[Call]:
        """Returns the halves of a pack. A lone row fails if no cap could ever pay for it, and else is left pending."""
        budget = self._budget
        least_usd = self._pricing.most_usd(self._sizes.overhead(call.request.questions))
        if call.is_pack and not self.is_exhausted:
            return split(call, self._sizes)
        is_beyond_cap = call.reserved_usd > budget.smallest_cap_usd >= least_usd
        if is_beyond_cap and not call.is_pack and call.purpose is not Purpose.CHECK:
            reason = (
                f"one call could cost ${call.reserved_usd:.6f}, more than all of {budget.describe_smallest_cap()}; "
                "raise that, or set `max_state_chars`"
            )
            self._failures.fail(call.work, RowError("over_budget", reason), is_own=True)
            return []
        for each in call.work:
            each.give_up(None)
        self.shortfall = self.shortfall or budget.reached(call.reserved_usd)
        self._unpaid_in_a_row += len(call.work)
        self.is_exhausted = least_usd > budget.left_usd or self._unpaid_in_a_row >= _UNPAID_TO_STOP
        return []
