"""Which rows of an output most need a person. One pass, which holds only the best so far."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from pipeline.quality.answers import Answers
from pipeline.quality.gold import ColumnGold, Judged, example_rows, judge
from pipeline.quality.labeled import Batch, LabeledTable, state_text
from pipeline.questions import Numbers
from pipeline.tables.labels.corrections import Corrections
from pipeline.tables.labels.sheets import (
    ANSWER,
    DISPUTED,
    GOLD,
    HASH,
    PROBABILITY,
    RANDOM,
    ROW,
    RUNNER_UP,
    STATE,
    WHY,
    Line,
)
from pipeline.tables.states import DIGEST_BYTES
from pipeline.tables.values import as_text, plain

type Key = tuple[float, bytes]
"""A row's rank, and its state's hash, which breaks ties the same way whatever the rows' order."""


class _Lowest:
    """The distinct states with the lowest keys."""

    def __init__(self, size: int, excluded: Collection[bytes]) -> None:
        self.keys: list[Key] = []
        self._size, self._excluded = size, excluded

    def add(self, ranks: Numbers, digests: NDArray[np.void]) -> dict[bytes, int]:
        """Returns the rows that got in, by hash. A rank of NaN never does."""
        if not self._size:
            return {}
        rows = np.flatnonzero(ranks <= (self.keys[-1][0] if len(self.keys) == self._size else np.inf))
        rows = rows[np.lexsort((digests.view(">u8")[::2][rows], ranks[rows]))]
        held = {digest for _, digest in self.keys}
        new: dict[bytes, int] = {}
        for row, digest in zip(rows.tolist(), digests[rows].tolist(), strict=True):
            if len(new) == self._size:
                break
            if digest not in held and digest not in self._excluded:
                new.setdefault(digest, row)
        self.keys = sorted([*self.keys, *((float(ranks[row]), digest) for digest, row in new.items())])[: self._size]
        return {digest: new[digest] for _, digest in self.keys if digest in new}


@dataclass(frozen=True, kw_only=True)
class Wanted:
    rows: int
    random: int
    """How many of the `rows` are drawn without regard to their answers."""
    disagreements: bool
    """Whether the others are those that differ from gold, and not the least certain."""
    shown: Mapping[str, str]
    """Columns of the input to add, by heading."""


@dataclass(frozen=True)
class _Candidate:
    """A row that may get into the sheet. Most do not, so its answers are spelled only once it has."""

    cells: Line
    answers: Mapping[str, Answers]
    place: int
    """In `answers`."""

    def line(self) -> Line:
        line, place = dict(self.cells), self.place
        for name, answers in self.answers.items():
            if answers.is_answered[place]:
                probability = float(answers.probability[place])
                line[name + ANSWER], line[name + RUNNER_UP] = answers.label(place), answers.runner_up(place)
                line[name + PROBABILITY] = None if np.isnan(probability) else probability
        return line


