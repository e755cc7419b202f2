"""An output that is one file, and what is written beside it."""

import os
import stat

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from pipeline.cli.main import app
from pipeline.job.loading import load_job
from pipeline.tables.files.location import location_of
from pipeline.tables.labels.metadata import recorded_questions
from tests.engine.output.lakes import invoke
from tests.harness import QUESTIONS, texts


@pytest.mark.parametrize("output", ["out.parquet", "out.csv", "out/"])
def test_a_header_only_export_replaces_labeled_rows_only_with_allow_empty(project, output):
    project.rows(texts(5)).set(output=output).run()
    table = project.folder / output.replace("/", "/rows.csv")
    before = table.read_bytes()
    result = invoke(project.rows([]).job)
    assert (result.code, table.read_bytes()) == (1, before)
    assert "output.allow_empty" in result.message
    assert project.set(output={"path": output, "allow_empty": True}).run().rows == 0
    assert table.read_bytes() != before
    assert invoke(project.set(output=output).job).code == 0


@pytest.mark.parametrize("ending", ["parquet", "csv"])
def test_a_partial_table_goes_after_a_full_run(project, ending):
    project.rows(texts(5)).set(output=f"out/rows.{ending}")
    for sample in (["--sample", 2], []):
        assert invoke(project.job, "--offline", *sample).code == 3
        assert any("partial" in name for name in os.listdir(project.output.parent))
        assert invoke(project.job, *sample).code == 0
        assert not any("partial" in name for name in os.listdir(project.output.parent))


def test_a_file_of_the_users_that_is_named_like_a_partial_table_stays(project):
    (theirs := project.folder / "out.partial.csv").write_text("id,text\n1,mine\n")
    project.rows(texts(1)).set(output="out.csv").run()
    assert theirs.exists()


def test_what_runs_write_beside_the_output_is_never_read_as_input(project):
    project.rows(texts(5)).set(input="*.csv", output="out.csv")
    for arguments in (["--offline", "--sample", 2], ["--offline"], ["--sample", 2], []):
        summary = invoke(project.job, *arguments).summary
        assert summary["rows"] == (2 if "--sample" in arguments else 5)


@pytest.mark.skipif(os.name != "posix", reason="modes are POSIX")
@pytest.mark.parametrize("output", ["out/rows.csv", "out/rows/"])
def test_all_that_shows_the_outputs_rows_is_as_private_as_the_output(project, output):
    project.rows(texts(30)).set(output=output).run(sample=3)
    project.run()
    (project.folder / output.replace("rows/", "rows/rows.csv")).chmod(0o640)
    before = {path: path.stat().st_mtime_ns for path in project.folder.glob("out/**/*")}
    project.run(sample=3)
    for command in ("report", "review"):
        assert CliRunner().invoke(app, [command, str(project.job)]).exit_code == 0
    project.rows(texts(31)).run(offline=True)
    written = [path for path in project.folder.glob("out/**/*") if path.stat().st_mtime_ns != before.get(path)]
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in written if path.is_file()}
    assert {".csv", ".html", ".xlsx"} <= {os.path.splitext(name)[1] for name in modes}
    assert set(modes.values()) == {0o640}


@pytest.mark.parametrize(("output", "hidden"), [("rows.parquet", []), ("rows.csv.gz", [".rows.csv.gz.jev"])])
def test_an_output_records_its_questions(project, output, hidden):
    project.rows(texts(1)).set(output=f"out/{output}").run()
    assert sorted(os.listdir(project.output.parent)) == [*hidden, output]
    digests = {name: question.digest() for name, question in load_job(project.job).questions.items()}
    assert recorded_questions(location_of(str(project.folder / "out" / output))) == {"": ("job", digests, False)}


@pytest.mark.parametrize("output", ["out.parquet", "out.csv", "out/", "S3/out.parquet", "S3/out.csv", "S3/out/"])
def test_an_output_knows_its_store(project, output, request):
    if output.startswith("S3"):
        output = output.replace("S3", request.getfixturevalue("s3").root)
    project.rows(texts(2)).set(output=output, budget={"month_usd": 1}).run()
    project.set(store="another")
    for arguments in ([], ["--sample", 1]):
        result = invoke(project.job, *arguments)
        assert (result.code, project.sim.calls) == (2, 2)
        assert "--new-store" in result.message
    assert invoke(project.job, "--new-store").code == 0
    assert invoke(project.job).code == 0


