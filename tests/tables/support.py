"""Drives a source and a sink the way a run does, with each row's state as its label."""

import json
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from pipeline.cli.main import app
from pipeline.job.input import Input
from pipeline.job.loading import build_job
from pipeline.tables.files.location import writing
from pipeline.tables.files.manifest import Entry
from pipeline.tables.sinks.opening import open_target
from pipeline.tables.sinks.schema import output_schema
from pipeline.tables.sources import open_input, open_source
from pipeline.tables.states import encode_states

LABELS = pa.schema({"label": pa.string()})
FORMATS = Path(__file__).parents[3] / "shared" / "formats"
needs_shared = pytest.mark.skipif(not FORMATS.is_dir(), reason="the public test files in ../shared/formats are absent")


def job_for(input="in.csv", output="out.parquet", *, state="text", **keys):
    def as_text(value):
        return (
            {key: as_text(each) for key, each in value.items()}
            if isinstance(value, dict)
            else str(value)
            if isinstance(value, Path)
            else value
        )

    questions = {"label": {"type": "boolean", "instructions": "Is it urgent?"}}
    document = {"input": as_text(input), "output": as_text(output), "state": state, "questions": questions}
    return build_job(document | {"provider": "local"} | keys)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def table_of(source, max_rows=1000):
    return pa.Table.from_batches([chunk.rows for chunk in source.chunks(max_rows)], source.schema)


def read(path, **settings):
    return table_of(open_input(Input(path=str(path), **settings)))


def states(table, state="text", **keys):
    encoded = encode_states(pa.record_batch(table), job_for(state=state, **keys))
    return [None if each is None else json.loads(each) for each in encoded]


def open_sink(job, source, labels, *, sample=False):
    schema = output_schema(job, source.schema, labels)
    return open_target(job, source, schema, Entry(job=job.name), sample=sample, refresh=True)


def fill(sink, source, job):
    for chunk in source.chunks(1000):
        sink.write(
            chunk, pa.record_batch([[state or "empty" for state in encode_states(chunk.rows, job)]], schema=LABELS)
        )


def label(input, output, *, sample=False, beside=None, **keys):
    job = job_for(input, output, **keys)
    source = open_source(job)
    with open_sink(job, source, LABELS, sample=sample) as sink, writing(sink.name):
        fill(sink, source, job)
        if beside:
            return sink.publish_partial({})
        sink.publish({}, None)
        return sink.name


def names_in(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def parquet(path, columns, **options):
    pq.write_table(pa.table(columns), write(path, ""), **options)
    return path


def invoke(*arguments):
    """The command, in this process. A refusal is raised."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def run(project, input, output="out.parquet", **keys):
    """The summary and the labeled table of a run against the simulator."""
    summary = project.set(input=input, output=output, **keys).run()
    return summary, read(project.folder / (output["path"] if isinstance(output, dict) else output))


_MEASURED = """
import sys
from pipeline.errors import JobError
from pipeline.job.input import Input
from pipeline.tables.sources import open_input
for path in sys.argv[1:]:
    try:
        print(sum(chunk.rows.num_rows for chunk in open_input(Input(path=path)).chunks(8192)))
    except JobError as error:
        print(error)
print(next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1])
"""


def read_measured(*paths):
    """Each file's number of rows or its refusal, and the peak memory in MB of a process that reads them."""
    if sys.platform != "linux":
        pytest.skip("peak memory is read from /proc")
    command = [sys.executable, "-c", _MEASURED, *map(str, paths)]
    *results, peak_kb = subprocess.check_output(command, text=True, cwd=Path(__file__).parents[2]).splitlines()
    return results, int(peak_kb) >> 10
