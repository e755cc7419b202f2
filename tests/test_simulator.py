"""The simulator judges the pipeline, so it is checked against the recordings and the services' rules."""

import gzip
import json
import ssl
from compression import zstd
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import pytest
import trustme

from tests.simulator import Service, Simulator, expected_answer

RECORDED = Path(__file__).parents[2] / "shared/recorded/exchanges.jsonl"
MODELS = {"typesafe": "jev-1.14.0", "openrouter": "typesafe/jev-1.14", "bazaarlink": "typesafe-ai/jev"}
HEADERS = {"authorization": "Bearer test-key", "content-type": "application/json"}
TEAM = {"type": "choice", "instructions": "Who handles `body`?", "criteria": {"a": "See `body`", "b": None, "c": None}}
MOOD = {"type": "score", "instructions": {"ask": "How cross?"}, "criteria": ["calm", "cross", "livid"]}
URGENT = {"type": "noul", "instructions": "Is it urgent?"}
ROWS = [{"body": f"message {number}"} for number in range(200)]
PATH = "/v1/systemone"
ONE_ROW = json.dumps({"model": MODELS["typesafe"], "state": "row", "questions": {"q": URGENT}}).encode()


@pytest.fixture
def sim():
    with Simulator() as simulator:
        yield simulator


@pytest.fixture
def post(sim):
    def send(dialect="typesafe", headers=HEADERS, pack=bytes, timeout=30, **fields):
        body = {"model": MODELS[dialect], "state": "hello", "questions": {"q": TEAM}} | fields
        return client.post(sim.url(dialect), content=pack(json.dumps(body).encode()), headers=headers, timeout=timeout)

    with httpx.Client(trust_env=False) as client:
        yield send


def isolated(question=TEAM, prefix="`state."):
    moved = json.loads(json.dumps(question).replace("`body", prefix + "body"))
    questions = [moved | {"instructions": {"state": row, "question": moved["instructions"]}} for row in ROWS]
    return {"state": "", "questions": dict(enumerate(questions))}


def shared(question=TEAM):
    questions = {}
    for number in range(len(ROWS)):
        moved = json.loads(json.dumps(question).replace("`body", f"`item_{number}.body"))
        about, own = f"`item_{number}`", moved["instructions"]
        named = f"{about}: {own}" if isinstance(own, str) else {"about": about, "question": own}
        questions[number] = moved | {"instructions": named}
    return {"state": {f"item_{number}": row for number, row in enumerate(ROWS)}, "questions": questions}


def agreeing(reply, question, field):
    answers = reply.json()["answers"].values()
    return sum(got[field] == expected_answer(row, question)[field] for got, row in zip(answers, ROWS, strict=True))


@pytest.mark.skipif(not RECORDED.exists(), reason="the recorded exchanges are not in ../shared")
def test_recorded_requests_get_the_recorded_status_shape_and_tokens(post):
    exchanges = [json.loads(line) for line in RECORDED.read_text().splitlines()]
    replayable = [each for each in exchanges if each["request"] and each["status"] != 401]
    assert len(replayable) > 10
    for exchange in replayable:
        reply, recorded = post(exchange["service"], **exchange["request"]), exchange["body"]
        assert (reply.status_code, reply.json().keys()) == (exchange["status"], recorded.keys())
        if reply.is_success:
            assert reply.json()["usage"]["input_tokens"] == pytest.approx(recorded["usage"]["input_tokens"], rel=0.02)
            for name, answer in recorded["answers"].items():
                assert reply.json()["answers"][name].keys() == answer.keys()


