"""The manual's `sh`, `python` and `yaml` blocks work, with the simulator standing in for each service."""

import json
import re
import shlex
import shutil
from pkgutil import resolve_name

import jsonschema
import pytest
from ruamel.yaml import YAML
from typer.testing import CliRunner

import pipeline
from pipeline.cli.main import app
from pipeline.job.loading import load_job
from pipeline.providers.registry import PROVIDERS
from tests.harness import QUESTIONS, ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SCHEMA = json.loads((ROOT / "docs" / "job.schema.json").read_text())
BASE_JOB = {"input": "a.csv", "state": "text", "questions": QUESTIONS, "provider": "typesafe", "output": "b.csv"}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def invoke(*arguments):
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture
def clone(tmp_path, sim, monkeypatch):
    for folder in ("configs", "data"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    for name in PROVIDERS.keys() - {"local"}:
        monkeypatch.setattr(resolve_name(PROVIDERS[name]), "default_url", sim.url(name))
    monkeypatch.chdir(tmp_path)
    return tmp_path


# The guide to quality edits files between its commands, and has a test of its own.
@pytest.mark.parametrize("page", [page for page in PAGES if page.stem != "quality"], ids=lambda page: page.stem)
def test_a_pages_examples_run_and_its_links_lead_somewhere(page, clone):
    text = page.read_text(encoding="utf-8")
    if page.stem in ("costs", "report"):
        pipeline.run("configs/typesafe.yaml")
    for line in "".join(blocks(page, "sh")).splitlines():
        if line.startswith("jev-pipeline"):
            invoke(*shlex.split(line, comments=True)[1:])
    exec("".join(blocks(page, "python")), {})
    for block in blocks(page, "yaml"):
        job = BASE_JOB | YAML(typ="safe").load(block)
        (clone / "example.yaml").write_text(json.dumps(job))
        load_job("example.yaml")
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", text):
        assert (page.parent / target).exists()


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in PAGES[0].read_text(encoding="utf-8")] == []


def test_the_published_schema_is_current():
    assert json.loads(invoke("schema")) == SCHEMA, "run `make format`"


def asking(**question):
    return {"questions": {"q": {"instructions": "x"} | question}}


@pytest.mark.parametrize(
    ("change", "is_valid"),
    [
        ({"packing": "shared", "limits": {"requests_per_minute": 0.5}, "state": {"a": "b"}}, True),
        ({"provider": {"name": "local"}, "output": {"path": "b/", "keep": []}}, True),
        (asking(type="noul", criteria={"true": ["a"]}), True),
        (asking(type="score", criteria=[1, 2]), True),
        (asking(type="choice", criteria=["a", "b"]), True),
        (asking(type="choice", criteria={"a": None}), False),
        (asking(type="boolean", criteria={"yes": "a"}), False),
        (asking(type="score", criteria=list(range(11))), False),
        (asking(), False),
        ({"provider": "other"}, False),
        ({"packing": "tight"}, False),
        ({"bugdet": {}}, False),
    ],
)
def test_the_schema_and_the_code_agree(tmp_path, change, is_valid):
    (tmp_path / "a.csv").write_text("text,b\nhello,there\n")
    job = BASE_JOB | change
    (tmp_path / "job.yaml").write_text(json.dumps(job))
    assert jsonschema.Draft202012Validator(SCHEMA).is_valid(job) == is_valid
    if is_valid:
        pipeline.plan(tmp_path / "job.yaml")
    else:
        with pytest.raises(pipeline.JobError):
            pipeline.plan(tmp_path / "job.yaml")
