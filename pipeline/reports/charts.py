"""Charts as SVG to put inside a page. Each is narrow enough to read on a phone.

Their words stay text: the browser draws them in its own fonts, whatever the script, and `$` starts no formula.
"""

import re
import warnings
from collections.abc import Callable, Sequence
from functools import wraps
from io import StringIO
from string import ascii_uppercase
from typing import Any, ParamSpec

import numpy as np
from markupsafe import Markup
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import NDArray
from rich.cells import cell_len, set_cell_size

from pipeline.errors import printable

INK, MUTED, RULE, MAIN, PALE, WARN = "#1c2433", "#5d6778", "#e3e7ee", "#3563d8", "#cddafb", "#c2500f"

MATRIX_LABELS = 8

_WIDTH = 400
_BAR_HEIGHT = 26
_LINE_CELLS = 54
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "jev",
    "text.parse_math": False,
    "font.size": 13,
    "text.color": INK,
    "axes.labelcolor": MUTED,
    "axes.edgecolor": RULE,
    "axes.axisbelow": True,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "grid.color": RULE,
    **{f"axes.spines.{side}": False for side in ("left", "right", "top")},
    **{f"{axis}tick.labelcolor": MUTED for axis in "xy"},
    **{f"{axis}tick.major.size": 0 for axis in "xy"},
    **{f"{axis}tick.major.pad": 6 for axis in "xy"},
}

Arguments = ParamSpec("Arguments")


