"""What a notebook holds: four libraries' tables, priced, labeled, evaluated and displayed."""

import json
import subprocess
import sys
from html.parser import HTMLParser

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import pipeline
from tests.harness import QUESTIONS, texts
from tests.simulator import expected_answer

TOPICS = {"type": "tags", "instructions": "Which topics come up?", "criteria": ["price", "delivery"]}


def dataset(columns):
    return pytest.importorskip("datasets").Dataset.from_dict(columns)


KINDS = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "arrow": pa.table, "batch": pa.record_batch, "hf": dataset}


@pytest.fixture(params=KINDS)
def build(request):
    return KINDS[request.param]


@pytest.fixture
def keys(project):
    return {"state": "text", "questions": QUESTIONS, "provider": project.settings["provider"]}


def records(table):
    return table.to_list() if hasattr(table, "features") else pa.table(table).to_pylist()


def tickets(rows):
    teams = [expected_answer(text, QUESTIONS["team"])["choice"] for text in texts(rows)]
    return {"id": list(range(rows)), "text": texts(rows), "true_team": teams}


def test_a_table_is_priced_labeled_and_evaluated_and_keeps_its_kind(project, keys, build):
    table = build(tickets(20) | {"true_topics": [["price"], []] * 10})
    keys["questions"] = QUESTIONS | {"topics": TOPICS}
    assert (pipeline.plan(table, **keys).requests, project.sim.calls) == (20, 0)
    labeled = pipeline.label(table, **keys)
    assert type(labeled) is type(table) and list(records(table)[0]) == ["id", "text", "true_team", "true_topics"]
    assert project.assert_right(records(labeled)) == 20
    for row in records(labeled):
        assert row["topics"] == [tag for tag in TOPICS["criteria"] if row[f"topics_p_{tag}"] >= 0.5]
    assert pipeline.plan(table, **keys).requests == 0
    gold = {"team": "true_team", "topics": "true_topics"}
    figures = pipeline.evaluate(labeled, questions=keys["questions"], gold=gold)
    assert (figures["team"]["rows"], figures["team"]["accuracy"]) == (20, 1)
    found = {(row["id"], tag) for row in records(labeled) for tag in row["topics"]}
    true = {(row, "price") for row in range(0, 20, 2)}
    assert figures["topics"]["micro_f1"] == pytest.approx(2 * len(found & true) / (len(found) + len(true)))


def test_an_empty_table_gets_the_same_columns(keys, build):
    table = build(tickets(1))
    empty = table.select([]) if hasattr(table, "features") else table[:0]
    assert pipeline.label(empty, **keys).shape == (0, pipeline.label(table, **keys).shape[1])


def test_labeling_twice_replaces_the_answers_and_pays_only_for_what_was_reworded(project, keys, build):
    once = pipeline.label(build(tickets(10)), **keys)
    twice = pipeline.label(once, **keys)
    assert list(records(twice)[0]) == list(records(once)[0]) and project.sim.calls == 10
    reworded = QUESTIONS | {"team": QUESTIONS["team"] | {"criteria": ["billing", "other"]}}
    thrice = records(pipeline.label(twice, **keys | {"questions": reworded}))
    assert project.set(questions=reworded).assert_right(thrice) == 10
    assert "team_p_sales" not in thrice[0] and project.sim.calls == 20


def test_other_questions_on_a_labeled_table_need_a_prefix_to_keep_both_statuses(keys, build):
    once = pipeline.label(build(tickets(3)), **keys)
    keys |= {"questions": {"topics": TOPICS}, "name": "second"}
    with pytest.raises(pipeline.JobError, match=r"output\.prefix"):
        pipeline.label(once, **keys)
    (row, *_) = records(pipeline.label(once, **keys, output={"prefix": "topic_"}))
    assert row.items() >= records(once)[0].items() and row["topic_status"] == "ok"


def test_an_unnamed_call_adds_its_questions_unless_a_reason_would_be_lost(keys, build):
    table, other = build(tickets(3)), keys | {"questions": {"topics": TOPICS}}
    with pytest.raises(pipeline.JobError, match=r"output\.prefix"):
        pipeline.label(pipeline.label(table, **keys, offline=True), **other)
    (row, *_) = records(pipeline.label(pipeline.label(table, **keys), **other))
    assert row["team"] == row["true_team"] and row["topics"] is not None


