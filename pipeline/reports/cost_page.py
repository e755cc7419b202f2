"""The ledger as a page."""

from collections.abc import Sequence
from datetime import date, timedelta

from pipeline.reports.page import render
from pipeline.reports.spend_figures import MEASURES, largest, measure_of, timeline
from pipeline.spend.statement import Statement
from pipeline.store.sums import TAG

_LEAST_DAYS = 7


def cost_page(statement: Statement, by: Sequence[str]) -> str:
    total, allowances, scope = statement.total(), statement.allowances(), statement.scope
    if total is None:
        return render("costs.html", scope=scope, total=None, allowances=allowances)
    measure = measure_of(total)
    by_day = statement.lines(["day"])
    groups = ["job", *(TAG + name for name in statement.tag_names()), "question", "provider", "model"]
    shares = {group: statement.lines([group]) for group in groups}
    first, last = (date.fromisoformat(by_day[end]["day"]) for end in (0, -1))
    day_caps = {each.job: each.cap_usd for each in allowances if each.cap == "day_usd"}
    day_cap = day_caps.get(shares["job"][0]["job"]) if len(shares["job"]) == 1 else None
    return render(
        "costs.html",
        scope=scope._replace(since=scope.since or str(first), until=scope.until or str(last)),
        total=total,
        allowances=allowances,
        timeline=timeline(by_day, measure, min(first, last - timedelta(_LEAST_DAYS - 1)), last, day_cap),
        measure=MEASURES[measure],
        shares={_in_words(group): largest(lines, group, measure) for group, lines in shares.items()},
        by=list(map(_in_words, by)),
        lines=statement.lines(by),
    )


def _in_words(group: str) -> str:
    return group.replace(TAG, "tag ", 1)
