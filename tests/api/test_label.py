import asyncio
import subprocess
import sys
from datetime import UTC, date, datetime, time
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import pipeline
from tests.harness import QUESTIONS, texts


@pytest.fixture
def keys(sim):
    return {"state": "text", "questions": QUESTIONS, "provider": {"name": "typesafe", "url": sim.url("typesafe")}}


def test_public_names():
    names = "Boolean BudgetReached Choice JobError PipelineError Plan RunStopped Score Summary Tags"
    assert dir(pipeline) == [*names.split(), "alabel", "costs", "evaluate", "label", "plan", "run"]
    assert all(getattr(pipeline, name) for name in dir(pipeline))


@pytest.mark.parametrize("index", [[7, 7, 3, 7], pd.MultiIndex.from_tuples([("a", 1)] * 4, names=["x", "y"])])
def test_label_keeps_the_index_and_dtypes_and_leaves_its_argument_alone(project, keys, index):
    columns = {
        "text": [*texts(2), None, float("nan")],
        0: [{"any"}, 1, "thing", None],
        "when": pd.date_range("2027-01-01", periods=4, tz="Asia/Tokyo"),
        "small": pd.array([1, None, 3, 4], dtype="Int8"),
    }
    frame = pd.DataFrame(columns).set_axis(index)
    before = frame.copy()
    labeled = pipeline.label(frame, **keys)
    pd.testing.assert_frame_equal(frame, before)
    pd.testing.assert_frame_equal(labeled.iloc[:, :4], before)
    assert labeled["jev_status"].tolist() == ["ok", "ok", "empty", "empty"]
    assert project.assert_right(labeled.to_dict("records")) == 2
    assert [str(labeled[name].dtype) for name in ("urgent", "team", "mood", "mood_level")] == [
        "boolean", "category", "Float64", "Int64"
    ]  # fmt: skip
    assert labeled["team"].cat.categories.tolist() == ["billing", "technical", "sales"]


@pytest.mark.parametrize("build", [pa.table, pa.record_batch, pd.DataFrame])
@pytest.mark.parametrize("rows", [0, 3])
def test_label_returns_the_kind_of_table_it_was_given(keys, build, rows):
    table = build({"id": list(range(rows)), "text": texts(rows)})
    labeled = pipeline.label(table, **keys, output={"keep": ["id"], "probabilities": False})
    assert (type(labeled), labeled.shape) == (type(table), (rows, 17))


def test_label_shares_the_store_with_job_files_and_works_inside_a_running_loop(project, keys):
    project.rows(texts(5)).run()
    frame = pd.DataFrame({"text": texts(7)})

    async def notebook():
        return pipeline.label(frame, **keys), await pipeline.alabel(frame, **keys)

    waited, awaited = asyncio.run(notebook())
    assert waited["team"].equals(awaited["team"]) and project.sim.calls == 7


def test_question_classes_ask_the_same_as_the_job_file(project, keys):
    project.rows(texts(2)).run()
    kinds = {"boolean": pipeline.Boolean, "choice": pipeline.Choice, "score": pipeline.Score}
    keys["questions"] = {name: kinds[each["type"]](**each) for name, each in QUESTIONS.items()}
    assert pipeline.label(pa.table({"text": texts(2)}), **keys)["jev_cost_usd"].to_pylist() == [0, 0]
    with pytest.raises(ValueError, match="2 to 10 levels"):
        pipeline.Score(instructions="How bad?", criteria=["only"])


def test_each_exit_code_has_its_exception(sim, keys):
    frame = pd.DataFrame({"text": texts(100), "mixed": [1, object()] * 50})
    for wrong in ({"state": "txt"}, {"state": "mixed"}, {"bugdet": {}}, {"output": "a.csv"}):
        with pytest.raises(pipeline.JobError):
            pipeline.label(frame, **keys | wrong)
    with pytest.raises(pipeline.BudgetReached) as caught:
        pipeline.label(frame, **keys, budget={"run_usd": 0.0005})
    assert caught.value.summary.cost_usd == pytest.approx(sim.bill.cost_usd)
    sim.configure(key="another")
    with pytest.raises(pipeline.RunStopped, match="key was refused"):
        pipeline.label(frame, **keys)


