"""What one pass over a job's output finds: how it answered, how surely, and which rows failed."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from pipeline.errors import printable
from pipeline.questions import Question
from pipeline.reports.labeled import Answers, Batch, LabeledOutput

_BINS = 20
_DOUBTS_SHOWN = 5
_DOUBTS_READ = 200  # of a batch, so that some are left once duplicates are dropped
_FAILURES_SHOWN = 3
_TEXT_CHARS = 300
_FLAT_SHARE, _FLAT_ROWS = 0.98, 20


class Doubt(NamedTuple):
    """An uncertain answer. Rows count from 1."""

    certainty: float
    row: int
    answer: str
    runner_up: str | None
    text: str | None


class Failure(NamedTuple):
    row: int
    reason: str | None
    text: str | None


class Tally:
    """One question's answers."""

    def __init__(self, question: Question) -> None:
        self.question, self.labels = question, question.labels
        self.counts = np.zeros(len(self.labels), np.int64)
        self.certainties = np.zeros(_BINS, np.int64)
        """Rows in equal bins from 0 to 1."""
        self.corrected = 0
        self.doubts: list[Doubt] = []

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
        self.corrected += int(answers.corrected.sum())

    def doubtful_rows(self, answers: Answers) -> list[int]:
        """The rows of a batch that may be among the least certain."""
        bar = self.doubts[-1].certainty if len(self.doubts) == _DOUBTS_SHOWN else np.inf
        rows = np.flatnonzero((answers.index >= 0) & (answers.certainty < bar) & ~answers.corrected)
        return list(rows[np.argsort(answers.certainty[rows], kind="stable")[:_DOUBTS_READ]].tolist())

    def doubt(self, answers: Answers, row: int, start: int, text: str | None) -> None:
        if text is not None and any(each.text == text for each in self.doubts):
            return
        others = np.nan_to_num(answers.probabilities[row])
        others[answers.index[row]] = 0
        answer, runner_up = self.labels[answers.index[row]], self.labels[others.argmax()] if others.any() else None
        doubt = Doubt(float(answers.certainty[row]), start + row + 1, answer, runner_up, text)
        self.doubts = sorted([*self.doubts, doubt])[:_DOUBTS_SHOWN]


@dataclass
class Findings:
    questions: dict[str, Tally]
    statuses: Counter[str] = field(default_factory=Counter)
    failures: Counter[str] = field(default_factory=Counter)
    """Rows by the code of their error."""
    examples: defaultdict[str, list[Failure]] = field(default_factory=lambda: defaultdict(list))


def read_findings(output: LabeledOutput, *, with_text: bool) -> Findings:
    """Without text, errors keep only their codes too, since a service may quote the row."""
    found = Findings({name: Tally(question) for name, question in output.questions.items()})

    def texts(batch: Batch, rows: list[int]) -> dict[int, str | None]:
        if not (with_text and rows):
            return dict.fromkeys(rows)
        states = output.state_texts(batch, np.array(rows))
        return {row: printable(state, _TEXT_CHARS) for row, state in zip(rows, states, strict=True)}

    for batch in output.batches(states=with_text):
        found.statuses.update({each["values"]: each["counts"] for each in batch.status.value_counts().to_pylist()})
        for name, tally in found.questions.items():
            tally.count(answers := batch.answers[name])
            for row, text in texts(batch, tally.doubtful_rows(answers)).items():
                tally.doubt(answers, row, batch.start, text)
        for row in pc.indices_nonzero(pc.equal(batch.status, "failed")).to_pylist():
            code, _, reason = batch.error[row].as_py().partition(": ")
            found.failures[code] += 1
            if len(examples := found.examples[code]) < _FAILURES_SHOWN:
                examples.append(Failure(batch.start + row + 1, reason if with_text else None, texts(batch, [row])[row]))
    return found
