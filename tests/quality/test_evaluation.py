"""Evaluating what real runs wrote."""

import json
import os
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pipeline
from pipeline import JobError
from tests.harness import QUESTIONS, texts
from tests.quality.support import FIXTURES, invoke
from tests.simulator import expected_answer

GOLD = {"urgent": "is_urgent", "team": "true_team", "mood": "true_mood"}


def gold_row(number, text):
    """Gold is the simulator's answer, except in every fourth row."""
    urgent, team, mood = (expected_answer(text, question) for question in QUESTIONS.values())
    level, teams, slip = (
        int(max(mood["probabilities"], key=mood["probabilities"].get)),
        [*team["probabilities"]],
        number % 4 == 0,
    )
    return {
        "id": number,
        "text": text,
        "is_urgent": (urgent["probability"] >= 0.5) != slip,
        "true_team": teams[teams.index(team["choice"]) - slip],
        "true_mood": (level + slip) % 3,
    }


def write_input(project, rows):
    pq.write_table(pa.Table.from_pylist(rows), project.folder / "rows.parquet")


@pytest.fixture
def rows(project):
    write_input(project, rows := [gold_row(*each) for each in enumerate(texts(40))])
    project.set(input="rows.parquet", gold=GOLD)
    return rows


def accuracies(project, **options):
    return {name: each["accuracy"] for name, each in pipeline.evaluate(project.job, **options).items()}


@pytest.mark.parametrize("path", ["out.parquet", "out.csv.gz", "out.tsv", "out.jsonl", "out.xlsx", "folder/"])
@pytest.mark.parametrize("keep", [None, ["id"]])
def test_every_kind_of_output_gives_the_same_figures(project, rows, path, keep):
    project.run()
    expected, calls = pipeline.evaluate(project.job), project.sim.bill.requests
    project.set(output={"path": path, "keep": keep}).run()
    assert pipeline.evaluate(project.job) == expected
    assert accuracies(project) == dict.fromkeys(GOLD, 0.75)
    assert project.sim.bill.requests == calls


@pytest.mark.parametrize("keep", [None, ["id"]])
def test_a_sample_is_evaluated_on_its_own_rows(project, rows, keep):
    project.set(output={"path": "out.parquet", "keep": keep}).run(sample=15)
    right = sum(row["id"] % 4 != 0 for row in project.labeled(project.folder / "out.sample.parquet"))
    assert accuracies(project, sample=True) == dict.fromkeys(GOLD, right / 15)
    with pytest.raises(JobError, match="There is no output at"):
        pipeline.evaluate(project.job)


def test_gold_may_have_its_questions_name(project, rows):
    write_input(project, [{"team": row.pop("true_team"), **row} for row in rows])
    project.set(gold={"team": "team"}, output={"path": "out.csv", "keep": ["id"]}).run()
    assert accuracies(project) == {"team": 0.75}


@pytest.mark.parametrize(
    ("keep", "change", "is_newer", "message"),
    [
        (["id"], lambda rows: rows[::-1], False, "'id' differs in row 1"),
        (["text"], lambda rows: rows[:-1], True, "only one of them ends after 39 rows"),
        (["id"], lambda rows: [row | {"text": "Edited"} for row in rows], True, "the input changed after"),
        ([], lambda rows: rows, False, "add an id to `output.keep`"),
    ],
)
def test_rows_are_never_paired_with_other_input_rows(project, rows, keep, change, is_newer, message):
    project.set(output={"path": "out/rows.parquet", "keep": keep}).run()
    write_input(project, change(rows))
    os.utime(project.folder / "rows.parquet", (0, project.output.stat().st_mtime + (5 if is_newer else -5)))
    with pytest.raises(JobError, match=message):
        pipeline.evaluate(project.job)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("new", QUESTIONS["urgent"], "no column 'new'"),
        ("team", {"criteria": ["billing", "technical", "sales", "legal"]}, "no column 'team_p_legal'"),
        ("team", {"criteria": ["billing", "technical"]}, "'team_p_sales' is for an answer that the job lacks"),
        ("urgent", {"threshold": 0.9}, "another `threshold`"),
    ],
)
def test_an_output_older_than_the_questions_is_refused(project, rows, name, change, message):
    project.run()
    project.set(questions=QUESTIONS | {name: QUESTIONS.get(name, {}) | change})
    with pytest.raises(JobError, match=f"{message}.*Run the job again"):
        pipeline.evaluate(project.job)


