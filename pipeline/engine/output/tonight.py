"""Which of the rows that a run wrote are not yet published. Only counts are kept, so memory stays flat."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from pipeline.tables.labels.tally import Tally, total


@dataclass
class Written:
    """What a run wrote for one part of the output."""

    name: str = ""
    rows: Tally = field(default_factory=Tally)
    newly_answered: Tally = field(default_factory=Tally)
    """The rows that were answered, or first failed, since the job last published."""
    before: Tally | None = None
    """The published rows that it replaces."""
    has_new_input: bool = True

    @property
    def only_grew(self) -> bool:
        """Whether all the rows that it replaces seem to be there still, with the labels that they had."""
        if self.before is None:
            return True
        if self.rows.empty < self.before.empty or self.rows.ok - self.newly_answered.ok < self.before.ok:
            return False
        return all(
            self._old_labels(name).get(label, 0) >= count
            for name, counts in self.before.distributions.items()
            if name in self.rows.distributions
            for label, count in counts.items()
        )

    @property
    def is_mostly_new(self) -> bool:
        return 2 * self.newly_answered.rows > self.rows.rows - self.rows.empty

    def _old_labels(self, name: str) -> dict[str, int]:
        return _surplus(self.rows.distributions[name], self.newly_answered.distributions.get(name, {}))

    def unpublished(self) -> Tally:
        """Exact for a table that is new, replaced or only grew. A rolling one lacks the new rows with an old state."""
        rows, new, before = self.rows, self.newly_answered, self.before
        if before is None or (self.is_mostly_new and not self.only_grew):
            return rows
        tally = total([new])
        tally.first_errors = rows.first_errors
        tally.empty = max(0, rows.empty - before.empty)
        tally.skipped = max(0, rows.skipped - before.skipped)
        for code, count in _surplus(rows.failures, before.failures).items():
            if count > tally.failures.get(code, 0):
                tally.failures[code] = count
        tally.failed = max(new.failed, rows.failed - before.failed)
        if self.only_grew:
            tally.ok = rows.ok - before.ok
            tally.answered = _surplus(rows.answered, before.answered)
            for name, counts in rows.distributions.items():
                tally.distributions[name] = _surplus(counts, before.distributions.get(name, {}))
        tally.rows = tally.ok + tally.empty + tally.failed + tally.skipped
        return tally


def _surplus(counts: Mapping[str, int], less: Mapping[str, int]) -> dict[str, int]:
    return {key: max(0, count - less.get(key, 0)) for key, count in counts.items()}
