"""The three dialects, over real sockets."""

import csv
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pipeline
from pipeline.errors import PassingError, Rejected, RowError, RunStopped
from pipeline.providers.hosted.faults import classify
from pipeline.providers.tokens import states_tokens
from tests.harness import QUESTIONS, shared, texts
from tests.simulator import expected_answer

DIALECTS = ["typesafe", "openrouter", "bazaarlink"]


def recorded(*, succeeded):
    exchanges = map(json.loads, shared("recorded/exchanges.jsonl").read_text().splitlines())
    return [each for each in exchanges if (each["status"] == 200) == succeeded]


def as_job(project, exchange):
    """Make the project ask what the exchange asked."""
    request = exchange["request"] or {
        "state": "unrecorded",
        "questions": {
            name: {"type": each["type"], "instructions": name}
            | ({"criteria": list(each["probabilities"])} if each["type"] == "choice" else {})
            for name, each in exchange["body"]["answers"].items()
        },
    }
    pq.write_table(pa.table({"text": [request["state"]]}), project.folder / "one.parquet")
    return project.use(exchange["service"]).set(input="one.parquet", questions=request["questions"])


@pytest.mark.parametrize("dialect", DIALECTS)
def test_one_job_works_on_every_dialect(project, dialect):
    summary = project.rows([*texts(50), " "]).use(dialect).run()
    assert project.assert_right() == summary.ok == project.sim.calls == 50
    table = pq.read_table(project.output)
    assert table.schema.types[2:] == [
        pa.bool_(), pa.float64(), pa.dictionary(pa.int16(), pa.string()), *[pa.float64()] * 5, pa.int64(),
        pa.dictionary(pa.int16(), pa.string()), *[pa.float64()] * 4,
        *[pa.string()] * 4, pa.int64(), pa.int64(), pa.float64(), pa.float64(),
    ]  # fmt: skip
    first, *_, blank = project.labeled()
    for name in ("team", "mood"):
        expected = expected_answer(first["text"], QUESTIONS[name])["confidence"]
        assert first[f"{name}_confidence"] == pytest.approx(expected, abs=0.011)
    assert "jev" in first["jev_model"] and first["jev_request_id"]
    assert (first["jev_cost_usd"] is None) == (summary.cost_usd is None) == (dialect == "bazaarlink")
    assert (blank["jev_status"], blank["urgent"], blank["jev_cost_usd"]) == ("empty", None, 0)


def test_all_of_banking77_lands_on_its_own_rows_and_sums_to_the_bill(project):
    file = shared("datasets/banking77.csv")
    with file.open(newline="", encoding="utf-8") as stream:
        intents = sorted({row["label"] for row in csv.DictReader(stream)})
    question = {"type": "choice", "instructions": "What does the customer want?", "criteria": intents}
    project.sim.configure(log=False)
    project.set(input=str(file), questions={"intent": question}).run()
    assert (len(intents), project.assert_right()) == (77, 13_083)
    project.assert_columns_sum_to_bill()


def test_every_recorded_success_decodes_to_its_values(project):
    for exchange in recorded(succeeded=True):
        body, headers = exchange["body"], exchange["headers"] or {}
        project.sim.configure(script=lambda _, reply=(200, headers, body): reply)
        as_job(project, exchange).run(refresh=True)
        (row,) = project.labeled()
        for name, answer in body["answers"].items():
            if answer["type"] in ("noul", "boolean"):
                assert row[f"{name}_probability"] == answer.get("noul", answer.get("probability"))
                continue
            assert row[name] == answer[answer["type"]]
            assert {key: row[f"{name}_p_{key}"] for key in answer["probabilities"]} == answer["probabilities"]
            by_formula = pytest.approx({"tone": 1, "quality": 0.97}.get(name))
            assert row[f"{name}_confidence"] == answer.get("confidence", by_formula)
        usage = body["usage"]
        assert (row["jev_input_tokens"], row["jev_output_tokens"]) == (usage["input_tokens"], usage["output_tokens"])
        assert (row["jev_model"], row["jev_status"]) == (body["model"], "ok")
        assert row["jev_request_id"] == body.get("id", headers.get("x-typesafe-request-id"))
        listed = None if exchange["service"] == "bazaarlink" else pytest.approx(usage["input_tokens"] * 0.042e-6)
        assert row["jev_cost_usd"] == usage.get("cost", listed)


