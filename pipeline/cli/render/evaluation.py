"""An evaluation, and a round of review, as text."""

from collections.abc import Mapping, Sequence
from itertools import repeat
from typing import TYPE_CHECKING

import msgspec

from pipeline.cli.render.text import Lines, aligned, table
from pipeline.errors import printable
from pipeline.quality.agreement import Agreement
from pipeline.quality.classes import ClassScores
from pipeline.quality.comparison import Comparison
from pipeline.quality.metrics import Evaluation
from pipeline.quality.mistakes import Confused
from pipeline.quality.tuning import Threshold
from pipeline.questions.tags import NO_TAGS
from pipeline.units import percent

if TYPE_CHECKING:  # it imports openpyxl
    from pipeline.quality.review import Review

_MAPPED_SHOWN = 20
_TEXT_CHARS = 80
_MATRIX_LABELS = 10
_SHOWN = 5
_FIGURES = {
    "micro_f1": "micro-F1",
    "macro_f1": "macro-F1",
    "auc": "AUC",
    "mean_absolute_error": "mean absolute error",
    "spearman": "Spearman",
    "weighted_kappa": "weighted kappa",
}


def describe_evaluation(results: Mapping[str, object]) -> str:
    parts = []
    for name, each in msgspec.convert(results, dict[str, Evaluation]).items():
        parts.append(f"{printable(name)} ({each.type})\n{aligned(_lines(each))}")
        if each.classes:
            parts.append(_by_label(each))
        if each.cut and each.cut.classes:
            parts.append(f"The rows that the cut keeps:\n{_scores_table(each.cut.classes)}")
        if each.unflagged:
            parts.append(f"The rows that `review_below` does not flag:\n{_scores_table(each.unflagged)}")
        if each.mistakes:
            parts.append(f"Wrong rows, the least believed gold first:\n{_mistakes_table(each)}")
        if each.against and each.against.moved:
            parts.append(f"Rows that moved:\n{_moved_table(each.against)}")
    return "\n\n".join(parts)


def _lines(each: Evaluation) -> Lines:
    if each.gold:
        yield from _gold_lines(each)
    yield from (("Note", note) for note in each.notes)
    if each.accuracy is not None:
        accuracy, low, high, baseline = (
            percent(share or 0) for share in (each.accuracy, each.accuracy_low, each.accuracy_high, each.baseline)
        )
        exactly, commonest = ("", "label") if each.confusion else (" with every tag right", "list")
        interval = f"95% interval {low} to {high}"
        yield "Accuracy", f"{accuracy}{exactly} ({interval}); the commonest {commonest} alone gets {baseline}"
        figures = {words: getattr(each, field) for field, words in _FIGURES.items()}
        yield "Scores", ", ".join(f"{words} {value:.3f}" for words, value in figures.items() if value is not None)
    if each.brier is not None and each.calibration_error is not None:
        yield "Calibration", f"Brier score {each.brier:.3f}, expected error {each.calibration_error:.3f}"
    if pairs := each.worst_pairs[:_SHOWN]:
        yield "Confused", ", ".join(f"{_confusion(pair)} ({pair.rows:,})" for pair in pairs)
    if each.confusion:  # a tag's is in its line of the table
        yield from (("Threshold", _advice(threshold)) for threshold in each.thresholds.values())
    if each.reviewers:
        yield "Reviewers", _agreement(each.reviewers)
    if each.cut:
        yield "Cut", each.cut.message
    if each.against:
        yield from _comparison_lines(each.against)


def _gold_lines(each: Evaluation) -> Lines:
    left_out = f"{each.blank:,} blank, {each.unanswered:,} unanswered"
    if each.skipped:
        left_out += f", {each.skipped:,} skipped"
    if each.disputed:
        left_out += f", {each.disputed:,} disputed"
    if each.examples:
        left_out += f", {each.examples:,} that were examples"
    yield "Gold", f"{each.rows:,} rows from {each.gold}; left out {left_out}"
    if each.mapping:
        pairs = [f"{_short(cell) or 'blank'} = {_short(label)}" for cell, label in each.mapping.items()]
        more = f", and {len(pairs) - _MAPPED_SHOWN:,} more in --json" if pairs[_MAPPED_SHOWN:] else ""
        yield "Read as", ", ".join(pairs[:_MAPPED_SHOWN]) + more


def _confusion(pair: Confused) -> str:
    if pair.answer == NO_TAGS:
        return f"{_short(pair.gold)} missed"
    if pair.gold == NO_TAGS:
        return f"{_short(pair.answer)} wrongly given"
    return f"{_short(pair.gold)} taken for {_short(pair.answer)}"


def _advice(threshold: Threshold) -> str:
    if threshold.suggested == threshold.current:
        return f"keep {threshold.current:g}: no other beats its F1 of {threshold.f1:.2f} on rows it was not chosen on"
    return (
        f"`threshold: {threshold.suggested:g}` lifts F1 from {threshold.current_f1:.2f} to {threshold.f1:.2f}, "
        "measured on rows it was not chosen on"
    )


