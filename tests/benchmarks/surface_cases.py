"""What the surface benchmark times on each shape. A case gives the command to run in a folder."""

import json
import shutil
import subprocess
import sys

from . import workload
from .cluster import local_command
from .contenders import COMMAND, OUTPUT
from .surface_inputs import SHAPES, convert

_LABEL = "job = json.load(open('job.yaml')); path = job.pop('input'); del job['output'], job['gold']; "


class Folder:
    """One shape at one size, with its job. Each method returns the command to time."""

    def __init__(self, bench, shape, rows, server=None):
        self.path, self._server = bench.folder(), server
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
        self._save_job()

    def _save_job(self):
        (self.path / "job.yaml").write_text(json.dumps(self.job))

    def fresh(self, name, *arguments):
        """A command whose file or store must not be there from an earlier repeat."""
        shutil.rmtree(self.path / name, ignore_errors=True)
        (self.path / name).unlink(missing_ok=True)
        return [COMMAND, *arguments]

    def rerun_as(self, ending, output=None):
        output = output or f"labeled.{ending}"
        return [COMMAND, "run", "job.yaml", "--input", convert(self.source, ending), "--output", output]

    def delta_to_folder(self):
        shutil.rmtree(self.path / "parts", ignore_errors=True)
        return _python(f"pipeline.run('job.yaml', input='{convert(self.source, 'delta').name}', output='parts/')")(self)

    def run_first(self, *options):
        self.fresh(OUTPUT)  # it names the earlier store, so a run on a new one would be refused
        return self.fresh("store", "run", "job.yaml", *options)

    def run_locally(self, *options):
        shutil.rmtree(self.path / ".cache", ignore_errors=True)  # built graphs and fitted heads
        return local_command(self.run_first(*options))

    def run_on_new_database(self):
        self.job["store"] = self._server.new_database()
        self._save_job()
        return self.run_first()

    def copy_to_new_database(self):
        if not (self.path / "copy").exists():
            subprocess.run(ON_SERVER["store copy, to a folder"](self), cwd=self.path, check=True, capture_output=True)
        return [COMMAND, "store", "copy", "copy", self._server.new_database()]

    def prune(self):
        shutil.copytree(self.path / "store", self.path / "copy", dirs_exist_ok=True)
        return [COMMAND, "store", "prune", "--older-than", "0", "--store", "copy"]


def _command(*arguments):
    return lambda _: [COMMAND, *arguments]


def _python(code):
    return lambda _: [sys.executable, "-c", f"import asyncio, json, pipeline; {code}"]


FIRST_RUN = "run, first"
EVERY_SHAPE = {
    FIRST_RUN: Folder.run_first,
    "init": lambda folder: folder.fresh("new.yaml", "init", folder.source, "--output", "new.yaml"),
    "plan": _command("plan", "job.yaml"),
    "rerun": _command("run", "job.yaml"),
    "report": _command("report", "job.yaml"),
    "evaluate": _command("evaluate", "job.yaml"),
    "review": lambda folder: folder.fresh("review.xlsx", "review", "job.yaml", "--output", "review.xlsx"),
}
IN_MEMORY = {
    "label(pandas)": _python(_LABEL + "import pandas; pipeline.label(pandas.read_parquet(path), **job)"),
    "label(Polars)": _python(_LABEL + "import polars; pipeline.label(polars.read_parquet(path), **job)"),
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
MISTAKES = {"evaluate --mistakes": _command("evaluate", "job.yaml", "--mistakes", "mistakes.csv")}
NEW_QUESTIONS = {
    **{case: command for case, command in EVERY_SHAPE.items() if case != "init"},
    **MISTAKES,
    "run()": PLAIN_ONLY["run()"],
    "evaluate()": PLAIN_ONLY["evaluate()"],
    "label(pandas)": IN_MEMORY["label(pandas)"],
}
OTHER_TABLES = {
    FIRST_RUN: EVERY_SHAPE[FIRST_RUN],
    "rerun": EVERY_SHAPE["rerun"],
    "evaluate": EVERY_SHAPE["evaluate"],
    **MISTAKES,
    "evaluate(mistakes=workbook)": _python("pipeline.evaluate('job.yaml', mistakes='mistakes.xlsx')"),
    "review --disagreements": lambda folder: folder.fresh(
        "review.xlsx", "review", "job.yaml", "--disagreements", "--output", "review.xlsx"
    ),
    "plan, workbook": lambda folder: [COMMAND, "plan", "job.yaml", "--input", convert(folder.source, "xlsx")],
    "rerun, workbook to workbook": lambda folder: folder.rerun_as("xlsx"),
    "run(), to a workbook": _python("pipeline.run('job.yaml', output='labeled.xlsx')"),
    "rerun, Delta": lambda folder: folder.rerun_as("delta", "delta.parquet"),
    "run(), Delta to a folder": Folder.delta_to_folder,
    "run(DuckDB query)": _python(
        "import duckdb; pipeline.run('job.yaml', input=duckdb.sql('FROM rows.parquet'), output='query.parquet')"
    ),
    "run(batches of 10 rows)": _python(
        "import pyarrow.parquet as pq; reader = pq.read_table('rows.parquet').to_reader(10); "
        "pipeline.run('job.yaml', input=reader, output='batches.parquet')"
    ),
    "label(Polars)": IN_MEMORY["label(Polars)"],
}
ON_SERVER = {
    FIRST_RUN: Folder.run_on_new_database,
    "plan": EVERY_SHAPE["plan"],
    "rerun": EVERY_SHAPE["rerun"],
    "run()": PLAIN_ONLY["run()"],
    "runs": lambda folder: [COMMAND, "runs", "--store", folder.job["store"]],
    "costs": lambda folder: [COMMAND, "costs", "--store", folder.job["store"]],
    "store check": lambda folder: [COMMAND, "store", "check", "--store", folder.job["store"]],
    "store copy, to a folder": lambda folder: folder.fresh("copy", "store", "copy", folder.job["store"], "copy"),
    "store copy, from a folder": Folder.copy_to_new_database,
}
LOCAL = {FIRST_RUN: Folder.run_locally}
# The table is the examples. Few rows are labeled, so that the time is that of learning.
LEARNING = {
    FIRST_RUN: lambda folder: folder.run_locally("--sample", "10"),
    "rerun": lambda _: local_command([COMMAND, "run", "job.yaml", "--sample", "10"]),
    "plan()": lambda folder: local_command(PLAIN_ONLY["plan()"](folder)),
}
CASES = dict.fromkeys(SHAPES, EVERY_SHAPE) | {
    "plain": EVERY_SHAPE | PLAIN_ONLY,
    "local-model": LOCAL,
    "with tags": NEW_QUESTIONS,
    "with follow-ups": NEW_QUESTIONS,
    "with other tables": OTHER_TABLES,
    "with PostgreSQL": ON_SERVER,
    "with examples": LEARNING,
    "with long local texts": LOCAL,
}
