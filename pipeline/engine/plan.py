"""What a run would ask, cost and take. Nothing is sent or written."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import closing
from math import inf
from typing import Any

import numpy as np
from msgspec import Struct, json, structs

from pipeline.display import record_html
from pipeline.engine.calls.work import Work
from pipeline.engine.packing.forecast import Forecast
from pipeline.engine.prepare import Options, Prepared
from pipeline.engine.rows.answers import RunNumbers
from pipeline.engine.rows.batch import EMPTY_SLOT
from pipeline.engine.rows.lookup import OpenBatch
from pipeline.engine.rows.open_work import WorkMaker
from pipeline.job.calls import Packing, PackingChoice
from pipeline.job.schema import Job
from pipeline.providers.base import Effort
from pipeline.questions import Flags
from pipeline.store.seen import Seen
from pipeline.tables.states import digest_state

_NO_RUN = -1


class Cost(Struct, frozen=True):
    """Dollars are None without a known price; seconds are None for a service unless the job sets a rate limit."""

    requests: int
    input_tokens: int
    cost_usd: float | None
    seconds: float | None
    bound_by: str | None
    packs: bool
    """Whether the run would pack: it does only where that repays the audit."""
    unpacked_because: str | None


class Plan(Cost, frozen=True, kw_only=True):
    """For a job with follow-up questions, the figures are the most that it can take."""

    least: Cost | None
    """With follow-up questions: what it takes if no row turns out to qualify."""
    rows: int
    empty: int
    skipped: int
    reused: int
    """Rows that need no call: their answers are stored, or they are duplicates."""
    duplicates: int
    too_long: int
    truncated: int
    skipped_lines: int
    short_rows: int
    files_labeled: int
    files_unchanged: int
    files_removed: int
    files_ignored: int
    budget_left_usd: float | None
    layouts: dict[str, Cost]
    """What the job would take with other `packing`."""
    warnings: list[str]
    notes: list[str]
    example_request: Any

    def _repr_html_(self) -> str:
        return record_html(self)


def plan_job(job: Job, options: Options) -> Plan:
    with Prepared(job, options, is_run=False) as prepared:
        used = prepared.store.budget_used(job.name, None)
        left_usd = min((max(0.0, cap - used[key]) for key, cap in job.budget.caps.items()), default=inf)
        lookup = prepared.lookup(_run_numbers(prepared))
        own, least = _Estimate(prepared, job.packing), _Estimate(prepared, job.packing)
        others = {choice: _Estimate(prepared, _with_layout(job, choice)) for choice in _other_layouts(prepared)}
        with closing(_Survey(prepared)) as survey:
            for opened in lookup.read(prepared.source):
                for work, is_certain in survey.work(opened):
                    for estimate in (own, *others.values()):
                        estimate.add(work)
                    if is_certain and prepared.follow_ups.has_any:
                        least.add(work)
        facts, cost = prepared.output.facts(), own.cost(left_usd)
        rows, empty, skipped = (facts[key] + getattr(survey, key) for key in ("rows", "empty", "skipped"))
        example = (own if cost.packs else others.get("none", own)).forecast.first_call
        return Plan(
            *structs.astuple(cost),
            least=least.cost(left_usd) if prepared.follow_ups.has_any else None,
            rows=rows,
            empty=empty,
            skipped=skipped,
            reused=rows - empty - skipped - facts["failed"] - survey.paying_rows,
            duplicates=survey.unanswered - survey.paying_rows,
            too_long=survey.too_long,
            truncated=facts["truncated"] + survey.truncated,
            skipped_lines=prepared.input.skipped_lines,
            short_rows=prepared.input.short_rows,
            **{key: count for key, count in facts.items() if key.startswith("files_")},
            budget_left_usd=None if left_usd == inf else left_usd,
            layouts={choice: estimate.cost(left_usd) for choice, estimate in others.items()},
            warnings=prepared.warnings,
            notes=facts["notes"] + prepared.notes(lookup),
            example_request=None if example is None else json.decode(prepared.provider.body(example.request)),
        )


def _run_numbers(prepared: Prepared) -> RunNumbers:
    store, name = prepared.store, prepared.job.name
    first_accepted = 0
    if prepared.options.refresh:
        first_accepted = store.stopped_refresh(name, prepared.refresh_target) or sys.maxsize
    published = store.list_runs(name, kind="run", published=True, limit=1)
    return RunNumbers(_NO_RUN, first_accepted, published[0].id if published else 0)


def _other_layouts(prepared: Prepared) -> Sequence[PackingChoice]:
    if not prepared.provider.can_pack:
        return ()
    return ("auto", "isolated", "shared") if prepared.job.packing.layout == "none" else ("none",)


def _with_layout(job: Job, layout: PackingChoice) -> Packing:
    return job.packing.model_copy(update={"layout": layout})


class _Survey:
    """Counts rows while it lists the work."""

    def __init__(self, prepared: Prepared) -> None:
        self.rows = self.empty = self.skipped = self.truncated = self.too_long = 0
        self.unanswered = self.paying_rows = 0
        self._sizes, self._follow_ups = prepared.sizes, prepared.follow_ups
        self._maker = WorkMaker(prepared.provider, prepared.sizes, prepared.forms)
        self._seen = Seen()

    def close(self) -> None:
        self._seen.close()

    def work(self, opened: OpenBatch) -> Iterator[tuple[list[Work], bool]]:
        """The batch's work, and whether it is certain or depends on answers to come."""
        slots, reaches = opened.batch.slots, opened.reaches()
        may_apply = np.any([reach.applies | reach.is_undecided for reach in reaches.values()], axis=0)
        self.rows += len(slots)
        self.empty += int(np.count_nonzero(slots == EMPTY_SLOT))
        self.skipped += int(np.count_nonzero((slots != EMPTY_SLOT) & ~may_apply))
        self.truncated += int(np.count_nonzero(opened.batch.is_truncated))
        lacking = opened.lacking()
        self.unanswered += int(np.count_nonzero(np.append(lacking.any(axis=1), False)[slots] & may_apply))
        for work in self._unseen(opened, lacking):
            self.paying_rows += len(work)
            yield self._as_sent(work), True
        for wave in self._follow_ups.waves()[1:]:
            lacking = opened.lacking({name: reaches[name].is_undecided for name in wave})
            for work in self._unseen(opened, lacking):
                yield self._as_sent(work), False

    def _unseen(self, opened: OpenBatch, lacking: Flags) -> Iterator[list[Work]]:
        opened.was_asked[:-1] |= lacking
        for names, slots in self._maker.groups(lacking):
            keys = [opened.batch.digests[slot] for slot in slots]
            if self._follow_ups.has_any:  # the same state may need other questions in another row
                asked = json.encode(names)
                keys = [digest_state(key + asked) for key in keys]
            repeated = self._seen.add(keys)
            work = self._maker.make(opened, names, [slot for at, slot in enumerate(slots) if at not in repeated])
            for each in work:
                each.questions = names
            if work:
                yield work

    def _as_sent(self, work: list[Work]) -> list[Work]:
        """One piece for each request. All of `work` asks the same questions."""
        sizes, names = self._sizes, work[0].questions
        longest = max([each.state_tokens for each in work])
        if sizes.fits_alone(names, longest) and not sizes.must_divide(names, longest):
            return work
        sent = []
        for each in work:
            parts = sizes.divided(names, each.state_tokens)
            if not all(sizes.fits_alone(part, each.state_tokens) for part in parts):
                self.too_long += 1
            sent += [
                structs.replace(each, questions=part)
                for part in parts
                if not sizes.is_far_too_long(part, each.state_tokens)
            ]
        return sent


