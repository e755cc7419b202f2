"""Time and peak memory of every command and Python function, by size and by shape of input."""

import re
import shutil
from contextlib import nullcontext
from dataclasses import dataclass
from statistics import median

from tests.store.postgres import PostgresServer, find_programs

from . import workload
from .contenders import OUTPUT
from .harness import RunFailed, time_process
from .surface_cases import CASES, FIRST_RUN, IN_MEMORY, ON_SERVER, Folder
from .surface_inputs import SHAPES

MOST_SLOWDOWN = 1.1  # of the time a row, from one size to the next
MOST_GROWTH_MB = 100  # buffers are still filling at the smaller sizes


@dataclass
class Timing:
    rows: int
    seconds: float
    cpu_s: float
    peak_mb: float

    def __str__(self):
        return f"{self.seconds:>11.2f} s{self.cpu_s:>8.2f} CPU{self.peak_mb:>6,.0f} MB"


def _time(bench, folder, case, command):
    """The median seconds, CPU seconds and peak megabytes."""
    runs = []
    for _ in range(bench.repeats):
        bench.service.control(reset=True, latency_s=0.02)
        try:
            runs.append(list(time_process(command(folder), folder.path)))
        except RunFailed as failure:
            raise RunFailed(f"{case}: {failure}") from None
        if case != FIRST_RUN and (calls := bench.service.control()["calls"]):
            raise RunFailed(f"{case} made {calls:,} calls, though every answer is stored")
    return map(median, zip(*runs, strict=True))


def _check(folder):
    """The questions that are asked of every row, and as they are written."""
    questions = folder.job["questions"].items()
    plain = {name: spec for name, spec in questions if spec["type"] != "tags" and "when" not in spec}
    if wrong := workload.count_wrong(folder.source, folder.path / OUTPUT, plain):
        raise RunFailed(f"the output has wrong answers on {wrong:,} rows")


def _measure(bench, shape, cases, server):
    """Each case's timing at each size. The first run fills the store, and the rest work from it."""
    timings = {case: [] for case in cases}
    for rows in map(bench.scaled, shape.sizes):
        folder = Folder(bench, shape, rows, server)
        for case, command in cases.items():
            timings[case].append(Timing(rows, *_time(bench, folder, case, command)))
        if not shape.is_local and folder.source.is_file():
            _check(folder)
        shutil.rmtree(folder.path)
    return timings


def _flags(case, smaller, larger):
    times, growth_mb = larger.seconds / smaller.seconds, larger.peak_mb - smaller.peak_mb
    if times > MOST_SLOWDOWN * larger.rows / smaller.rows:
        yield f"{times:.1f}x the time"
    if growth_mb > MOST_GROWTH_MB and case not in IN_MEMORY:
        yield f"{growth_mb:.0f} MB more"


def surface(bench, only=""):
    """every command and function, by size and by shape of input (14 min)"""
    largest, flagged = {}, []
    for name, cases in CASES.items():
        shape = SHAPES[name]
        chosen = {case: command for case, command in cases.items() if re.search(only, f"{name}: {case}")}
        if not chosen:
            continue
        if cases is ON_SERVER and find_programs() is None:
            print(f"\nSurface, {name}: left out, because initdb and pg_ctl are not installed")
            continue
        sizes = "".join(f"{f'{bench.scaled(rows):,} rows':>34}" for rows in shape.sizes)
        print(f"\n{f'Surface, {name}':34}{sizes}", flush=True)
        with PostgresServer(fsync=True) if cases is ON_SERVER else nullcontext() as server:
            measured = _measure(bench, shape, {FIRST_RUN: cases[FIRST_RUN]} | chosen, server)
        for case, timings in measured.items():
            print(f"  {case:32}" + "".join(map(str, timings)), flush=True)
            largest[f"{name}: {case}"] = timings[-1]
            flagged += [f"{name}: {case}: {flag}" for flag in _flags(case, *timings[-2:])]
    if not largest:
        raise RunFailed(f"no case matches {only!r}")
    print("\nSlowest, at their largest size")
    for case, timing in sorted(largest.items(), key=lambda each: -each[1].seconds)[:10]:
        print(f"  {case:50}{timing.seconds:>7.1f} s{timing.rows / timing.seconds:>10,.0f} rows/s")
    goal = f"ten times the rows take at most {10 * MOST_SLOWDOWN:g}x the time and {MOST_GROWTH_MB} MB more"
    print(f"  {'MISSED' if flagged else 'met   '} {goal}", *flagged, sep="\n         ", flush=True)
