import csv
import json

import numpy as np
import pytest

from pipeline.errors import JobError
from pipeline.job.loading import load_job
from pipeline.providers.local import scorer
from pipeline.questions import Choice, Score, Tags
from pipeline.tables.labels.examples import read_examples
from pipeline.tables.states import digest_state
from tests.providers.local.support import TEAMS, TICKETS, local, numbers

TAUGHT, FRESH = TICKETS[:60], TICKETS[60:]
TEXTS = [row["text"] for row in FRESH]
GOLD = np.array([TEAMS.index(row["gold_team"]) for row in FRESH])
EXAMPLES = {row["text"]: TEAMS.index(row["gold_team"]) for row in TAUGHT}
NUMBERED = {"q": Choice(instructions="Which desk?", criteria=["1", "2", "3", "4"])}


def test_examples_alone_give_labels_their_meaning():
    assert (numbers(local(NUMBERED, {"q": EXAMPLES}), TEXTS)[:, 0] == GOLD).mean() > 0.75


def test_an_option_without_examples_can_still_win():
    examples = {text: label for text, label in list(EXAMPLES.items())[:20] if TEAMS[label] != "shipping"}
    provider = local({"q": Choice(instructions="Which?", criteria=TEAMS)}, {"q": examples})
    assert numbers(provider, ["When will you ship my parcel?", "My invoice is wrong."])[:, 0].tolist() == [1, 0]


def test_many_tags_with_examples_need_only_the_embedding_model(monkeypatch):
    monkeypatch.setattr(scorer, "Entailer", None)
    tags = [f"desk {number}" for number in range(16)]
    examples = {
        f"q.{tag}": {text: int(label == n % 4) for text, label in EXAMPLES.items()} for n, tag in enumerate(tags)
    }
    found = numbers(local({"q": Tags(instructions="Which?", criteria=tags)}, examples), TEXTS)
    assert (found[:, :4].argmax(axis=1) == GOLD).mean() > 0.7


def test_a_fit_ignores_the_order_of_examples_and_is_made_once(own_cache, monkeypatch):
    first = numbers(local(NUMBERED, {"q": EXAMPLES}), TEXTS[:5])
    (saved,) = own_cache.glob("heads-*")
    assert saved.stat().st_mode & 0o077 == 0
    saved.unlink()
    provider = local(NUMBERED, {"q": dict(reversed(EXAMPLES.items()))})
    assert provider.effort_to_open().seconds > 0
    assert (numbers(provider, TEXTS[:5]) == first).all()
    monkeypatch.setattr(scorer, "fit_heads", None)
    assert provider.effort_to_open().seconds == 0
    assert (numbers(provider, TEXTS[:5]) == first).all()


def test_a_questions_key_holds_its_own_examples_and_no_others():
    questions = {"q": Choice(instructions="Which?", criteria=TEAMS), "r": Score(instructions="How?", criteria=TEAMS)}
    providers = [local(questions, {"q": own} if own else None) for own in (None, {"a": 0}, {"a": 1}, {"b": 0})]
    assert len({provider.answer_key("q") for provider in providers}) == 4
    assert len({provider.answer_key("r") for provider in providers}) == 1


@pytest.fixture
def read(tmp_path):
    """The examples of a job whose `examples` has these rows."""

    def read(rows, name="examples.csv", **keys):
        if name.endswith(".csv"):
            with (tmp_path / name).open("w", newline="") as stream:
                csv.writer(stream).writerows(rows)
        elif rows:
            book = pytest.importorskip("openpyxl").Workbook()
            for row in rows:
                book.active.append(row)
            book.save(tmp_path / name)
        questions = {
            "pet": {"type": "choice", "instructions": "Which?", "criteria": ["cat", "dog"]},
            "has": {"type": "tags", "instructions": "Which?", "criteria": ["fur", "fins"]},
        }
        job = {"input": "in.csv", "state": "text", "questions": questions, "provider": "local", "output": "out.csv"}
        (tmp_path / "job.yaml").write_text(
            json.dumps(job | {"gold": {"pet": "a", "has": "b"}, "examples": name} | keys)
        )
        return read_examples(load_job(tmp_path / "job.yaml"))

    return read


@pytest.mark.parametrize("name", ["examples.csv", "examples.xlsx"])
def test_a_table_gives_each_question_the_rows_that_have_its_label(read, name):
    rows = [["Text", "a", "b"], ["Tom", "cat", "fur"], ["Rex", "", "fur; fins"], ["", "dog", "fur"]]
    examples = read([*rows, ["Tom", "dog", "fur"], ["Tom", "Cat", "fur"]], name)
    assert examples.labels == {
        "pet": {b'"Tom"': 0},
        "has.fur": {b'"Tom"': 1, b'"Rex"': 1},
        "has.fins": {b'"Tom"': 0, b'"Rex"': 1},
    }
    assert examples.rows["pet"] == {digest_state(b'"Tom"')}


def test_an_example_is_cut_as_a_row_is_and_known_by_its_whole_state(read):
    examples = read([["text", "a"], ["Tomcat", "cat"]], max_state_chars=3)
    assert (examples.labels, examples.rows) == ({"pet": {b'"Tom"': 0}}, {"pet": {digest_state(b'"Tomcat"')}})


def test_a_sheet_needs_no_input_and_its_random_rows_are_never_examples(read):
    rows = [
        ["state", "why", "pet: right label", "state hash"],
        ["name: Tom\nnote: purrs\nand naps", "unsure", "cat", "a" * 32],
        ["name: Rex", "random", "dog", "b" * 32],
        ["name: Rex", "unsure", "dog", "b" * 32],
        ["name: Bo", "unsure", None, "c" * 32],
    ]
    examples = read(rows, "review.xlsx", state=["name", "age", "note"])
    assert examples.labels == {"pet": {b'{"name":"Tom","age":null,"note":"purrs\\nand naps"}': 0}}
    assert examples.rows == {"pet": {b"\xaa" * 16}}


@pytest.mark.parametrize(
    ("rows", "keys", "reason"),
    [
        ([["text", "a"], ["Tom", "cow"]], {}, "'cow'"),
        ([["text", "label"], ["Tom", "cat"]], {}, "no row has both a state and a label.*'a', 'b'"),
        ([["body", "a"], ["Tom", "cat"]], {}, "'text'"),
        ([["text", "a"], ["Tom", "cat"]], {"gold": {}}, "`gold` must name"),
        ([["text", "a"], *([f"Tom {number}", "cat"] for number in range(20_001))], {}, "more than 20,000"),
        ([], {"name": "absent.xlsx"}, "there is no sheet"),
    ],
)
def test_examples_that_cannot_be_used_are_refused(read, rows, keys, reason):
    with pytest.raises(JobError, match=f"^`examples`: .*{reason}"):
        read(rows, **keys)
