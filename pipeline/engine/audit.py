"""Whether packed answers agree with unpacked ones, measured on the job's own rows."""

from math import isnan, log

import numpy as np

from pipeline.engine.asks import Ask, Call
from pipeline.engine.forecast import AUDITED_SHARE, Forecast, first_audit_rows
from pipeline.engine.packs import Packs
from pipeline.engine.pages import Pages
from pipeline.engine.sizes import Sizes
from pipeline.engine.summary import Agreement, PackingSummary
from pipeline.intervals import wilson_interval
from pipeline.job.schema import Job
from pipeline.providers.base import Provider, Reply
from pipeline.tables.labels.columns import label_indexes
from pipeline.tables.sources import Source

_MIN_AGREEMENT = {"isolated": 0.95, "shared": 0.90}
_MOST_ROUNDS = 5
_AUDITS_TO_REPAY = 3
_PROOF_Z = 2.6  # stricter than the interval that is shown, because the evidence is looked at again and again
_TURN_LOG_ODDS = log(10_000)


class Evidence:
    """Matches and comparisons, by question."""

    def __init__(self, min_agreement: float) -> None:
        self.counts: dict[str, tuple[int, int]] = {}
        self._least = min_agreement
        self._turns: dict[str, float] = {}

    def add(self, question: str, agrees: bool) -> None:
        hits, count = self.counts.get(question, (0, 0))
        self.counts[question] = hits + agrees, count + 1
        # A CUSUM test of "half of what the minimum promises" against the minimum: a good start cannot hide a turn.
        least = min(max(self._least, 0.01), 0.995)
        step = log(0.5) if agrees else log((1 - least / 2) / (1 - least))
        self._turns[question] = max(0.0, self._turns.get(question, 0.0) + step)

    def shortfall(self, *, z: float = _PROOF_Z) -> str | None:
        """Words for a question whose agreement is below the minimum by `z` standard errors, if there is one."""
        for question, (hits, count) in self.counts.items():
            if wilson_interval(hits, count, z)[1] < self._least:
                return (
                    f"packed answers to {question!r} agreed with unpacked ones on {hits / count:.1%} of {count} rows, "
                    f"below `packing.min_agreement` of {self._least:g}"
                )
            if self._turns[question] > _TURN_LOG_ODDS:
                return (
                    f"packed answers to {question!r} fell far below `packing.min_agreement` on the latest audited rows"
                )
        return None

    def is_undecided(self) -> bool:
        """Whether agreement looks too low, but that is not yet proven."""
        return self.shortfall(z=0) is not None and self.shortfall() is None


class Audit:
    """Turns `packs` off when the evidence calls for it."""

    def __init__(self, job: Job, provider: Provider, sizes: Sizes, packs: Packs) -> None:
        layout, least = job.packing.layout, job.packing.min_agreement
        self.summary = PackingSummary(layout=layout, min_agreement=_MIN_AGREEMENT[layout] if least is None else least)
        self._job, self._provider, self._sizes, self._packs = job, provider, sizes, packs
        self.evidence = Evidence(self.summary.min_agreement)
        self._is_in_bulk = False
        self._estimated = self._billed = self._if_alone = 0.0

    def draw_rounds(self, pages: Pages, source: Source, left_usd: float) -> list[list[Ask]]:
        """Samples of the whole input to ask both ways; none if packing would not repay them. Hashes are the seed."""
        size = first_audit_rows(self._job)
        sample: list[Ask] = []
        ceiling = None
        for page in pages.read(source):
            sample += filter(self._packs.packed_size, page.new_asks({}, below=ceiling))
            sample = sorted({ask.digest: ask for ask in sample}.values(), key=lambda ask: ask.digest)
            del sample[size * _MOST_ROUNDS :]
            ceiling = sample[-1].digest if len(sample) == size * _MOST_ROUNDS else None
        forecast = Forecast(self._job, self._packs.layout, self._provider, self._sizes)
        for ask in sample:
            forecast.add(ask)
        # Hashes are spread evenly, so the ceiling tells what share of all the asks the sample is.
        if not forecast.totals(scale=256 ** len(ceiling) / int.from_bytes(ceiling) if ceiling else 1).packs:
            self._give_up("too few rows that gain from packing were left to repay its audit")
        audit_tokens = sum(self._sizes.alone(ask.questions, ask.state_tokens) for ask in sample[:size])
        if left_usd < _AUDITS_TO_REPAY * audit_tokens * (self._provider.usd_per_million_input_tokens or 0) / 1e6:
            self._give_up("too little of the budget was left to repay its audit")
        if self.summary.unpacked_because:
            return []
        return [sample[start : start + size] for start in range(0, len(sample), size)]

    def begin_bulk(self) -> None:
        self._give_up(self.evidence.shortfall(z=0))
        self._is_in_bulk = True

    @staticmethod
    def picks(ask: Ask) -> bool:
        """Whether this is one of the asks to audit as the run goes."""
        return ask.digest[-1] * 256 + ask.digest[-2] < AUDITED_SHARE * 65536

    def note(self, call: Call, reply: Reply) -> None:
        tokens = call.tokens if reply.input_tokens is None else reply.input_tokens
        self._estimated += call.tokens
        self._billed += tokens
        if (packed := call.asks[0].packed_answers) is not None and call.request.layout == "none":
            self.summary.audit_input_tokens += round(tokens)
            self._compare(call.request.questions, packed, reply.answers[0])
        else:
            self._if_alone += sum([self._sizes.alone(ask.questions, ask.state_tokens) for ask in call.asks])
            self.summary.packed_rows += sum([not ask.is_audited for ask in call.asks]) * (len(call.asks) > 1)

    def _compare(self, names: tuple[str, ...], packed: list[float], unpacked: list[float]) -> None:
        both, start = np.array([packed, unpacked]), 0
        for name in names:
            question = self._job.questions[name]
            in_pack, alone = label_indexes(question, both[:, start : start + question.width]).tolist()
            start += question.width
            if not isnan(alone):
                self.evidence.add(name, in_pack == alone)
        if self._is_in_bulk:
            self._give_up(self.evidence.shortfall())

    def _give_up(self, reason: str | None) -> None:
        if reason and self._packs.layout != "none":
            self._packs.layout, self.summary.unpacked_because = "none", reason

    def conclude(self, cost_usd: float | None) -> PackingSummary:
        """`cost_usd` is what the whole run cost."""
        summary = self.summary
        for name, (hits, count) in self.evidence.counts.items():
            summary.agreement[name] = Agreement(count, hits / count, *wilson_interval(hits, count))
        if self._billed:
            summary.saved_input_tokens = round(self._billed * (self._if_alone / self._estimated - 1))
            summary.audit_cost_usd, summary.saved_usd = (
                None if cost_usd is None else cost_usd * tokens / self._billed
                for tokens in (summary.audit_input_tokens, summary.saved_input_tokens)
            )
        return summary
