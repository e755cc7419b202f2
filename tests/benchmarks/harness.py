"""Runs contenders as whole processes against a simulator process, checks their outputs and prints the figures."""

import copy
import os
import pty
import select
import subprocess
import sys
import tempfile
import termios
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import httpx
import pyarrow.parquet as pq

from . import workload
from .contenders import HERE, OUTPUT, ROOT, Jevpipe, Ours

POLL_S = 0.25
COLUMNS = {
    "seconds": ("s", "{:,.2f}"),
    "rows_per_s": ("rows/s", "{:,.0f}"),
    "tokens_per_row": ("tokens/row", "{:,.0f}"),
    "calls": ("calls", "{:,.0f}"),
    "refused_share": ("refused", "{:.1%}"),
    "limit_share": ("of limit", "{:.1%}"),
    "peak_mb": ("peak MB", "{:,.0f}"),
    "cpu_share": ("CPU", "{:.0%}"),
    "cpu_us_per_row": ("CPU µs/row", "{:,.1f}"),
    "simulator_share": ("sim CPU", "{:.0%}"),
}


@dataclass
class Figures:
    """Of one run, or the medians of several. CPU shares are of one core."""

    seconds: float
    rows_per_s: float
    tokens_per_row: float
    calls: float
    refused_share: float
    # What was served, over what the tighter limit allows from the first call to the last. The service also allows
    # an opening burst of one second's worth, so this can pass 100%.
    limit_share: float
    peak_mb: float
    cpu_share: float
    cpu_us_per_row: float
    simulator_share: float
    wrong_rows: float


class RunFailed(Exception):
    pass


class Service:
    """The simulator, in a process of its own."""

    def __init__(self, url, client):
        self.url, self._client = url, client

    def control(self, **settings):
        """Changes the settings, and returns the bill and the counters."""
        return self._client.post(self.url.replace("/v1/systemone", "/control"), json=settings).json()


@contextmanager
def serve():
    command = [sys.executable, "-m", "tests.simulator"]
    with (
        subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process,
        httpx.Client(trust_env=False) as client,
    ):
        yield Service(process.stdout.readline().strip(), client)


def time_process(command, folder, poll=lambda: None, exit_code=0):
    """Returns seconds, CPU seconds and peak megabytes. Standard error is a terminal, so progress bars are drawn."""
    # Nothing is inherited, so no real key, proxy or user setting can reach a contender.
    environment = {"HOME": str(folder), "TERM": "xterm", "TYPESAFE_API_KEY": "test-key"}
    environment |= {"OTEL_SDK_DISABLED": "true", "DO_NOT_TRACK": "1"}
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 120))
    shown = b""
    command = [sys.executable, "-S", HERE / "stopwatch.py", *command]
    with subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=terminal) as process:
        while (ready := select.select([screen, process.stdout], [], [], POLL_S)[0]) != [process.stdout]:
            if screen in ready:
                shown = (shown + os.read(screen, 65536))[-3000:]
            poll()
        report = process.stdout.read().split()
    os.close(screen)
    os.close(terminal)
    if not report or int(report[0]) != exit_code:
        raise RunFailed(shown.decode(errors="replace"))
    return map(float, report[1:])


class Bench:
    def __init__(self, service, scratch, *, repeats, scale, peers):
        self.service, self.scratch, self.repeats, self.scale, self.peers = service, scratch, repeats, scale, peers
        self.settings = {}

    def on(self, service):
        """The same bench on another simulator."""
        bench = copy.copy(self)
        bench.service = service
        return bench

    def scaled(self, rows):
        return max(int(rows * self.scale), 10)

    def folder(self):
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def write_input(self, rows, text=workload.message, first=0):
        return workload.write_input(self.folder() / "rows.parquet", range(first, first + rows), text)

    def begin(self, title, **settings):
        """Starts a table, with the simulator at these settings."""
        neutral = {"requests_per_second": None, "tokens_per_second": None, "slow_share": 0, "packed_disagreement": 0}
        self.settings = neutral | {"latency_s": 0.02, "mode": "exact"} | settings
        print(f"\n{title}\n{'':34}" + "".join(f"{heading:>11}" for heading, _ in COLUMNS.values()), flush=True)

    def entrants(self, contenders):
        return [contender for contender in contenders if self.peers or isinstance(contender, Ours)]

    def run(self, contender, source, folder=None, *, questions=workload.QUESTIONS, wrong_rows=0, **process):
        """One run. A folder that is used again keeps the contender's store. `wrong_rows=None` accepts any number."""
        folder = folder or self.folder()
        (folder / OUTPUT).unlink(missing_ok=True)
        command = contender.command(folder, source, self.service.url, questions)
        before = self.service.control(reset=True, **self.settings)
        seconds, cpu_s, peak_mb = time_process(command, folder, **process)
        after = self.service.control()
        if isinstance(contender, Jevpipe):
            contender.write_output(folder)
        rows, wrong = pq.read_metadata(source).num_rows, workload.count_wrong(source, folder / OUTPUT, questions)
        if wrong_rows not in (None, wrong):
            raise RunFailed(f"{contender.name} has wrong answers on {wrong:,} of {rows:,} rows, not {wrong_rows}")
        return Figures(
            seconds=seconds,
            rows_per_s=rows / seconds,
            tokens_per_row=after["input_tokens"] / rows,
            calls=after["calls"],
            refused_share=after["refused"] / max(after["calls"], 1),
            limit_share=self._limit_share(after),
            peak_mb=peak_mb,
            cpu_share=cpu_s / seconds,
            cpu_us_per_row=cpu_s / rows * 1e6,
            simulator_share=(after["cpu_s"] - before["cpu_s"]) / seconds,
            wrong_rows=wrong,
        )

    def _limit_share(self, counters):
        served = {"requests_per_second": counters["requests"], "tokens_per_second": counters["input_tokens"]}
        least_s = [amount / self.settings[limit] for limit, amount in served.items() if self.settings[limit]]
        return max(least_s) / (counters["last_call_time"] - counters["first_call_time"]) if least_s else 0

    def compare(self, source, *contenders, **options):
        """Alternates the contenders. Returns each one's medians, or None for a peer that was left out or gave up."""
        runs = {contender.name: [] for contender in contenders}
        for _ in range(self.repeats):
            for contender in self.entrants(contenders):
                try:
                    runs[contender.name].append(self.run(contender, source, **options))
                except RunFailed as failure:
                    if isinstance(contender, Ours):
                        raise
                    print(f"  {contender.name} failed: {str(failure).strip().splitlines()[-1]}", flush=True)
        return [show(name, figures) for name, figures in runs.items()]


def show(name, runs):
    """Prints and returns the medians."""
    if not runs:
        return None
    medians = Figures(*map(median, zip(*(vars(run).values() for run in runs), strict=True)))
    cells = (form.format(value) if (value := getattr(medians, key)) else "-" for key, (_, form) in COLUMNS.items())
    print(f"  {name:32}" + "".join(f"{cell:>11}" for cell in cells), flush=True)
    return medians


def target(name, value, form, *, least=None, most=None):
    met = value >= least if most is None else value <= most
    goal = f"at least {form.format(least)}" if most is None else f"at most {form.format(most)}"
    print(f"  {'met   ' if met else 'MISSED'} {name}: {form.format(value)} ({goal})", flush=True)


def speedup(name, ours, other, least):
    if other:
        target(name, ours.rows_per_s / other.rows_per_s, "{:.2f}x", least=least)
