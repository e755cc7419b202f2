"""The local model's accuracy and speed on real text, through the command line: python -m tests.benchmarks.accuracy"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

DATASETS = Path(__file__).resolve().parents[3] / "shared" / "datasets"
COMMAND = Path(sys.executable).with_name("jev-pipeline")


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
        sys.exit(done.stderr)
    return json.loads(done.stdout)


def accuracy(job: Path) -> float:
    table = pd.read_parquet(job.with_name("labeled.parquet"))
    answers = table.get("answer_level", table["answer"]).astype(str).replace({"True": "yes", "False": "no"})
    return float((answers == table["label"]).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, help="a seeded sample of this many rows from each task; default: all")
    parser.add_argument("--model", help="the job's provider.model")
    options = parser.parse_args()
    if not DATASETS.is_dir():
        print(f"Skipped: the datasets are not at {DATASETS}.")
        return
    print("| Task | Type | Rows | Accuracy | Majority label | Rows/s |\n|---|---|---|---|---|---|")
    for name, all_rows, question in tasks():
        rows = all_rows.sample(frac=1, random_state=0)[: options.rows]
        with tempfile.TemporaryDirectory() as folder:
            job = write_job(Path(folder), rows, question, options.model)
            seconds = command("run", job)["seconds"]
            majority = rows["label"].value_counts(normalize=True).max()
            figures = f"{len(rows):,} | {accuracy(job):.3f} | {majority:.3f} | {len(rows) / seconds:.1f}"
        print(f"| {name} | {question['type']} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