def _chart(draw: Callable[Arguments, Axes]) -> Callable[Arguments, Markup]:
    @wraps(draw)
    def as_svg(*arguments: Arguments.args, **options: Arguments.kwargs) -> Markup:
        with style.context(["default", _STYLE]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
            figure, stream = draw(*arguments, **options).figure, StringIO()
            assert isinstance(figure, Figure)
            figure.savefig(
                stream, format="svg", transparent=True, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
            )
        svg = stream.getvalue()
        # Inside a page the prolog and namespaces mean nothing, and every chart would repeat the same ids.
        svg = re.sub(r"\A.*?<svg[^>]*( viewBox=\"[^\"]*\")[^>]*>", r'<svg class="chart"\1>', svg, flags=re.DOTALL)
        return Markup(re.sub(r'<g id="[^"]*"', "<g", svg))  # matplotlib has escaped the text

    return as_svg


def _axes(height: float, *, left: float = 52, right: float = 18, top: float = 10, bottom: float = 26) -> Axes:
    """Sizes are in points. Margins are fixed, since fitting them would draw each chart twice."""
    box = (left / _WIDTH, bottom / height, 1 - (left + right) / _WIDTH, 1 - (top + bottom) / height)
    return Figure((_WIDTH / 72, height / 72)).add_axes(box)


def short(text: str, cells: int) -> str:
    """Cut by the width it takes: a Chinese character counts twice."""
    text = printable(text)
    return text if cell_len(text) <= cells else set_cell_size(text, cells - 1).rstrip() + "…"


def compact(number: float, _: object = None) -> str:
    for size, letter in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if number >= size:
            return f"{float(f'{number:.3g}') / size:g}{letter}"
    return f"{number:.10f}".rstrip("0").rstrip(".")


def _limit(line: Callable[..., Any], value: float | None) -> None:
    if value is not None:
        line(value, color=WARN, linestyle=(0, (4, 3)), linewidth=1.4, clip_on=False)


@_chart
def bars(rows: Sequence[tuple[str, float, str]], longest: float | None = None) -> Axes:
    """A bar for each (label, value, figure), with the words on it. Charts with the same `longest` share a scale."""
    axes = _axes(_BAR_HEIGHT * len(rows), left=0, right=0, top=0, bottom=0)
    longest = longest or max(value for _, value, _ in rows) or 1
    axes.set(xlim=(0, 1), ylim=(len(rows) - 0.5, -0.5))
    axes.set_axis_off()
    label_cells = _LINE_CELLS - max(len(figure) for _, _, figure in rows)
    axes.barh(range(len(rows)), [0.7 * value / longest for _, value, _ in rows], height=0.84, color=PALE)
    for place, (label, _, figure) in enumerate(rows):
        axes.text(0.018, place, short(label, label_cells), va="center_baseline")
        axes.text(1, place, figure, ha="right", va="center_baseline", color=MUTED)
    return axes


@_chart
def histogram(counts: NDArray[np.int64], cut: float | None) -> Axes:
    """Counts in equal bins from 0 to 1, with a line at `cut`."""
    axes, width = _axes(140), 1 / len(counts)
    axes.bar((np.arange(len(counts)) + 0.5) * width, counts, width * 0.86, color=MAIN)
    axes.set_xlim(0, 1)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set(major_locator=MaxNLocator(3, integer=True), major_formatter=compact)
    _limit(axes.axvline, cut)
    return axes


@_chart
def days(names: Sequence[str], values: Sequence[float], *, in_dollars: bool, cap: float | None = None) -> Axes:
    """A column for each period, with a line at `cap`."""
    top = 1.08 * max(*values, cap or 0) or 1
    ticks = [tick for tick in MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(0, top) if tick <= top]
    labels = [
        f"${tick:.2f}" if in_dollars and 0.01 <= ticks[1] < 1 else "$" * in_dollars + compact(tick) for tick in ticks
    ]
    axes = _axes(190, left=14 + 7.5 * max(map(len, labels)), right=28)
    axes.bar(range(len(names)), values, 0.78, color=MAIN)
    axes.set(xlim=(-0.6, len(names) - 0.4), ylim=(0, top))
    axes.set_yticks(ticks, labels)
    marked = range(len(names) - 1, -1, -((len(names) + 3) // 4))
    axes.set_xticks(marked, [names[place] for place in marked])
    _limit(axes.axhline, cap)
    return axes


@_chart
def curve(points: Sequence[Any], along: str, x_title: str, *, diagonal: bool = False) -> Axes:
    """The points' `accuracy` against their field `along`. `diagonal` adds the line on which the two are equal."""
    x, y = [getattr(point, along) for point in points], [point.accuracy for point in points]
    axes = _axes(230, bottom=48)
    if diagonal:
        axes.plot([0, 1], [0, 1], color=MUTED, linestyle=(0, (4, 3)), linewidth=1)
    axes.plot(x, y, color=MAIN, linewidth=2, marker="o" if diagonal or len(x) == 1 else "", clip_on=False)
    axes.set(xlim=(0, 1), ylim=(0 if diagonal else max(0, min(y) - 0.05), 1), xlabel=x_title)
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1, decimals=0))
    return axes


@_chart
def matrix(labels: Sequence[str], confusion: Sequence[Sequence[int]]) -> Axes:
    """Counts by gold label and answer, shaded by their share of the row. Letters head columns too narrow for names."""
    whole = np.array(confusion)
    chosen = _most_confused(whole)
    size, counts, totals = len(chosen), whole[np.ix_(chosen, chosen)], whole[chosen].sum(axis=1)
    names = heads = [short(labels[label], 20) for label in chosen]
    if (size + 1) * (1 + max(map(cell_len, names))) > _LINE_CELLS:
        heads = list(ascii_uppercase[:size])
        names = [f"{name}  {letter}" for name, letter in zip(names, heads, strict=True)]
    left = min(170, 14 + 7.5 * max(map(cell_len, names)))
    axes = _axes(26 + size * (40 if size < 5 else 26), left=left, right=1, top=24, bottom=2)
    shares = counts / np.maximum(totals, 1)[:, None]
    shades = LinearSegmentedColormap.from_list("", ["#f4f6fa", MAIN])
    axes.pcolor(np.sqrt(shares), cmap=shades, vmin=0, vmax=1, edgecolors="white", linewidth=2)
    for (row, column), count in np.ndenumerate(counts):
        if count:
            words = compact(float(f"{count:.2g}")) if count > 999 and size > 3 else f"{count:,}"
            colour = "white" if shares[row, column] > 0.65 else INK
            axes.text(column + 0.5, row + 0.5, words, ha="center", va="center_baseline", color=colour, size=12)
    axes.set_xticks(np.arange(size) + 0.5, heads)
    axes.set_yticks(np.arange(size) + 0.5, names)
    axes.invert_yaxis()
    axes.xaxis.tick_top()
    axes.grid(visible=False)
    return axes


def _most_confused(confusion: NDArray[np.int64]) -> list[int]:
    """All the labels if they fit, else those of the commonest mistakes, and then the commonest labels."""
    if len(confusion) <= MATRIX_LABELS:
        return list(range(len(confusion)))
    mistakes = confusion - np.diag(confusion.diagonal())
    worst = np.argsort(-mistakes, axis=None, stable=True)[: np.count_nonzero(mistakes)]
    ranked = [*np.column_stack(np.divmod(worst, len(confusion))).flat, *np.argsort(-confusion.sum(axis=1), stable=True)]
    return list(dict.fromkeys(map(int, ranked)))[:MATRIX_LABELS]
