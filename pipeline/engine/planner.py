"""What a run would ask, cost and take. Nothing is sent or written."""

from typing import Any, get_args

from msgspec import Struct, json

from pipeline.engine.forecast import Forecast, Survey
from pipeline.engine.pages import Pages
from pipeline.engine.sizes import Sizes
from pipeline.job.schema import Job, Layout
from pipeline.providers.registry import build_provider
from pipeline.store import ledger
from pipeline.store.database import open_store, store_file
from pipeline.tables.sinks import output_schema
from pipeline.tables.sources import Source


class Cost(Struct, frozen=True, kw_only=True):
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


def plan_job(job: Job, source: Source) -> Plan:
    provider = build_provider(job)
    sizes = Sizes(job.distinct_questions)
    compares = job.packing.layout == "none" and not provider.batch_rows
    layouts: tuple[Layout, ...] = get_args(Layout) if compares else ("none", job.packing.layout)
    forecasts = {layout: Forecast(job, layout, provider, sizes) for layout in layouts}
    survey, asks, too_long = Survey(), 0, 0
    file = store_file(job.store)
    with open_store(file if file.exists() else None) as db:
        pages = Pages(job, provider, db)
        output_schema(job, source.schema, pages.schema)
        for ask in survey.asks(pages, source):
            asks += 1
            too_long += not sizes.row(ask.questions, "none", ask.state_tokens).fits(provider)
            for forecast in forecasts.values():
                forecast.add(ask)
        used = ledger.budget_used(db, job.name, None)
    costs = {layout: _cost(forecast, provider.usd_per_million_input_tokens) for layout, forecast in forecasts.items()}
    own = costs[job.packing.layout]
    example = forecasts[job.packing.layout if own.packs else "none"].first_call
    return Plan(
        **{key: getattr(own, key) for key in Cost.__struct_fields__},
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


def _cost(forecast: Forecast, usd_per_million: float | None) -> Cost:
    requests, tokens, packs = forecast.totals()
    seconds, bound_by = forecast.duration()
    usd = None if usd_per_million is None else round(tokens) * usd_per_million / 1e6
    return Cost(
        requests=requests, input_tokens=round(tokens), cost_usd=usd, seconds=seconds, bound_by=bound_by, packs=packs
    )
