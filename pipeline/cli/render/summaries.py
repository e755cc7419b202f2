"""Results as a few lines of text."""

import json
from collections.abc import Mapping

from pipeline.cli.render.text import Lines, aligned
from pipeline.engine.planner import Cost, Plan
from pipeline.engine.summary import PackingSummary, Summary
from pipeline.errors import printable
from pipeline.units import BOUND_BY, dollars, duration

_LABELS_SHOWN = 6
_EXAMPLE_CHARS = 4000


def _counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)


def describe_run(summary: Summary) -> str:
    return aligned(_run_lines(summary))


def _run_lines(summary: Summary) -> Lines:
    if summary.rows or summary.output:
        statuses = _counts({status: getattr(summary, status) for status in ("ok", "empty", "failed", "pending")})
        yield "Rows", f"{summary.rows:,}: {statuses or 'none'}; {summary.reused:,} reused"
    if summary.skipped_lines:
        yield "Skipped", f"{summary.skipped_lines:,} blank or title lines"
    if summary.corrected is not None and summary.rows:
        yield "Corrected", f"{summary.corrected:,} answers, from the review sheet"
    for name, counts in summary.distributions.items():
        if total := sum(counts.values()):
            shown = sorted(counts, key=counts.__getitem__, reverse=True) if len(counts) > _LABELS_SHOWN else [*counts]
            shares = [f"{printable(label, 30)} {counts[label] / total:.0%}" for label in shown[:_LABELS_SHOWN]]
            yield name, ", ".join(shares) + (f" and {more} more" if (more := len(counts) - len(shares)) else "")
    for code, count in summary.failures.items():
        yield "Failed", f"{count:,} like {summary.first_errors[code]}"
    if len(summary.models) > 1:
        yield "Models", "mixed: " + ", ".join(f"{count:,} rows by {model}" for model, count in summary.models.items())
    yield from (("Changed", change) for change in summary.changes)
    retries = f", {summary.retries:,} retries ({_counts(summary.retries_by_cause)})" if summary.retries else ""
    yield "Requests", f"{summary.requests:,}{retries}"
    yield "Tokens", f"{summary.input_tokens:,} in, {summary.output_tokens:,} out"
    saved = f"; reuse saved {dollars(summary.saved_usd)}" if summary.saved_usd else ""
    yield (
        "Cost",
        ("unknown" if summary.cost_usd is None else dollars(summary.cost_usd)) + saved,
    )
    if summary.unknown_calls:
        held = f", counted against the budget as {dollars(summary.unknown_usd)}" if summary.unknown_usd else ""
        yield "Unknown", f"{summary.unknown_calls:,} more calls may have been billed{held}"
    if summary.packing:
        yield from _packing_lines(summary.packing)
    yield "Time", f"{duration(summary.seconds)}, bound by {BOUND_BY[summary.bound_by or 'machine']}"
    if summary.retries_by_cause.get("timeout", 0) > summary.requests / 20:
        yield "Time-outs", "were frequent; raise `limits.timeout_s` or lower `limits.concurrency`"
    if summary.resumed_refresh:
        yield "Refresh", "carried on from one that was stopped"
    if summary.created_store:
        yield "Store", f"created in {summary.store}; keep it, or the next run pays again"
    partial = " (partial: the job's output is untouched)" if summary.pending else ""
    yield "Output", summary.output + partial if summary.output else "untouched"


def _packing_lines(packing: PackingSummary) -> Lines:
    if packing.agreement:
        saved, cost = (
            f"{tokens:,} tokens" if usd is None else dollars(usd)
            for tokens, usd in (
                (packing.saved_input_tokens, packing.saved_usd),
                (packing.audit_input_tokens, packing.audit_cost_usd),
            )
        )
        yield "Packing", f"{packing.packed_rows:,} rows {packing.layout}; net saving {saved} after an audit of {cost}"
    for name, each in packing.agreement.items():
        yield "Agreement", f"{name} {each.share:.1%} ({each.low:.1%} to {each.high:.1%}) on {each.rows:,} rows"
    if packing.unpacked_because:
        yield "Unpacked", f"because {packing.unpacked_because}"
        if packing.packed_rows:
            yield "", f"{packing.packed_rows:,} rows keep their packed answers; `packing: none` asks them again"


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
    yield (
        "Rows",
        f"{plan.rows:,}: {plan.empty:,} empty, {stored:,} reused from the store, {plan.duplicates:,} duplicate",
    )
    if plan.too_long:
        yield "Too long", f"{plan.too_long:,} rows look longer than the model reads; `max_state_chars` cuts them"
    yield "Requests", f"{plan.requests:,}"
    yield "Tokens", f"about {plan.input_tokens:,} in"
    unknown = "unknown; set `provider.usd_per_million_input_tokens`"
    yield "Cost", unknown if plan.cost_usd is None else f"about {dollars(plan.cost_usd)}"
    if plan.budget_left_usd is not None:
        stops = "; the run would stop there" if (plan.cost_usd or 0) > plan.budget_left_usd else ""
        yield "Budget", f"{dollars(plan.budget_left_usd)} left{stops}"
    if plan.seconds is None:
        yield "Time", "unknown; set `limits.requests_per_minute` or `limits.tokens_per_second`"
    else:
        yield "Time", f"about {duration(plan.seconds)}, bound by {BOUND_BY[plan.bound_by or 'machine']}"
    for layout, cost in plan.layouts.items():
        yield "Packing", f"{layout} {_saving(plan, cost)}"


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
    return f"would save {', '.join(savings)}"