@pytest.mark.parametrize("lack", ["not written", "not given"])
def test_without_probabilities_there_is_accuracy_but_no_cut(project, rows, lack):
    if lack == "not written":
        project.set(output={"path": "out.csv", "probabilities": False}).run()
    else:
        project.sim.configure(omit_probabilities=True)
        project.use("openrouter").run()
    team = pipeline.evaluate(project.job, target_accuracy=0.6)["team"]
    assert (team["accuracy"], team["brier"], team["kept"], team["cut"]["outcome"]) == (
        0.75,
        None,
        [],
        "no_probabilities",
    )
    assert ("`output.probabilities`" if lack == "not written" else "service gave none") in team["cut"]["message"]


def test_a_bare_score_halfway_between_levels_rounds_as_gold_does(project):
    write_input(project, [{"text": "so-so", "rating": 0.5}])
    halfway = {"mood": {"type": "score", "score": 0.5}}
    project.sim.configure(script=lambda _: {"edit": lambda reply: reply.update(answers=halfway)})
    project.use("openrouter").set(input="rows.parquet", questions={"mood": QUESTIONS["mood"]}, gold={"mood": "rating"})
    assert project.run().distributions == {"mood": {"Calm": 0, "Annoyed": 1, "Angry": 0}}
    assert accuracies(project) == {"mood": 1}


def test_failed_and_empty_rows_are_left_out_and_counted(project, rows):
    rows[0]["text"], rows[1]["text"], rows[2]["true_team"] = "forbidden", None, None
    write_input(project, rows)
    project.sim.configure(refuse="forbidden")
    project.use("openrouter").run()
    team = pipeline.evaluate(project.job)["team"]
    assert (team["rows"], team["unanswered"], team["blank"], team["accuracy"]) == (37, 2, 1, 28 / 37)


