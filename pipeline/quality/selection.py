"""Which rows of an output most need a person. One pass, which holds only the best so far."""

from collections.abc import Collection, Iterator
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from pipeline.quality.output_reader import Batch, LabeledOutput, state_text
from pipeline.quality.review_sheet import ANSWER, PROBABILITY, ROW, RUNNER_UP, STATE, Line
from pipeline.store.answers import DIGEST_BYTES, digest_state
from pipeline.tables.labels.columns import Numbers
from pipeline.tables.labels.sheets import HASH, RANDOM, WHY

Key = tuple[float, bytes]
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


def pick_rows(
    output: LabeledOutput, *, rows: int, random: int, sampled: Collection[bytes], reviewed: Collection[bytes]
) -> dict[bytes, Line]:
    """At most `rows` states, by hash: the least certain first, and then `random` that were drawn without regard to it.

    Earlier rounds drew `sampled`, and people saw `reviewed`. A reviewed state can still be drawn, since to leave out
    the hard rows would flatter the model.
    """
    drawn = _Lowest(random, sampled)
    unsure = {name: _Lowest(rows, reviewed) for name in output.questions}
    lines: dict[bytes, Line] = {}
    for batch in output.batches(states=True, exact=True):
        states = output.states(batch)
        digests = np.frombuffer(b"".join([digest_state(state or b"") for state in states]), f"V{DIGEST_BYTES}")
        is_answered = {name: answers.index >= 0 for name, answers in batch.answers.items()}
        # A hash is as good as a random draw, and gives the same sample when rows are reordered or repeated.
        new = drawn.add(np.where(np.any([*is_answered.values()], axis=0), digests.view(">u8")[::2], np.nan), digests)
        for name, answers in batch.answers.items():
            new |= unsure[name].add(np.where(is_answered[name], np.nan_to_num(answers.certainty), np.nan), digests)
        lines |= {digest: _line(output, batch, row, states[row]) for digest, row in new.items() if digest not in lines}
        lines = {digest: lines[digest] for lowest in (drawn, *unsure.values()) for _, digest in lowest.keys}
    sample = dict.fromkeys((digest for _, digest in drawn.keys), RANDOM)
    reasons: dict[bytes, str] = {}
    for digest, name in _in_turns(output, unsure):
        if digest not in sample:
            reasons.setdefault(digest, f"unsure: {name}")
    chosen = dict(islice(reasons.items(), rows - len(sample))) | sample
    return {digest: lines[digest] | {WHY: why, HASH: digest.hex()} for digest, why in chosen.items()}


def _in_turns(output: LabeledOutput, unsure: dict[str, _Lowest]) -> Iterator[tuple[bytes, str]]:
    """Answers below `review_below` first. Questions take turns, as one with 77 options is always the less certain."""
    turns = (
        (certainty >= (output.questions[name].review_below or 0), turn, certainty, digest, name)
        for name, lowest in unsure.items()
        for turn, (certainty, digest) in enumerate(lowest.keys)
    )
    return ((digest, name) for *_, digest, name in sorted(turns))


def _line(output: LabeledOutput, batch: Batch, row: int, state: bytes | None) -> Line:
    line: Line = {STATE: state_text(state), ROW: batch.start + row + 1}
    for name, answers in batch.answers.items():
        if (index := answers.index[row]) >= 0:
            labels, others = output.questions[name].labels, np.nan_to_num(answers.probabilities[row])
            others[index] = -1
            line[name + ANSWER] = labels[index]
            line[name + PROBABILITY] = None if np.isnan(known := float(answers.probability[row])) else known
            line[name + RUNNER_UP] = labels[others.argmax()] if others.max() > 0 or len(labels) == 2 else None
    return line
