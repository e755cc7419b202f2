"""Whole runs against the simulator, through each kind of input and output."""

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pipeline.errors import JobError
from tests.harness import QUESTIONS, texts
from tests.tables.support import names_in, read, write


def test_pandas_polars_and_duckdb_read_the_right_types(project):
    project.rows([*texts(3), ""]).run()
    names = ["id", "urgent", "team", "mood", "mood_level"]
    frame = pd.read_parquet(project.output)
    assert list(frame["team"].cat.categories) == ["billing", "technical", "sales"]
    assert frame["urgent"].isna().tolist() == [False, False, False, True]
    assert frame["mood"].dtype == "float64"
    assert pl.read_parquet(project.output)[names].dtypes == [
        pl.String,
        pl.Boolean,
        pl.Categorical,
        pl.Float64,
        pl.Int64,
    ]
    relation = duckdb.read_parquet(str(project.output)).select(*names)
    assert list(map(str, relation.types)) == ["VARCHAR", "BOOLEAN", "VARCHAR", "DOUBLE", "BIGINT"]


@pytest.mark.parametrize("first", ["fine", "empty", "failed"])
def test_the_first_batch_does_not_decide_the_schema(project, first):
    project.rows(texts(1)).run()
    usual = pq.read_schema(project.output)
    too_long = "word " * 60_000
    # Each file is a batch of its own.
    states = {"a": {"fine": "Hello", "empty": " ", "failed": too_long}[first], "b": "Hello again", "c": too_long}
    for name, state in states.items():
        write(project.folder / "in" / f"{name}.csv", f"id,text\n{name},{state}\n")
    project.set(input="in").run()
    assert pq.read_schema(project.output) == usual
    assert project.column("jev_status") == [first.replace("fine", "ok"), "ok", "failed"]
    assert list(pd.read_parquet(project.output)["team"].cat.categories) == ["billing", "technical", "sales"]
    assert project.assert_right() == 1 + (first == "fine")


def test_a_header_only_file_gives_the_full_schema(project):
    project.rows(texts(1)).run()
    usual = pq.read_schema(project.output)
    project.rows([]).set(output={"path": "out/rows.parquet", "allow_empty": True}).run()
    assert (pq.read_schema(project.output), project.labeled()) == (usual, [])


@pytest.mark.parametrize(("input", "content"), [("rows.csv", ""), ("*.tsv", ""), ("rows.csv", 'id,text\n1,a\n2,"b\n')])
def test_bad_input_leaves_the_last_output(project, input, content):
    project.rows(texts(2)).run()
    before = project.output.read_bytes()
    write(project.input, content)
    with pytest.raises(JobError):
        project.set(input=input).run()
    assert project.output.read_bytes() == before
    assert names_in(project.output.parent) == ["rows.parquet"]


def test_the_summary_counts_skipped_lines(project):
    write(project.input, "Tickets\n\nid;text\n1;Hello\n;\n")
    assert project.run().skipped_lines == 3


def test_labels_go_back_in_place(project):
    given = pa.table({"text": texts(5), "tags": [["a"]] * 5})
    pq.write_table(given, data := project.folder / "data.parquet")
    project.set(input=data.name, output=data.name).run()
    assert project.set(questions={"team": QUESTIONS["team"]}).run().requests == 0
    table = pq.read_table(data)
    assert table.select([0, 1]).to_pydict() == given.to_pydict()
    assert "urgent" not in table.column_names
    assert project.assert_right(table.to_pylist()) == 5


def test_a_partitioned_folder_is_mirrored_inside_itself(project):
    for day in range(3):
        path = write(project.folder / f"in/day={day}/part.parquet", "")
        pq.write_table(pa.table({"text": texts(4, 4 * day)}), path)
    project.set(input="in", output="in/labeled/").run(sample=5)
    assert read(project.folder / "in/labeled.sample").num_rows == 5
    assert project.run().rows == project.run().rows == 12
    rows = project.labeled(project.folder / "in/labeled")
    assert [(row["day"], row["text"]) for row in rows] == [(n // 4, text) for n, text in enumerate(texts(12))]
    assert project.assert_right(rows) == 12


def test_keep_and_probabilities_trim_a_json_lines_output(project):
    project.rows(texts(2)).set(output={"path": "out.jsonl", "keep": ["id"], "probabilities": False}).run()
    names = read(project.folder / "out.jsonl").column_names
    assert names[:4] == ["id", "urgent", "urgent_probability", "team"]
    assert not [name for name in names if "_p_" in name]


def test_s3_in_and_out(project, bucket):
    bucket.upload_file(str(project.rows(texts(5)).input), "rows.csv")
    output = f"s3://{bucket.name}/out/rows.parquet"
    result = project.set(input=f"s3://{bucket.name}/*.csv", output=output).command()
    assert result.returncode == 0, result.stderr
    assert project.assert_right(read(output).to_pylist()) == 5
