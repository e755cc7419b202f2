"""The hold on the budget, out of which each call is reserved.

A call goes out only on money that the store already shows as held, so a killed run leaves its open calls counted.
Each commit renews the hold, a small block ahead of the calls in flight.
"""

from collections.abc import Mapping
from math import ceil, floor, inf
from typing import NamedTuple

from pipeline.errors import BudgetReached

_ROUNDING_USD = 1e-12


class WantedHold(NamedTuple):
    """A hold to ask the store for. `taken_usd` of it may be spent before the store has answered."""

    calls: int
    wanted_usd: float
    taken_usd: float


class _Total(NamedTuple):
    calls: int
    usd: float


class Budget:
    """Counts calls and dollars from the start of the run: reserved, released, and how far the hold reaches."""

    def __init__(self, caps: Mapping[str, float]) -> None:
        self.left_usd = inf
        """What the tightest cap leaves, before this run's open calls. As of the last commit."""
        self.has_caps = bool(caps)
        self.smallest_cap_usd = min(caps.values(), default=inf)
        self._caps = caps
        self._tightest_cap = ""
        self._reserved_calls = self._released_calls = self._covered_calls = 0
        self._reserved_usd = self._released_usd = self._covered_usd = 0.0
        self._peak_calls = 0
        self._next_usd = 0.0
        self._renewing_from = self._renewed_from = _Total(0, 0.0)

    @property
    def open_calls(self) -> int:
        return self._reserved_calls - self._released_calls

    @property
    def unspent_usd(self) -> float | None:
        """What the tightest cap leaves, for people to read. None until the store has said."""
        return None if self.left_usd == inf else max(0.0, self.left_usd)

    @property
    def is_low(self) -> bool:
        """Whether the hold should be renewed at once, so that no call has to wait for it."""
        return 2 * (self._covered_calls - self._reserved_calls) < self.open_calls

    def reserve(self, usd: float) -> bool:
        """Reserve one call, if the hold covers it."""
        self._next_usd = usd
        if self._reserved_calls >= self._covered_calls or self._reserved_usd + usd > self._covered_usd + _ROUNDING_USD:
            return False
        self._reserved_calls += 1
        self._reserved_usd += usd
        return True

    def release(self, calls: int, usd: float) -> None:
        """These calls are over, and their charges are in the next commit."""
        self._peak_calls = max(self._peak_calls, self.open_calls)
        self._released_calls += calls
        self._released_usd += usd
        if not self.open_calls:
            self._released_usd = self._reserved_usd  # sums in another order differ in their last digits

    def renewal_would_help(self, usd: float) -> bool:
        """Whether the caps leave room for this call beside the open ones."""
        return self._reserved_usd - self._released_usd + usd <= self.left_usd

    def cannot_pay(self, usd: float) -> bool:
        """Whether waiting is useless. Open calls, of this run or another, usually cost less than they reserved."""
        if self._renewed_from.calls == self._reserved_calls:  # the last commit knew of every charge
            return usd > self.left_usd
        return usd > max(self.left_usd, 0) + self._reserved_usd - self._renewed_from.usd

    def begin_renewal(self) -> WantedHold:
        """Call it at the moment that a commit's content is fixed."""
        open_calls = self.open_calls
        open_usd = self._reserved_usd - self._released_usd
        # The block stays within the calls in flight, so a kill wastes at most twice as many as those.
        block = max(self._peak_calls, open_calls, 1)
        self._peak_calls = 0
        block_usd = block * max(self._next_usd, open_usd / max(open_calls, 1))
        self._covered_calls = min(self._covered_calls, self._reserved_calls + block)
        self._covered_usd = min(self._covered_usd, self._reserved_usd + block_usd)
        self._renewing_from = _Total(self._released_calls, self._released_usd)
        return WantedHold(open_calls + block, open_usd + block_usd, max(0.0, self._covered_usd - self._released_usd))

    def end_renewal(self, calls: int, held_usd: float, left_usd: float, tightest_cap: str) -> None:
        self._renewed_from = self._renewing_from
        self._covered_calls = self._renewed_from.calls + calls
        self._covered_usd = self._renewed_from.usd + held_usd
        self.left_usd, self._tightest_cap = left_usd, tightest_cap

    def describe_smallest_cap(self) -> str:
        return self._describe(min(self._caps, key=self._caps.__getitem__))

    def reached(self, usd: float) -> BudgetReached:
        # Rounded apart, so that the call never seems to fit.
        cost_usd, left_usd = ceil(usd * 1e6) / 1e6, floor(max(self.left_usd, 0) * 1e6) / 1e6
        return BudgetReached(
            f"{self._describe(self._tightest_cap)} is reached: the next call could cost ${cost_usd:.6f}, and "
            f"${left_usd:.6f} is left. "
            "Run the same command when the budget allows, or raise it, and it carries on."
        )

    def _describe(self, cap: str) -> str:
        return f"`budget.{cap}` of ${self._caps[cap]:g}"
