"""What work would take, packed and unpacked, and which of the two a run does. `plan` and `run` both decide here."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pipeline.engine.calls.request_size import RequestSizes
from pipeline.engine.calls.work import Call, Work
from pipeline.engine.packing.packer import AUDITED_SHARE, Packer
from pipeline.job.calls import Limits, Packing
from pipeline.providers.base import Provider

_ROUND_ROWS = 200
_AUDITS_TO_REPAY = 3
# The share of answers below each sureness in Jevaro's study, until a run has measured its own.
_PUBLISHED_UNSURE = ((0.5, 0.0), (0.8, 0.09), (0.95, 0.2), (1.0, 0.5))


def round_rows(packing: Packing) -> int:
    """The rows of one round of the first audit: about 200, in whole packs."""
    return max(1, round(_ROUND_ROWS / packing.most_rows)) * packing.most_rows


def least_rounds(packing: Packing) -> int:
    """`auto` promises an agreement that one round is too small to tell from a few points less."""
    return 2 if packing.is_auto else 1


class Totals(NamedTuple):
    requests: int
    tokens: float
    seconds: float | None
    """What the limits allow; None where there are none."""
    bound_by: str | None
    unpacked_because: str | None = None


class Forecast:
    def __init__(self, packing: Packing, limits: Limits, provider: Provider, sizes: RequestSizes) -> None:
        self.first_call: Call | None = None
        self._packing, self._limits, self._sizes = packing, limits, sizes
        self._usd_per_token = (provider.usd_per_million_input_tokens or 0) / 1e6
        self._packer = Packer(packing, limits, provider, sizes)
        self._rows = self._requests = 0
        self._tokens = self._tokens_alone = 0.0
        self._packed_rows: Counter[tuple[str, ...]] = Counter()
        self._packed_state_tokens: dict[tuple[str, ...], float] = {}

    def add(self, work: Sequence[Work]) -> None:
        self._packer.add(work)
        self._count(self._packer.take_full())

    def _count(self, calls: Sequence[Call]) -> None:
        packs = [call for call in calls if call.is_pack]
        lone_tokens = sum([call.tokens for call in calls if not call.is_pack])
        if calls and (self.first_call is None or (packs and not self.first_call.is_pack)):
            self.first_call = (packs or calls)[0]
        self._requests += len(calls)
        self._rows += len(calls) - len(packs)
        self._tokens += lone_tokens
        self._tokens_alone += lone_tokens
        for pack in packs:
            names, rows = pack.request.questions, len(pack.work)
            state_tokens = sum([each.state_tokens for each in pack.work])
            self._rows += rows
            self._tokens += pack.tokens
            self._tokens_alone += rows * self._sizes.overhead(names) + state_tokens
            self._packed_rows[names] += rows
            self._packed_state_tokens[names] = self._packed_state_tokens.get(names, 0) + state_tokens

    def totals(self, *, left_usd: float, scale: float = 1, unsure_share: float | None = None) -> Totals:
        """For `scale` times the work that was added, audit and rechecks included."""
        while self._packer:
            self._count(self._packer.take(1))
        alone = self._timed(scale * self._rows, scale * self._tokens_alone)
        if self._packing.layout == "none":
            return alone
        packed_rows = scale * self._packed_rows.total()
        first_audit = min(packed_rows, least_rounds(self._packing) * round_rows(self._packing))
        audited = first_audit + AUDITED_SHARE * (packed_rows - first_audit)
        requests, tokens, audit_tokens = scale * self._requests, scale * self._tokens, 0.0
        unsure_share = _published_unsure(self._packing.least_sureness) if unsure_share is None else unsure_share
        for names, rows in self._packed_rows.items():
            share = scale * rows / packed_rows
            question_tokens = self._sizes.row(names, "none").question_tokens
            row_tokens = self._sizes.overhead(names) + self._packed_state_tokens[names] / rows
            others = share * (packed_rows - audited)
            rechecks = others * (1 - (1 - unsure_share) ** len(names))
            requests += share * audited + rechecks
            tokens += share * audited * row_tokens
            tokens += rechecks * (row_tokens - question_tokens) + others * unsure_share * question_tokens
            audit_tokens += share * first_audit * row_tokens
        packed = self._timed(requests, tokens)
        if not (packed.tokens < alone.tokens or (packed.seconds or 0) < (alone.seconds or 0)):
            return alone._replace(unpacked_because=self._no_gain())
        if left_usd < min(_AUDITS_TO_REPAY * audit_tokens, tokens) * self._usd_per_token:
            return alone._replace(unpacked_because="too little of the budget was left to repay its audit")
        return packed

    def _no_gain(self) -> str:
        if self._packing.is_auto:
            return "packing would be neither faster nor cheaper for these rows, and would not repay its audit"
        return "too few rows that gain from packing were left to repay its audit"

    def _timed(self, requests: float, tokens: float) -> Totals:
        times = []
        if self._limits.requests_per_minute:
            times.append((60 * requests / self._limits.requests_per_minute, "requests_per_minute"))
        if self._limits.tokens_per_second:
            times.append((tokens / self._limits.tokens_per_second, "tokens_per_second"))
        seconds, bound_by = max(times) if times else (None, None)
        return Totals(round(requests), tokens, seconds, bound_by)


def _published_unsure(least_sureness: float) -> float:
    sureness, shares = zip(*_PUBLISHED_UNSURE, strict=True)
    return float(np.interp(least_sureness, sureness, shares))
