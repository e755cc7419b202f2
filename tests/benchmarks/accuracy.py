"""The local model's accuracy and speed on real text, through the command line: python -m tests.benchmarks.accuracy"""

import argparse
import json
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from .contenders import COMMAND, ROOT
from .harness import Bench, RunFailed

DATASETS = ROOT.resolve().parent / "shared" / "datasets"


def tasks() -> Iterator[tuple[str, pd.DataFrame, dict[str, Any]]]:
    """Each task's name, rows and question. The questions were written once and not tuned on the rows."""
    yield (
        "NLU++ transfers",
        read("nlupp_banking_transfer.csv"),
        {"type": "boolean", "instructions": "Is this about a transfer, payment or deposit?"},
    )
    banking = read("banking77.csv")
    # Every eighth intent in alphabetical order, so that no one picks the easy ones.
    intents = sorted(set(banking["label"]), key=str.lower)[::8]
    yield (
        "Banking77, ten intents",
        banking[banking["label"].isin(intents)],
        {"type": "choice", "instructions": "What does the customer want?", "criteria": intents},
    )
    yield (
        "Poem sentiment",
        read("poem_sentiment.csv"),
        {"type": "score", "instructions": "What is the sentiment?", "criteria": ["negative", "neutral", "positive"]},
    )


def read(name: str) -> pd.DataFrame:
    return pd.read_csv(DATASETS / name, dtype=str, keep_default_na=False)


def write_job(folder: Path, rows: pd.DataFrame, question: dict[str, Any], model: str | None) -> Path:
    rows.to_csv(folder / "rows.csv", index=False)
    job = {
        "input": "rows.csv",
        "state": "text",
        "questions": {"answer": question},
        "gold": {"answer": "label"},
        "provider": {"name": "local", "model": model},
        "output": "labeled.parquet",
        "store": "store",
    }
    (folder / "job.json").write_text(json.dumps(job))
    return folder / "job.json"


def command(name: str, job: Path) -> Any:
    done = subprocess.run([COMMAND, name, job, "--json"], capture_output=True, text=True)
    if done.returncode:
        raise RunFailed(done.stderr)
    return json.loads(done.stdout)


def print_table(size: Callable[[int], int], model: str | None = None) -> None:
    """`size` says how many of a task's rows to sample."""
    if not DATASETS.is_dir():
        print(f"Skipped: the datasets are not at {DATASETS}.")
        return
    print("| Task | Type | Rows | Accuracy | Majority label | Rows/s |\n|---|---|---|---|---|---|")
    for name, all_rows, question in tasks():
        rows = all_rows.sample(frac=1, random_state=0)[: size(len(all_rows))]
        with tempfile.TemporaryDirectory() as folder:
            job = write_job(Path(folder), rows, question, model)
            seconds = command("run", job)["seconds"]
            right = command("evaluate", job)["answer"]["accuracy"]
        majority = rows["label"].value_counts(normalize=True).max()
        figures = f"{len(rows):,} | {right:.3f} | {majority:.3f} | {len(rows) / seconds:.1f}"
        print(f"| {name} | {question['type']} | {figures} |", flush=True)


def accuracy(bench: Bench) -> None:
    """the local model's accuracy and speed on three public tasks (6 min)"""
    print("\nAccuracy of the local model")
    print_table(bench.scaled)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, help="a seeded sample of this many rows from each task; default: all")
    parser.add_argument("--model", help="the job's provider.model")
    options = parser.parse_args()
    print_table(lambda rows: options.rows or rows, options.model)