def test_the_cut_keeps_the_rows_that_review_below_does_not_flag(project, rows):
    project.run()
    points = {name: each["kept"][len(each["kept"]) // 2] for name, each in pipeline.evaluate(project.job).items()}
    project.set(questions={name: QUESTIONS[name] | {"review_below": points[name]["review_below"]} for name in GOLD})
    assert project.run().requests == 0
    for name, point in points.items():
        assert 0 < project.column(f"{name}_needs_review").count(False) / 40 == point["share_kept"] < 1


def test_a_job_without_gold_can_only_be_compared(project, rows):
    project.set(gold={}).run(output=(old := project.folder / "old.csv"))
    project.set(questions=QUESTIONS | {"urgent": QUESTIONS["urgent"] | {"threshold": 0.8}}).run()
    with pytest.raises(JobError, match="no gold"):
        pipeline.evaluate(project.job)
    results = pipeline.evaluate(project.job, against=old)
    moved = [row["id"] + 1 for row in project.labeled() if 0.5 <= row["urgent_probability"] < 0.8]
    assert [each["row"] for each in results["urgent"]["against"]["moved"]] == moved != []
    assert results["team"]["against"]["agreement"] == 1


def test_gold_in_the_state_is_refused(project, rows):
    with pytest.raises(JobError, match="gives the answer away"):
        pipeline.evaluate(project.set(state=["text", "true_team"]).job)


def test_the_command_prints_the_same_and_gates_on_accuracy(project, rows):
    project.set(questions={"te\x1b[2Jam": QUESTIONS["team"]}, gold={"te\x1b[2Jam": "true_team"}).run()
    passed = project.command("evaluate", "--json", "--min-accuracy", "0.75")
    assert (passed.returncode, json.loads(passed.stdout)) == (0, pipeline.evaluate(project.job))
    failed = project.command("evaluate", "--min-accuracy", "0.76", "--against", project.output)
    assert (failed.returncode, failed.stderr) == (1, "Below --min-accuracy 0.76: te [2Jam is at 0.75.\n")
    assert "75.0% (95% interval 59.8% to 85.8%)" in failed.stdout
    assert "100.0% of 40 rows; 0 moved" in failed.stdout
    assert "\x1b" not in failed.stdout


@pytest.mark.parametrize("path", ["out.parquet", "out.csv", "folder/"])
def test_a_reworded_question_asks_for_a_rerun(project, rows, path):
    project.set(output=path).run()
    project.set(questions=QUESTIONS | {"urgent": QUESTIONS["urgent"] | {"instructions": "Can this wait?"}})
    with pytest.raises(JobError, match=r"'urgent' was worded otherwise.*Run the job again"):
        pipeline.evaluate(project.job)
    project.run()
    assert accuracies(project)["team"] == 0.75


@pytest.mark.parametrize("keep", [None, ["id"]])
def test_kept_files_whose_input_is_gone_are_left_out_and_counted(project, rows, keep):
    (folder := project.folder / "in").mkdir()
    for name, some in {"a": rows[:8], "b": rows[8:]}.items():
        pq.write_table(pa.Table.from_pylist(some), folder / f"{name}.parquet")
    project.set(input="in/", output={"path": "out/", "keep": keep, "when_input_gone": "keep"}).run()
    (folder / "a.parquet").unlink()
    project.set(questions=QUESTIONS | {"urgent": QUESTIONS["team"]}, gold={"team": "true_team"}).run()
    team = pipeline.evaluate(project.job)["team"]
    assert (team["rows"], team["notes"]) == (32, ["Left out 1 kept file whose input is gone."])


def test_an_output_and_a_sheet_of_version_0_1_still_evaluate(project):
    shutil.copy(FIXTURES / "output_0_1.csv", project.folder / "out.csv")
    project.rows(texts(4)).set(output="out.csv", corrections=str(FIXTURES / "review_0_1_text.xlsx"))
    right = sum(expected_answer(text, QUESTIONS["team"])["choice"] == "sales" for text in texts(4))
    assert accuracies(project) == {"team": right / 4}


def test_skipped_rows_are_counted_apart_under_any_prefix(project, rows):
    questions = QUESTIONS | {"mood": QUESTIONS["mood"] | {"when": {"urgent": True}}}
    project.set(questions=questions, output={"path": "out/rows.parquet", "prefix": "second_"}).run()
    asked = sum(project.column("urgent"))
    mood = pipeline.evaluate(project.job)["mood"]
    assert 0 < asked < 40
    assert (mood["rows"], mood["skipped"], mood["unanswered"]) == (asked, 40 - asked, 0)
    assert f"{40 - asked} skipped" in invoke("evaluate", project.job).stdout
    project.set(questions=QUESTIONS).run(output=(every := project.folder / "every.parquet"))
    printed = invoke("evaluate", project.set(questions=questions).job, "--against", every).stdout
    assert f"0 rows only here, {40 - asked} only in the other" in printed


def test_rows_that_were_examples_are_left_out_for_the_local_model(project, rows):
    project.run()
    pq.write_table(pa.Table.from_pylist(rows[::4]), project.folder / "examples.parquet")
    assert accuracies(project.set(examples="examples.parquet"))["team"] == 0.75
    team = pipeline.evaluate(project.set(provider="local").job)["team"]
    assert (team["rows"], team["examples"], team["accuracy"]) == (30, 10, 1)
    assert "10 that were examples" in invoke("evaluate", project.job).stdout


def test_the_figures_outlive_an_input_that_held_the_text(project, rows):
    project.set(output={"path": "out.parquet", "keep": ["id", *GOLD.values()]}).run()
    assert pipeline.evaluate(project.job)["team"]["mistakes"][0]["text"].startswith("Order")
    (project.folder / "rows.parquet").unlink()
    team = pipeline.evaluate(project.job)["team"]
    assert (team["accuracy"], team["mistakes"][0]["text"]) == (0.75, "")


def test_a_table_in_memory_gives_the_figures_of_its_file(project, rows):
    project.run()
    table = pq.read_table(project.output)
    assert pipeline.evaluate(table, state="text", questions=QUESTIONS, gold=GOLD) == pipeline.evaluate(project.job)
    moved = pipeline.evaluate(table, questions=QUESTIONS, gold=GOLD, against=table)["team"]["against"]
    assert (moved["rows"], moved["moved_rows"]) == (40, 0)
    for gold in ({"team": "true_taem"}, {"taem": "true_team"}, {"team": "team"}, {}):
        with pytest.raises(JobError, match="gold"):
            pipeline.evaluate(table, questions=QUESTIONS, gold=gold)