def test_a_sample_is_the_rows_that_the_command_would_take(project, keys, build):
    table = build(tickets(50))
    assert pipeline.plan(table, **keys, sample=7).requests == 7
    sampled = records(pipeline.label(table, **keys, sample=7))
    assert project.assert_right(sampled) == project.sim.calls == 7
    summary = project.rows(texts(50)).run(sample=7)
    assert [row["text"] for row in project.labeled(summary.output)] == [row["text"] for row in sampled]
    assert len(pipeline.label(table, **keys, sample=99)) == 50


def test_a_pandas_sample_keeps_its_rows_index(keys):
    frame = pd.DataFrame(tickets(30)).set_index(pd.Index(range(100, 130), name="ticket"))
    sampled = pipeline.label(frame, **keys, sample=4)
    pd.testing.assert_frame_equal(sampled[frame.columns], frame.loc[sampled.index])


def test_polars_keeps_its_own_types_and_a_choice_is_an_enum(sim, keys):
    frame = pl.DataFrame(
        {
            "text": pl.Series([{"a": 1}, "plain"], dtype=pl.Object),
            "size": pl.Series(["s", "m"], dtype=pl.Enum(["s", "m", "l"])),
            "big": pl.Series([1, 2], dtype=pl.Int128),
        }
    )
    labeled = pipeline.label(frame, **keys)
    assert labeled.dtypes[:3] == frame.dtypes and labeled.schema["team"] == pl.Enum(["billing", "technical", "sales"])
    assert sorted((call.body["state"] for call in sim.log), key=str) == ["plain", {"a": 1}]


def test_a_shuffled_dataset_keeps_its_order_features_and_format_and_its_class_labels_are_gold(project, keys):
    table = dataset(tickets(30)).class_encode_column("true_team").shuffle(seed=1).select(range(20))
    labeled = pipeline.label(table.with_format("numpy"), **keys)
    assert (labeled.format["type"], labeled.features["true_team"]) == ("numpy", table.features["true_team"])
    assert [row["id"] for row in records(labeled)] == list(table["id"])
    assert project.assert_right(records(labeled)) == 20
    assert pipeline.evaluate(labeled, questions=QUESTIONS, gold={"team": "true_team"})["team"]["accuracy"] == 1


@pytest.mark.parametrize(
    ("table", "words"),
    [
        (pl.LazyFrame({"text": ["a"]}), r"polars\.LazyFrame.*collect"),
        (pd.Series(["a"]), "to_frame"),
        (["a"], "not a list"),
        (duckdb.sql("SELECT 'a' AS text"), r"pipeline\.run"),
    ],
    ids=["lazy", "series", "list", "query"],
)
def test_another_kind_of_value_is_told_what_to_do(keys, table, words):
    with pytest.raises(pipeline.JobError, match=words):
        pipeline.label(table, **keys)


@pytest.mark.parametrize("gold", [{"team": "no_such_column"}, {"no_such_question": "true_team"}])
def test_gold_that_names_nothing_is_an_error(sim, keys, gold):
    frame = pd.DataFrame(tickets(3))
    for action in (pipeline.label, pipeline.plan):
        with pytest.raises(pipeline.JobError, match="`gold"):
            action(frame, **keys, gold=gold)
    assert sim.calls == 0
    for wrong in (gold, {}):
        with pytest.raises(pipeline.JobError, match="`gold"):
            pipeline.evaluate(pipeline.label(frame, **keys), questions=QUESTIONS, gold=wrong)


def test_a_comparison_needs_the_same_rows_in_the_same_order_even_without_a_state(keys, build, tmp_path):
    labeled = pipeline.label(build(tickets(10)), **keys)
    backwards = pipeline.label(build({name: values[::-1] for name, values in tickets(10).items()}), **keys)
    judged = {"questions": QUESTIONS, "gold": {"team": "true_team"}}
    pd.DataFrame(records(labeled)).to_parquet(tmp_path / "saved.parquet")
    for same in (labeled, tmp_path / "saved.parquet"):
        assert pipeline.evaluate(labeled, **judged, against=same)["team"]["against"]["moved_rows"] == 0
    with pytest.raises(pipeline.JobError, match="differs in row 1"):
        pipeline.evaluate(labeled, **judged, against=backwards)


