"""What one pass over a job's output finds: how it answered, how surely, and which rows failed."""

from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from pipeline.errors import printable
from pipeline.quality.output_reader import Answers, Batch, LabeledOutput, state_text
from pipeline.questions import Question

_BINS = 20
_DOUBTS_SHOWN = 5
_DOUBTS_READ = 200  # at a time: the first few settle it, unless they are duplicates
_FAILURES_SHOWN = 3
_TEXT_CHARS = 300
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
        self.certainties = np.zeros(_BINS, np.int64)
        """Rows in equal bins from 0 to 1."""
        self.has_probabilities = False
        """Without them, certainty is the model's confidence."""
        self.corrected = 0
        self.doubts: list[Doubt] = []
        self._doubted: set[bytes | None] = set()

    @property
    def answered(self) -> int:
        return int(self.counts.sum())

    @property
    def hardly_varies(self) -> bool:
        return self.answered >= _FLAT_ROWS and bool(self.counts.max() >= _FLAT_SHARE * self.answered)

    def count(self, answers: Answers) -> None:
        self.counts += np.bincount(answers.index + 1, minlength=len(self.labels) + 1)[1:]
        known = answers.certainty[(answers.index >= 0) & ~np.isnan(answers.certainty)]
        # Services round to hundredths, so many rows lie on an edge, and 0.35 * 20 falls just short of it.
        self.certainties += np.bincount((known * _BINS + 1e-9).astype(int).clip(0, _BINS - 1), minlength=_BINS)
        self.has_probabilities |= not np.isnan(answers.probability).all()
        self.corrected += int(answers.corrected.sum())

    def doubt(self, answers: Answers, start: int, states: Callable[[NDArray[np.intp]], list[bytes | None]]) -> None:
        """Keeps the least certain rows of distinct states. One whose state is None counts as distinct."""
        rows = np.flatnonzero((answers.index >= 0) & (answers.certainty < self._bar) & ~answers.corrected)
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
        others = np.nan_to_num(answers.probabilities[row])
        others[answers.index[row]] = 0
        answer, runner_up = self.labels[answers.index[row]], self.labels[others.argmax()] if others.any() else None
        doubt = Doubt(float(answers.certainty[row]), start + row + 1, answer, runner_up, _text(state))
        self.doubts = sorted([*self.doubts, doubt])[:_DOUBTS_SHOWN]
        self._doubted.add(state)


class Findings:
    """Without text, errors keep only their codes too, since a service may quote the row."""

    def __init__(self, output: LabeledOutput, *, with_text: bool) -> None:
        self._output, self.with_text = output, with_text
        self.questions = {name: Tally(question) for name, question in output.questions.items()}
        self.statuses: Counter[str] = Counter()
        self.failures: Counter[str] = Counter()
        """Rows by the code of their error."""
        self.examples: defaultdict[str, list[Failure]] = defaultdict(list)

    def add(self, batch: Batch) -> None:
        self.statuses.update({each["values"]: each["counts"] for each in batch.status.value_counts().to_pylist()})
        for name, tally in self.questions.items():
            tally.count(batch.answers[name])
            tally.doubt(batch.answers[name], batch.start, partial(self._states, batch))
        for row in pc.indices_nonzero(pc.equal(batch.status, "failed")).to_pylist():
            code, _, reason = batch.error[row].as_py().partition(": ")
            self.failures[code] += 1
            if len(examples := self.examples[code]) < _FAILURES_SHOWN:
                text = _text(self._states(batch, np.array([row]))[0])
                examples.append(Failure(batch.start + row + 1, reason if self.with_text else None, text))

    def _states(self, batch: Batch, rows: NDArray[np.intp]) -> list[bytes | None]:
        return self._output.states(batch, rows) if self.with_text else [None] * len(rows)


def read_findings(output: LabeledOutput, *, with_text: bool) -> Findings:
    found = Findings(output, with_text=with_text)
    for batch in output.batches(states=with_text):
        found.add(batch)
    return found


def _text(state: bytes | None) -> str:
    return printable(state_text(state), _TEXT_CHARS)
