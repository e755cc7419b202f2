"""What one pass over a job's output finds: how it answered, how surely, and which rows failed."""

from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from pipeline.quality.answers import Answers
from pipeline.quality.labeled import Batch, LabeledTable, state_line
from pipeline.questions import Question

_BINS = 20
_DOUBTS_SHOWN = 5
_DOUBTS_READ = 200  # at a time: the first few settle it, unless they are duplicates
_FAILURES_SHOWN = 3
_FLAT_SHARE, _FLAT_ROWS = 0.98, 20


class Doubt(NamedTuple):
    """An uncertain answer. Rows count from 1."""

    certainty: float
    row: int
    answer: str
    runner_up: str | None
    text: str


class Failure(NamedTuple):
    row: int
    reason: str | None
    text: str


class Tally:
    """One question's answers."""

    def __init__(self, question: Question) -> None:
        self.question, self.labels = question, question.labels
        self.counts = np.zeros(len(self.labels), np.int64)
        """Rows by label, corrections included."""
        self.certainties = np.zeros(_BINS, np.int64)
        """Rows in equal bins from 0 to 1."""
        self.has_probabilities = False
        """Without them, certainty is the model's confidence."""
        self.answered = self.corrected = self.disputed = self.skipped = 0
        self.doubts: list[Doubt] = []
        self._doubted: set[bytes | None] = set()

    @property
    def hardly_varies(self) -> bool:
        """Whether nearly all rows have the same answer."""
        is_everywhere = self.counts >= _FLAT_SHARE * self.answered
        is_nowhere = self.answered - self.counts >= _FLAT_SHARE * self.answered
        is_flat = (is_everywhere | is_nowhere).all() if self.question.takes_several else is_everywhere.any()
        return self.answered >= _FLAT_ROWS and bool(is_flat)

    def count(self, answers: Answers) -> None:
        self.counts += self.question.count_labels(answers.corrected_indexes)
        self.answered += int((answers.is_answered | answers.corrected).sum())
        known = answers.certainty[answers.is_answered & ~np.isnan(answers.certainty)]
        # Services round to hundredths, so many rows lie on an edge, and 0.35 * 20 falls just short of it.
        self.certainties += np.bincount((known * _BINS + 1e-9).astype(int).clip(0, _BINS - 1), minlength=_BINS)
        self.has_probabilities |= not np.isnan(answers.probability).all()
        self.corrected += int(answers.corrected.sum())
        self.disputed += int(answers.disputed.sum())
        self.skipped += int(answers.skipped.sum())

    def doubt(self, answers: Answers, start: int, states: Callable[[NDArray[np.intp]], list[bytes | None]]) -> None:
        """Keeps the least certain rows of distinct states. One whose state is None counts as distinct."""
        rows = np.flatnonzero(answers.is_answered & (answers.certainty < self._bar) & ~answers.corrected)
        rows = rows[np.argsort(answers.certainty[rows], kind="stable")]
        for first in range(0, len(rows), _DOUBTS_READ):
            some = rows[first : first + _DOUBTS_READ]
            for row, state in zip(some.tolist(), states(some), strict=True):
                if state is None or state not in self._doubted:
                    if answers.certainty[row] >= self._bar:
                        return
                    self._keep(answers, row, start, state)

    @property
    def _bar(self) -> float:
        return self.doubts[-1].certainty if len(self.doubts) == _DOUBTS_SHOWN else np.inf

    def _keep(self, answers: Answers, row: int, start: int, state: bytes | None) -> None:
        doubt = Doubt(
            float(answers.certainty[row]),
            start + row + 1,
            answers.label(row),
            answers.runner_up(row),
            state_line(state),
        )
        self.doubts = sorted([*self.doubts, doubt])[:_DOUBTS_SHOWN]
        self._doubted.add(state)


class Findings:
    """Without text, errors keep only their codes too, since a service may quote the row."""

    def __init__(self, output: LabeledTable, *, with_text: bool) -> None:
        self._output, self.with_text = output, with_text
        self.questions = {name: Tally(question) for name, question in output.questions.items()}
        self.statuses: Counter[str] = Counter()
        self.truncated = 0
        self.failures: Counter[str] = Counter()
        """Rows by the code of their error."""
        self.examples: defaultdict[str, list[Failure]] = defaultdict(list)

    def read(self) -> Self:
        """Makes the pass itself."""
        for batch in self._output.batches(states=self.with_text):
            self.add(batch)
        return self

    def add(self, batch: Batch) -> None:
        self.statuses.update({each["values"]: each["counts"] for each in batch.status.value_counts().to_pylist()})
        self.truncated += batch.truncated
        errors = batch.error
        for name, tally in self.questions.items():
            tally.count(batch.answers[name])
            tally.doubt(batch.answers[name], batch.start, partial(self._states, batch))
        for row in pc.indices_nonzero(pc.equal(batch.status, "failed")).to_pylist():
            code, _, reason = errors[row].as_py().partition(": ")
            self.failures[code] += 1
            if len(examples := self.examples[code]) < _FAILURES_SHOWN:
                text = state_line(self._states(batch, np.array([row]))[0])
                examples.append(Failure(batch.start + row + 1, reason if self.with_text else None, text))

    def _states(self, batch: Batch, rows: NDArray[np.intp]) -> list[bytes | None]:
        return self._output.states(batch, rows) if self.with_text else [None] * len(rows)
