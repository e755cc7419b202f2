"""Sending through a mock transport, and reading many replies at once."""

import asyncio
import json
import random

import httpx
import numpy as np
import pytest

from pipeline.errors import PassingError, RateLimited
from pipeline.job.loading import load_job
from pipeline.providers.base import Replies, Request
from pipeline.providers.hosted import replies as reading
from pipeline.providers.layouts import packed_question
from pipeline.providers.registry import build_provider
from pipeline.providers.tokens import states_tokens
from tests.harness import QUESTIONS, texts
from tests.simulator import Service
from tests.simulator.tokens import value_tokens

NAMES = tuple(QUESTIONS)
ODD_VALUES = (
    None,
    True,
    -1,
    2,
    0.5,
    1e400,
    float("nan"),
    "",
    "refusal",
    "billing",
    "\ud800",
    [],
    {},
    {"0": 1},
    10**400,
)


def send_all(project, handler, requests):
    """The open provider, and what landed for each request."""
    provider = build_provider(load_job(project.job))
    provider.new_transport = lambda: httpx.MockTransport(handler)

    async def send():
        await provider.open()
        return [await provider.send(request) for request in requests]

    return provider, asyncio.run(send())


def simulated(change=lambda reply: None):
    service = Service()

    def handler(request):
        *_, status, headers, body = service.handle(request.method, request.url.path, request.headers, request.content)
        change(reply := json.loads(body))
        return httpx.Response(status, headers=headers, content=json.dumps(reply))

    return handler


def lone_requests(count):
    return [Request((json.dumps(text).encode(),), NAMES) for text in texts(count)]


@pytest.mark.parametrize(
    ("error", "code", "maybe_billed"),
    [
        (httpx.ConnectError, "unreachable", False),
        (httpx.ConnectTimeout, "unreachable", False),
        (httpx.ProxyError, "unreachable", False),
        (httpx.ReadTimeout, "timeout", True),
        (httpx.WriteError, "cut_off", True),
        (httpx.RemoteProtocolError, "cut_off", True),
        (httpx.DecodingError, "bad_reply", True),
    ],
)
def test_httpx_errors_say_whether_the_call_may_have_been_billed(project, error, code, maybe_billed):
    def fail(request):
        raise error("while sending test-key")

    with pytest.raises(PassingError) as caught:
        send_all(project, fail, lone_requests(1))
    assert (caught.value.code, caught.value.maybe_billed) == (code, maybe_billed)
    assert "test-key" not in caught.value.reason


def test_a_reply_that_is_none_costs_only_its_own_request(project):
    requests = lone_requests(4)
    provider, landed = send_all(project, simulated(), requests)
    whole = provider.read(requests, landed)
    landed[1] = (b"\xff<html>", {})
    landed[2] = (b'{"error": {"code": 429, "message": "Slow down"}}', {"retry-after": "7"})
    replies = provider.read(requests, landed)
    assert (replies.errors[1].code, type(replies.errors[2]), replies.errors[2].wait_s) == ("bad_reply", RateLimited, 7)
    assert (len(replies.errors), replies.faults) == (2, {})
    assert np.array_equal(replies.answers[[0, 3]], whole.answers[[0, 3]])


def test_a_score_that_its_probabilities_contradict_is_malformed(project):
    def contradict(reply):
        reply["answers"]["mood"].update(score=0.04, probabilities={"0": 0.02, "1": 0.02, "2": 0.96})

    requests = lone_requests(1)
    provider, landed = send_all(project, simulated(contradict), requests)
    assert "its score is 0.04" in provider.read(requests, landed).faults[0]


@pytest.mark.parametrize("dialect", ["typesafe", "openrouter", "bazaarlink"])
@pytest.mark.parametrize("layout", ["none", "isolated", "shared"])
def test_a_batch_reads_as_its_replies_do_alone_whatever_is_wrong_with_some(project, monkeypatch, dialect, layout):
    monkeypatch.setattr(reading, "_GROUP_BYTES", 20_000)
    rng, spoiled = random.Random(f"{dialect} {layout}"), []

    def spoil(reply):
        spoiled.append(rng.random() < 0.7)
        part = reply["answers"] if rng.random() < 0.8 else reply
        while spoiled[-1]:
            key = rng.choice(list(part))
            if not isinstance(part[key], dict) or rng.random() < 0.15:
                part[key] = rng.choice(ODD_VALUES)
                return
            part = part[key]

    sizes = [1 if layout == "none" else rng.randint(1, 4) for _ in range(150)]
    requests = [Request(tuple(b'"row %d"' % rng.getrandbits(30) for _ in range(size)), NAMES, layout) for size in sizes]
    provider, landed = send_all(project.use(dialect), simulated(spoil), requests)
    batch = provider.read(requests, landed)
    alone = Replies.joined([provider.read([request], [each]) for request, each in zip(requests, landed, strict=True)])
    assert np.array_equal(batch.answers, alone.answers, equal_nan=True)
    assert np.array_equal(batch.usage, alone.usage, equal_nan=True)
    assert (batch.faults, batch.errors.keys()) == (alone.faults, alone.errors.keys())
    assert (batch.models, batch.request_ids) == (alone.models, alone.request_ids)
    is_sound = ~np.repeat(spoiled, sizes)
    assert not np.isnan(batch.answers[is_sound]).any() and not is_sound[list(batch.faults)].any()
    assert len(batch.faults) > 20 and not np.isinf(batch.answers).any()


def test_an_isolated_object_keeps_its_keys_beside_the_row_unless_one_is_named_state():
    def packed(**instructions):
        question = {"type": "noul", "instructions": instructions}
        return packed_question(question, "isolated", 0, row="ROW", fields=frozenset({"body", "rule"}))["instructions"]

    assert packed(ask="`body` by `rule`?", rule="a") == {"state": "ROW", "ask": "`state.body` by `rule`?", "rule": "a"}
    assert packed(ask="`body` in `state`?", state="Ohio") == {
        "state": "ROW",
        "question": {"ask": "`state.body` in `question.state`?", "state": "Ohio"},
    }


def test_many_states_are_counted_as_the_simulator_counts_each():
    rng = random.Random(1)

    def text():
        return "".join(rng.choices(["a" * rng.randint(1, 30), " ", "12", "!?", "é", "\n", "中"], k=rng.randint(0, 9)))

    states = [rng.choice([text(), [text(), 1.5], {text(): {"in": [text()]}}, []]) for _ in range(1000)]
    states[500] = "word " * 100_000
    assert states_tokens([json.dumps(state).encode() for state in states]) == list(map(value_tokens, states))
