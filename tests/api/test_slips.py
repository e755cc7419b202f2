import json

import pyarrow as pa
import pytest
from typer.testing import CliRunner

import pipeline
from pipeline.cli.main import app

TABLE = pa.table({"Subject": ["a"], "body text": ["b"], "order": [{"items": [{"sku": "c"}]}], "language": ["en"]})
STATE = {"title": "subject", "body text": "body text", "order": "order"}


@pytest.mark.parametrize(
    ("wording", "slip"),
    [
        ({"instructions": "Is {subject} rude?"}, "{subject}"),
        ({"instructions": "Is {{ row.language }} or {{ row.language }} German?"}, "{{ row.language }}"),
        ({"instructions": {"ask": ["Is {body text} rude?"]}}, "{body text}"),
        ({"criteria": {"a": "When {title} is rude", "b": None}}, "{title}"),
        ({"instructions": "Is `subject` rude?"}, "`subject`"),
        ({"instructions": "Is `titel` rude?"}, "`titel`"),
        ({"instructions": "Is `language` German?"}, "Add that column to `state`"),
        ({"instructions": "Is `order.items[0].price` high?"}, "`order.items[0].price`"),
        ({"instructions": "Is `title`, `body text` or `state.order.items[0].sku` rude? Say `a`."}, None),
        ({"instructions": {"question": "Does it break `policy.rules`?", "policy": {"rules": ["Be kind"]}}}, None),
        ({"instructions": 'Does it hold {"a": 1}, {}, {name}, `rm -rf /` or ```code```?'}, None),
    ],
)
def test_a_slip_is_named_once_and_sound_wording_not_at_all(wording, slip):
    question = {"type": "choice", "instructions": "Which?", "criteria": ["a", "b"]} | wording
    warnings = pipeline.plan(TABLE, state=STATE, questions={"q": question}, provider="typesafe").warnings
    assert [slip in warning and "`questions.q`" in warning for warning in warnings] == ([True] if slip else [])


def test_label_warns_before_it_pays(project):
    questions = {"q": pipeline.Boolean(instructions="Is {subject} rude?")}
    with pytest.warns(UserWarning, match="nothing fills in") as caught:
        pipeline.label(TABLE, state="subject", questions=questions, provider=project.settings["provider"])
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize("name", ["plan", "run"])
def test_the_commands_warn_even_of_a_column_that_is_not_kept_and_json_stays_json(project, name):
    questions = {"q": {"type": "boolean", "instructions": "Is {id} odd, or `body` rude?"}}
    project.rows(["hello"]).set(questions=questions, output={"path": "out.csv", "keep": ["text"]})
    result = CliRunner().invoke(app, [name, str(project.job)])
    assert result.exit_code == 0 and "{id}" in result.output and "`body`" in result.output
    assert len(json.loads(CliRunner().invoke(app, [name, str(project.job), "--json"]).stdout)["warnings"]) == 2
