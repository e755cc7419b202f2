"""Whether a run's rows are fit to publish."""

from collections.abc import Sequence

from pipeline.engine.output.history import History
from pipeline.engine.output.shifts import FEW_ROWS, Drift, find_drift, shares_of, shows_in_totals
from pipeline.engine.output.tonight import Written
from pipeline.errors import RunStopped, printable
from pipeline.job.schema import Job
from pipeline.tables.labels.tally import Tally, total

_SHIFTS_SHOWN = 3


class Judge:
    """Its checks raise RunStopped. `history` holds the rows that this run's are compared with."""

    def __init__(self, job: Job, history: History, *, accept_drift: bool) -> None:
        self._job, self._history, self._accept_drift = job, history, accept_drift
        self.drift: dict[tuple[str, str], Drift] = {}

    def check_whole(self, output: Tally, *, outcome: str) -> None:
        """Refuse an output that would have rows and not one label."""
        if output.rows and output.empty == output.rows:
            raise RunStopped(f"Every row's state is empty, so {outcome}. Check `state` and the input.")
        if output.failed and not output.ok and not output.skipped:
            raise _too_many_failed(output, "rows", outcome)

    def check(self, parts: Sequence[Written], *, outcome: str) -> None:
        """Judge the rows that are not yet published by themselves, so that history cannot dilute a bad day."""
        changed = [part for part in parts if part.has_new_input]
        tonight = total(part.unpublished() for part in changed)
        relabeled = total(part.unpublished() for part in parts if not part.has_new_input)
        published = self._history.like(changed[0].name) if len(changed) == 1 else self._history.whole
        found = [*self._drift_of_new_rows(changed, tonight, published), *self._drift_of_replaced_rows(parts)]
        self._report(found)
        rows = "new rows" if published.rows else "rows"
        if tonight.failed > self._allowed_failures(tonight):
            raise _too_many_failed(tonight, rows, outcome)
        if relabeled.failed > self._allowed_failures(total(part.rows for part in parts if not part.has_new_input)):
            raise _too_many_failed(relabeled, "rows that were asked again", outcome)
        self._check_drift(tonight, found, rows, outcome)
        if len(changed) > 1 and published.rows:
            self._check_each([part for part in changed if "=" in part.name], outcome)

    def _check_each(self, partitions: Sequence[Written], outcome: str) -> None:
        """A day that was held back would otherwise pass once enough good ones had queued behind it."""
        for part in partitions:
            new, rows = part.unpublished(), f"new rows of {printable(part.name)}"
            if not new.ok and new.failed > self._allowed_failures(new):
                raise _too_many_failed(new, rows, outcome)
            found = self._drift_of_new_rows([part], new, self._history.like(part.name), tries=len(partitions))
            large = [drift for drift in found if drift.is_large]
            self._report(large)
            self._check_drift(new, large, rows, outcome)

    def _report(self, found: Sequence[Drift]) -> None:
        for drift in found:
            known = self.drift.setdefault((drift.question, drift.label), drift)
            if drift.is_large and not known.is_large:
                self.drift[drift.question, drift.label] = drift

    def _check_drift(self, tonight: Tally, found: Sequence[Drift], rows: str, outcome: str) -> None:
        if self._accept_drift:
            return
        if tonight.empty == tonight.rows > FEW_ROWS and any(drift.label == "empty" for drift in found):
            raise RunStopped(
                f"The state is empty in all {tonight.rows:,} {rows}, so {outcome}. "
                "Check `state` and the input, or publish them with `--accept-drift`."
            )
        if self._job.on_drift == "stop" and (large := [drift for drift in found if drift.is_large]):
            raise RunStopped(
                f"The {rows} have drifted, so {outcome}. {' '.join(describe_drift(large))} "
                "Mend the input, or publish them with `--accept-drift`; their answers are stored."
            )

    def _allowed_failures(self, tally: Tally) -> float:
        return max(FEW_ROWS, self._job.max_failed_share * (tally.rows - tally.empty))

    def _drift_of_new_rows(
        self, parts: Sequence[Written], tonight: Tally, published: Tally, *, tries: int = 1
    ) -> list[Drift]:
        found = list(find_drift(self._job, published, tonight, tries=tries))
        if all(part.only_grew or part.is_mostly_new for part in parts):
            return found
        # Rows that repeat an old state were not counted, and leaving those out can itself move a share.
        usual = shares_of(self._job, published)
        replaced = shares_of(self._job, total(part.before for part in parts if part.before))
        written = shares_of(self._job, total(part.rows for part in parts))
        return [
            drift
            for drift in found
            if (key := (drift.question, drift.label)) in replaced
            if shows_in_totals(drift, usual[key], replaced[key], written[key])
        ]

    def _drift_of_replaced_rows(self, parts: Sequence[Written]) -> list[Drift]:
        """A table that was rewritten, or labeled anew, is also compared with what it was."""
        replacing = [part for part in parts if not part.only_grew]
        before = total(part.before for part in replacing if part.before)
        return list(find_drift(self._job, before, total(part.rows for part in replacing)))


def _too_many_failed(tally: Tally, rows: str, outcome: str) -> RunStopped:
    commonest = tally.first_errors[max(tally.failures, key=tally.failures.__getitem__)]
    return RunStopped(
        f"{tally.failed:,} of {tally.rows - tally.empty:,} {rows} failed, so {outcome}. "
        f"Mend the cause ({commonest}){' or raise `max_failed_share`' if tally.ok or rows != 'rows' else ''}."
    )


def describe_drift(found: Sequence[Drift]) -> list[str]:
    """A sentence for each question, with its largest shifts."""
    by_question: dict[str, dict[str, str]] = {}
    for drift in sorted(found, key=lambda drift: drift.size, reverse=True):
        by_question.setdefault(drift.question, {}).setdefault(drift.label, printable(str(drift)))
    return [f"{name}: {'; '.join(list(shifts.values())[:_SHIFTS_SHOWN])}." for name, shifts in by_question.items()]


def describe_models(before: Tally, after: Tally) -> list[str]:
    if not before.models or not after.models or before.models.keys() == after.models.keys():
        return []
    old, new = (("a mix of " if len(each.models) > 1 else "") + " and ".join(each.models) for each in (before, after))
    return [f"The model changed from {old} to {new}."]