def pick_rows(
    output: LabeledTable,
    wanted: Wanted,
    earlier: Corrections,
    *,
    sampled: Collection[bytes],
    reviewed: Collection[bytes],
) -> dict[bytes, Line]:
    """By hash: the disputed states, then those that most need a look, and last the random ones.

    Earlier rounds drew `sampled`, and people saw `reviewed`. A reviewed state can still be drawn, since to leave out
    the hard rows would flatter the model. One that the model learned from cannot measure it, and is not drawn.
    """
    disputes = {digest for by_state in earlier.disputes.values() for digest in by_state}
    golds = {name: ColumnGold(output, name) for name in output.job.gold} if wanted.disagreements else {}
    disputed = _Lowest(len(disputes), ())
    drawn = _Lowest(wanted.random, {*sampled, *disputes}.union(*example_rows(output.job).values()))
    doubted = {name: _Lowest(wanted.rows, reviewed) for name in golds or output.questions}
    columns = [*wanted.shown.values(), *(gold.name for gold in golds.values())]
    candidates: dict[bytes, _Candidate] = {}
    for batch in output.batches(states=True, exact=True, columns=columns):
        hashes = earlier.row_digests(batch.rows)
        digests = np.frombuffer(b"".join(hashes), f"V{DIGEST_BYTES}")
        judged = {name: judge(batch.answers[name], gold.read(batch, hashes)[0]) for name, gold in golds.items()}
        is_answered = np.any([answers.is_answered for answers in batch.answers.values()], axis=0)
        # A hash is as good as a random draw, and gives the same sample when rows are reordered or repeated.
        new = drawn.add(np.where(is_answered, digests.view(">u8")[::2], np.nan), digests)
        if disputes:
            new |= disputed.add(np.where([digest in disputes for digest in hashes], 0, np.nan), digests)
        for name, lowest in doubted.items():
            new |= lowest.add(_ranks(batch, name, judged.get(name)), digests)
        held = [digest for lowest in (disputed, drawn, *doubted.values()) for _, digest in lowest.keys]
        new = {digest: row for digest, row in new.items() if digest not in candidates}
        rows = np.array([*new.values()], np.intp)
        candidates |= zip(new, _candidates(output, batch, rows, judged, wanted.shown), strict=True)
        candidates = {digest: candidates[digest] for digest in held}
    for gold in golds.values():
        gold.finish()
    sample = dict.fromkeys((digest for _, digest in drawn.keys), RANDOM)
    reasons: dict[bytes, str] = {}
    for digest, why in _least_believed(doubted) if golds else _in_turns(output, doubted):
        if digest not in sample:
            reasons.setdefault(digest, why)
    chosen = dict.fromkeys((digest for _, digest in disputed.keys), DISPUTED)
    chosen |= dict(islice(reasons.items(), wanted.rows - len(sample))) | sample
    return {digest: candidates[digest].line() | {WHY: why, HASH: digest.hex()} for digest, why in chosen.items()}


def _ranks(batch: Batch, name: str, judged: Judged | None) -> Numbers:
    """Lowest for the rows that most need a look; NaN for those that need none."""
    answers = batch.answers[name]
    if judged is None:
        return np.where(answers.is_answered, np.nan_to_num(answers.certainty), np.nan)
    ranks = np.full(len(batch), np.nan)
    ranks[judged.rows] = np.where(judged.is_right, np.nan, judged.belief)
    return ranks


def _in_turns(output: LabeledTable, unsure: Mapping[str, _Lowest]) -> Iterator[tuple[bytes, str]]:
    """Answers below `review_below` first. Questions take turns, as one with 77 options is always the less certain."""
    turns = (
        (certainty >= (output.questions[name].review_below or 0), turn, certainty, digest, name)
        for name, lowest in unsure.items()
        for turn, (certainty, digest) in enumerate(lowest.keys)
    )
    return ((digest, f"unsure: {name}") for *_, digest, name in sorted(turns))


def _least_believed(wrong: Mapping[str, _Lowest]) -> Iterator[tuple[bytes, str]]:
    keys = sorted((belief, digest, name) for name, lowest in wrong.items() for belief, digest in lowest.keys)
    return ((digest, f"differs from gold: {name}") for _, digest, name in keys)


def _candidates(
    output: LabeledTable, batch: Batch, rows: NDArray[np.intp], judged: Mapping[str, Judged], shown: Mapping[str, str]
) -> Iterator[_Candidate]:
    answers = {name: each.take(rows) for name, each in batch.answers.items()}
    cells = {heading: plain(batch.column(column).take(rows)) for heading, column in shown.items()}
    for place, (row, state) in enumerate(zip(rows.tolist(), output.states(batch, rows), strict=True)):
        line: Line = {STATE: state_text(state), ROW: batch.start + row + 1}
        line |= {heading: as_text(values[place]) for heading, values in cells.items() if values[place] is not None}
        for name, each in judged.items():
            at = int(np.searchsorted(each.rows, row))
            if at < len(each.rows) and each.rows[at] == row:
                line[name + GOLD] = each.gold_label(at)
        yield _Candidate(line, answers, place)