def _agreement(found: Agreement) -> str:
    whose = "Cohen's" if found.reviewers == 2 else "Fleiss's"
    kappa = "" if found.kappa is None else f", {whose} kappa {found.kappa:.2f}"
    return (
        f"{found.reviewers} agree on {percent(found.agreement)} of {found.rows:,} shared rows{kappa}; "
        f"{found.disputed:,} disputed"
    )


def _comparison_lines(against: Comparison) -> Lines:
    if against.only_this_answered or against.only_other_answered:
        yield (
            "Answered",
            f"{against.only_this_answered:,} rows only here, {against.only_other_answered:,} only in the other",
        )
    if against.agreement is None:
        yield "Agreement", "no row has an answer in both"
        return
    yield "Agreement", f"{percent(against.agreement)} of {against.rows:,} rows; {against.moved_rows:,} moved"
    if against.moves:
        yield "Moved", ", ".join(f"{_short(m.other)} to {_short(m.this)} ({m.rows:,})" for m in against.moves[:_SHOWN])
    if paired := against.paired:
        points = (
            f"{paired.difference * 100:+.1f} points (95% interval {paired.low * 100:+.1f} to {paired.high * 100:+.1f})"
        )
        yield "Difference", f"{points} from the other's {percent(paired.other_accuracy)}; p = {paired.p_value:.2g}"


def _by_label(each: Evaluation) -> str:
    """With few labels, the confusion matrix follows: a column for each answer. Tags get their thresholds."""
    if not each.confusion:
        suggested = {tag: [f"{own.suggested:g}", f"{own.f1:.2f}"] for tag, own in each.thresholds.items()}
        cells = [suggested.get(tag, ["-", "-"]) for tag in each.labels]
        return _scores_table(each.classes, ["best threshold", "its held-out F1"], cells)
    if len(each.labels) > _MATRIX_LABELS:
        return _scores_table(each.classes)
    cells = [[f"{count:,}" for count in counts] for counts in each.confusion]
    return _scores_table(each.classes, [f"as {printable(label, 12)}" for label in each.labels], cells)


def _scores_table(
    classes: Mapping[str, ClassScores], more_headings: Sequence[str] = (), more_cells: Sequence[Sequence[str]] = ()
) -> str:
    rows = [
        [_short(label), f"{own.rows:,}", *map(_share, (own.precision, own.recall, own.f1)), *more]
        for (label, own), more in zip(classes.items(), more_cells or repeat(()), strict=False)
    ]
    return table(["gold", "rows", "precision", "recall", "F1", *more_headings], rows, 1)


def _mistakes_table(each: Evaluation) -> str:
    rows = [
        [str(wrong.row), _short(wrong.gold), _share(wrong.gold_probability), _short(wrong.answer), wrong.text]
        for wrong in each.mistakes
    ]
    return _with_texts(["row", "gold", "p(gold)", "answer", "state"], rows)


def _moved_table(against: Comparison) -> str:
    moved = zip(against.moved[: 4 * _SHOWN], against.moved_texts, strict=False)
    rows = [[str(each.row), _short(each.other), _short(each.this), text] for each, text in moved]
    more = f"\nand {against.moved_rows - len(rows):,} more" if against.moved_rows > len(rows) else ""
    return _with_texts(["row", "other", "this", "state"], rows) + more


def _with_texts(header: list[str], rows: list[list[str]]) -> str:
    """A table whose last column is the rows' text."""
    cut = [[*row[:-1], printable(row[-1], _TEXT_CHARS)] for row in rows]
    return "\n".join(line.rstrip() for line in table(header, cut, len(header)).split("\n"))


def describe_review(review: Review) -> str:
    lines = [f"{printable(name)}: reviewers, {_agreement(found)}." for name, found in review.reviewers.items()]
    counts = [f"{review.disputed:,} disputed"] if review.disputed else []
    counts.append(
        f"{review.disagreements:,} rows that differ from gold"
        if review.disagreements
        else f"{review.unsure:,} unsure rows"
    )
    counts.append(f"{review.random:,} random")
    if review.carried:
        counts.append(f"and {review.carried:,} from earlier rounds")
    shared = f" Everyone gets {review.overlap:,} of them." if review.overlap else ""
    lines.append(f"Wrote {', '.join(review.outputs)}: {', '.join(counts)}.{shared}")
    if not review.rows:
        lines.append("No answered row is left to review.")
    elif review.is_in_use:
        lines.append("Fill in the yellow cells, then run the job again.")
    elif review.is_team:
        lines.append("Fill in the yellow cells, then add each sheet to the job's `corrections` and run the job again.")
    else:
        lines.append("Fill in the yellow cells, then set the job's `corrections` to it and run the job again.")
    return "\n".join(lines)


def _share(share: float | None) -> str:
    return "-" if share is None else f"{share:.2f}"


def _short(label: str) -> str:
    return printable(label, 40)