class _Estimate:
    """By Jev's tokens and the job's limits, or by the provider's own account of its effort."""

    def __init__(self, prepared: Prepared, packing: Packing) -> None:
        self._provider = provider = prepared.provider
        packing = packing if provider.can_pack else Packing(layout="none")
        self._is_packed = packing.layout != "none"
        self.forecast = Forecast(packing, prepared.job.limits, provider, prepared.sizes)
        self._efforts: list[Effort] = []

    def add(self, work: list[Work]) -> None:
        self.forecast.add(work)
        if work and (effort := self._provider.effort([each.state for each in work], work[0].questions)):
            self._efforts.append(effort)

    def cost(self, left_usd: float) -> Cost:
        totals = self.forecast.totals(left_usd=left_usd)
        tokens, seconds, bound_by = totals.tokens, totals.seconds, totals.bound_by
        if self._efforts:
            opening = self._provider.effort_to_open() or Effort(0, 0)
            tokens = sum(effort.tokens for effort in self._efforts)
            seconds, bound_by = opening.seconds + sum(effort.seconds for effort in self._efforts), "machine"
        price = self._provider.usd_per_million_input_tokens
        usd = None if price is None else round(tokens) * price / 1e6
        packs = self._is_packed and totals.unpacked_because is None
        return Cost(totals.requests, round(tokens), usd, seconds, bound_by, packs, totals.unpacked_because)
