"""Before the bulk of a packed run: whether packing is worth it, and the first audit."""

from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import NamedTuple

from pipeline.clock import Clock
from pipeline.engine.calls.buyer import Buyer
from pipeline.engine.calls.request_size import RequestSizes
from pipeline.engine.calls.work import Work, all_finished
from pipeline.engine.packing.audit import Audit
from pipeline.engine.packing.forecast import Forecast, least_rounds, round_rows
from pipeline.engine.packing.packer import Packer, may_be_packed
from pipeline.job.calls import Packing
from pipeline.providers.base import Provider

MOST_AUDITED_ROWS = 1000
SAMPLE_ROWS = 1600  # those beyond the audit's may be asked alone, to see whether a request limit binds
_LEAST_COMPARED_SHARE = 0.75  # a row whose pack fails ends up alone, and shows nothing
_SETTLING_S = 4.0
_TIMED_S = 8.0
_LEAST_SPEED_UP = 1.1


class WorkSample(NamedTuple):
    """The work with the lowest hashes, which is a random sample of the whole input."""

    work: list[Work]
    scale: float
    """All the work, as a multiple of this."""


def draw_sample(work_below: Callable[[Callable[[], bytes | None]], Iterable[Sequence[Work]]], size: int) -> WorkSample:
    """`work_below` reads the input, and may leave out work whose hash is above the ceiling that it is shown."""
    sample: list[Work] = []

    def ceiling() -> bytes | None:
        return sample[-1].digest if len(sample) == size else None

    for work in work_below(ceiling):
        distinct = {each.digest: each for each in (*work, *sample)}
        sample = sorted(distinct.values(), key=attrgetter("digest"))[:size]
    highest = ceiling()
    # Hashes are spread evenly, so the ceiling tells what share of all the work the sample is.
    return WorkSample(sample, 256 ** len(highest) / int.from_bytes(highest) if highest else 1)


class Trial:
    def __init__(
        self,
        packing: Packing,
        provider: Provider,
        sizes: RequestSizes,
        packer: Packer,
        audit: Audit,
        buyer: Buyer,
        clock: Clock,
    ) -> None:
        self._packing, self._provider, self._sizes, self._packer = packing, provider, sizes, packer
        self._audit, self._buyer, self._clock = audit, buyer, clock
        self._hidden_requests_per_s: float | None = None

    async def run(self, sample: WorkSample, submit: Callable[[Sequence[Work]], None]) -> None:
        """Afterwards the packer is either stopped, or audits a share of the rows as it goes."""
        forecast = self._forecast(sample)
        reason = forecast.totals(left_usd=self._buyer.budget.left_usd, scale=sample.scale).unpacked_because
        unasked = sample.work
        if reason and self._may_meet_a_hidden_limit(sample):
            unasked = sample.work[:MOST_AUDITED_ROWS]
            forecast, reason = await self._search_for_limit(sample, submit, forecast, reason)
        if not reason:
            reason = await self._first_audit(unasked, submit)
        if not reason and self._packing.is_auto:  # with the share of unsure answers that these rows have
            totals = forecast.totals(left_usd=float("inf"), scale=sample.scale, unsure_share=self._audit.unsure_share)
            reason = totals.unpacked_because
        if reason:
            self._audit.give_up(reason)
            return
        self._audit.begin_bulk()
        if self._buyer.admission.pacer.estimator.is_known:  # what lone rows showed of it does not hold for packs
            self._buyer.admission.start_over(calls_in_flight=2)

    def _forecast(self, sample: WorkSample) -> Forecast:
        forecast = Forecast(self._packing, self._packer.limits, self._provider, self._sizes)
        forecast.add(sample.work)
        return forecast

    def _may_meet_a_hidden_limit(self, sample: WorkSample) -> bool:
        return self._packing.is_auto and not self._packer.limits.requests_per_minute and sample.scale > 1

    async def _search_for_limit(
        self, sample: WorkSample, submit: Callable[[Sequence[Work]], None], forecast: Forecast, reason: str
    ) -> tuple[Forecast, str | None]:
        """Ask some rows alone, as the run would anyway. If they are refused, forecast again under that limit."""
        layout, self._packer.layout = self._packer.layout, "none"
        searching = sample.work[MOST_AUDITED_ROWS:]
        unasked = WorkSample(sample.work[:MOST_AUDITED_ROWS], sample.scale * len(sample.work) / MOST_AUDITED_ROWS)
        submit(searching)
        await all_finished(searching)
        self._packer.layout = layout
        estimator = self._buyer.admission.pacer.estimator
        if not estimator.is_known:
            return forecast, f"{reason}; no request limit showed itself"
        self._hidden_requests_per_s = estimator.requests_per_s
        found = {"requests_per_minute": 60 * estimator.requests_per_s}
        self._packer.limits = self._packer.limits.model_copy(update=found)
        forecast = self._forecast(unasked)
        return forecast, forecast.totals(left_usd=self._buyer.budget.left_usd, scale=unasked.scale).unpacked_because

    async def _first_audit(self, sample: Sequence[Work], submit: Callable[[Sequence[Work]], None]) -> str | None:
        """Ask rounds of rows in packs and then alone. Returns why packing must stop, if it must."""
        evidence, size = self._audit.evidence, round_rows(self._packing)
        packable = [
            each
            for each in sample
            if may_be_packed(each) and each.state_tokens <= self._packer.most_state_tokens(each.questions)
        ]
        rounds = max(1, MOST_AUDITED_ROWS // size)
        least_compared = _LEAST_COMPARED_SHARE * min(len(packable), size * min(rounds, least_rounds(self._packing)))
        for number in range(1, rounds + 1):
            work, packable = packable[:size], packable[size:]
            for each in work:
                each.is_audited = True
            submit(work)
            await all_finished(work)
            has_compared_enough = number >= least_rounds(self._packing) and self._audit.rows_compared >= least_compared
            if evidence.proven_low() or (has_compared_enough and not evidence.is_undecided()):
                break
        proven = evidence.proven_low()
        self._audit.distrusted.update(proven)
        if reasons := proven or evidence.looks_low():
            return next(iter(reasons.values()))
        if self._audit.rows_compared < least_compared:
            return f"only {self._audit.rows_compared} of the audit's rows were answered both in a pack and alone"
        return None

    async def time_the_bulk(self) -> None:
        """Refusals do not say what is counted. Where packs cost more, they go on only if they turn out faster."""
        if self._hidden_requests_per_s is None or self._audit.unpacked_because:
            return
        await self._clock.sleep(_SETTLING_S)
        rows_before = self._audit.rows_answered
        await self._clock.sleep(_TIMED_S)
        rows_per_s = (self._audit.rows_answered - rows_before) / _TIMED_S
        if rows_per_s < _LEAST_SPEED_UP * self._hidden_requests_per_s and self._packer:
            self._audit.give_up("packs of these rows cost more, and were no faster under the service's limit")
