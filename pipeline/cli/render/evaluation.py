"""An evaluation as text."""

from collections.abc import Iterator, Mapping

import msgspec

from pipeline.cli.render.text import Lines, aligned, table
from pipeline.errors import printable
from pipeline.quality.comparison import Comparison
from pipeline.quality.metrics import Evaluation
from pipeline.units import percent

_MATRIX_LABELS = 10
_SHOWN = 5
_FIGURES = {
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
    return "\n\n".join(parts)


def _lines(each: Evaluation) -> Lines:
    if each.gold:
        yield (
            "Gold",
            f"{each.rows:,} rows from {each.gold}; left out {each.blank:,} blank, {each.unanswered:,} unanswered",
        )
    if each.accuracy is not None:
        accuracy, low, high, baseline = (
            percent(share or 0) for share in (each.accuracy, each.accuracy_low, each.accuracy_high, each.baseline)
        )
        yield "Accuracy", f"{accuracy} (95% interval {low} to {high}); the commonest label alone gets {baseline}"
        figures = {words: getattr(each, field) for field, words in _FIGURES.items()}
        yield "Scores", ", ".join(f"{words} {value:.3f}" for words, value in figures.items() if value is not None)
    if each.brier is not None and each.calibration_error is not None:
        yield "Calibration", f"Brier score {each.brier:.3f}, expected error {each.calibration_error:.3f}"
    if pairs := each.worst_pairs[:_SHOWN]:
        yield "Confused", ", ".join(f"{_short(p.gold)} taken for {_short(p.answer)} {p.rows:,}" for p in pairs)
    if each.cut:
        yield "Cut", each.cut.message
    if each.against:
        yield from _comparison_lines(each.against)


def _comparison_lines(against: Comparison) -> Lines:
    if against.agreement is None:
        yield "Agreement", "no row has an answer in both"
        return
    yield "Agreement", f"{percent(against.agreement)} of {against.rows:,} rows; {against.moved_rows:,} moved"
    if against.moves:
        yield "Moved", ", ".join(f"{_short(m.other)} to {_short(m.this)} {m.rows:,}" for m in against.moves[:_SHOWN])
    if shown := against.moved[: 4 * _SHOWN]:
        yield "Moved rows", ", ".join(str(each.row) for each in shown) + ", …" * (against.moved_rows > len(shown))
    if paired := against.paired:
        points = (
            f"{paired.difference * 100:+.1f} points (95% interval {paired.low * 100:+.1f} to {paired.high * 100:+.1f})"
        )
        yield "Difference", f"{points} from the other's {percent(paired.other_accuracy)}; p = {paired.p_value:.2g}"


def _by_label(each: Evaluation) -> str:
    """With few labels, the confusion matrix follows: a column for each answer."""
    answers = each.labels if len(each.labels) <= _MATRIX_LABELS else []
    header = ["gold", "rows", "precision", "recall", "F1", *(f"as {printable(label, 12)}" for label in answers)]

    def rows() -> Iterator[list[str]]:
        for label, counts in zip(each.labels, each.confusion, strict=True):
            own = each.classes[label]
            scores = ("-" if score is None else f"{score:.2f}" for score in (own.precision, own.recall, own.f1))
            yield [_short(label), f"{own.rows:,}", *scores, *(f"{count:,}" for count in counts[: len(answers)])]

    return table(header, rows(), 1)


def _short(label: str) -> str:
    return printable(label, 40)
