"""`packing: auto` and `recheck_below`: unsure packed answers are asked again alone."""

import pytest

import pipeline
from tests.harness import QUESTIONS, texts
from tests.simulator import expected_answer

LIMITS = {"requests_per_minute": 4800, "tokens_per_second": 100_000}


def sureness(text, question):
    answer = expected_answer(text, question)
    if "probability" in answer:
        return round(0.5 + abs(answer["probability"] - question.get("threshold", 0.5)), 9)
    return max(answer["probabilities"].values())


def lone_questions(project):
    return {call.body["state"]: list(call.body["questions"]) for call in project.sim.log if call.body["state"]}


def test_a_rows_unsure_questions_share_one_request_and_its_sure_ones_are_not_sent(virtual):
    questions = QUESTIONS | {"urgent": QUESTIONS["urgent"] | {"threshold": 0.7}}
    packing = {"layout": "isolated", "recheck_below": 0.56}
    summary = virtual.rows(texts(2000)).set(questions=questions, packing=packing).run()
    alone, rechecked = lone_questions(virtual), 0
    for row in virtual.labeled():
        unsure = [name for name, question in questions.items() if sureness(row["text"], question) < 0.56]
        if row["jev_packing"] != "none":
            assert alone.get(row["text"], []) == unsure
            assert set(row["jev_packing"].split(",")) == ({"isolated", "none"} if unsure else {"isolated"})
            rechecked += bool(unsure)
    assert 100 < rechecked <= summary.packing.rechecked_rows and virtual.assert_right() == 2000
    virtual.assert_columns_sum_to_bill()
    assert virtual.ledger("rows") == 2000 and virtual.run().requests == 0


def test_unsure_answers_of_a_plain_isolated_run_are_asked_again_and_a_stop_loses_neither_call(virtual):
    virtual.sim.configure(mode="published")
    virtual.rows(texts(1500)).set(packing="isolated").run()
    virtual.sim.reset()
    planned = pipeline.plan(virtual.set(packing="auto").job).requests
    with pytest.raises(pipeline.BudgetReached):
        virtual.set(budget={"run_usd": 0.001}).run()
    virtual.set(budget={}).run()
    assert 200 < planned == virtual.sim.calls == len(lone_questions(virtual)) < 500


@pytest.mark.parametrize("limits", [LIMITS, {}], ids=["stated", "hidden"])
def test_under_the_published_quota_it_is_much_faster_and_cheaper(virtual, limits):
    virtual.sim.configure(mode="published", requests_per_second=80, tokens_per_second=100_000, log=False)
    plan = pipeline.plan(virtual.rows(texts(8000)).set(packing="auto", limits=limits).job)
    summary = virtual.run()
    assert summary.packing.unpacked_because is None and summary.rows / summary.seconds > 2.5 * 80
    assert summary.input_tokens == pytest.approx(plan.input_tokens, rel=0.07)
    assert summary.input_tokens < 0.92 * plan.layouts["none"].input_tokens


def test_where_sure_answers_move_too_it_goes_unpacked(virtual):
    virtual.sim.configure(mode="hostile", log=False)
    summary = virtual.rows(texts(4000)).set(packing="auto", limits=LIMITS).run()
    assert "min_agreement" in summary.packing.unpacked_because and set(virtual.column("jev_packing")) == {"none"}


@pytest.mark.parametrize(
    ("limit", "reason"),
    [
        ({}, "neither faster nor cheaper"),
        ({"requests_per_second": 40}, None),
        ({"tokens_per_second": 2e4}, "no faster"),
    ],
    ids=["no limit", "requests", "tokens"],
)
def test_rows_that_cost_more_in_packs_are_packed_only_if_a_hidden_request_limit_binds(virtual, limit, reason):
    virtual.sim.configure(mode="published", log=False, **limit)
    summary = virtual.rows([f"{row} " + "word " * 150 for row in range(3000)]).set(packing="auto").run()
    assert summary.ok == 3000
    if reason:
        assert reason in summary.packing.unpacked_because and summary.packing.packed_rows < 800
    else:
        assert summary.packing.unpacked_because is None and summary.rows / summary.seconds > 1.3 * 40
