"""The money rules: what a call may cost before it is sent, and what it did cost."""

from collections.abc import Sequence
from math import inf, nan
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pipeline.engine.calls.work import Call
from pipeline.providers.base import Provider
from pipeline.questions import Numbers
from pipeline.store import Basis

_FIRST_MARGIN = 2.0
_MARGIN = 1.05
_POSSIBLE_TOKENS_FACTOR = 4  # for each question, since some servers read the state once for each
_POSSIBLE_USD_PER_TOKEN = 1e-4  # $100 a million, over 2,000 times Jev's price
_ALWAYS_POSSIBLE_USD = 1.0


class Bills(NamedTuple):
    """For each call. NaN where unknown."""

    input_tokens: Numbers
    output_tokens: Numbers
    cost_usd: Numbers
    charged_usd: Numbers
    """What counts against the budget. Always known."""
    bases: dict[Basis, NDArray[np.bool_]]
    """Which calls' cost is known in which way."""


class Pricing:
    def __init__(self, provider: Provider) -> None:
        price = provider.usd_per_million_input_tokens
        self.is_free = price == 0
        self.has_seen_a_bill = False
        self._list_usd_per_token = nan if price is None else price / 1e6
        # It follows the bills, should the service charge above the list price.
        self._worst_usd_per_token = (price or 0.0) / 1e6
        self._token_limit = provider.max_request_tokens or inf

    def most_usd(self, most_tokens: float) -> float:
        """The most that a call should cost. The service bills no request beyond the model's limit."""
        return min(most_tokens, self._token_limit) * self._worst_usd_per_token * _MARGIN

    def first_usd(self, call: Call) -> float:
        """The wider reservation for a call that goes before any bill has been seen."""
        return self.most_usd(call.most_tokens + (_FIRST_MARGIN - 1) * call.tokens)

    def bill(self, calls: Sequence[Call], usage: Numbers) -> Bills:
        """`usage` has each call's input tokens, output tokens and dollars, as the service stated them."""
        most_tokens = np.array([call.most_tokens for call in calls])
        reserved_usd = np.array([call.reserved_usd for call in calls])
        input_tokens, output_tokens, reported_usd = self._believed(usage, most_tokens, len(calls[0].request.questions))
        listed_usd = np.zeros(len(calls)) if self.is_free else input_tokens * self._list_usd_per_token

        is_reported, is_listed, is_counted = ~np.isnan(reported_usd), ~np.isnan(listed_usd), ~np.isnan(input_tokens)
        cost_usd = np.where(is_reported, reported_usd, listed_usd)
        # A gateway may report only its own fee, so the cap is charged no less than the list price.
        least_usd = np.where(is_counted, np.nan_to_num(listed_usd), reserved_usd)
        charged_usd = np.fmax(cost_usd, least_usd)

        self._learn(charged_usd / most_tokens, is_telling=is_counted | (charged_usd > reserved_usd))
        has_dollars = is_reported | is_listed
        bases: dict[Basis, NDArray[np.bool_]] = {
            "reported": is_reported,
            "priced": is_listed & ~is_reported,
            "unpriced": is_counted & ~has_dollars,
            "unknown": ~is_counted & ~has_dollars,
        }
        return Bills(input_tokens, output_tokens, cost_usd, charged_usd, bases)

    def _believed(self, usage: Numbers, most_tokens: Numbers, questions: int) -> Numbers:
        """Usage that the request could not have had is unknown usage. Returns a row for each column of `usage`."""
        if self.is_free:
            return usage.T
        input_tokens, output_tokens, reported_usd = usage.T
        possible_tokens = _POSSIBLE_TOKENS_FACTOR * questions * most_tokens
        usd_per_token = np.fmax(_POSSIBLE_USD_PER_TOKEN, questions * self._list_usd_per_token)
        possible_usd = np.maximum(most_tokens * usd_per_token, _ALWAYS_POSSIBLE_USD)
        is_impossible = (input_tokens > possible_tokens) | (reported_usd > possible_usd)
        believed = np.where(is_impossible, nan, usage.T)
        believed[1, output_tokens > possible_tokens] = nan  # output is free, so the rest of the bill stands
        return believed

    def _learn(self, usd_per_token: Numbers, *, is_telling: NDArray[np.bool_]) -> None:
        """A call that was charged its own reservation tells nothing about the price."""
        self.has_seen_a_bill = True
        seen = np.minimum(usd_per_token, _POSSIBLE_USD_PER_TOKEN)  # one odd bill must not put every call out of reach
        self._worst_usd_per_token = float(seen.max(where=is_telling, initial=self._worst_usd_per_token))
