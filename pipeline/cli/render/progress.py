"""A bar on a terminal, and a plain line now and then anywhere else."""

import sys
from threading import RLock
from time import monotonic

from tqdm import tqdm

from pipeline.cli.streams import say
from pipeline.engine.summary import Progress, Summary
from pipeline.progress import COUNTS, ProgressBar, expected_rows, spend_and_trouble

LINE_EVERY_S = 30.0


class ProgressDisplay:
    def __init__(self) -> None:
        # tqdm's own lock starts a process, which warns of a leak when the run is killed.
        tqdm.set_lock(RLock())
        self.summary: Summary | None = None
        self._started = self._printed = monotonic()
        self._bar = ProgressBar(leave=False, disable=None, delay=0.1)

    def show(self, progress: Progress) -> None:
        self.summary = progress.summary
        if self._bar.is_shown:
            self._bar.show(progress)
        elif (now := monotonic()) - self._printed >= LINE_EVERY_S:
            self._printed = now
            counts = progress.rows_done, expected_rows(progress), now - self._started
            line = tqdm.format_meter(*counts, unit=" rows", bar_format=COUNTS, postfix=spend_and_trouble(progress))
            say(line, sys.stderr)

    def close(self) -> None:
        self._bar.close()
