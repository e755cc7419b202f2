"""A job from a partitioned folder to a folder, driven through the command in this process."""

import json
import shutil
from itertools import count
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from typer.testing import CliRunner

from pipeline.cli.main import app
from pipeline.errors import PipelineError
from tests.harness import texts

TOO_LONG = "word " * 60_000


class Result(NamedTuple):
    code: int
    summary: dict
    message: str


def invoke(job, *arguments, command="run"):
    result = CliRunner().invoke(app, [command, str(job), "--json", *map(str, arguments)])
    summary = json.loads(result.stdout) if result.stdout.strip() else {}
    if isinstance(error := result.exception, PipelineError):
        return Result(error.exit_code, summary, str(error))
    if error and not isinstance(error, SystemExit):
        raise error
    return Result(result.exit_code, summary, "")


def tables_in(folder):
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return sorted(path.as_posix() for path in paths if not any(part[0] in "._" for part in path.parts))


def rows_in(folder):
    return [row for name in tables_in(folder) for row in pq.ParquetFile(folder / name).read().to_pylist()]


def snapshot(folder):
    """Changes when any file in the folder is written, even with the same bytes."""
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()}


class Lake:
    def __init__(self, project):
        self.project, self.sim = project, project.sim
        self.input, self.output = project.folder / "lake", project.folder / "out"
        self._ids, self._texts = count(), count(step=1000)
        self.set(input="lake/", output="out/")

    def set(self, **keys):
        self.project.set(**keys)
        return self

    def set_output(self, **keys):
        return self.set(output={"path": "out/", **keys})

    def fresh(self, rows):
        """Texts that no file has had."""
        return texts(rows, next(self._texts))

    def write(self, name, states=3, **columns):
        states = self.fresh(states) if isinstance(states, int) else states
        ids = pa.array([next(self._ids) for _ in states], pa.int64())
        (path := self.input / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table({"id": ids, "text": pa.array(states, pa.string()), **columns}), path)
        return self

    def days(self, *days, rows=3):
        for day in days:
            self.write(f"dt={day}/a.parquet", rows)
        return self

    def expire(self, folder):
        shutil.rmtree(self.input / folder)
        return self

    def run(self, *arguments, code=0, command="run"):
        result = invoke(self.project.job, *arguments, command=command)
        assert result.code == code, result
        return result

    def counts(self, *arguments, **options):
        """How many files were labeled, left alone and removed."""
        summary = self.run(*arguments, **options).summary
        return summary["files_labeled"], summary["files_unchanged"], summary["files_removed"]

    @property
    def tables(self):
        return tables_in(self.output)

    @property
    def is_marked_done(self):
        return (self.output / "_SUCCESS").exists()
