"""A run's summary as a few lines of text."""

from collections.abc import Mapping

from pipeline.causes import explain
from pipeline.cli.render.text import Lines, aligned
from pipeline.engine.plan import Plan
from pipeline.engine.summary import PackingSummary, Summary
from pipeline.errors import printable
from pipeline.units import BOUND_BY, dollars, duration

_LABELS_SHOWN = 6
_STATUSES = ("ok", "empty", "skipped", "failed", "pending")


def describe_run(summary: Summary) -> str:
    return aligned([*_row_lines(summary), *_spend_lines(summary), *_closing_lines(summary)])


def _counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)


def input_lines(result: Summary | Plan, *, labeled: str = "labeled", removed: str = "removed") -> Lines:
    """What a plan and a summary both say of the input."""
    files = {"unchanged": result.files_unchanged, removed: result.files_removed, "ignored": result.files_ignored}
    if result.files_labeled > 1 or any(files.values()):
        yield "Files", _counts({labeled: result.files_labeled} | files)
    if result.skipped_lines:
        yield "Skipped", f"{result.skipped_lines:,} blank or title lines"
    if result.short_rows:
        yield "Short", f"{result.short_rows:,} rows have fewer cells than the header; the rest are empty"
    if result.truncated:
        yield "Truncated", f"{result.truncated:,} rows are cut to `max_state_chars`"


def _row_lines(summary: Summary) -> Lines:
    if summary.rows or summary.output:
        statuses = _counts({status: getattr(summary, status) for status in _STATUSES})
        yield "Rows", f"{summary.rows:,}: {statuses or 'none'}; {summary.reused:,} reused"
    yield from input_lines(summary)
    if summary.corrected is not None and summary.rows:
        unmatched = summary.unmatched_corrections
        missed = f"; {unmatched:,} corrections matched no row" if unmatched else ""
        yield "Corrected", f"{summary.corrected:,} answers, from the review sheet{missed}"
    for name, counts in summary.distributions.items():
        if total := summary.answered.get(name) or sum(counts.values()):
            shown = sorted(counts, key=counts.__getitem__, reverse=True) if len(counts) > _LABELS_SHOWN else [*counts]
            shares = [f"{printable(label, 30)} {counts[label] / total:.0%}" for label in shown[:_LABELS_SHOWN]]
            yield name, ", ".join(shares) + (f" and {more} more" if (more := len(counts) - len(shares)) else "")
    for code, count in summary.failures.items():
        yield "Failed", f"{count:,} like {summary.first_errors[code]}"
        yield "", explain(code).next_step
    if len(summary.models) > 1:
        yield "Models", "mixed: " + ", ".join(f"{count:,} rows by {model}" for model, count in summary.models.items())
    yield from (("Changed", change) for change in summary.changes)


def _spend_lines(summary: Summary) -> Lines:
    checks = f" ({summary.checks:,} to check the service)" if summary.checks else ""
    retries = f", {summary.retries:,} retries ({_counts(summary.retries_by_cause)})" if summary.retries else ""
    yield "Requests", f"{summary.requests:,}{checks}{retries}"
    has_bought = summary.unknown_calls or summary.ok > summary.reused
    if summary.input_tokens or not has_bought:
        yield "Tokens", f"{summary.input_tokens:,} in, {summary.output_tokens:,} out"
    else:
        yield "Tokens", "not reported"
    yield "Cost", "unknown" if summary.cost_usd is None else dollars(summary.cost_usd)
    if summary.unknown_calls:
        held = f", counted against the budget as {dollars(summary.unknown_usd)}" if summary.unknown_usd else ""
        yield "Unknown", f"{summary.unknown_calls:,} more calls may have been billed{held}"
    if summary.budget_left_usd is not None:
        yield "Budget", f"{dollars(summary.budget_left_usd)} left"
    if summary.packing:
        yield from _packing_lines(summary.packing)


def _closing_lines(summary: Summary) -> Lines:
    yield "Time", f"{duration(summary.seconds)}, bound by {BOUND_BY[summary.bound_by or 'machine']}"
    if summary.retries_by_cause.get("timeout", 0) > summary.requests / 20:
        yield "Time-outs", "were frequent; raise `limits.timeout_s` or lower `limits.concurrency`"
    for warning, count in summary.service_warnings.items():
        yield "Warnings", f"{count:,} from the service: {warning}"
    yield from (("Note", note) for note in summary.notes)
    if summary.resumed_refresh:
        yield "Refresh", "carried on from one that was stopped"
    if summary.created_store:
        yield "Store", f"created in {summary.store}; keep it, or the next run pays again"
    if summary.output is None:
        yield "Output", summary.output_state
    elif summary.output_state == "replaced":
        yield "Output", summary.output
    else:
        yield "Output", f"{summary.output} ({summary.output_state})"


def _packing_lines(packing: PackingSummary) -> Lines:
    if packing.agreement:
        saved, cost = (
            f"{tokens:,} tokens" if usd is None else dollars(usd)
            for tokens, usd in (
                (packing.saved_input_tokens, packing.saved_usd),
                (packing.audit_input_tokens, packing.audit_cost_usd),
            )
        )
        gain = f"net saving {saved}" if packing.saved_input_tokens > 0 else "no saving"
        yield "Packing", f"{packing.packed_rows:,} rows packed ({packing.layout}); {gain} after an audit of {cost}"
    if packing.rechecked_rows:
        yield "Rechecked", f"{packing.rechecked_rows:,} rows had an unsure answer, which was asked again alone"
    for name, each in packing.agreement.items():
        yield "Agreement", f"{name} {each.share:.1%} ({each.low:.1%} to {each.high:.1%}) on {each.rows:,} rows"
    if packing.unpacked_because:
        yield "Unpacked", f"because {packing.unpacked_because}"
    if packing.retracted:
        yield "Retracted", f"this run's packed answers to {', '.join(packing.retracted)}, which are asked again alone"
