"""Charts of numbers, as SVG to put inside a page. Each is narrow enough to read on a phone.

Whatever shows a user's names is HTML instead, so that the browser wraps them and gives them their direction.
"""

import re
from collections.abc import Callable, Sequence
from functools import wraps
from io import StringIO
from typing import Any

import numpy as np
from markupsafe import Markup
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import NDArray

from pipeline.units import compact

# matplotlib knows no CSS, so it draws in stand-ins that become the page's colours, which follow the reader's theme.
_TEXT, _RULE, _MAIN, _WARN = "#000001", "#000002", "#000003", "#000004"
_PAGE_COLOURS = {_TEXT: "currentColor", _RULE: "var(--grid)", _MAIN: "var(--main)", _WARN: "var(--warn)"}

_WIDTH = 400
_DASHED = (0, (4, 3))
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "jev",
    "text.parse_math": False,
    "font.size": 13,
    "text.color": _TEXT,
    "axes.labelcolor": _TEXT,
    "axes.edgecolor": _RULE,
    "axes.axisbelow": True,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "grid.color": _RULE,
    **{f"axes.spines.{side}": False for side in ("left", "right", "top")},
    **{f"{axis}tick.labelcolor": _TEXT for axis in "xy"},
    **{f"{axis}tick.major.size": 0 for axis in "xy"},
    **{f"{axis}tick.major.pad": 6 for axis in "xy"},
}


def _chart[**Arguments](draw: Callable[Arguments, Axes]) -> Callable[Arguments, Markup]:
    @wraps(draw)
    def as_svg(*arguments: Arguments.args, **options: Arguments.kwargs) -> Markup:
        stream, no_metadata = StringIO(), dict.fromkeys(("Creator", "Date", "Format", "Type"))
        with style.context(["default", _STYLE]):
            figure = draw(*arguments, **options).figure
            assert isinstance(figure, Figure)
            figure.savefig(stream, format="svg", transparent=True, metadata=no_metadata)
        svg = stream.getvalue()
        # Inside a page the prolog and namespaces mean nothing, and every chart would repeat the same ids.
        svg = re.sub(r"\A.*?<svg[^>]*( viewBox=\"[^\"]*\")[^>]*>", r'<svg class="chart"\1>', svg, flags=re.DOTALL)
        svg = re.sub(r'<g id="[^"]*"', "<g", svg)
        for stand_in, colour in _PAGE_COLOURS.items():
            svg = svg.replace(stand_in, colour)
        return Markup(svg)  # matplotlib has escaped the text

    return as_svg


def _axes(height: float, *, left: float = 52, right: float = 22, top: float = 10, bottom: float = 26) -> Axes:
    """Sizes are in points. Margins are fixed, since fitting them would draw each chart twice."""
    box = (left / _WIDTH, bottom / height, 1 - (left + right) / _WIDTH, 1 - (top + bottom) / height)
    return Figure((_WIDTH / 72, height / 72)).add_axes(box)


def _limit(line: Callable[..., Any], value: float | None) -> None:
    if value is not None:
        line(value, color=_WARN, linestyle=_DASHED, linewidth=1.4, clip_on=False)


@_chart
def histogram(counts: NDArray[np.int64], cut: float | None) -> Axes:
    """Counts in equal bins from 0 to 1, with a line at `cut`."""
    axes, width = _axes(140), 1 / len(counts)
    axes.bar((np.arange(len(counts)) + 0.5) * width, counts, width * 0.86, color=_MAIN)
    axes.set_xlim(0, 1)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set(major_locator=MaxNLocator(3, integer=True), major_formatter=lambda count, _: compact(count))
    _limit(axes.axvline, cut)
    return axes


@_chart
def periods(values: dict[str, float], *, in_dollars: bool, cap: float | None, unknown: set[str]) -> Axes:
    """A column for each period, with a line at `cap`. An `unknown` period goes on as a dotted line of no set height."""
    names = list(values)
    top = 1.15 * max(*values.values(), cap or 0) or 1
    locator = MaxNLocator(5, steps=[1, 2, 5, 10], integer=not in_dollars)
    ticks = [tick for tick in locator.tick_values(0, top) if tick <= top]
    labels = _dollar_labels(ticks) if in_dollars else list(map(compact, ticks))
    axes = _axes(190, left=14 + 7.5 * max(map(len, labels)), right=32)
    axes.bar(range(len(names)), list(values.values()), 0.78, color=_MAIN)
    for place, (name, value) in enumerate(values.items()):
        if name in unknown:
            axes.plot([place, place], [value, top], color=_WARN, linestyle="dotted", linewidth=2)
    axes.set(xlim=(-0.6, len(names) - 0.4), ylim=(0, top))
    axes.set_yticks(ticks, labels)
    marked = range(len(names) - 1, -1, -((len(names) + 3) // 4))
    axes.set_xticks(marked, [names[place] for place in marked])
    _limit(axes.axhline, cap)
    return axes


def _dollar_labels(ticks: Sequence[float]) -> list[str]:
    is_in_cents = 0.01 <= ticks[1] < 1
    return [f"${tick:.2f}" if tick and is_in_cents else f"${compact(tick)}" for tick in ticks]


@_chart
def curve(points: Sequence[Any], along: str, x_title: str, *, diagonal: bool = False) -> Axes:
    """The points' `accuracy` against their field `along`. `diagonal` adds the line on which the two are equal."""
    x, y = [getattr(point, along) for point in points], [point.accuracy for point in points]
    axes = _axes(230, bottom=48)
    if diagonal:
        axes.plot([0, 1], [0, 1], color=_TEXT, linestyle=_DASHED, linewidth=1)
    axes.plot(x, y, color=_MAIN, linewidth=2, marker="o" if diagonal or len(x) == 1 else "", clip_on=False)
    axes.set(xlim=(0, 1), ylim=(0 if diagonal else max(0, min(y) - 0.05), 1), xlabel=x_title)
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1, decimals=0))
    return axes