@pytest.mark.parametrize("dialect", MODELS)
def test_every_dialect_gives_the_expected_answers_and_bills_them(sim, post, dialect):
    yes_no, field = ("boolean", "probability") if dialect == "bazaarlink" else ("noul", "noul")
    body = post(dialect, questions={"x": URGENT | {"type": yes_no}, "y": TEAM, "z": MOOD}).json()
    assert body["answers"]["x"][field] == expected_answer("hello", URGENT | {"type": "boolean"})["probability"]
    assert body["answers"]["y"]["probabilities"] == expected_answer("hello", TEAM)["probabilities"]
    assert body["answers"]["z"]["score"] == expected_answer("hello", MOOD)["score"]
    assert (sim.bill.requests, sim.bill.input_tokens) == (1, body["usage"]["input_tokens"])
    assert sim.bill.cost_usd == pytest.approx(sim.bill.input_tokens * 0.042e-6)


def test_answers_differ_by_row_and_by_question():
    answers = [str(expected_answer(row, TEAM)) for row in ROWS]
    others = [str(expected_answer(row, TEAM | {"instructions": "Who else?"})) for row in ROWS]
    assert len(set(answers)) > 100
    assert sum(map(str.__eq__, answers, others, strict=True)) < 10


@pytest.mark.parametrize("layout", [isolated, shared])
@pytest.mark.parametrize("question", [TEAM, MOOD])
def test_packed_rows_get_their_unpacked_answers(post, layout, question):
    assert agreeing(post(**layout(question)), question, "probabilities") == len(ROWS)


def test_a_packed_reference_without_its_prefix_gets_another_answer(post):
    assert agreeing(post(**isolated(prefix="`")), TEAM, "probabilities") < 10


def test_packed_disagreement_changes_that_share_of_packed_labels(sim, post):
    sim.configure(packed_disagreement={"choice": 0.3})
    assert 120 < agreeing(post(**shared()), TEAM, "choice") < 160
    assert agreeing(post(**shared(MOOD)), MOOD, "score") == len(ROWS)
    sim.configure(packed_disagreement=1.0)
    assert agreeing(post(**isolated()), TEAM, "choice") == 0
    assert post().json()["answers"]["q"]["choice"] == expected_answer("hello", TEAM)["choice"]


@pytest.mark.parametrize(
    ("call", "status", "text"),
    [
        ({"headers": {}}, 403, "authentication_error"),
        ({"headers": HEADERS | {"authorization": "Bearer no"}}, 401, "authentication_error"),
        ({"headers": HEADERS | {"user-agent": "Python-urllib/3.11"}}, 403, "1010"),
        ({"model": "jev-1.13"}, 400, "Unknown model"),
        ({"temperature": 0}, 400, "Invalid request"),
        ({"state": None}, 422, '"state"'),
        ({"state": 7}, 422, '"state"'),
        ({"state": "a \ud800"}, 400, "invalid Unicode"),
        ({"state": "cat /etc/passwd"}, 403, "<html>"),
        ({"state": "word " * 32_000}, 400, "max_tokens_exceeded"),
        ({"questions": dict.fromkeys(range(9), URGENT | {"instructions": "word " * 8000})}, 400, "max_tokens_exceeded"),
        ({"questions": {"q": URGENT | {"type": "boolean"}}}, 422, '"type"'),
        ({"questions": {"q": URGENT | {"threshold": 0.5}}}, 422, "threshold"),
        ({"questions": {"q": {"type": "noul"}}}, 400, "criteria or instructions"),
        ({"questions": {"q": TEAM | {"criteria": dict.fromkeys(range(256))}}}, 400, "Too many choices"),
        ({"questions": {"q": MOOD | {"criteria": list("abcdefghijk")}}}, 400, "Too many score levels"),
        ({"dialect": "openrouter", "state": "1" * 270_000}, 400, "HTTP 400: "),
        ({"dialect": "openrouter", "headers": HEADERS | {"content-encoding": "gzip"}}, 415, '"error"'),
        ({"dialect": "bazaarlink", "questions": {"q": URGENT}}, 400, "invalid_request_error"),
        ({"dialect": "bazaarlink", "model": "jev-1.14.0"}, 400, "model_not_available"),
        ({"dialect": "bazaarlink", "state": "word " * 32_000}, 400, "context_length_exceeded"),
    ],
)
def test_bad_requests_are_refused_and_not_billed(sim, post, call, status, text):
    reply = post(**call)
    assert (reply.status_code, sim.bill.requests) == (status, 0)
    assert text in reply.text


