import os
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pipeline.errors import JobError
from pipeline.job.input import Input
from pipeline.tables.sources import find_column, open_input, open_source
from tests.tables.support import job_for, label, read, table_of, write


def test_columns_match_exactly_and_then_loosely():
    schema = pa.schema(dict.fromkeys(["Text", "TEXT", " Body "], pa.string()))
    assert (find_column(schema, "TEXT", "state"), find_column(schema, "body", "state")) == ("TEXT", " Body ")
    with pytest.raises(JobError, match="'Text' or 'TEXT'"):
        find_column(schema, "text", "state")


@pytest.mark.parametrize(
    ("keys", "key"),
    [
        ({"state": ["text", "ansver"]}, "state"),
        ({"output": {"path": "out.csv", "keep": ["ansver"]}}, "output.keep"),
        ({"gold": {"label": "ansver"}}, "gold.label"),
    ],
)
def test_a_missing_column_names_its_key_and_the_nearest(tmp_path, keys, key):
    with pytest.raises(JobError, match=f"`{key}`.*Did you mean 'answer'"):
        open_source(job_for(write(tmp_path / "in.csv", "text,answer\na,b\n"), **keys))


@pytest.mark.parametrize("ending", ["csv", "jsonl", "parquet"])
def test_chunks_are_bounded_and_hold_the_columns_asked_for(tmp_path, ending):
    write(tmp_path / "in.csv", "id,text\n" + "".join(f"{n},t\n" for n in range(25)))
    path = label(tmp_path / "in.csv", tmp_path / f"rows.{ending}")
    source = open_input(Input(path=path), columns=["ID", "absent"])
    assert source.rows_estimate == 25
    assert max(chunk.rows.num_rows for chunk in source.chunks(10)) <= 10
    assert table_of(source, 10).to_pydict() == {"id": [str(n) for n in range(25)]}
    assert sum(chunk.rows.num_rows for chunk in open_input(Input(path=path), columns=[]).chunks(10)) == 25


@pytest.fixture
def tree(tmp_path):
    root = tmp_path / "files [2]"
    for name in ["b.csv", "a.csv", "sub/c.csv", "sub/deep/d.csv", ".hidden.csv", "_temporary/e.csv", "README.md"]:
        write(root / name, f"text\n{name}\n")
    return root


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("", ["a.csv", "b.csv", "sub/c.csv", "sub/deep/d.csv"]),
        ("*", ["a.csv", "b.csv"]),
        ("[b-z].csv", ["b.csv"]),
        ("*/?.csv", ["sub/c.csv"]),
        ("s*/", ["sub/c.csv", "sub/deep/d.csv"]),
        ("**/[ad].csv", ["a.csv", "sub/deep/d.csv"]),
    ],
)
def test_folders_and_globs_are_read_in_order(tree, pattern, names):
    chunks = open_input(Input(path=f"{tree}/{pattern}")).chunks(10)
    assert [(chunk.file, chunk.rows["text"][0].as_py()) for chunk in chunks] == [(name, name) for name in names]


@pytest.mark.parametrize(
    ("path", "message"),
    [("*.parquet", "matches no file"), ("none/*.csv", "matches no file"), ("none.csv", "does not exist")],
)
def test_an_input_without_files_is_an_error(tree, path, message):
    with pytest.raises(JobError, match=message):
        read(tree / path)


def test_other_schemes_are_refused():
    with pytest.raises(JobError, match="ftp:// locations are not supported"):
        read("ftp://127.0.0.1/in.csv")


def test_hive_partitions_are_text_columns(tmp_path):
    for folder in ["zip=00123/city=S%C3%A3o%2FP", "zip=9/city=__HIVE_DEFAULT_PARTITION__", "zip=99/city="]:
        write(tmp_path / "run=1" / folder / "part.csv", "text\na\n")
    expected = {"text": ["a"] * 3, "zip": ["00123", "9", "99"], "city": ["São/P", None, ""]}
    assert read(tmp_path / "run=1").to_pydict() == expected


def test_files_may_differ_in_column_order_and_string_width(tmp_path):
    pq.write_table(pa.table({"text": ["a"], "n": [None]}), tmp_path / "1.parquet")
    pq.write_table(pa.table({"n": [2], "text": pa.array(["b"], pa.large_string())}), tmp_path / "2.parquet")
    assert read(tmp_path).to_pydict() == {"text": ["a", "b"], "n": [None, 2]}


@pytest.mark.parametrize(
    ("name", "columns", "message"),
    [
        ("2.parquet", {"text": ["b"], "n": ["2"]}, "'n' is int64 in one and string in the other"),
        ("day=1/2.parquet", {"text": ["b"], "n": [True]}, "'n' is int64 in one and bool in the other"),
    ],
)
def test_schemas_that_disagree_are_an_error_on_opening(tmp_path, name, columns, message):
    pq.write_table(pa.table({"text": ["a"], "n": [1]}), tmp_path / "1.parquet")
    pq.write_table(pa.table(columns), write(tmp_path / name, ""))
    with pytest.raises(JobError, match=rf"1\.parquet and .*2\.parquet disagree.*{message}"):
        open_input(Input(path=str(tmp_path)))


@pytest.mark.parametrize("output", ["out.csv", "out/"])
@pytest.mark.parametrize("pattern", ["", "**/*.csv"])
def test_our_own_output_is_never_input(tmp_path, pattern, output):
    write(tmp_path / "outer.csv", "text\na\n")
    for keys in [{}, {"sample": True}, {"beside": "partial"}, {}]:
        written = label(f"{tmp_path}/{pattern}", f"{tmp_path}/{output}", **keys)
        assert read(written).to_pylist() == [{"text": "a", "label": '"a"'}]


def test_the_plain_path_loads_no_heavy_module(tmp_path):
    write(tmp_path / "in" / "day=1" / "a.csv", "text\na\n")
    script = """
import sys
import pyarrow as pa
from pipeline.tables import sources, states
from tests.tables.support import LABELS, job_for, open_sink
for job in [job_for("in", "a.parquet"), job_for("a.parquet", {"path": "b.csv", "keep": ["day"]})]:
    source = sources.open_source(job)
    with open_sink(job, source, LABELS) as sink:
        for chunk in source.chunks(10):
            states.encode_states(chunk.rows, job)
            sink.write(chunk, pa.RecordBatch.from_arrays([pa.nulls(1, pa.string())], schema=LABELS))
        sink.publish({}, None)
print([name for name in ("pandas", "pyarrow.dataset") if name in sys.modules])
"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment).strip() == b"[]"
