"""Time and peak memory of every command and Python function, by size and by shape of input."""

import json
import re
import shutil
import sys
from dataclasses import dataclass
from statistics import median

from . import workload
from .cluster import local_command
from .contenders import COMMAND, OUTPUT
from .harness import RunFailed, time_process
from .surface_inputs import SHAPES, Shape, convert

MOST_SLOWDOWN = 1.1  # of the time a row, from one size to the next
MOST_GROWTH_MB = 100  # buffers are still filling at the smaller sizes
_LABEL = "job = json.load(open('job.yaml')); path = job.pop('input'); del job['output'], job['gold']; "


class Folder:
    """One shape at one size, with its job. Each method returns the command to time."""

    def __init__(self, bench, shape, rows):
        self.path = bench.folder()
        self.source = shape.write(self.path, rows)
        self.job = {
            "name": "surface",
            "input": self.source.name,
            "state": "text",
            "questions": workload.QUESTIONS,
            "gold": {"urgent": "is_urgent", "team": "true_team"},
            "provider": {"name": "typesafe", "url": bench.service.url},
            "output": OUTPUT,
            "store": "store",
        } | shape.job
        (self.path / "job.yaml").write_text(json.dumps(self.job))

    def fresh(self, name, *arguments):
        """A command whose file or store must not be there from an earlier repeat."""
        shutil.rmtree(self.path / name, ignore_errors=True)
        (self.path / name).unlink(missing_ok=True)
        return [COMMAND, *arguments]

    def rerun_as(self, ending):
        return [COMMAND, "run", "job.yaml", "--input", convert(self.source, ending), "--output", f"labeled.{ending}"]

    def prune(self):
        shutil.copytree(self.path / "store", self.path / "copy", dirs_exist_ok=True)
        return [COMMAND, "store", "prune", "--older-than", "0", "--store", "copy"]


def _command(*arguments):
    return lambda _: [COMMAND, *arguments]


def _python(code):
    return lambda _: [sys.executable, "-c", f"import asyncio, json, pipeline; {code}"]


FIRST_RUN = "run, first"
EVERY_SHAPE = {
    FIRST_RUN: lambda folder: folder.fresh("store", "run", "job.yaml"),
    "init": lambda folder: folder.fresh("new.yaml", "init", folder.source, "--output", "new.yaml"),
    "plan": _command("plan", "job.yaml"),
    "rerun": _command("run", "job.yaml"),
    "report": _command("report", "job.yaml"),
    "evaluate": _command("evaluate", "job.yaml"),
    "review": lambda folder: folder.fresh("review.xlsx", "review", "job.yaml", "--output", "review.xlsx"),
}
IN_MEMORY = {
    "label(pandas)": _python(_LABEL + "import pandas; pipeline.label(pandas.read_parquet(path), **job)"),
    "alabel(Arrow)": _python(
        _LABEL + "import pyarrow.parquet as pq; asyncio.run(pipeline.alabel(pq.read_table(path), **job))"
    ),
}
PLAIN_ONLY = {
    **{
        f"rerun, {ending} to {ending}": lambda folder, ending=ending: folder.rerun_as(ending)
        for ending in ("csv", "tsv", "jsonl", "csv.gz", "jsonl.zst")
    },
    "rerun, to a folder": _command("run", "job.yaml", "--output", "parts/"),
    "run --sample": _command("run", "job.yaml", "--sample", "100"),
    "costs": _command("costs", "--store", "store"),
    "store info": _command("store", "info", "--store", "store"),
    "store prune": Folder.prune,
    "run()": _python("pipeline.run('job.yaml')"),
    "plan()": _python("pipeline.plan('job.yaml')"),
    "costs()": _python("pipeline.costs(store='store')"),
    "evaluate()": _python("pipeline.evaluate('job.yaml')"),
    **IN_MEMORY,
}
LOCAL = Shape((10, 100), job={"provider": "local"})
CASES = {name: (shape, EVERY_SHAPE | (PLAIN_ONLY if name == "plain" else {})) for name, shape in SHAPES.items()}
CASES["local-model"] = LOCAL, {FIRST_RUN: lambda folder: local_command(EVERY_SHAPE[FIRST_RUN](folder))}


@dataclass
class Timing:
    rows: int
    seconds: float
    peak_mb: float


def _time(bench, folder, case, command):
    """The median seconds and peak megabytes."""
    runs = []
    for _ in range(bench.repeats):
        bench.service.control(reset=True, latency_s=0.02)
        try:
            runs.append(list(time_process(command(folder), folder.path)))
        except RunFailed as failure:
            raise RunFailed(f"{case}: {failure}") from None
        if case != FIRST_RUN and (calls := bench.service.control()["calls"]):
            raise RunFailed(f"{case} made {calls:,} calls, though every answer is stored")
    seconds, _, peak_mb = map(median, zip(*runs, strict=True))
    return seconds, peak_mb


def _measure(bench, shape, cases):
    """Each case's timing at each size. The first run fills the store, and the rest work from it."""
    timings = {case: [] for case in cases}
    for rows in map(bench.scaled, shape.sizes):
        folder = Folder(bench, shape, rows)
        for case, command in cases.items():
            timings[case].append(Timing(rows, *_time(bench, folder, case, command)))
        is_checkable = shape is not LOCAL and folder.source.is_file()
        if is_checkable and workload.count_wrong(folder.source, folder.path / OUTPUT, folder.job["questions"]):
            raise RunFailed(f"the output of {rows:,} rows has wrong answers")
        shutil.rmtree(folder.path)
    return timings


def _flags(case, smaller, larger):
    times, growth_mb = larger.seconds / smaller.seconds, larger.peak_mb - smaller.peak_mb
    if times > MOST_SLOWDOWN * larger.rows / smaller.rows:
        yield f"{times:.1f}x the time"
    if growth_mb > MOST_GROWTH_MB and case not in IN_MEMORY:
        yield f"{growth_mb:.0f} MB more"


def surface(bench, only=""):
    """every command and function, by size and by shape of input (8 min)"""
    largest, flagged = {}, []
    for name, (shape, cases) in CASES.items():
        chosen = {case: command for case, command in cases.items() if re.search(only, f"{name}: {case}")}
        if not chosen:
            continue
        sizes = "".join(f"{f'{bench.scaled(rows):,} rows':>22}" for rows in shape.sizes)
        print(f"\n{f'Surface, {name}':34}{sizes}", flush=True)
        for case, timings in _measure(bench, shape, {FIRST_RUN: cases[FIRST_RUN]} | chosen).items():
            print(f"  {case:32}" + "".join(f"{each.seconds:>11.2f} s{each.peak_mb:>6,.0f} MB" for each in timings))
            largest[f"{name}: {case}"] = timings[-1]
            flagged += [f"{name}: {case}: {flag}" for flag in _flags(case, *timings[-2:])]
    if not largest:
        raise RunFailed(f"no case matches {only!r}")
    print("\nSlowest, at their largest size")
    for case, timing in sorted(largest.items(), key=lambda each: -each[1].seconds)[:10]:
        print(f"  {case:42}{timing.seconds:>7.1f} s{timing.rows / timing.seconds:>10,.0f} rows/s")
    goal = f"ten times the rows take at most {10 * MOST_SLOWDOWN:g}x the time and {MOST_GROWTH_MB} MB more"
    print(f"  {'MISSED' if flagged else 'met   '} {goal}", *flagged, sep="\n         ", flush=True)