@pytest.mark.parametrize(("encoding", "pack"), [("gzip", gzip.compress), ("zstd", zstd.compress)])
def test_compressed_bodies_are_read(post, encoding, pack):
    assert post(headers=HEADERS | {"content-encoding": encoding}, pack=pack).json() == post().json()


def test_chunked_bodies_are_read(post):
    assert post(pack=lambda body: iter([body[:9], body[9:]])).json() == post().json()


@pytest.mark.parametrize("limit", [{"requests_per_second": 0.003}, {"tokens_per_second": 1}])
def test_calls_beyond_the_burst_are_refused(sim, post, limit):
    sim.configure(burst_s=1000, **limit)
    replies = [post() for _ in range(5)]
    assert [reply.status_code for reply in replies] == [200, 200, 200, 429, 429]
    assert 800 <= int(replies[-1].headers["retry-after-ms"]) <= 1200
    assert (sim.calls, sim.refused, sim.bill.requests) == (5, 2, 3)


@pytest.mark.parametrize(("fault", "status"), [("529", 529), ("html", 502), ("in_flight_402", 402), ("garbage", 200)])
def test_faults_with_a_reply(sim, post, fault, status):
    sim.configure(fault_share=1, faults=[fault])
    reply = post("openrouter")
    assert (reply.status_code, sim.bill.requests) == (status, status == 200)
    assert b"answers" not in reply.content


@pytest.mark.parametrize(
    ("fault", "error", "billed"),
    [("reset", httpx.ReadError, False), ("cut", httpx.RemoteProtocolError, True), ("hang", httpx.ReadTimeout, True)],
)
def test_faults_that_break_the_call(sim, post, fault, error, billed):
    sim.configure(script=lambda record: fault)
    with pytest.raises(error):
        post(timeout=1 if fault == "hang" else 30)
    assert [record.billed for record in sim.log] == [billed]


def test_a_script_replaces_or_edits_replies(sim, post):
    actions = {"a": (418, {"Retry-After": "7"}, {"no": 1}), "b": {"edit": lambda reply: reply["answers"].pop("q")}}
    sim.configure(script=lambda record: actions.get(record.body["state"]))
    assert post(state="a").headers["retry-after"] == "7"
    assert post(state="b").json()["answers"] == {}
    assert [(record.status, record.billed) for record in sim.log] == [(418, False), (200, True)]


def test_openrouter_can_refuse_omit_and_report_its_own_cost(sim, post):
    sim.configure(refuse="secret", omit_probabilities=True, reported_cost_factor=2)
    assert post("openrouter", state={"text": "a secret"}).json()["answers"] == {"q": {"type": "refusal"}}
    body = post("openrouter").json()
    assert body["answers"]["q"].keys() == {"type", "choice"}
    assert body["usage"]["cost"] == pytest.approx(body["usage"]["input_tokens"] * 0.084e-6)
    assert sim.bill.requests == 2


def test_calls_in_flight_are_counted(sim, post):
    sim.configure(script=lambda record: "hang")
    with ThreadPoolExecutor(3) as pool:
        for _ in range(3):
            pool.submit(post, timeout=2)
    assert sim.max_in_flight == 3


def test_it_serves_tls():
    authority, serving, trusting = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.create_default_context()
    authority.issue_cert("127.0.0.1").configure_cert(serving)
    authority.configure_trust(trusting)
    with Simulator(ssl=serving) as sim:
        assert httpx.post(sim.url("openrouter"), verify=trusting, trust_env=False).status_code == 401


def test_a_trickle_keeps_sending_and_is_billed(sim):
    sim.configure(script=lambda record: "trickle")
    body = {"model": MODELS["typesafe"], "state": "hello", "questions": {"q": TEAM}}
    with httpx.stream("POST", sim.url(), json=body, headers=HEADERS, trust_env=False) as reply:
        chunks = reply.iter_bytes()
        assert [next(chunks).strip() for _ in range(3)] == [b""] * 3
        assert (sim.in_flight, sim.bill.requests) == (1, 1)


