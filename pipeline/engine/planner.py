"""What a run would ask, cost and take. Nothing is sent or written."""

import sys
from collections.abc import Iterator
from contextlib import closing
from typing import Any, get_args

import numpy as np
from msgspec import Struct, json, structs

from pipeline.engine.asks import Ask
from pipeline.engine.forecast import Forecast, Totals
from pipeline.engine.pages import Pages
from pipeline.engine.sizes import Sizes
from pipeline.job.calls import Layout
from pipeline.job.schema import Job
from pipeline.providers.registry import build_provider
from pipeline.store import ledger, runs
from pipeline.store.database import open_store, store_file
from pipeline.store.seen import Seen
from pipeline.tables.files.location import location_of
from pipeline.tables.formats import output_format
from pipeline.tables.labels.corrections import read_corrections
from pipeline.tables.sinks import output_schema
from pipeline.tables.sources import Source


class Cost(Struct, frozen=True):
    """Dollars are None without a known price; seconds are None unless the job sets a rate limit."""

    requests: int
    input_tokens: int
    cost_usd: float | None
    seconds: float | None
    bound_by: str | None
    packs: bool
    """Whether enough rows are left for packing to repay its audit."""


class Plan(Cost, frozen=True, kw_only=True):
    rows: int
    empty: int
    reused: int
    """Rows that need no call: their answers are stored, or they are duplicates."""
    duplicates: int
    too_long: int
    skipped_lines: int
    budget_left_usd: float | None
    layouts: dict[str, Cost]
    """For an unpacked job, what each layout would take instead."""
    example_request: Any


class _Survey:
    """Counts rows while it lists the asks."""

    def __init__(self) -> None:
        self.rows = self.empty = self.unanswered = 0

    def asks(self, pages: Pages, source: Source) -> Iterator[Ask]:
        with closing(Seen()) as seen:
            for page in pages.read(source):
                asks = page.new_asks({})
                self.rows += len(page.slots)
                self.empty += int((page.slots < 0).sum())
                self.unanswered += int(np.isin(page.slots, list(page.asks)).sum())
                repeated = seen.add([ask.digest for ask in asks]) if asks else set()
                yield from (ask for place, ask in enumerate(asks) if place not in repeated)


def plan_job(job: Job, source: Source, *, refresh: bool = False) -> Plan:
    provider = build_provider(job)
    read_corrections(job)
    if not (output := location_of(job.output.path)).is_folder:
        output_format(output)
    sizes = Sizes(job.distinct_questions)
    compares = job.packing.layout == "none" and not provider.batch_rows
    layouts: tuple[Layout, ...] = get_args(Layout) if compares else ("none", job.packing.layout)
    forecasts = {layout: Forecast(job, layout, provider, sizes) for layout in layouts}
    survey, asks, too_long = _Survey(), 0, 0
    file = store_file(job.store)
    with open_store(file if file.exists() else None) as db:
        stopped = runs.stopped_refresh(db, job.name, runs.refresh_target("run", job.output.path))
        pages = Pages(job, provider, db, first_run=(stopped or sys.maxsize) if refresh else 0)
        output_schema(job, source.schema, pages.schema)
        for ask in survey.asks(pages, source):
            asks += 1
            too_long += not sizes.row(ask.questions, "none", ask.state_tokens).fits(provider)
            for forecast in forecasts.values():
                forecast.add(ask)
        used = ledger.budget_used(db, job.name, None)
    costs = {layout: _cost(each.totals(), provider.usd_per_million_input_tokens) for layout, each in forecasts.items()}
    own = costs[job.packing.layout]
    example = forecasts[job.packing.layout if own.packs else "none"].first_call
    return Plan(
        *structs.astuple(own),
        rows=survey.rows,
        empty=survey.empty,
        reused=survey.rows - survey.empty - asks,
        duplicates=survey.unanswered - asks,
        too_long=too_long,
        skipped_lines=source.skipped_lines,
        budget_left_usd=min((max(0.0, cap - used[key]) for key, cap in job.budget.caps.items()), default=None),
        layouts={layout: cost for layout, cost in costs.items() if compares and layout != "none"},
        example_request=None if example is None else json.decode(provider.body(example.request)),
    )


def _cost(totals: Totals, usd_per_million: float | None) -> Cost:
    tokens = round(totals.tokens)
    usd = None if usd_per_million is None else tokens * usd_per_million / 1e6
    return Cost(totals.requests, tokens, usd, totals.seconds, totals.bound_by, totals.packs)
