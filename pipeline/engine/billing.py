"""What a call may cost, what it did cost, and whose rows and questions that belongs to."""

from functools import cache
from itertools import accumulate, chain, islice, pairwise
from math import isnan, nan

from msgspec import json

from pipeline.engine.asks import Ask, Call
from pipeline.engine.books import Books
from pipeline.engine.sizes import Sizes
from pipeline.engine.summary import Summary
from pipeline.job.schema import Job
from pipeline.providers.base import Provider, Reply
from pipeline.store.answers import FAILED, Field, Form, Record
from pipeline.store.ledger import Basis, Heading, Line

_FIRST_MARGIN = 2.0
_MARGIN = 1.05


class Billing:
    def __init__(
        self,
        job: Job,
        provider: Provider,
        scope: str,
        sizes: Sizes,
        books: Books,
        summary: Summary,
        *,
        is_refresh: bool,
    ) -> None:
        price = provider.usd_per_million_input_tokens
        self.usd_per_token = None if price is None else price / 1e6
        self._questions, self._model, self._scope = job.questions, provider.model, scope
        self._sizes, self._books, self._summary = sizes, books, summary
        self._is_refresh = is_refresh
        self._worst_usd_per_token: float | None = None
        self._form = cache(self._new_form)
        self._heading = cache(self._new_heading)

    @property
    def has_seen_a_bill(self) -> bool:
        return self._worst_usd_per_token is not None

    def reservation_usd(self, call: Call) -> float:
        """The most that the call should cost. It follows the bills, should the service charge above the price."""
        listed = self.usd_per_token or 0.0
        if self._worst_usd_per_token is None:
            return (call.tokens * _FIRST_MARGIN + call.slack_tokens) * listed
        return (call.tokens + call.slack_tokens) * max(listed, self._worst_usd_per_token) * _MARGIN

    def settle(self, call: Call, reply: Reply, reserved_usd: float) -> None:
        """Enter the reply's cost and its answers, together."""
        tokens = reply.input_tokens
        listed = None if tokens is None or self.usd_per_token is None else tokens * self.usd_per_token
        listed = 0.0 if self.usd_per_token == 0 else listed
        cost = listed if reply.cost_usd is None else reply.cost_usd
        # A gateway may report only its own fee, so the cap is charged no less than the list price.
        charged = max(cost or 0.0, reserved_usd if tokens is None else listed or 0.0)
        worst = 0.0 if tokens is None and charged == reserved_usd else charged / (call.tokens + call.slack_tokens)
        self._worst_usd_per_token = max(self._worst_usd_per_token or 0.0, worst)
        if cost is None and tokens is None:
            self.settle_unknown(call, reserved_usd)
        else:
            basis: Basis = "reported" if reply.cost_usd is not None else "unpriced" if cost is None else "priced"
            self._enter(self._line(call, basis, reply.model), call, reply, cost, charged)
        self._hand_out(call, reply, nan if cost is None else cost)

    def settle_unknown(self, call: Call, reserved_usd: float) -> None:
        """The call may have been billed, so it counts against the budget at its reservation."""
        if self.usd_per_token == 0:
            return
        line = self._line(call, "unknown", self._model)
        line.requests += 1
        line.charged_usd += reserved_usd
        self._summary.unknown_calls += 1
        self._summary.unknown_usd += reserved_usd

    def note_failure(self, ask: Ask, code: str) -> None:
        """Remember that the state failed, so that its duplicates are not sent and later runs expect it."""
        names = ask.questions if self._is_refresh and code != "stopped" else ()
        still_due = tuple(Field(self._questions[name].digest(), 0, 0) for name in names)
        self._books.records[Form(self._scope, FAILED, code, still_due)].append(Record.of(ask.digest, None, nan, ()))

    def _enter(self, line: Line, call: Call, reply: Reply, cost_usd: float | None, charged_usd: float) -> None:
        line.requests += 1
        line.rows += 0 if call.asks[0].packed_answers else len(call.asks)
        line.charged_usd += charged_usd
        line.cost_usd += cost_usd or 0.0
        summary = self._summary
        for total in (line, summary):
            total.input_tokens += reply.input_tokens or 0
            total.output_tokens += reply.output_tokens or 0
        summary.cost_usd = None if cost_usd is None or summary.cost_usd is None else summary.cost_usd + cost_usd

    def _hand_out(self, call: Call, reply: Reply, cost_usd: float) -> None:
        form = self._form(call.request.questions, call.request.layout, reply.model)
        parts = zip(_split(reply.input_tokens, call), _split(reply.output_tokens, call), call.row_tokens, strict=True)
        for position, (tokens_in, tokens_out, weight) in enumerate(parts):
            ask, answers, kept = call.asks[position], reply.answers[position], form
            share_usd = cost_usd * (weight / call.tokens)
            ask.input_tokens += tokens_in
            ask.output_tokens += tokens_out
            ask.cost_usd += share_usd
            if ask.is_audited and form.layout != "none":
                ask.packed_answers = answers
                continue
            if position in reply.faults:  # a gap must not replace an answer that is stored already
                names, answers = self._without_gaps(ask.questions, answers)
                kept = self._form(names, form.layout, reply.model)
            if answers:
                ask.form, ask.record = kept, Record.of(ask.digest, reply.request_id, share_usd, answers)
                self._books.records[kept].append(ask.record)

    def _without_gaps(self, names: tuple[str, ...], answers: list[float]) -> tuple[tuple[str, ...], list[float]]:
        numbers = iter(answers)
        by_name = {name: list(islice(numbers, self._questions[name].width)) for name in names}
        given = {name: answer for name, answer in by_name.items() if not isnan(answer[0])}
        return tuple(given), list(chain(*given.values()))

    def _line(self, call: Call, basis: Basis, model: str) -> Line:
        is_audit = call.asks[0].packed_answers is not None
        return self._books.lines[self._heading(basis, is_audit, model, call.request.questions)]

    def _new_heading(self, basis: Basis, is_audit: bool, model: str, names: tuple[str, ...]) -> Heading:
        shares = dict(zip(names, self._sizes.shares(names), strict=True))
        return Heading(basis, "audit" if is_audit else "label", model, json.encode(shares).decode())

    def _new_form(self, names: tuple[str, ...], layout: str, model: str) -> Form:
        asked = zip(map(self._questions.__getitem__, names), self._sizes.shares(names), strict=True)
        return Form(self._scope, layout, model, tuple(Field(each.digest(), each.width, share) for each, share in asked))


def _split(tokens: int | None, call: Call) -> list[float]:
    """Whole numbers, in proportion to the rows' estimates, that sum to `tokens`."""
    if tokens is None or len(call.asks) == 1:
        return [nan if tokens is None else tokens] * len(call.asks)
    edges = [round(tokens * so_far / call.tokens) for so_far in accumulate(call.row_tokens, initial=0)]
    return [end - start for start, end in pairwise(edges)]