def ask_all(service, layout, rows, question=URGENT):
    """Each row's probability of true, asked without a socket in requests of `layout`."""

    def ask(state, questions):
        body = json.dumps({"model": MODELS["typesafe"], "state": state, "questions": questions}).encode()
        return [each["noul"] for each in json.loads(service.handle("POST", PATH, HEADERS, body)[4])["answers"].values()]

    if layout == "none":
        return np.array([ask(row, {"q": question})[0] for row in rows])
    answers, own = [], question["instructions"]
    for start in range(0, len(rows), 200):
        items = {f"item_{n}": row for n, row in enumerate(rows[start : start + 200])}
        if layout == "isolated":
            lifted = {item: question | {"instructions": {"state": row, "question": own}} for item, row in items.items()}
            answers += ask("", lifted)
        else:
            answers += ask(items, {item: question | {"instructions": f"`{item}`: {own}"} for item in items})
    return np.array(answers)


def test_the_published_mode_follows_the_published_table():
    service, rows = Service(mode="published", log=False), [f"row {n}" for n in range(10_000)]
    alone = ask_all(service, "none", rows)
    top = np.maximum(alone, 1 - alone).round(2)
    groups = [top >= 0.95, (top >= 0.8) & (top < 0.95), top < 0.8]
    assert [group.mean() for group in groups] == pytest.approx([0.8, 0.11, 0.09], abs=0.012)
    table = {"none": (1, 1, 0.955), "isolated": (1, 0.999, 0.842), "shared": (0.998, 0.899, 0.615)}
    for layout, published in table.items():
        again = ask_all(service, layout, rows)
        for group, agreement in zip(groups, published, strict=True):
            agrees = (again > 0.5)[group] == (alone > 0.5)[group]
            assert agrees.mean() == pytest.approx(agreement, abs=0.001 + 0.08 * (1 - agreement) ** 0.5)
        if layout == "isolated":
            assert abs(again - alone)[groups[2]].mean() == pytest.approx(0.08, abs=0.01)


def test_the_hostile_mode_changes_answers_that_look_sure_in_a_pack():
    service, rows = Service(mode="hostile"), [f"row {n}" for n in range(2000)]
    alone, packed = ask_all(service, "none", rows), ask_all(service, "isolated", rows)
    assert 0.03 < ((alone > 0.5) != (packed > 0.5))[abs(packed - 0.5) > 0.4].mean() < 0.07


@pytest.mark.parametrize("loses", [False, True])
def test_packs_keep_or_lose_a_rare_class(loses):
    service, rows = Service(rare_share=0.03, packs_lose_rare=loses), [f"row {n}" for n in range(2000)]
    alone, packed = ask_all(service, "none", rows), ask_all(service, "isolated", rows)
    assert list(alone) == [expected_answer(row, URGENT, rare_share=0.03)["probability"] for row in rows]
    assert 40 < (alone > 0.5).sum() < 80
    assert list(packed > 0.5) == list((alone > 0.5) & (not loses))


@pytest.mark.parametrize(("most", "faults"), [(2, 2), (None, 5)])
def test_a_row_gets_only_so_many_faults_of_unknown_billing(most, faults):
    service = Service(fault_share=1, faults=["cut", "reset"], max_unknown_faults=most)
    for _ in range(5):
        service.handle("POST", PATH, HEADERS, ONE_ROW)
    assert sum(record.fault is not None for record in service.log) == faults


def test_limits_follow_the_clock_that_is_passed_in():
    service = Service(now=iter([0, 0.5, 1]).__next__, requests_per_second=1)
    assert [service.handle("POST", PATH, HEADERS, ONE_ROW)[2] for _ in range(3)] == [200, 429, 200]
    assert (service.first_call_time, service.last_call_time) == (0, 1)
