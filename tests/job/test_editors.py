import json

import jsonschema
import pytest
from ruamel.yaml import YAML
from typer.testing import CliRunner

from pipeline.cli.main import app
from pipeline.job.schema import Job
from tests.harness import QUESTIONS, ROOT

JOB = {"input": "a.csv", "state": "text", "questions": QUESTIONS, "provider": "typesafe", "output": "b.csv"}


@pytest.fixture(scope="module")
def editor():
    schema = json.loads(CliRunner().invoke(app, ["schema"]).stdout)
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


def asking(**question):
    return {"questions": {"q": {"instructions": "x"} | question}}


@pytest.mark.parametrize(
    ("change", "is_valid"),
    [
        ({"questions": "questions.yaml", "corrections": "a.xlsx", "packing": "auto"}, True),
        ({"corrections": ["a.xlsx", "b.xlsx"], "gold": {"mood": {"column": "stars", "scale": [1, 5]}}}, True),
        ({"provider": "${PROVIDER:-local}", "budget": {"day_usd": "${CAP}"}, "on_drift": "${MODE}"}, True),
        ({"provider": {"name": "${NAME}", "reuse": ["a", {"name": "openrouter"}], "headers": {"X-A": 1}}}, True),
        ({"cost_tags": {"team": "support", "project": 42}}, True),
        (asking(type="choice", criteria="teams.yaml", when={"language": ["en", "de"], "urgent": True}), True),
        (asking(type="tags", criteria=["a"], threshold={"a": 0.2}), True),
        (asking(type="tags", criteria=[]), False),
        (asking(type="boolean", threshold="${T}"), False),
        ({"budget": {"day_usd": "five"}}, False),
        ({"on_drift": "ignore"}, False),
        ({"questions": {}}, False),
    ],
)
def test_an_editor_accepts_the_forms_that_the_loader_does(editor, change, is_valid):
    assert editor.is_valid(JOB | change) == is_valid


def test_an_editor_accepts_every_job_in_configs(editor):
    for file in (ROOT / "configs").glob("*.yaml"):
        editor.validate(json.loads(json.dumps(YAML(typ="safe").load(file))))


def test_the_manual_names_every_key():
    schema, manual = Job.model_json_schema(), (ROOT / "docs" / "job-file.md").read_text(encoding="utf-8")
    keys = {key for part in (schema, *schema["$defs"].values()) for key in part.get("properties", ())}
    words = set(manual.replace("`", " ").replace(",", " ").replace("{", " ").replace("}", " ").split())
    assert keys - words == set()