def test_the_plan_is_within_three_percent_of_every_recorded_count(project):
    for exchange in filter(lambda each: each["request"], recorded(succeeded=True)):
        billed = exchange["body"]["usage"]["input_tokens"]
        assert pipeline.plan(as_job(project, exchange).job).input_tokens == pytest.approx(billed, rel=0.03)


@pytest.mark.parametrize(
    ("text", "chars_per_token"),
    [
        ("我的订单还没有送到", 1),
        ("注文がまだ届きません", 1),
        ("주문한 상품이 아직 도착하지 않았습니다 ", 1.3),
        ("0123456789", 1),
    ],
)
def test_scripts_and_digits_count_at_their_own_rates(text, chars_per_token):
    (tokens,) = states_tokens([json.dumps(text * 50).encode()])
    assert tokens == pytest.approx(50 * len(text) / chars_per_token, rel=0.15)


def test_every_recorded_error_gets_its_class(project, quick_retries):
    for exchange in recorded(succeeded=False):
        replies = [(exchange["status"], exchange["headers"] or {}, exchange["body"])]
        project.sim.configure(script=lambda _, replies=replies: replies.pop() if replies else None)
        project.rows(texts(2)).use(exchange["service"]).set(limits={"concurrency": 1})
        project.sim.reset()
        if "max_tokens_exceeded" in json.dumps(exchange["body"]):
            assert project.run(refresh=True).failures == {"too_long": 1}
        elif exchange["status"] == 503:
            assert project.run(refresh=True).retries == 1
        else:
            project.set(name=f"job-{id(exchange)}")
            with pytest.raises(pipeline.RunStopped, match=f"HTTP {exchange['status']}"):
                project.run(refresh=True)
            assert project.sim.calls == 1


def gateway(code, message, **metadata):
    return json.dumps({"error": {"code": code, "message": message, "metadata": metadata}})


@pytest.mark.parametrize(
    ("status", "body", "kind"),
    [
        (
            400,
            '{"detail":{"error_type":"api_usage_error","message":"Request contains invalid Unicode text."}}',
            RowError,
        ),
        (403, "<html>Sorry, you have been blocked. Ray ID 8a1010f</html>", RowError),
        (403, "error code: 1010", RunStopped),
        (403, gateway(403, "Input was flagged", reasons=["x"]), RowError),
        (403, gateway(403, "HTTP 403: <!DOCTYPE html><html>blocked</html>"), RowError),
        (403, gateway(403, "Key limit exceeded"), RunStopped),
        (403, gateway(403, "Not for this text", error_type="content_policy_violation"), RowError),
        (400, gateway(400, "Not for this text", error_type="content_policy_violation"), RowError),
        *[
            (400, gateway(400, "Provider returned error", error_type=kind), RowError)
            for kind in ("context_length_exceeded", "token_limit_exceeded", "string_too_long", "payload_too_large")
        ],
        (400, '{"error":"prompt 0 has 9000 tokens; expected 1–8192 (input is never truncated)"}', Rejected),
        (403, '{"detail":"Not today"}', Rejected),
        (409, "", Rejected),
        (422, '{"detail":[{"loc":["body","questions","0_q","instructions","state"],"msg":"bad"}]}', Rejected),
        (400, '{"error":"questions must contain 1–64 fields"}', RunStopped),
        (501, '{"error":{"message":"not a decision model"}}', RunStopped),
        (404, '{"detail":"Not Found"}', RunStopped),
        (408, "", PassingError),
        (413, "", RowError),
        (415, "", RunStopped),
        (422, '{"detail":[{"loc":["body","state"],"msg":"bad","input":"x"}]}', RowError),
        (422, '{"detail":[{"loc":["body","questions","state"],"msg":"bad"}]}', RunStopped),
        (402, gateway(402, "Busy", limit_source="openrouter_in_flight_budget"), PassingError),
        (402, gateway(402, "Insufficient credits"), RunStopped),
        (200, gateway(502, "Upstream failed"), PassingError),
        (200, '{"error": {"message": "Upstream failed", "after_s": NaN}}', PassingError),
        (200, gateway(401, "No such key"), RunStopped),
        (400, gateway("model_not_available", "No"), RunStopped),
        (400, gateway("context_length_exceeded", "Too long"), RowError),
        (429, gateway("rate_limit", "Slow down"), PassingError),
        *[(status, "<html>proxy</html>", PassingError) for status in (500, 502, 503, 524, 529)],
    ],
)
def test_documented_errors_get_their_class(status, body, kind):
    assert isinstance(classify(status, {}, body, key_env="KEY"), kind)


