"""The local model through the command line."""

import json
import re
import shlex
import shutil

import pytest
from typer.testing import CliRunner

from pipeline.cli.main import app
from pipeline.errors import JobError
from tests.harness import ROOT
from tests.providers.local.support import TEAMS, TICKETS


def command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def as_json(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


@pytest.fixture
def clone(tmp_path, monkeypatch):
    for folder in ("configs", "data"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def fill_in(sheet, label_of):
    book = pytest.importorskip("openpyxl").load_workbook(sheet)
    headings, *rows = book["Review"].iter_rows()
    column = {cell.value: index for index, cell in enumerate(headings)}
    for row in rows:
        row[column["team: right label"]].value = label_of[row[column["state"]].value]
    book.save(sheet)


def test_the_guides_review_raises_accuracy(clone):
    names = dict(zip(TEAMS, ["finance", "warehouse", "platform", "trust"], strict=True))
    guide, scores = (ROOT / "docs" / "guides" / "examples.md").read_text(encoding="utf-8"), []
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", guide, re.DOTALL | re.MULTILINE):
        if language == "yaml":
            with (clone / "teams.yaml").open("a") as job:
                job.write(block)
            continue
        for _, name, *arguments in map(shlex.split, block.splitlines()):
            result = as_json(name, *arguments)
            if name == "review":
                fill_in(clone / "review.xlsx", {row["text"]: names[row["gold_team"]] for row in TICKETS})
            elif name == "evaluate":
                scores.append(result["team"])
    before, after = scores
    assert before["rows"] == after["rows"] == 30
    assert after["accuracy"] >= before["accuracy"] + 0.1


@pytest.mark.xdist_group("demo")
def test_each_of_the_demos_questions_beats_its_majority_label_by_ten_points(clone, tmp_path_factory, monkeypatch):
    # The quality guide's test uses this store too, so that the model labels these rows once.
    monkeypatch.setenv("JEV_PIPELINE_STORE", str(tmp_path_factory.getbasetemp() / "demo-store"))
    command("run", "configs/demo.yaml")
    for name, scores in as_json("evaluate", "configs/demo.yaml").items():
        gold = [row[f"gold_{name}"] for row in TICKETS]
        assert scores["accuracy"] >= max(map(gold.count, gold)) / len(gold) + 0.1


@pytest.fixture
def job(clone):
    """Writes a job whose options say nothing, with the first tickets as its examples."""

    def job(examples, **keys):
        lines = (clone / "data" / "tickets.csv").read_text(encoding="utf-8").splitlines(keepends=True)
        (clone / "examples.csv").write_text("".join(lines[: 1 + examples]), encoding="utf-8")
        settings = {
            "input": "data/tickets.csv",
            "state": "text",
            "questions": {"desk": {"type": "choice", "instructions": "Which desk?", "criteria": list("ABCD")}},
            "gold": {"desk": {"column": "gold_team", "values": dict(zip(TEAMS, "ABCD", strict=True))}},
            "examples": "examples.csv" if examples else None,
            "provider": "local",
            "output": "out.csv",
        }
        (clone / "job.yaml").write_text(json.dumps(settings | keys))
        return "job.yaml"

    return job


def test_a_plan_has_the_runs_tokens_and_new_examples_label_again(job):
    plan, first = as_json("plan", job(40)), as_json("run", job(40))
    assert plan["input_tokens"] == pytest.approx(first["input_tokens"], abs=1)
    assert plan["seconds"] > 0
    assert [first["reused"], as_json("run", job(40))["reused"], as_json("run", job(41))["reused"]] == [0, 100, 0]
    assert as_json("evaluate", job(41))["desk"]["rows"] == 59


def test_the_input_needs_no_gold_column_of_its_own(job, clone):
    (clone / "new.csv").write_text("text\nWhere is my parcel?\n")
    command("run", job(40, input="new.csv"))
    assert "Where is my parcel?,B," in (clone / "out.csv").read_text().replace('"', "")


@pytest.mark.parametrize("name", ["plan", "run"])
def test_a_question_that_it_cannot_read_is_refused_before_any_work(job, name):
    with pytest.raises(JobError, match="`examples`"):
        command(name, job(0))


def test_a_hosted_provider_says_that_it_ignores_examples(job, sim):
    assert "ignored" in command("run", job(40, provider={"name": "typesafe", "url": sim.url("typesafe")}))
