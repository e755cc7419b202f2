"""The local model's accuracy and speed on real text, through the command line.

`python -m tests.benchmarks.accuracy` labels every held-out row. The `accuracy` section takes samples.
"""

import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from pipeline.providers.local.files import DEFAULT_MODEL, EMBEDDING_MODEL, FAST_MODEL, PINNED, ModelFiles

from . import local_tasks
from .contenders import HERE, ROOT, install_peers, unpack_release
from .harness import Bench, RunFailed, target

_MOST_MB = 900
_RELEASED_ROWS = 40


class Run(NamedTuple):
    folder: Path
    rows_per_cpu_s: float
    peak_mb: float

    def command(self, name, *arguments):
        command = [sys.executable, "-m", "pipeline", name, "job.json", *arguments]
        done = subprocess.run(command, cwd=self.folder, env=_environment(ROOT), capture_output=True, text=True)
        if done.returncode:
            raise RunFailed(done.stderr)
        return done.stdout

    def score(self):
        """Accuracy, or micro F1 for tags."""
        scores = json.loads(self.command("evaluate", "--json"))["answer"]
        return scores.get("micro_f1") or scores["accuracy"]


def _environment(code):
    return os.environ | {"PYTHONPATH": str(code)}


def label(bench, task, rows, *, model=DEFAULT_MODEL, examples=False, code=ROOT):
    """The rate is of the whole process, with its start and the fit. Built graphs are kept, and fitted heads are not."""
    folder = bench.folder()
    rows.to_csv(folder / "rows.csv", index=False)
    job = {
        "input": "rows.csv",
        "state": "text",
        "questions": {"answer": task.question},
        "gold": {"answer": "label"},
        "provider": {"name": "local", "model": model},
        "output": "labeled.parquet",
        "store": "store",
    }
    if examples:
        task.examples.to_csv(folder / "examples.csv", index=False)
        job["examples"] = "examples.csv"
    (folder / "job.json").write_text(json.dumps(job))
    for heads in bench.scratch.glob("assets/*/heads-*"):
        heads.unlink()
    environment = _environment(code) | {"HF_ASSETS_CACHE": str(bench.scratch / "assets")}
    command = [sys.executable, "-S", HERE / "stopwatch.py", sys.executable, "-m", "pipeline", "run", "job.json"]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    exit_code, _, cpu_s, peak_mb = map(float, done.stdout.split())
    if exit_code:
        raise RunFailed(done.stderr)
    return Run(folder, len(rows) / cpu_s, peak_mb)


def _measure(bench, name, task, count, least=None, **options):
    """`count` is how many rows the sampled benchmark takes. Targets of accuracy hold only for all of them."""
    rows = task.rows[: bench.scaled(count)]
    run = label(bench, task, rows, **options)
    score = run.score() if "code" not in options else _released_score(run, task)
    print(f"  {task.name + ', ' + name:36}{len(rows):8,}{score:8.3f}{run.rows_per_cpu_s:12,.1f}{run.peak_mb:9,.0f}")
    if least and len(rows) == len(task.rows):
        target("score", score, "{:.3f}", least=least)
    if run.peak_mb > _MOST_MB and "code" not in options:
        target("peak MB", run.peak_mb, "{:,.0f}", most=_MOST_MB)
    sys.stdout.flush()
    return run


def _released_score(run, task):
    labeled = pd.read_parquet(run.folder / "labeled.parquet")
    answers = labeled["answer_level" if task.question["type"] == "score" else "answer"].astype(str)
    return (answers == labeled["label"]).mean()


def _warm_up(bench):
    """Downloads the models and builds their graphs, which only a machine's first run does."""
    ModelFiles(EMBEDDING_MODEL).fetch()
    task = local_tasks.transfers()
    for model in (DEFAULT_MODEL, FAST_MODEL):
        print(f"  first run of {model}: peak {label(bench, task, task.rows[:2], model=model).peak_mb:,.0f} MB")


