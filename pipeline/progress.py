"""A run's progress as a tqdm bar."""

import sys
import warnings
from typing import Any

from pipeline.engine.summary import Progress
from pipeline.errors import printable
from pipeline.units import dollars

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "IProgress not found")
    from tqdm.auto import tqdm

COUNTS = "{n:,}/{total:,} rows, {rate_noinv_fmt}, {remaining} left{postfix}"


class ProgressBar:
    """A widget in a notebook that has ipywidgets, and a line of text anywhere else. `options` are tqdm's."""

    def __init__(self, total: int = 1, **options: Any) -> None:
        bar_format = "{l_bar}{bar}| " + COUNTS
        self._bar = tqdm(
            total=total, unit=" rows", bar_format=bar_format, miniters=0, smoothing=0.1, dynamic_ncols=True, **options
        )

    @property
    def is_shown(self) -> bool:
        return not self._bar.disable

    def show(self, progress: Progress) -> None:
        if self.is_shown:
            self._bar.total = expected_rows(progress)
            self._bar.set_postfix_str(spend_and_trouble(progress), refresh=False)
            self._bar.update(progress.rows_done - self._bar.n)

    def close(self) -> None:
        self._bar.close()


def table_progress(rows: int, *, is_wanted: bool) -> ProgressBar:
    """The bar of `label`. A widget takes its length when it is made, so the rows are given here."""
    if not (is_wanted and rows) or sys.stderr is None:
        return ProgressBar(disable=True)
    if "ipykernel" in sys.modules or sys.stderr.isatty():
        return ProgressBar(rows)
    # In a log, it waits until the work proves slow, and is drawn less often.
    return ProgressBar(rows, delay=1, mininterval=1)


def expected_rows(progress: Progress) -> int:
    return max(progress.rows_expected or 0, progress.rows_done, 1)


def spend_and_trouble(progress: Progress) -> str:
    spend = dollars(progress.summary.cost_usd)
    return f"{spend}, waiting on {printable(progress.trouble, 80)}" if progress.trouble else spend
