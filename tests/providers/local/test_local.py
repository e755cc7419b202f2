import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from pipeline.errors import JobError, RowError
from pipeline.providers.local.files import DEFAULT_MODEL, FAST_MODEL, FILES, ModelFiles
from pipeline.providers.local.texts import MAX_STATE_TOKENS
from pipeline.questions import Boolean, Choice, Score, Tags
from tests.providers.local.support import TEAMS, TICKETS, local, numbers, request, send, state

QUESTIONS = {
    "refund": Boolean(instructions="Does the customer want a refund?"),
    "team": Choice(instructions="Which team?", criteria={"billing": "Charges and refunds", "shipping": None}),
    "mood": Score(instructions="How pleased?", criteria=["Negative", "Neutral", "Positive"]),
}
TOPICS = "football cooking weather music politics gardening medicine cars films taxes space fashion chess".split()  # noqa: SIM905
FILLER = "The committee met on Tuesday and went over the minutes. Light winds are expected in the hills. "


def edit(file, **changes):
    content = json.loads(file.read_bytes()) | changes
    file.unlink()
    file.write_text(json.dumps(content))


def test_it_answers_every_type_for_text_and_object_states_at_no_cost():
    provider = local(QUESTIONS, model=None)
    requests = [
        request(provider, "You charged me twice, which is awful. Give me my money back."),
        request(provider, {"subject": "Thank you", "body": "The parcel was delivered early. Wonderful!"}),
    ]
    replies = provider.read(requests, send(provider, *requests))
    said = [(refund > 0.5, team, round(mood)) for refund, team, mood in replies.answers[:, [0, 1, 5]]]
    assert said == [(True, 0, 0), (False, 1, 2)]
    assert (replies.models, replies.faults, replies.usage[:, 1:].any()) == ([DEFAULT_MODEL] * 2, {}, False)


def test_an_answer_is_the_same_to_the_bit_whatever_is_asked_with_it_and_on_any_thread_count():
    questions = QUESTIONS | {"topic": Choice(instructions="Which?", criteria=[*TOPICS, "other"])}
    examples = {"team": {row["text"]: int(row["gold_team"] == "shipping") for row in TICKETS[:10]}}
    provider = local(questions, examples)
    texts = [f"Order {number} is {'very ' * (number % 2)}late." for number in range(8)]
    together = send(provider, *(request(provider, text) for text in texts), threads=2)
    columns = {"refund": slice(0, 1), "team": slice(1, 5), "mood": slice(5, 10), "topic": slice(10, None)}
    alone = send(provider, *(request(provider, texts[row], name) for row, name in enumerate(columns, 2)))
    for row, (answer, own) in enumerate(zip(alone, columns.values(), strict=True), 2):
        assert answer.numbers.tolist() == together[row].numbers[own].tolist()


@pytest.mark.parametrize("topics", [TOPICS[:3], TOPICS, [*TOPICS, *TEAMS, "law", "art", "pets", "sailing", "wine"]])
def test_other_wins_where_no_option_fits(topics):
    provider = local({"topic": Choice(instructions="Which?", criteria=["other", *topics])})
    texts = [
        "The striker scored twice in the cup final.",
        "Simmer the onions, then add salt.",
        "My sister is called Ann.",
    ]
    assert numbers(provider, texts)[:, 0].tolist() == [1, 2, 0]


def test_many_options_cost_few_more_tokens_than_two():
    provider = local({"topic": Choice(instructions="Which?", criteria=[*TOPICS, *(f"form {n}" for n in range(200))])})
    (answer,) = send(provider, request(provider, "The striker scored twice in the cup final."))
    assert answer.numbers[0] == 0
    assert answer.tokens_read < 100


@pytest.mark.parametrize("count", [3, 13])
def test_tags_find_several_topics_and_a_new_tag_changes_no_other(count):
    text = "The weather was too wet for football."
    before, after = (
        local({"q": Tags(instructions="Which?", criteria=tags)}) for tags in (TOPICS[:count], [*TOPICS[:count], "law"])
    )
    (probabilities,) = numbers(before, [text])
    assert [topic for topic, p in zip(TOPICS, probabilities, strict=False) if p > 0.5] == ["football", "weather"]
    assert numbers(after, [text])[0, :-1].tolist() == probabilities.tolist()
    assert after.answer_key("q.football") == before.answer_key("q.football")


