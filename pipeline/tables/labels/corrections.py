"""The labels that people gave in all of a job's review sheets, and the rows that they belong to."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from hashlib import sha256

import numpy as np
import pyarrow as pa

from pipeline.job.schema import Job
from pipeline.questions import Numbers
from pipeline.tables.files.location import location_of
from pipeline.tables.labels.columns import Corrected
from pipeline.tables.labels.sheets import DISPUTED, UNSAID, Label, Reviewed, Sheet, read_sheet
from pipeline.tables.states import digest_state, encode_states, whole_states

type Votes = dict[int, Label]
"""What each sheet says of one question and state, by the sheet's place in the list."""


class Corrections:
    """Where sheets disagree there is no correction, until a row marked `disputed` has a label."""

    def __init__(self, job: Job, sheets: Sequence[Sheet]) -> None:
        self._job, self.sheets = job, sheets
        self.votes: dict[str, dict[bytes, Votes]] = {name: defaultdict(dict) for name in job.questions}
        """By question and state hash, apart from the labels that settle a dispute."""
        rows = [(number, row) for number, sheet in enumerate(sheets) for row in sheet.rows]
        for number, row in rows:
            for name, label in row.labels.items() if row.why != DISPUTED else ():
                self.votes[name][row.digest][number] = label
        for votes in (votes for by_state in self.votes.values() for votes in by_state.values()):
            self._drop_outdated(votes)
        rulings = self._rulings([(number, row) for number, row in rows if row.why == DISPUTED])
        self.labels: dict[str, dict[bytes, Label]] = {name: {} for name in job.questions}
        self.disputes: dict[str, dict[bytes, Votes]] = {name: {} for name in job.questions}
        for name in job.questions:
            for digest, votes in (self.votes[name] | rulings[name]).items():
                if _is_unanimous(votes):
                    self.labels[name][digest] = next(iter(votes.values()))
                else:
                    self.disputes[name][digest] = votes
        self._cut_digests = {row.digest for sheet in sheets if sheet.cut_to for row in sheet.rows}
        self.cut_to = sorted({limit for sheet in sheets for limit in sheet.cut_to})
        self._unseen = {digest for labels in self.labels.values() for digest in labels}

    def _drop_outdated(self, votes: Votes) -> None:
        """Where a sheet is listed beside the one that took its place, the later one has the reviewer's last word."""
        sheets = {number: self.sheets[number] for number in votes}
        for number, sheet in sheets.items():
            if any(other.reviewer == sheet.reviewer and other.round > sheet.round for other in sheets.values()):
                del votes[number]

    def by_reviewer(self, votes: Votes) -> dict[str, Label]:
        """Sheets of one name are different people's copies, and go by their paths."""
        sheets = [self.sheets[number] for number in votes]
        names = [sheet.reviewer for sheet in sheets]
        if len(set(names)) < len(names):
            names = [sheet.place.address for sheet in sheets]
        return dict(zip(names, votes.values(), strict=True))

    def _rulings(self, rows: Sequence[tuple[int, Reviewed]]) -> dict[str, dict[bytes, Votes]]:
        rulings: dict[str, dict[bytes, Votes]] = {name: defaultdict(dict) for name in self.votes}
        for number, row in rows:
            for name, label in row.labels.items():
                # To accept the model's side of one dispute does not undo what reviewers agreed on beside it.
                is_agreed = _is_unanimous(self.votes[name].get(row.digest, {}))
                if not (name in row.accepted and is_agreed):
                    rulings[name][row.digest][number] = label
        return rulings

    @property
    def digest(self) -> str:
        """Equal for sheets that change an output alike."""
        said = [(name, sorted(self.labels[name].items()), sorted(self.disputes[name])) for name in self.labels]
        return sha256(repr(said).encode()).hexdigest()[:32] if self.sheets else ""

    def unmatched(self) -> int:
        """How many corrections are for none of the rows that `of_rows` has seen."""
        return sum(len(self._unseen & labels.keys()) for labels in self.labels.values())

    def row_digests(self, rows: pa.RecordBatch) -> list[bytes]:
        """The hash by which sheets know each row; that of no bytes for an empty state."""
        digests = [digest_state(state or b"") for state in whole_states(rows, self._job)]
        for limit in self.cut_to:
            states = encode_states(rows, self._job.model_copy(update={"max_state_chars": limit}))
            cut = (digest_state(state or b"") for state in states)
            digests = [short if short in self._cut_digests else own for own, short in zip(digests, cut, strict=True)]
        return digests

    def of_rows(self, rows: Sequence[pa.RecordBatch]) -> dict[str, Corrected]:
        """By question, for the rows of these batches end to end. Empty without sheets."""
        if not self.sheets:
            return {}
        digests = [digest for batch in rows for digest in self.row_digests(batch)]
        self._unseen.difference_update(digests)
        return {
            name: Corrected(
                label_matrix(self.labels[name], digests, question.part_count),
                np.fromiter(map(self.disputes[name].__contains__, digests), bool, len(digests)),
            )
            for name, question in self._job.questions.items()
        }


def _is_unanimous(votes: Votes) -> bool:
    return len(set(votes.values())) == 1


def label_matrix(labels: Mapping[bytes, Label], digests: Sequence[bytes], parts: int) -> Numbers:
    """Rows by parts; NaN where there is no label."""
    matrix = np.full((len(digests), parts), np.nan)
    if rows := [row for row, digest in enumerate(digests) if digest in labels]:
        matrix[rows] = [labels[digests[row]] for row in rows]
        matrix[matrix == UNSAID] = np.nan
    return matrix


def read_corrections(job: Job) -> Corrections:
    return Corrections(job, [read_sheet(job, location_of(path)) for path in job.corrections])
