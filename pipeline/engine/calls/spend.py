"""What a run has spent: its lines in the ledger, and its totals for the summary."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
from msgspec import json

from pipeline.engine.calls.pricing import Bills
from pipeline.engine.calls.request_size import RequestSizes
from pipeline.engine.calls.work import Call, Purpose
from pipeline.engine.limits.store_writer import StoreWriter
from pipeline.errors import printable
from pipeline.store import Basis, Heading, Line

_MOST_WARNINGS = 10


class Spend:
    def __init__(self, writer: StoreWriter, sizes: RequestSizes, *, model: str, is_free: bool) -> None:
        self.retries_by_cause: Counter[str] = Counter()
        self._writer, self._sizes, self._model, self._is_free = writer, sizes, model, is_free
        self._heading = cache(self._new_heading)
        self._known, self._unknown = Line(), Line()
        self._has_unpriced_calls = False
        self._requests = self._retries = self._checks = 0
        self._warnings: Counter[str] = Counter()

    @property
    def cost_usd(self) -> float | None:
        """None if some calls have no price, or if no call's usage is known."""
        knows_nothing = self._unknown.requests and not self._known.requests
        return None if self._has_unpriced_calls or knows_nothing else self._known.cost_usd

    def count_sent(self, calls: Sequence[Call]) -> None:
        awaited = [call for call in calls if call.outcome is not None]
        checks = sum(1 for call in awaited if call.purpose is Purpose.CHECK)
        retries = len(awaited) - checks
        self._checks += checks
        self._retries += retries
        self._requests += len(calls) - retries

    def count_warnings(self, warnings: Sequence[str]) -> None:
        for warning in map(printable, warnings):
            is_listed = warning in self._warnings or len(self._warnings) < _MOST_WARNINGS
            self._warnings[warning if is_listed else "others"] += 1

    def enter(self, calls: Sequence[Call], bills: Bills, model: str) -> None:
        """The calls have the same questions and purpose."""
        first = calls[0]
        rows = np.array([len(call.work) for call in calls])
        amounts = np.nan_to_num([bills.input_tokens, bills.output_tokens, bills.cost_usd, bills.charged_usd])
        for basis, has_basis in bills.bases.items():
            if not (requests := int(np.count_nonzero(has_basis))):
                continue
            input_tokens, output_tokens, cost_usd, charged_usd = amounts[:, has_basis].sum(axis=1).tolist()
            if basis == "unknown":
                self._enter_unknown(first, requests, charged_usd)
                continue
            self._has_unpriced_calls |= basis == "unpriced"
            line = self._writer.lines[self._heading(basis, first.purpose, model, first.request.questions)]
            for total in (line, self._known):
                total.requests += requests
                total.input_tokens += round(input_tokens)
                total.output_tokens += round(output_tokens)
                total.cost_usd += cost_usd
                total.charged_usd += charged_usd
            if first.purpose is Purpose.LABEL:  # other calls are about rows that are counted already
                line.rows += int(rows[has_basis].sum())

    def enter_lost(self, call: Call) -> None:
        """The call may have been billed, so it counts against the budget at its reservation."""
        if not self._is_free:
            self._enter_unknown(call, 1, call.reserved_usd)

    def _enter_unknown(self, like: Call, requests: int, charged_usd: float) -> None:
        line = self._writer.lines[self._heading("unknown", like.purpose, self._model, like.request.questions)]
        for total in (line, self._unknown):
            total.requests += requests
            total.charged_usd += charged_usd

    def enter_reuse(self, worth_usd: Mapping[tuple[str, str], float]) -> None:
        """By model and question: what the answers had cost that rows got without a call."""
        for (model, name), usd in worth_usd.items():
            if usd > 0:
                self._writer.lines[self._heading("reused", Purpose.LABEL, model, (name,))].saved_usd += usd

    def _new_heading(self, basis: Basis, purpose: Purpose, model: str, names: tuple[str, ...]) -> Heading:
        shares = json.encode(dict(zip(names, self._sizes.shares(names), strict=True))).decode()
        return Heading(basis, "audit" if purpose is Purpose.AUDIT else "label", model, shares)

    def facts(self) -> dict[str, Any]:
        """Its fields of the summary."""
        return {
            "requests": self._requests,
            "retries": self._retries,
            "checks": self._checks,
            "retries_by_cause": dict(self.retries_by_cause),
            "input_tokens": self._known.input_tokens,
            "output_tokens": self._known.output_tokens,
            "cost_usd": self.cost_usd,
            "unknown_calls": self._unknown.requests,
            "unknown_usd": self._unknown.charged_usd,
            "service_warnings": dict(self._warnings),
        }