def change(name, **fields):
    return lambda reply: reply["answers"][name].update(fields)


@pytest.mark.parametrize(
    "edit",
    [
        lambda reply: reply["answers"].pop("team"),
        change("team", choice="legal"),
        change("team", choice=None),
        change("team", type="score"),
        change("team", probabilities=None),
        change("team", probabilities={"billing": 0, "technical": 0, "sales": 0}),
        change("team", probabilities={"billing": 0.9, "technical": 0.9, "sales": 0}),
        change("team", probabilities={"billing": 1}),
        change("team", choice="sales", probabilities={"billing": 0.96, "technical": 0.02, "sales": 0.02}),
        change("team", confidence="high"),
        change("team", confidence=float("nan")),
    ],
)
def test_a_malformed_answer_fails_its_row_and_only_that_question_is_asked_again(project, edit):
    project.sim.configure(script=lambda call: {"edit": edit} if call.body["state"] == "odd" else None)
    project.rows(["odd", *texts(2)]).run()
    row = project.labeled()[0]
    assert row["jev_error"].startswith("malformed: question 'team'")
    assert (row["jev_status"], row["team"], row["team_p_billing"]) == ("failed", None, None)
    assert row["urgent"] is not None
    project.assert_columns_sum_to_bill()
    project.sim.configure(script=None)
    project.run()
    assert (list(project.sim.log[-1].body["questions"]), project.assert_right()) == (["team"], 3)


def test_the_services_own_choice_and_numbers_are_kept(project):
    given = {"billing": 0.44999999999999996, "technical": 0.44, "sales": 0.1}
    project.sim.configure(script=lambda _: {"edit": change("team", choice="technical", probabilities=given)})
    (row,) = project.labeled(project.rows(texts(1)).run().output)
    assert (row["team"], row["team_p_billing"]) == ("technical", 0.44999999999999996)


def test_absent_probabilities_and_usage_stay_null(project):
    project.sim.configure(omit_probabilities=True, script=lambda _: {"edit": lambda reply: reply.pop("usage")})
    summary = project.rows(texts(1)).use("openrouter").run()
    (row,) = project.labeled()
    assert (row["jev_status"], summary.unknown_calls) == ("ok", 1)
    assert None not in (row["team"], row["mood"])
    assert {row[name] for name in ("team_p_sales", "mood_level", "jev_input_tokens", "jev_cost_usd")} == {None}


@pytest.mark.parametrize(
    ("usage", "tokens", "cost_usd"),
    [
        ({"input_tokens": 1000.0, "cost": "0.5"}, 1000, 0.5),
        ({"input_tokens": 1000, "cost": 1e308, "output_tokens": "many"}, 1000, pytest.approx(0.000042)),
        ({"input_tokens": 0}, None, None),
    ],
)
def test_one_odd_field_of_usage_does_not_cost_the_others(project, usage, tokens, cost_usd):
    project.sim.configure(script=lambda _: {"edit": lambda reply: reply.update(usage=usage)})
    summary = project.rows(texts(1)).run()
    assert (project.column("jev_input_tokens"), project.column("jev_cost_usd")) == ([tokens], [cost_usd])
    assert summary.cost_usd == cost_usd


def test_a_rejected_question_is_told_by_the_faults_of_its_own_type():
    places = [("Choice", "type"), ("Choice", "criteria"), ("Noul", "false")]
    detail = [{"loc": ["body", "questions", "q", *place], "msg": "Wrong", "input": "row text"} for place in places]
    assert str(classify(422, {}, json.dumps({"detail": detail}), key_env="KEY")).endswith(
        "(HTTP 422, body.questions.q.Noul.false: Wrong)"
    )
