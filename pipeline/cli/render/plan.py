"""A plan as a few lines of text."""

import json

from pipeline.cli.render.run import input_lines
from pipeline.cli.render.text import Lines, aligned
from pipeline.engine.plan import Cost, Plan
from pipeline.units import BOUND_BY, dollars, duration

_EXAMPLE_CHARS = 4000


def describe_plan(plan: Plan) -> str:
    text = aligned(_plan_lines(plan))
    if plan.example_request is None:
        return text
    example = json.dumps(plan.example_request, indent=2, ensure_ascii=False)
    if len(example) > _EXAMPLE_CHARS:
        example = example[:_EXAMPLE_CHARS] + "\n… (--json has all of it)"
    return f"{text}\n\nThe first request:\n" + "".join(c if c.isprintable() or c == "\n" else " " for c in example)


def _plan_lines(plan: Plan) -> Lines:
    stored = plan.reused - plan.duplicates
    skipped = f", {plan.skipped:,} to which no question applies" if plan.skipped else ""
    kinds = f"{plan.empty:,} empty, {stored:,} reused from the store, {plan.duplicates:,} duplicate"
    yield "Rows", f"{plan.rows:,}: {kinds}{skipped}"
    yield from input_lines(plan, labeled="to label", removed="to remove")
    if plan.too_long:
        yield "Too long", f"{plan.too_long:,} rows look longer than the model reads; `max_state_chars` cuts them"
    yield from _cost_lines(plan, plan.least or plan)
    if plan.budget_left_usd is not None:
        stops = ""
        if (plan.cost_usd or 0) > plan.budget_left_usd:
            is_certain = ((plan.least or plan).cost_usd or 0) > plan.budget_left_usd
            stops = f"; the run {'would' if is_certain else 'may'} stop there"
        yield "Budget", f"{dollars(plan.budget_left_usd)} left{stops}"
    if plan.seconds is None:
        yield "Time", "unknown; set `limits.requests_per_minute` or `limits.tokens_per_second`"
    else:
        yield "Time", f"about {duration(plan.seconds)}, bound by {BOUND_BY[plan.bound_by or 'machine']}"
    if plan.unpacked_because:
        yield "Unpacked", f"because {plan.unpacked_because}"
    for layout, cost in plan.layouts.items():
        if layout != "none":
            yield "Packing", f"{layout} {_saving(plan, cost)}"
        elif plan.packs:
            yield "Packing", f"without it: {cost.requests:,} requests, {_in_all(cost)}"
    yield from (("Note", note) for note in plan.notes)
    yield from (("Warning", warning) for warning in plan.warnings)


def _cost_lines(most: Cost, least: Cost) -> Lines:
    def span(low: str, high: str) -> str:
        return high if low == high else f"{low} to {high}"

    yield "Requests", span(f"{least.requests:,}", f"{most.requests:,}")
    yield "Tokens", f"about {span(f'{least.input_tokens:,}', f'{most.input_tokens:,}')} in"
    if most.cost_usd is None:
        yield "Cost", "unknown; set `provider.usd_per_million_input_tokens`"
    else:
        depends = ", by how many rows qualify for a follow-up" if least.requests != most.requests else ""
        yield "Cost", f"about {span(dollars(least.cost_usd), dollars(most.cost_usd))}{depends}"


def _in_all(cost: Cost) -> str:
    spend = f"{cost.input_tokens:,} tokens" if cost.cost_usd is None else dollars(cost.cost_usd)
    return spend if cost.seconds is None else f"{spend} and {duration(cost.seconds)}"


def _saving(unpacked: Cost, packed: Cost) -> str:
    if not packed.packs:
        return "would not repay its audit"
    savings = [f"{unpacked.requests - packed.requests:,} requests"]
    if unpacked.cost_usd is None or packed.cost_usd is None:
        savings.append(f"{unpacked.input_tokens - packed.input_tokens:,} tokens")
    else:
        savings.append(dollars(unpacked.cost_usd - packed.cost_usd))
    if unpacked.seconds is not None and packed.seconds is not None:
        savings.append(duration(unpacked.seconds - packed.seconds))
    return f"would save {', '.join(savings)}, and take {_in_all(packed)}"
