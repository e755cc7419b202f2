import json
import random

import pytest

import pipeline
from pipeline.job.loading import load_job
from tests.job.test_job_file import JOB


@pytest.fixture
def load(tmp_path):
    def load(text, **overrides):
        (tmp_path / "job.yaml").write_text(text, encoding="utf-8")
        return load_job(tmp_path / "job.yaml", **overrides)

    return load


def test_variables_fill_paths_numbers_lists_and_keys(load, tmp_path, monkeypatch):
    for name, value in {"DAY": "2027-01-04", "CAP": "2.5", "COLUMN": "body", "EMPTY": ""}.items():
        monkeypatch.setenv(name, value)
    job = load(
        JOB.replace("rows.csv", "in/day=${DAY}/").replace("state: text", "state: [subject, '${COLUMN}']")
        + "name: a-${DAY}\nbudget:\n  run_usd: ${CAP}\n"
        + "cost_tags:\n  ${COLUMN}: ${UNSET:-none} ${EMPTY:-blank}${UNSET:-} $${DAY} $5 $DAY\n"
    )
    assert (job.input.path, job.state) == (f"{tmp_path}/in/day=2027-01-04/", ["subject", "body"])
    assert (job.name, job.budget.run_usd) == ("a-2027-01-04", 2.5)
    assert job.cost_tags == {"body": "none blank ${DAY} $5 $DAY"}


def test_whatever_a_variable_holds_stays_one_value(load, monkeypatch):
    pieces = ["${HOME}", "$${", "\nbudget: {}", ": ", "#", "'", '"', "[a, b]", "\\1", "null", "*a", "é"]
    for seed in range(20):
        value = "".join(random.Random(seed).choices(pieces, k=3))
        monkeypatch.setenv("VALUE", value)
        assert load(JOB + "cost_tags:\n  a: ${VALUE}\n").cost_tags == {"a": value}


def test_questions_are_sent_as_written(load):
    text = "Is ${PRICE} or $${PRICE} shown"
    assert load(JOB.replace("Is it urgent", f"'{text}'")).questions["q"].instructions == text


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ("store: ${UNSET}/store", "job.yaml: `store` needs the environment variable UNSET, which is not set"),
        ("store: ${EMPTY}/store", "EMPTY, which is empty"),
        ("store: ${DAY", "starts no variable"),
        ("store: ${DAY:?}", "starts no variable"),
        ("store: ${UNSET:-${DAY}}", "starts no variable"),
        ("budget: {run_usd: ${DAY}}", "put quotes around"),
        ("budget: {run_usd: '${UNSET:-}'}", "`budget.run_usd`"),
        ("cost_tags: {'${DAY}': a, monday: b}", "`cost_tags` repeats a key"),
        ("name: a-${DAY}\nbudget: {day_usd: 1}", "`name` holds a variable.*day_usd"),
        ("name: ${UNSET:-a}\nbudget: {month_usd: 1}", "`name` holds a variable.*month_usd"),
    ],
)
def test_a_wrong_variable_is_refused(load, monkeypatch, more, words):
    monkeypatch.setenv("EMPTY", "")
    monkeypatch.setenv("DAY", "monday")
    with pytest.raises(pipeline.JobError, match=words):
        load(JOB + more)


def test_questions_and_criteria_in_files_ask_the_same_as_written_out(load, tmp_path, monkeypatch):
    team = "team: {type: choice, instructions: {ask: Who, max: 3}, criteria: %s}\n"
    level = "level: {type: score, instructions: How much, criteria: %s}\n"
    options, levels = "{no: 1.50, 007: {weight: 2, cost: '${A}'}}", json.dumps([1, "two 😀"], indent="\t")
    (tmp_path / "shared").mkdir()
    (tmp_path / "shared" / "questions.yaml").write_text(team % "teams.yaml" + level % "levels.json")
    (tmp_path / "shared" / "teams.yaml").write_text(options)
    (tmp_path / "shared" / "levels.json").write_text(levels)
    monkeypatch.setenv("FOLDER", "shared")
    head = JOB.partition("questions:")[0]
    written_out = load(f"{head}questions:\n  {team % options}  {level % '[1, two 😀]'}").questions
    assert load(head + "questions: ${FOLDER}/questions.yaml").questions == written_out
    assert written_out["team"].criteria == {"no": "1.50", "007": {"weight": 2, "cost": "${A}"}}


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "`questions.c.criteria`: there is no file 'teams.yaml'"),
        ("", "teams.yaml holds no map or list"),
        ("teams.yaml", "teams.yaml holds no map or list"),
        ("a: b\na: c", "teams.yaml, line 2: `questions.c.criteria.a` is repeated"),
        ("a: b: c", "teams.yaml, line 1: not valid YAML"),
        ("a: b", "`questions.c.criteria` has 1 option"),
    ],
)
def test_a_wrong_file_is_named(load, tmp_path, content, words):
    if content is not None:
        (tmp_path / "teams.yaml").write_text(content)
    with pytest.raises(pipeline.JobError, match=words):
        load(JOB + "  c: {type: choice, instructions: Who, criteria: teams.yaml}")


def test_a_job_knows_its_own_input_and_output_when_they_are_overridden(load, tmp_path):
    same = load(JOB, input=tmp_path / "rows.csv", output=tmp_path / "out.parquet")
    other = load(JOB, input="other.csv", output="other.parquet")
    assert (same.own_input, same.has_own_output) == (None, True)
    assert (other.own_input, other.has_own_output) == (str(tmp_path / "rows.csv"), False)