def test_a_long_state_is_read_to_its_end(folder):
    # Many saved tokenizers are set to truncate.
    edit(folder / "tokenizer.json", truncation={"max_length": 64, "strategy": "LongestFirst", "stride": 0})
    provider = local({"q": QUESTIONS["refund"]}, model=str(folder))
    plain, asking = numbers(provider, [FILLER * 30, FILLER * 30 + "I want a refund, please."])[:, 0]
    assert plain < 0.5 < asking
    assert provider.model == folder.name


def test_a_state_past_the_limit_fails_alone():
    assert MAX_STATE_TOKENS >= 32_000
    provider = local({"q": Boolean(instructions="yes")})
    *refused, short = send(
        provider, *(request(provider, "word " * count) for count in (MAX_STATE_TOKENS + 1, 600_000, 3))
    )
    assert short.tokens_read == 7
    for error in refused:
        assert isinstance(error, RowError)
        assert error.code == "too_long"
        assert "max_state_chars" in error.reason


def test_a_criterion_that_leaves_no_room_for_the_state_is_refused():
    with pytest.raises(JobError, match=r"questions\.q.*Shorten"):
        send(local({"q": Boolean(instructions="word " * 500)}))


def test_the_estimate_is_in_the_models_own_tokens():
    provider = local(QUESTIONS | {"topic": Choice(instructions="Which?", criteria=TOPICS)})
    texts = [row["text"] for row in TICKETS[:6]]
    answers = send(provider, *(request(provider, text) for text in texts))
    effort = provider.effort(list(map(state, texts)), tuple(provider.questions))
    assert effort.tokens == pytest.approx(sum(answer.tokens_read for answer in answers))
    assert 0 < effort.seconds < 5


def test_the_estimate_leaves_out_a_state_that_is_too_long():
    provider = local({"q": Boolean(instructions="yes")})
    assert provider.effort([state("word " * (MAX_STATE_TOKENS + 1)), state("word")], ("q",)).tokens == pytest.approx(5)


def test_before_any_download_the_estimate_is_a_fair_guess(tmp_path, monkeypatch):
    states, names = [state(row["text"]) for row in TICKETS], tuple(QUESTIONS)
    counted = local(QUESTIONS).effort(states, names)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    guessed = local(QUESTIONS).effort(states, names)
    assert guessed.tokens != counted.tokens
    assert guessed.tokens == pytest.approx(counted.tokens, rel=0.15)
    assert list(tmp_path.iterdir()) == []


def test_the_body_shows_what_the_model_reads():
    provider = local(QUESTIONS)
    assert json.loads(provider.body(request(provider, {"a": "Hi"}, "refund"))) == {
        "model": FAST_MODEL,
        "premise": "a: Hi",
        "hypotheses": {"refund": ["The customer does want a refund."]},
    }


@pytest.mark.parametrize(
    "setting",
    [
        {"url": "http://127.0.0.1/"},
        {"api_key_env": "KEY"},
        {"usd_per_million_input_tokens": 1},
        {"options": {"a": 1}},
        {"headers": {"a": "b"}},
    ],
)
def test_a_hosted_setting_is_refused(setting):
    with pytest.raises(JobError, match=f"provider.{next(iter(setting))}"):
        local(QUESTIONS, **setting)


@pytest.mark.parametrize("kind", [Choice, Score])
def test_questions_that_differ_only_in_instructions_are_refused_unless_one_has_examples(kind):
    cost = kind(instructions="How costly?", criteria=["small", "large"])
    local({"cost": cost, "again": cost, "risk": kind(instructions="How risky?", criteria=["safe", "risky"])})
    twins = {"cost": cost, "risk": kind(instructions="How risky?", criteria=["small", "large"])}
    local(twins, {"risk": {"Fire": 1}})
    with pytest.raises(JobError, match=r"questions\.cost.*questions\.risk"):
        local(twins)


@pytest.mark.parametrize("kind", [Choice, Score])
@pytest.mark.parametrize(
    "criteria",
    [[1, 2, 3, 4, 5], ["yes", "no", "unclear"], ["A", "B"], ["Low", "Very high"], ["0-10", "10+"], ["True", "N/A"]],
)
def test_labels_that_say_nothing_alone_need_examples(kind, criteria):
    questions = {"q": kind(instructions="Is it good?", criteria=criteria)}
    local(questions, {"q": {"Fine": 1}})
    with pytest.raises(JobError, match=r"questions\.q\.criteria.*as in.*`examples`"):
        local(questions)