def _flipped_gold_found(bench, task):
    """Of the first N mistakes, the share whose gold is among the N that were flipped."""
    rows, random = task.rows[: bench.scaled(2000)].reset_index(drop=True), np.random.default_rng(0)
    labels = task.question["criteria"]
    flipped = random.choice(len(rows), len(rows) // 10, replace=False)
    for row in flipped:
        rows.loc[row, "label"] = random.choice([each for each in labels if each != rows.loc[row, "label"]])
    run = label(bench, task, rows.assign(is_flipped=rows.index.isin(flipped).astype(int)), examples=True)
    run.command("evaluate", "--mistakes", "mistakes.csv")
    return pd.read_csv(run.folder / "mistakes.csv")["is_flipped"][: len(flipped)].mean()


def _has_datasets():
    if not local_tasks.DATASETS.is_dir():
        print(f"  Skipped: the datasets are not at {local_tasks.DATASETS}.")
    return local_tasks.DATASETS.is_dir()


def accuracy(bench):
    """the local model's accuracy and speed on samples of four public tasks, against version 0.1 (4 min)"""
    print("\nThe local model. A score is accuracy, or micro F1 for tags; on 200 rows it is within 0.06")
    if not _has_datasets():
        return
    _warm_up(bench)
    print(f"{'':38}{'rows':>8}{'score':>8}{'rows/CPU-s':>12}{'peak MB':>9}")
    measure, released = partial(_measure, bench), unpack_release(bench)
    transfers, poems, banking = local_tasks.transfers(), local_tasks.poems(), local_tasks.banking()
    for task, count in [(transfers, 200), (poems, 200), (local_tasks.intents(), 100)]:
        measure("no examples", task, count, task.least[0])
        measure(f"{len(task.examples)} examples", task, count, task.least[1], examples=True)
    fast = measure("xsmall", poems, len(poems.rows), model=FAST_MODEL)
    untaught = measure("no examples", banking, 1500, banking.least[0])
    taught = measure("10 examples a class", banking, len(banking.rows), banking.least[1], examples=True)
    target("flipped gold among the first mistakes", _flipped_gold_found(bench, banking), "{:.0%}", least=0.7)
    if released:
        old_poems = measure("version 0.1", poems, len(poems.rows), model=FAST_MODEL, code=released)
        sample = banking._replace(rows=banking.rows[:_RELEASED_ROWS])
        old_banking = measure("version 0.1", sample, _RELEASED_ROWS, model=FAST_MODEL, code=released)
        for name, ours, old, least in [
            ("Banking77", untaught, old_banking, 25),
            ("Banking77 with examples", taught, old_banking, 300),
            ("xsmall on the poems", fast, old_poems, 4),
        ]:
            target(f"{name}, against version 0.1", ours.rows_per_cpu_s / old.rows_per_cpu_s, "{:.1f}x", least=least)


def against_transformers(bench):
    """the local model against transformers' zero-shot pipeline, on the same model and pairs (2 min)"""
    print("\nThe poems' three levels on the default model, in rows a CPU-second. Only ours includes its start")
    if not _has_datasets():
        return
    task = local_tasks.poems()
    label(bench, task, task.rows[:2])
    ours = label(bench, task, task.rows[: bench.scaled(len(task.rows))]).rows_per_cpu_s
    print(f"  {'jev-pipeline':36}{ours:8.1f}", flush=True)
    texts = list(task.rows["text"][: bench.scaled(64)])
    job = {"model": DEFAULT_MODEL, "revision": PINNED[DEFAULT_MODEL].revision, "labels": task.question["criteria"]}
    for name, dtype in [("as it loads, in float16", "auto"), ("in float32", "float32")] if bench.peers else []:
        python = install_peers("transformers", HERE / "local_transformers.txt")
        request = json.dumps(job | {"texts": texts, "dtype": dtype})
        done = subprocess.run([python, HERE / "local_transformers.py"], input=request, capture_output=True, text=True)
        if done.returncode:
            raise RunFailed(done.stderr)
        theirs = len(texts) / float(done.stdout)
        print(f"  {'transformers, ' + name:36}{theirs:8.1f}")
        target(f"against transformers {name}", ours / theirs, "{:.1f}x", least=8)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        accuracy(Bench(None, Path(scratch), repeats=1, scale=100, peers=False))
