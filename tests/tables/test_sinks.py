import os
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.errors import JobError, RunStopped
from pipeline.tables.sinks.schema import output_schema
from pipeline.tables.sources import open_source
from tests.tables.support import LABELS, fill, job_for, label, names_in, open_sink, read, write

TEXT = st.text(st.sampled_from(' ,;|\t"\r\n\0\x1f\x85\u2028\ufeff\\') | st.characters(codec="utf-8"), max_size=12)


@pytest.fixture
def rows(tmp_path):
    return write(tmp_path / "in.csv", "id,text\n1,a\n2,b\n")


@st.composite
def tables_of_text(draw):
    names = draw(
        st.lists(
            TEXT.filter(lambda name: "\0" not in name and name.strip().lower() != "label"), max_size=3, unique=True
        )
    )
    count = draw(st.integers(1, 4))
    return {name: draw(st.lists(TEXT, min_size=count, max_size=count)) for name in [*names, "the text column"]}


@pytest.mark.parametrize("ending", ["csv", "tsv", "jsonl", "parquet", "csv.gz", "jsonl.zst"])
@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(tables_of_text())
def test_any_table_of_text_survives_a_round_trip(tmp_path_factory, ending, table):
    folder = tmp_path_factory.getbasetemp()
    pq.write_table(pa.table(table), folder / "text.parquet")
    output = label(folder / "text.parquet", folder / f"trip.{ending}", state="the text column")
    assert read(output).drop_columns("label").to_pydict() == table


@pytest.mark.parametrize("output", ["out.parquet", "out.csv", "out/"])
def test_a_header_only_file_gives_an_empty_table_with_the_full_schema(tmp_path, output):
    table = read(label(write(tmp_path / "in.csv", "id,text"), f"{tmp_path}/{output}"))
    assert (table.num_rows, table.column_names) == (0, ["id", "text", "label"])


def test_a_collision_names_the_question_and_keep_mends_it():
    source = pa.schema({"Label": pa.int8(), "text": pa.string(), "id": pa.int8()})
    with pytest.raises(JobError, match=r"`questions.label`.*input's 'Label'.*output\.keep"):
        output_schema(job_for(), source, LABELS)
    job = job_for(output={"path": "out.csv", "keep": ["id", "text"]})
    assert output_schema(job, source, LABELS).names == ["text", "id", "label"]


@pytest.mark.parametrize(
    ("output", "error", "message"),
    [
        ("out.docx", JobError, "names no format"),
        ("out.parquet.gz", JobError, "names no format"),
        ("folder", JobError, "is a folder"),
        ("in.csv/", JobError, "is a file"),
        ("", JobError, "would overwrite its input"),
        ("in.csv/out.csv", RunStopped, "Cannot write"),
    ],
)
def test_an_impossible_output_is_refused_on_opening(rows, tmp_path, output, error, message):
    (tmp_path / "folder").mkdir()
    job = job_for(rows, f"{tmp_path}/{output}")
    with pytest.raises(error, match=message), open_sink(job, open_source(job), LABELS):
        pass
    assert sorted(os.listdir(tmp_path)) == ["folder", "in.csv"]


@pytest.mark.parametrize(("word", "keys"), [("sample", {"sample": True}), ("partial", {"beside": "partial"})])
def test_a_sibling_leaves_output_and_input_alone(rows, tmp_path, word, keys):
    output = write(tmp_path / "out.v2.csv.gz", "last night")
    assert label(rows, output, **keys) == str(tmp_path / f"out.v2.{word}.csv.gz")
    assert output.read_text() == "last night"
    with pytest.raises(JobError, match=r"would overwrite its input"):
        label(rows.rename(tmp_path / f"in.{word}.csv"), tmp_path / "in.csv", **keys)


@pytest.mark.parametrize("output", ["new/out.parquet", "new/out/"])
def test_one_run_holds_an_output_and_leaves_nothing_unless_it_publishes(rows, tmp_path, output):
    source = open_source(job := job_for(rows, f"{tmp_path}/{output}"))
    with open_sink(job, source, LABELS) as sink:
        with pytest.raises(RunStopped, match="Another run is writing"):
            label(rows, job.output.path)
        fill(sink, source, job)
    assert os.listdir(tmp_path) == ["in.csv"]
    assert read(label(rows, job.output.path)).num_rows == 2


def in_a_process(script, folder):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", f"from tests.tables.support import *\n{script}"]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)


def test_a_killed_run_leaves_the_output_and_the_next_clears_its_litter(rows, tmp_path):
    output = write(tmp_path / "out.csv", "last night")
    script = """
import os
source = open_source(job := job_for("in.csv", "out.csv"))
with open_sink(job, source, LABELS) as sink:
    fill(sink, source, job)
    os.kill(os.getpid(), 9)
"""
    in_a_process(script, tmp_path)
    assert output.read_text() == "last night"
    assert len(names_in(tmp_path)) > 2
    label(rows, output)
    assert sorted(os.listdir(tmp_path)) == [".out.csv.jev", "in.csv", "out.csv"]


def test_a_disk_that_fills_is_a_clear_error(tmp_path):
    pytest.importorskip("resource")
    write(tmp_path / "in.csv", "text\n" + "".join(f"{n**9}\n" for n in range(30_000)))
    write(tmp_path / "out.parquet", "last night")
    script = """
import resource
from pipeline.errors import RunStopped
for size in [0, 10_000]:
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, 10_000))
    for output in ["out.parquet", "out.csv", "out.csv.gz", "out/"]:
        with pytest.raises(RunStopped, match="Cannot write .*out.*free space"):
            label("in.csv", output)
"""
    result = in_a_process(script, tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    assert sorted(os.listdir(tmp_path)) == ["in.csv", "out.parquet"]
    assert (tmp_path / "out.parquet").read_text() == "last night"


def test_a_folder_mirrors_the_input_and_removes_only_its_own_stale_files(tmp_path):
    source, output = tmp_path / "in", tmp_path / "out"
    for day, texts in enumerate([["a", "b"], [], ["c"]]):
        pq.write_table(pa.table({"text": pa.array(texts, pa.string())}), write(source / f"day={day}/p.parquet", ""))
    label(source, f"{output}/")
    assert pq.read_table(output).to_pydict() == {"text": list("abc"), "label": ['"a"', '"b"', '"c"'], "day": [0, 0, 2]}
    write(output / "theirs.parquet", "not ours")
    (source / "day=2/p.parquet").unlink()
    label(source, {"path": f"{output}/", "when_input_gone": "delete"})
    assert names_in(output) == ["_SUCCESS", "_jev_manifest", "day=0/p.parquet", "day=1/p.parquet", "theirs.parquet"]
    assert not (output / "day=2").exists()


def test_a_folder_changes_only_after_success_and_is_marked_only_when_whole(tmp_path):
    source, output = tmp_path / "in", tmp_path / "out"
    write(source / "a.csv", "id,text\n1,old\n")
    label(source, f"{output}/")
    write(source / "a.csv", "id,text\n1,new\n")
    write(source / "b.csv", "id,text\n2,too,many\n")
    with pytest.raises(JobError, match="line 2"):
        label(source, f"{output}/")
    assert names_in(output) == ["_SUCCESS", "_jev_manifest", "a.csv"]
    assert read(output)["text"].to_pylist() == ["old"]
    write(source / "b.csv", "id,text\n2,fine\n")
    (output / "b.csv").mkdir()
    with pytest.raises(RunStopped, match="Cannot write"):
        label(source, f"{output}/")
    assert not (output / "_SUCCESS").exists()