def test_tags_that_all_say_nothing_alone_are_refused():
    local({"q": Tags(instructions="Which?", criteria=["A", "fees"])})
    with pytest.raises(JobError, match=r"questions\.q\.criteria.*Describe each tag"):
        local({"q": Tags(instructions="Which?", criteria=["A", "B"])})


def test_a_described_yes_is_readable():
    question = Choice(instructions="Refund?", criteria={"yes": "The customer wants a refund.", "no": None})
    assert numbers(local({"q": question}), ["Please refund me.", "Lovely lamp, thanks."])[:, 0].tolist() == [0, 1]


def test_stored_answers_are_keyed_by_the_weights_and_the_recipe(tmp_path, monkeypatch):
    for name in FILES:
        (tmp_path / name).write_text("one")
    urls = [local(QUESTIONS, model=model).url for model in [DEFAULT_MODEL, FAST_MODEL, str(tmp_path)]]
    assert [local(QUESTIONS, model=model).url for model in ("base", "xsmall")] == urls[:2]
    (tmp_path / "model.safetensors").write_text("two")
    urls.append(local(QUESTIONS, model=str(tmp_path)).url)
    monkeypatch.setattr("pipeline.providers.local.provider.RECIPE", 0)
    urls.append(local(QUESTIONS).url)
    assert len(set(urls)) == 5


def test_an_unknown_model_or_an_incomplete_folder_is_refused(tmp_path):
    with pytest.raises(JobError, match="neither a folder nor one of"):
        local(QUESTIONS, model="jev-1.14.0")
    (tmp_path / "config.json").touch()
    with pytest.raises(JobError, match=r"has no tokenizer\.json, model\.safetensors"):
        local(QUESTIONS, model=str(tmp_path))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"model_type": "bart"}, "`model_type` is 'bart'"),
        ({"conv_kernel_size": 3}, "`conv_kernel_size` is 3"),
        ({"id2label": {"0": "LABEL_0", "1": "LABEL_1"}}, "none of its labels is `entailment`"),
        ({"num_hidden_layers": 13}, "it has no 'encoder.layer.12"),
    ],
)
def test_a_model_of_another_kind_is_refused(folder, change, reason):
    edit(folder / "config.json", **change)
    with pytest.raises(JobError, match=reason):
        send(local(QUESTIONS, model=str(folder)))


@pytest.fixture
def empty_hub():
    """The address of a hub that has no models, and the user agent of each call to it."""
    agents = []

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            agents.append(self.headers["User-Agent"])
            self.send_error(404)

        do_GET = do_HEAD

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}", agents
        server.shutdown()


def python(code, **environment):
    """Runs in a new process, since the hub's client reads its environment at import."""
    environment = {**os.environ, "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1", **environment}
    return subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True, timeout=120)


FETCH = "from pipeline.providers.local.files import *; ModelFiles(DEFAULT_MODEL).fetch()"


def test_a_cached_model_needs_no_network(empty_hub):
    ModelFiles(DEFAULT_MODEL).fetch()
    address, calls = empty_hub
    assert python(FETCH, HF_ENDPOINT=address).returncode == 0
    assert calls == []


@pytest.mark.parametrize("timeout_s", ["10", "1000000000"])
def test_a_failed_download_says_what_to_do(empty_hub, tmp_path, monkeypatch, timeout_s):
    monkeypatch.setenv("HF_HUB_ETAG_TIMEOUT", timeout_s)
    address, calls = empty_hub
    home = str(tmp_path)
    stderr = python(FETCH, HF_ENDPOINT=address, HF_HOME=home, HF_HUB_CACHE=home, HF_HUB_OFFLINE="0").stderr
    assert f"RunStopped: Could not download {DEFAULT_MODEL}" in stderr
    assert "`provider.model` to a folder" in stderr
    assert calls


def test_building_the_provider_imports_no_model_library():
    code = """
import sys
from pipeline.job.calls import Limits
from pipeline.job.provider import ProviderSettings
from pipeline.providers.local.provider import Local
from pipeline.questions import Boolean
Local(ProviderSettings(name="local"), {"q": Boolean(instructions="Is it?")}, Limits()).url
print(sorted({"tokenizers", "onnxruntime", "onnx", "huggingface_hub"} & sys.modules.keys()))
"""
    assert python(code).stdout == "[]\n"