@pytest.mark.parametrize("output", ["out/rows.parquet", "out/", "S3/out.csv", "S3/out/"])
def test_an_output_that_the_cap_kept_from_being_published_knows_its_store(project, output, request):
    if output.startswith("S3"):
        output = output.replace("S3", request.getfixturevalue("s3").root)
    assert invoke(project.rows(texts(20)).set(output=output, budget={"month_usd": 0.0002}).job).code == 4
    project.set(store="another")
    assert [invoke(project.job).code, invoke(project.job, "--new-store").code] == [2, 4]
    assert project.sim.bill.cost_usd <= 0.0002
    assert invoke(project.set(budget={"month_usd": 1}).job).code == 0
    assert not list(project.folder.rglob("*.spent"))


def test_publishing_each_needs_a_folder(project):
    result = invoke(project.rows(texts(1)).set(output={"path": "out.csv", "publish": "each"}).job)
    assert result.code == 2 and "needs a folder" in result.message


@pytest.mark.parametrize("command", ["plan", "run"])
def test_what_a_workbook_cannot_hold_is_refused_before_any_call(project, command):
    result = invoke(project.rows(["fine", "x" * 40_000]).set(output="out.xlsx").job, command=command)
    assert (result.code, project.sim.calls) == (2, 0)
    assert "32,767" in result.message


@pytest.mark.parametrize("ending", ["parquet", "csv"])
def test_a_labeled_table_has_its_answers_replaced_and_the_rest_added(project, ending):
    flagged = {"team": QUESTIONS["team"] | {"review_below": 0.9}}
    project.rows(texts(4)).set(output=f"first.{ending}", questions=flagged, max_state_chars=500).run()
    project.set(input=f"first.{ending}", output="out/rows.parquet", questions=QUESTIONS, max_state_chars=None).run()
    assert project.assert_right() == 4
    again = pq.read_schema(project.output).names
    project.set(input="rows.csv").run()
    assert again == pq.read_schema(project.output).names


@pytest.mark.parametrize("output", ["data.parquet", "second.csv"])
def test_a_second_job_on_an_output_needs_a_prefix(project, output):
    pq.write_table(pa.table({"text": texts(3)}), project.folder / "data.parquet")
    first = {"name": "first", "questions": {"team": QUESTIONS["team"]}, "output": "data.parquet"}
    project.set(input="data.parquet", **first).run()
    result = invoke(project.set(name="second", questions={"urgent": QUESTIONS["urgent"]}, output=output).job)
    assert result.code == 2 and "output.prefix" in result.message and "output.keep" not in result.message
    for _ in range(2):
        assert project.set(output={"path": output, "prefix": "b_"}).run().ok == 3
    project.set(**first | {"input": output, "output": "out/rows.parquet"}).run()
    [row, *_] = project.labeled()
    assert (row["jev_status"], row["b_status"]) == ("ok", "ok")
    assert {"team", "urgent", "urgent_probability"} <= row.keys()


@pytest.mark.parametrize("keys", [{"state": "team"}, {"gold": {"team": "team"}}])
def test_a_state_or_gold_column_is_never_replaced(project, keys):
    project.rows(texts(2)).set(output="first.parquet").run()
    result = invoke(project.set(input="first.parquet", output="second.parquet", **keys).job)
    assert result.code == 2 and f"the column of `{next(iter(keys))}" in result.message


def test_a_column_of_the_users_in_a_labeled_table_is_not_taken_for_an_answer(project):
    project.rows(texts(2)).set(output="first.csv").run()
    questions = QUESTIONS | {"id": QUESTIONS["urgent"]}
    result = invoke(project.set(input="first.csv", output="second.csv", questions=questions).job)
    assert result.code == 2 and "`questions.id`" in result.message
