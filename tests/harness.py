"""A user's folder, with a job that points at the simulator."""

import csv
import json
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import pipeline
from tests.simulator import expected_answer

ROOT = Path(__file__).parent.parent
COMMAND = [sys.executable, "-m", "pipeline"]
QUESTIONS = {
    "urgent": {"type": "boolean", "instructions": "Does this convey urgency?"},
    "team": {
        "type": "choice",
        "instructions": "Which team should handle this?",
        "criteria": {"billing": "Payments and refunds", "technical": "Bugs and outages", "sales": None},
    },
    "mood": {"type": "score", "instructions": "How upset is the customer?", "criteria": ["Calm", "Annoyed", "Angry"]},
}


def shared(path):
    """A file of others' data beside the project."""
    if not (file := ROOT.parent / "shared" / path).exists():
        pytest.skip(f"../shared/{path} is absent")
    return file


def texts(count, start=0):
    return [f"Order {number} has not arrived and nobody answers my messages" for number in range(start, start + count)]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.002)


def command(*arguments, **options):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=120, **options)


class Project:
    def __init__(self, folder, sim):
        self.folder, self.sim = folder, sim
        self.job, self.input, self.output = folder / "job.yaml", folder / "rows.csv", folder / "out" / "rows.parquet"
        self.settings = {"input": "rows.csv", "state": "text", "questions": QUESTIONS, "output": "out/rows.parquet"}
        self.use("typesafe")

    def set(self, **keys):
        """Change the job's keys."""
        self.settings |= keys
        self.job.write_text(json.dumps(self.settings))
        return self

    def use(self, provider, **settings):
        return self.set(provider={"name": provider, "url": self.sim.url(provider), **settings})

    def rows(self, states):
        with self.input.open("w", newline="", encoding="utf-8") as stream:
            csv.writer(stream).writerows([("id", "text"), *enumerate(states)])
        return self

    def run(self, **options):
        return pipeline.run(self.job, **options)

    def command(self, name="run", *arguments):
        return command(name, self.job, *arguments)

    def start(self, *arguments):
        arguments = [*COMMAND, "run", str(self.job), *arguments]
        return subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    def labeled(self, path=None):
        return pq.read_table(path or self.output).to_pylist()

    def column(self, name):
        return pq.read_table(self.output)[name].to_pylist()

    def ledger(self, column, *bases):
        """The sum of a column of the ledger, over these bases or all."""
        with closing(sqlite3.connect(self.folder / "store" / "store.sqlite")) as db:
            lines = db.execute(f"SELECT basis, {column} FROM ledger").fetchall()
        return sum(value for basis, value in lines if basis in bases or not bases)

    def assert_right(self, rows=None):
        """Every `ok` row has the simulator's answers for its own text. Returns how many there are."""
        rows = [row for row in (self.labeled() if rows is None else rows) if row["jev_status"] == "ok"]
        for row in rows:
            for name, question in self.settings["questions"].items():
                expected = expected_answer(row["text"], question)
                if "probability" in expected:
                    assert row[f"{name}_probability"] == expected["probability"]
                    assert row[name] == (expected["probability"] >= question.get("threshold", 0.5))
                else:
                    assert row[name] == expected.get("choice", expected.get("score"))
                    assert {key: row[f"{name}_p_{key}"] for key in expected["probabilities"]} == expected[
                        "probabilities"
                    ]
        return len(rows)

    def assert_columns_sum_to_bill(self):
        table, bill = pq.read_table(self.output).to_pydict(), self.sim.bill
        assert sum(table["jev_input_tokens"]) == bill.input_tokens
        assert sum(table["jev_output_tokens"]) == bill.output_tokens
        assert sum(table["jev_cost_usd"]) == pytest.approx(bill.cost_usd)
