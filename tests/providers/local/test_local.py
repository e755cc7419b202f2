import asyncio
import json
import math
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from huggingface_hub import try_to_load_from_cache

from pipeline.errors import JobError, RowError
from pipeline.job.calls import Limits
from pipeline.job.provider import ProviderSettings
from pipeline.providers.base import Request
from pipeline.providers.local.files import DEFAULT_MODEL, FILES, REVISIONS, ModelFiles
from pipeline.providers.local.provider import Local
from pipeline.questions import Boolean, Choice, Score

REFERENCE = json.loads((Path(__file__).parent / "fixtures" / "deberta_reference.json").read_bytes())
QUESTIONS = {
    "refund": Boolean(instructions="Does the customer want a refund?"),
    "team": Choice(instructions="Which team?", criteria={"billing": "Charges and refunds", "shipping": None}),
    "mood": Score(instructions="How pleased?", criteria=["Negative", "Neutral", "Positive"]),
}


def local(questions=QUESTIONS, **settings):
    return Local(ProviderSettings(name="local", **settings), questions, Limits())


def request(state, *questions):
    return Request((json.dumps(state).encode(),), questions or tuple(QUESTIONS))


def ask(provider, *requests, threads=None):
    """A reply or an error for each request."""

    async def main():
        await provider.open(threads=threads)
        try:
            return await asyncio.gather(*map(provider.ask, requests), return_exceptions=True)
        finally:
            await provider.close()

    return asyncio.run(main())


@pytest.fixture
def folder(tmp_path):
    """The default model as a folder of the user's own. Unlink a file before writing it."""
    for name in FILES:
        (tmp_path / name).symlink_to(ModelFiles(DEFAULT_MODEL).fetch() / name)
    return tmp_path


def edit(file, **changes):
    content = json.loads(file.read_bytes()) | changes
    file.unlink()
    file.write_text(json.dumps(content))


@pytest.mark.parametrize("model", REVISIONS)
def test_tokens_and_log_odds_match_transformers(model):
    expected = REFERENCE["models"][model]
    assert expected["revision"] == REVISIONS[model]
    if model != DEFAULT_MODEL and not try_to_load_from_cache(model, "model.safetensors", revision=REVISIONS[model]):
        pytest.skip(f"{model} is not downloaded")
    pairs = REFERENCE["pairs"]
    questions = {pair["hypothesis"]: Boolean(instructions=pair["hypothesis"]) for pair in pairs}
    requests = [request(" ".join([pair["premise"]] * pair["repeat"]), pair["hypothesis"]) for pair in pairs]
    replies = ask(local(questions, model=model), *requests)
    assert [reply.input_tokens for reply in replies] == expected["tokens"]
    probabilities = [reply.answers[0][0] for reply in replies]
    assert [math.log(p / (1 - p)) for p in probabilities] == pytest.approx(expected["log_odds"], abs=1e-3)


def test_it_answers_every_type_for_text_and_object_states_at_no_cost():
    angry, glad = ask(
        local(),
        request("You charged me twice, which is awful. Give me my money back."),
        request({"subject": "Thank you", "body": "The parcel was delivered early. Wonderful!"}),
    )
    refund, team, _, _, _, mood, _, _, _, _ = angry.answers[0]
    assert (refund > 0.5, team, round(mood)) == (True, 0, 0)
    refund, team, _, _, _, mood, _, _, _, _ = glad.answers[0]
    assert (refund > 0.5, team, round(mood)) == (False, 1, 2)
    assert (glad.model, glad.faults, glad.output_tokens, glad.cost_usd) == (DEFAULT_MODEL, {}, 0, 0)


def test_an_answer_is_the_same_to_the_bit_whatever_is_asked_with_it_and_on_any_thread_count():
    states = [f"Order {n} is {'very ' * n}late." for n in range(6)]
    together = ask(local(), *map(request, states), threads=2)
    alone = ask(local(), request(states[3], "team"), request(states[5], "refund"), threads=1)
    assert [reply.answers[0] for reply in alone] == [together[3].answers[0][1:5], together[5].answers[0][:1]]


def test_a_state_is_read_to_the_last_token_or_refused(folder):
    # Many saved tokenizers are set to truncate.
    edit(folder / "tokenizer.json", truncation={"max_length": 64, "strategy": "LongestFirst", "stride": 0})
    provider = local({"q": Boolean(instructions="yes")}, model=str(folder))
    full, *refused = ask(provider, *(request("word " * count, "q") for count in (508, 509, 600_000)))
    assert (full.input_tokens, full.model) == (512, folder.name)
    for error in refused:
        assert isinstance(error, RowError)
        assert error.code == "too_long"
        assert "max_state_chars" in error.reason


def test_a_criterion_that_leaves_no_room_for_the_state_is_refused():
    with pytest.raises(JobError, match=r"questions\.q.*Shorten"):
        ask(local({"q": Choice(instructions="Which?", criteria={"a": "word " * 500, "b": None})}))


def test_the_size_estimate_counts_one_option_and_not_all():
    provider = local({"q": Choice(instructions="Which?", criteria=[f"option {n}" for n in range(255)])})
    sizes = {"question_tokens": 2000, "longest_question_tokens": 2000}
    assert provider.fits(state_tokens=490, **sizes)
    assert not provider.fits(state_tokens=510, **sizes)


def test_the_body_shows_what_the_model_reads():
    assert json.loads(local().body(request({"a": "Hi"}, "refund"))) == {
        "model": DEFAULT_MODEL,
        "premise": "a: Hi",
        "hypotheses": {"refund": ["The customer does want a refund."]},
    }


@pytest.mark.parametrize(
    "setting", [{"url": "http://127.0.0.1/"}, {"api_key_env": "KEY"}, {"usd_per_million_input_tokens": 1}]
)
def test_a_hosted_setting_is_refused(setting):
    with pytest.raises(JobError, match=f"provider.{next(iter(setting))}"):
        local(**setting)


@pytest.mark.parametrize("kind", [Choice, Score])
def test_questions_that_differ_only_in_instructions_are_refused(kind):
    cost = kind(instructions="How costly?", criteria=["low", "high"])
    local({"cost": cost, "again": cost, "risk": kind(instructions="How risky?", criteria=["safe", "risky"])})
    with pytest.raises(JobError, match=r"questions\.cost.*questions\.risk"):
        local({"cost": cost, "risk": kind(instructions="How risky?", criteria=["low", "high"])})


def test_stored_answers_are_keyed_by_the_weights_and_the_recipe(tmp_path, monkeypatch):
    for name in FILES:
        (tmp_path / name).write_text("one")
    urls = [local(model=model).url for model in [*REVISIONS, str(tmp_path)]]
    (tmp_path / "model.safetensors").write_text("two")
    urls.append(local(model=str(tmp_path)).url)
    monkeypatch.setattr("pipeline.providers.local.provider.RECIPE", 0)
    urls.append(local().url)
    assert len(set(urls)) == 5


def test_an_unknown_model_or_an_incomplete_folder_is_refused(tmp_path):
    with pytest.raises(JobError, match="neither a folder nor one of"):
        local(model="jev-1.14.0")
    (tmp_path / "config.json").touch()
    with pytest.raises(JobError, match=r"has no tokenizer\.json, model\.safetensors"):
        local(model=str(tmp_path))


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
        ask(local(model=str(folder)))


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


def test_a_failed_download_says_what_to_do(empty_hub, tmp_path):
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
print(sorted({"tokenizers", "safetensors", "huggingface_hub"} & sys.modules.keys()))
"""
    assert python(code).stdout == "[]\n"
