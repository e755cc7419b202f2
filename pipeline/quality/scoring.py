"""One pass over a labeled table, which measures each question against gold and against another table."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.errors import printable
from pipeline.quality.agreement import measure_agreement
from pipeline.quality.comparison import Comparer
from pipeline.quality.findings import Findings
from pipeline.quality.gold import GoldSource, Judged, gold_sources, judge
from pipeline.quality.labeled import Batch, LabeledTable, state_line
from pipeline.quality.metrics import Evaluation, Metrics
from pipeline.quality.mistakes import Mistakes, Texts
from pipeline.quality.mistakes_file import MistakesFile
from pipeline.questions import Question
from pipeline.tables.labels.corrections import Corrections
from pipeline.tables.labels.sheets import ACCEPT, NOT_REVIEWED, SAMPLE_SIZE, TAGS
from pipeline.units import counted, percent


@dataclass(frozen=True, kw_only=True)
class Scoring:
    """What to measure, apart from accuracy."""

    corrections: Corrections
    examples: Mapping[str, frozenset[bytes]]
    """By question, the hashes of the states that the model learned from."""
    target_accuracy: float | None
    against: LabeledTable | None
    list_moved: int


class _Scorer:
    """One question against its gold."""

    def __init__(self, name: str, question: Question, source: GoldSource, scoring: Scoring, *, for_page: bool) -> None:
        self._name, self._question, self._source = name, question, source
        self._examples = scoring.examples.get(name, frozenset())
        self._metrics = Metrics(question, scoring.target_accuracy)
        self._mistakes = Mistakes(len(question.labels), with_examples=for_page)
        self._left_out: Counter[str] = Counter()
        self.needs_digests = source.must_be_whole or bool(self._examples)

    def add(self, batch: Batch, digests: Sequence[bytes], texts: Texts) -> Judged:
        answers = batch.answers[self._name]
        ratings, is_counted = self._source.read(batch, digests)
        is_example = _is_among(self._examples, digests, len(batch))
        reasons = {
            "skipped": answers.skipped,
            "unanswered": ~answers.is_answered,
            "examples": is_example,
            "disputed": _is_among(self._source.disputed, digests, len(batch)),
            "blank": np.isnan(ratings).any(axis=1),
        }
        for reason, applies in reasons.items():
            self._left_out[reason] += int((is_counted & applies).sum())
            is_counted = is_counted & ~applies
        judged = judge(answers, ratings, is_counted)
        pairs = self._question.label_pairs(judged.gold, judged.given)
        self._metrics.curve.add_answers(answers.probability[answers.is_answered & ~is_example])
        self._metrics.add(judged, pairs)
        self._mistakes.add(batch.start, judged, pairs, texts)
        return judged

    def figures(self) -> dict[str, Any]:
        """Fields of an Evaluation."""
        about = {"gold": self._source.name, "mapping": self._source.finish(), **self._left_out}
        blank = self._left_out["blank"]
        if parts := self._source.unreviewed_parts:
            note = (
                f"No figure: the tag {printable(self._question.labels[parts[0]])!r} was added after the review. "
                f"Check the rows for it. Then add it to '{TAGS}' in the sheet's 'How to' tab, or clear the "
                f"sheet's column '{printable(self._name)}{NOT_REVIEWED}' if it has one."
            )
            return about | {"notes": [note]}
        if blank and self._source.must_be_whole:
            note = (
                f"No figure: {blank:,} of the {blank + self._metrics.rows:,} random rows have no label yet. "
                f"Fill them in, or type x under '{ACCEPT}' where the model is right."
            )
            return about | {"notes": [note]}
        if deleted := self._source.deleted:
            note = (
                f"No figure: a sheet has lost {counted(deleted, 'random row')}. "
                f"Put them back or, if their answers played no part in that, lower '{SAMPLE_SIZE}' in its 'How to' tab."
            )
            return about | {"notes": [note]}
        if blank and self._question.takes_several:
            about["notes"] = [
                f'Blank gold is left out. If it means no tags, set `values: {{"": []}}` in `gold.{self._name}`.'
            ]
        if disputed := self._left_out["disputed"]:
            hits, rows = self._metrics.hits, self._metrics.rows + disputed
            about["notes"] = [
                "Disputed random rows are left out, and they tend to be the hard ones. Once they are settled, the "
                f"accuracy will be from {percent(hits / rows)} to {percent((hits + disputed) / rows)}."
            ]
        worst_pairs = self._mistakes.worst_pairs(self._metrics.confusion)
        return (
            about | self._metrics.figures() | {"mistakes": self._mistakes.least_believed(), "worst_pairs": worst_pairs}
        )


def _is_among(states: frozenset[bytes], digests: Sequence[bytes], rows: int) -> NDArray[np.bool_]:
    """Without `states`, the rows need not have been hashed."""
    return np.fromiter(map(states.__contains__, digests), bool, rows) if states else np.zeros(rows, bool)


def score_table(
    table: LabeledTable,
    scoring: Scoring,
    *,
    with_text: bool,
    findings: Findings | None = None,
    mistakes_file: MistakesFile | None = None,
) -> dict[str, Evaluation]:
    """By question, for those that have gold, reviewers' labels in common, or answers in the other table.

    Unless there are none, the pass fills `findings` too.
    """
    sources = gold_sources(table, scoring.corrections)
    scorers = {
        name: _Scorer(name, table.questions[name], source, scoring, for_page=findings is not None)
        for name, source in sources.items()
    }
    compared = scoring.against.questions if scoring.against else {}
    comparers = {name: Comparer(question, scoring.list_moved) for name, question in compared.items()}
    agreements = measure_agreement(scoring.corrections)
    if not (scorers or scoring.against or agreements):
        return {}
    needs_digests = any(scorer.needs_digests for scorer in scorers.values())
    columns = [column for source in sources.values() for column in source.columns]
    columns += mistakes_file.columns if mistakes_file else ()
    states = with_text or needs_digests
    for batch in table.batches(states=states, exact=needs_digests, columns=columns, against=scoring.against):
        digests = scoring.corrections.row_digests(batch.rows) if needs_digests else []
        texts = partial(_texts, table, batch, with_text)
        if findings:
            findings.add(batch)
        for name, comparer in comparers.items():
            comparer.add(batch.start, batch.answers[name], batch.others[name], texts)
        for name, scorer in scorers.items():
            judged = scorer.add(batch, digests, texts)
            if name in comparers:
                comparers[name].add_gold(judged, batch.others[name])
            if mistakes_file:
                mistakes_file.add(name, batch, judged)
    evaluations = {}
    for name, question in table.questions.items():
        if name in scorers or name in comparers or name in agreements:
            figures = scorers[name].figures() if name in scorers else {}
            figures["notes"] = [*figures.get("notes", ()), *table.notes]
            if name in comparers:
                figures["against"] = comparers[name].conclude(with_gold="accuracy" in figures)
            evaluations[name] = Evaluation(
                type=question.type, labels=question.labels, reviewers=agreements.get(name), **figures
            )
    return evaluations


def _texts(table: LabeledTable, batch: Batch, with_text: bool, rows: NDArray[np.intp]) -> list[str]:
    return list(map(state_line, table.states(batch, rows))) if with_text and len(rows) else [""] * len(rows)