def test_a_fresh_process_can_run_again_and_again_from_threads_that_end(project):
    """Outside pytest, whose plugins load the HTTP client on the main thread."""
    code = """if True:
        import sys, threading, pipeline
        for _ in range(4):
            thread = threading.Thread(target=lambda: pipeline.run(sys.argv[1], refresh=True))
            thread.start()
            thread.join()
    """
    subprocess.run([sys.executable, "-c", code, project.rows(texts(3)).job], check=True, timeout=60)
    assert project.sim.calls == 12


def test_a_rows_state_depends_on_no_other_row(sim, keys):
    states = [{"a": "x"}, {"b": [np.int64(1), pd.NA]}, "plain", 5, None]
    assert pipeline.label(pd.DataFrame({"text": states}), **keys)["jev_status"].tolist() == ["ok"] * 4 + ["empty"]
    pipeline.label(pd.DataFrame({"text": states[:1]}), **keys)
    pipeline.label(pd.DataFrame({0: pd.period_range("2027-02", periods=1, freq="M")}), **keys | {"state": 0})
    sent = sorted((call.body["state"] for call in sim.log), key=str)
    assert sent == ["2027-02", "5", "plain", {"a": "x"}, {"b": [1, None]}]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    "spelled",
    [
        {date(2027, 1, 1): "2027-01-01", datetime(2027, 1, 1, 9): "2027-01-01T09:00:00"},
        {
            datetime(2027, 1, 1, 9, tzinfo=ZoneInfo("Asia/Tokyo")): "2027-01-01T09:00:00+09:00",
            datetime(2027, 1, 1, 9): "2027-01-01T09:00:00",
        },
        {
            pd.Timestamp("2027-01-01 09:00+01:00"): "2027-01-01T09:00:00+01:00",
            pd.Timestamp("2027-07-01 09:00+02:00"): "2027-07-01T09:00:00+02:00",
        },
        {time(9): "09:00:00", time(9, tzinfo=UTC): "09:00:00Z"},
    ],
    ids=["date and time", "with and without a zone", "two zones", "times of day"],
)
def test_a_time_is_not_converted_to_the_kind_of_the_first_rows(sim, keys, spelled, order):
    frame = pd.DataFrame({"text": pd.Series([*spelled, None][::order], dtype=object)})
    assert sorted(pipeline.label(frame, **keys)["jev_status"]) == ["empty", "ok", "ok"]
    assert {call.body["state"] for call in sim.log} == set(spelled.values())


def test_periods_in_parquet_are_sent_and_written_as_a_dataframe_spells_them(project, keys):
    """By the command, in whose process pandas has not told Arrow of its types."""
    months = pd.PeriodIndex(["2027-01", "2027-02", None], freq="M")
    lake = project.folder / "lake"
    lake.mkdir()
    for name in ("a", "b"):  # the second night knows the first file from the manifest
        pd.DataFrame({"text": months}).to_parquet(lake / f"{name}.parquet")
        assert project.set(input="lake/", output="labeled/").command().returncode == 0
    assert pd.read_parquet(project.folder / "labeled")["text"].tolist() == [*months, *months]
    for name, read in {"rows.csv": pd.read_csv, "rows.xlsx": pd.read_excel}.items():
        assert project.set(input="lake/a.parquet", output=f"out/{name}").command().returncode == 0
        assert read(project.folder / "out" / name)["text"].dropna().tolist() == ["2027-01", "2027-02"]
    pipeline.label(pd.DataFrame({"text": months}), **keys)
    assert sorted(call.body["state"] for call in project.sim.log) == ["2027-01", "2027-02"]


def test_one_tables_stopped_refresh_is_not_anothers(sim, keys):
    one, other = (pd.DataFrame({"text": texts(50, start)}) for start in (0, 50))
    with pytest.raises(pipeline.BudgetReached):
        pipeline.label(one, **keys, refresh=True, budget={"run_usd": 0.0003})
    for table, refresh in ((other, False), (other, True), (one, True)):
        pipeline.label(table, **keys, refresh=refresh)
    assert sim.calls == 150
