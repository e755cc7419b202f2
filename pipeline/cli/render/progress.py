"""A bar on a terminal, and a plain line now and then anywhere else."""

import sys
from time import monotonic

from tqdm import tqdm

from pipeline.cli.streams import say
from pipeline.engine.summary import Progress, Summary
from pipeline.errors import printable
from pipeline.units import dollars

LINE_EVERY_S = 30.0
_FORMAT = "{n:,}/{total:,} rows, {rate_noinv_fmt}, {remaining} left{postfix}"


class ProgressDisplay:
    def __init__(self) -> None:
        self.summary: Summary | None = None
        self._started = self._printed = monotonic()
        self._bar = tqdm(
            total=1, unit=" rows", bar_format="{l_bar}{bar}| " + _FORMAT, leave=False, disable=None, delay=0.1,
            miniters=0, smoothing=0.1, dynamic_ncols=True,
        )  # fmt: skip

    def show(self, progress: Progress) -> None:
        self.summary = progress.summary
        done = progress.rows_done
        total = max(progress.rows_expected or 0, done, 1)
        note = dollars(progress.summary.cost_usd)
        if progress.trouble:
            note += f", waiting on {printable(progress.trouble, 80)}"
        if not self._bar.disable:
            self._bar.total = total
            self._bar.set_postfix_str(note, refresh=False)
            self._bar.update(done - self._bar.n)
        elif (now := monotonic()) - self._printed >= LINE_EVERY_S:
            self._printed = now
            line = tqdm.format_meter(done, total, now - self._started, unit=" rows", bar_format=_FORMAT, postfix=note)
            say(line, sys.stderr)

    def close(self) -> None:
        self._bar.close()
