"""Which questions apply to which rows, going by their `when` and the answers so far."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pipeline.engine.calls.forms import Forms
from pipeline.engine.rows.batch import EMPTY_SLOT, Batch
from pipeline.job.schema import Job
from pipeline.questions import Flags
from pipeline.tables.labels.columns import Corrected, has_label
from pipeline.tables.labels.conditions import Conditions


class Reach(NamedTuple):
    """Of one question, by row."""

    applies: Flags
    is_undecided: Flags
    """An earlier question has no answer yet."""


class FollowUps:
    """The job's questions, each made of one or more of the questions that are sent."""

    def __init__(self, job: Job, conditions: Conditions, forms: Forms) -> None:
        self.has_any = any(question.when for question in job.questions.values())
        self._job, self._conditions, self._order = job, conditions, job.ordered_questions
        self.awaited = {earlier for name in self._order for earlier in conditions.earlier(name)}
        """The questions on which others depend."""
        sent = {question.digest(): place for place, question in enumerate(forms.questions.values())}
        self._sent_count = len(sent)
        self._places = {
            name: [sent[part.digest()] for part in question.parts(name).values()]
            for name, question in job.questions.items()
        }
        columns = [np.arange(span.start, span.stop) for span in forms.columns(forms.names)]
        self._columns = {name: np.concatenate([columns[at] for at in places]) for name, places in self._places.items()}

    def numbers_of(self, name: str, numbers: NDArray[np.float64]) -> NDArray[np.float64]:
        """One of the job's questions' answers, out of all that are sent."""
        return numbers[:, self._columns[name]]

    def match_cells(self, batch: Batch) -> dict[str, Flags]:
        """By question: the rows that have a state and meet its conditions on input columns."""
        matches = dict.fromkeys(self._order, batch.slots != EMPTY_SLOT)
        for name, question in self._job.questions.items():
            if question.when:
                cells = np.concatenate([self._conditions.cells_match(name, rows) for rows in batch.rows])
                matches[name] = matches[name] & cells
        return matches

    def reaches(
        self, matches: Mapping[str, Flags], numbers: NDArray[np.float64], corrected: Mapping[str, Corrected]
    ) -> dict[str, Reach]:
        """`numbers` has each row's answers so far."""
        reaches: dict[str, Reach] = {}
        for name in self._order:
            is_possible, is_waiting = matches[name].copy(), np.zeros(len(matches[name]), bool)
            for earlier, labels in self._conditions.earlier(name).items():
                before, answers = reaches[earlier], self.numbers_of(earlier, numbers)
                is_match, is_known = has_label(self._job.questions[earlier], labels, answers, corrected.get(earlier))
                is_open = before.is_undecided | (before.applies & ~is_known)
                is_possible &= is_open | (before.applies & is_match)
                is_waiting |= is_open
            reaches[name] = Reach(is_possible & ~is_waiting, is_possible & is_waiting)
        return reaches

    def sent_for(self, rows_by_question: Mapping[str, Flags], rows: int) -> Flags:
        """Rows by the questions that are sent: those that these questions need in these rows."""
        needed = np.zeros((rows, self._sent_count), bool)
        for name, flags in rows_by_question.items():
            needed[:, self._places[name]] |= flags[:, None]
        return needed

    def waves(self) -> list[list[str]]:
        """The questions by how many earlier ones they wait for, one after another."""
        depths: dict[str, int] = {}
        for name in self._order:
            depths[name] = 1 + max((depths[earlier] for earlier in self._conditions.earlier(name)), default=-1)
        return [[name for name in depths if depths[name] == depth] for depth in range(1 + max(depths.values()))]