def test_one_set_of_keywords_serves_plan_label_and_evaluate(keys):
    keys |= {"gold": {"team": "true_team"}, "progress": False, "budget": {"run_usd": 1}, "output": {"prefix": "my_"}}
    frame = pd.DataFrame(tickets(4))
    assert pipeline.plan(frame, **keys).requests == 4
    assert pipeline.evaluate(pipeline.label(frame, **keys), **keys)["team"]["accuracy"] == 1


def test_examples_may_be_a_table_and_are_left_out_of_an_evaluation(keys, build):
    labeled = pipeline.label(build(tickets(10)), **keys)
    figures = pipeline.evaluate(labeled, **keys, gold={"team": "true_team"}, examples=build(tickets(4)))["team"]
    assert (figures["rows"], figures["examples"]) == (6, 4)


def test_labeling_an_arrow_table_loads_neither_polars_nor_datasets(keys):
    code = f"""if True:
        import sys, pyarrow, pipeline
        pipeline.label(pyarrow.table({{"text": ["a"]}}), **{keys!r})
        assert not {{"polars", "datasets"}} & sys.modules.keys()
    """
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60)


@pytest.mark.parametrize("progress", [True, False])
def test_a_bar_counts_the_rows_and_the_spend_unless_it_is_turned_off(keys, capsys, monkeypatch, progress):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    seen = []
    pipeline.label(pd.DataFrame(tickets(12)), **keys, progress=progress, on_progress=seen.append)
    said = capsys.readouterr().err
    assert "12/12 rows" in said and "$0.0" in said if progress else said == ""
    assert seen[-1].rows_done == 12


class Page(HTMLParser):
    def __init__(self, result):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(result._repr_html_())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, text):
        self.texts.append(text)

    def after(self, text):
        return self.texts[self.texts.index(text) + 1]


def test_plans_summaries_and_evaluations_display_as_tables_in_which_text_stays_text(project):
    name, option = "<img src=x>", "<script>alert(1)</script>"
    questions = {name: {"type": "choice", "instructions": "<iframe>", "criteria": [option, "b"]}}
    project.rows([f"<video> {number}" for number in range(12)]).set(questions=questions)
    plan, summary = Page(pipeline.plan(project.job)), Page(project.run())
    labeled = pd.read_parquet(project.output).assign(gold=option)
    figures = pipeline.evaluate(labeled, questions=questions, gold={name: "gold"})
    evaluation = Page(figures)
    assert (plan.after("requests"), summary.after("ok")) == ("12", "12")
    assert summary.after("cost_usd").startswith("$0.0") and option in summary.texts
    assert name in evaluation.texts and f"{figures[name]['accuracy']:.3f}" in evaluation.texts
    for page in (plan, summary, evaluation):
        assert "table" in page.tags and not page.tags & {"img", "script", "iframe", "video"}
    assert json.loads(json.dumps(figures)).keys() == {name}


def one_shot_reader(columns):
    table = pa.table(columns)
    return pa.RecordBatchReader.from_batches(table.schema, iter(table.to_batches(7)))


@pytest.mark.parametrize(
    "stream",
    [pd.DataFrame, pl.DataFrame, pa.table, one_shot_reader, lambda columns: duckdb.from_arrow(pa.table(columns))],
)
@pytest.mark.parametrize("sample", [None, 5])
def test_a_job_file_runs_on_any_arrow_stream(project, stream, sample):
    del project.settings["input"]
    assert pipeline.plan(project.set().job, input=stream(tickets(30)), sample=sample).requests == (sample or 30)
    summary = project.run(input=stream(tickets(30)), sample=sample)
    rows = project.labeled(summary.output)
    assert project.assert_right(rows) == summary.requests == (sample or 30)
    assert [row["text"] for row in rows] == [texts(30)[row["id"]] for row in rows]


def test_an_input_that_is_no_path_and_no_stream_is_refused(project):
    with pytest.raises(pipeline.JobError, match="`input`"):
        project.run(input=[{"text": "a"}])
