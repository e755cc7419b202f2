"""A run's summary at any moment, gathered from the parts that each keep their own counts."""

from collections import Counter
from math import isnan
from typing import Any

from pipeline.engine.labeling import Labeling
from pipeline.engine.prepare import Prepared
from pipeline.engine.rows.labels import Status
from pipeline.engine.summary import Summary
from pipeline.store import RunStart

_STOPS = {"stopped", "budget", "interrupted"}


def summarize(
    prepared: Prepared,
    start: RunStart | None,
    labeling: Labeling | None,
    outcome: str,
    message: str | None,
    cpu_s: float,
) -> Summary:
    job, options, facts = prepared.job, prepared.options, prepared.output.facts()
    seconds = options.clock.now() - prepared.started
    unchanged_rows = facts.pop("unchanged_rows")
    facts["notes"] += prepared.notes(labeling.lookup if labeling else None)
    if outcome in _STOPS:
        _count_the_rest(facts, prepared, labeling, unchanged_rows)
    if labeling is not None:
        stream, spend = labeling.stream, labeling.buyer.spend
        saved_usd = sum(stream.reused_usd.values())
        facts |= spend.facts()
        facts["reused"] = stream.reused_rows + prepared.output.unchanged.ok
        facts["saved_usd"] = None if isnan(saved_usd) else float(saved_usd)
        facts["packing"] = labeling.audit and labeling.audit.summary(spend.cost_usd)
        facts["bound_by"] = _bound_by(labeling, seconds, cpu_s, is_paced=prepared.provider.is_paced)
        if job.budget.caps:
            facts["budget_left_usd"] = labeling.buyer.budget.unspent_usd
        has_seen_every_row = stream.has_read_all and not (unchanged_rows or options.sample or job.own_input)
        if job.corrections and has_seen_every_row:
            facts["unmatched_corrections"] = prepared.corrections.unmatched()
    return Summary(
        outcome=outcome,
        message=message,
        job=job.name,
        run=start.id if start else 0,
        started=prepared.started_utc.isoformat(timespec="seconds"),
        seconds=seconds,
        input=job.input.path,
        store=prepared.store.location,
        created_store=prepared.store.was_created or (start is not None and start.id == 1),
        resumed_refresh=start is not None and start.resumed_refresh,
        skipped_lines=prepared.input.skipped_lines,
        short_rows=prepared.input.short_rows,
        warnings=list(prepared.warnings),
        **facts,
    )


def _count_the_rest(facts: dict[str, Any], prepared: Prepared, labeling: Labeling | None, unchanged_rows: int) -> None:
    """Add the rows that a stopped run did not write: those it had read as they stand, and the others as pending."""
    unwritten = labeling.stream.count_unwritten() if labeling else Counter[Status]()
    for status, rows in unwritten.items():
        facts[status.name.lower()] += rows
    facts["rows"] += unwritten.total()
    unread = max(0, unchanged_rows + (prepared.source.rows_estimate or 0) - facts["rows"])
    facts["rows"] += unread
    facts["pending"] += unread


def _bound_by(labeling: Labeling, seconds: float, cpu_s: float, *, is_paced: bool) -> str:
    waited_s = labeling.buyer.dispatcher.waited_s
    if not is_paced or not labeling.buyer.spend.facts()["requests"]:
        return "machine"
    cause = max(waited_s, key=waited_s.__getitem__, default="latency")
    share = waited_s.get(cause, 0.0) / max(seconds, 1e-9)
    if cause != "latency" and share > 0.5:
        return cause
    if cpu_s > 0.75 * seconds:
        return "machine"
    return cause if share > 0.25 else "latency"
