"""No single row blocks a night, no outage is blamed on a row, and no fault is paid for again and again."""

import json

import pytest

import pipeline
from pipeline.engine.rows.stream import Stream
from tests.harness import texts

OLLAMA = (400, {}, {"error": "prompt 0 has 9000 tokens; expected 1–8192 (input is never truncated)"})
FAULTS = {
    "400": (OLLAMA, "never truncated"),
    "429": ("429", "Rate limit exceeded"),
    "500": ("500", "internal_error"),
    "502": ("html", "HTTP 502"),
    "hang": ("hang", "timeout"),
    "malformed": ({"edit": lambda reply: reply["answers"].clear()}, "malformed"),
}


def poisoned(call):
    return "poison" in json.dumps(call.body)


def poison(project, action):
    project.sim.configure(script=lambda call: action if poisoned(call) else None)


@pytest.mark.parametrize("budget", [{}, {"day_usd": 0.1}], ids=["", "under a budget"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_row_that_always_fails_gets_its_reason_within_two_minutes_on_each_of_three_nights(virtual, fault, budget):
    action, words = FAULTS[fault]
    poison(virtual, action)
    for good_rows in (20, 20, 25):  # the second night has no other new row
        summary = virtual.rows(["poison", *texts(good_rows)]).set(budget=budget).run()
        assert (summary.outcome, summary.failed, virtual.assert_right()) == ("failed_rows", 1, good_rows)
        assert words in virtual.column("jev_error")[0]
        assert summary.seconds < 120 and summary.checks <= 2 and summary.unknown_calls <= 3
    assert virtual.ledger("requests", "priced", "unknown") == virtual.sim.bill.requests


def test_through_the_command_such_a_row_exits_3_and_its_check_is_on_its_bill(project):
    poison(project, OLLAMA)
    project.rows(texts(3)).run()
    project.sim.reset()
    result = project.rows(["poison", *texts(3)]).command()
    assert result.returncode == 3 and "never truncated" in result.stdout and "to check the service" in result.stdout
    project.assert_columns_sum_to_bill()


@pytest.mark.parametrize("fault", ["400", "429", "502", "hang"])
def test_many_such_rows_at_the_start_are_no_outage(virtual, fault):
    poison(virtual, FAULTS[fault][0])
    virtual.rows([f"poison {number}" for number in range(20)] + texts(400)).run()
    assert virtual.assert_right() == 400


def test_a_request_that_is_rejected_whatever_its_row_blames_no_row(virtual):
    virtual.sim.configure(script=lambda _: (400, {}, {"error": "questions must contain 1–64 fields"}))
    with pytest.raises(pipeline.RunStopped, match=r"`questions`.*1–64 fields") as caught:
        virtual.rows(texts(500)).run()
    assert caught.value.summary.failed == 0 and virtual.sim.calls <= 17


@pytest.mark.parametrize("fault", ["500", "html", "reset", "hang", "429"])
@pytest.mark.parametrize("answered", [0, 10])
def test_an_outage_of_45_seconds_with_five_rows_open_fails_none(virtual, fault, answered):
    sim = virtual.sim
    sim.configure(script=lambda _: fault if sim.calls > answered and sim.clock.now() < 46 else None)
    assert virtual.rows(texts(answered + 5)).run().ok == virtual.assert_right() == answered + 5


def test_a_token_limit_that_a_tiny_call_would_slip_under_blames_no_row(virtual):
    sim = virtual.sim
    sim.configure(script=lambda call: "429" if call.size > 3000 and sim.clock.now() < 400 else None)
    assert virtual.rows(["word " * 1000, *texts(3)]).run().ok == 4


@pytest.mark.parametrize("per_minute", [1, 6])
def test_a_very_tight_limit_blames_no_row_and_is_not_used_up_by_checks(virtual, per_minute):
    virtual.sim.configure(requests_per_second=per_minute / 60, burst_s=60 / per_minute)
    summary = virtual.rows(texts(10)).run()
    assert summary.ok == 10 and virtual.sim.bill.requests <= 13


def test_nights_of_unusable_replies_each_cost_the_same_few_calls(virtual):
    virtual.rows(texts(2000)).sim.configure(script=lambda _: FAULTS["malformed"][0])
    for _ in range(7):
        virtual.sim.reset()
        with pytest.raises(pipeline.RunStopped, match="Nearly every row"):
            virtual.run()
        assert virtual.sim.bill.requests <= 20


def test_rows_that_all_fail_while_the_check_passes_do_not_cost_more_each_night(virtual):
    poison(virtual, FAULTS["malformed"][0])
    virtual.rows([f"poison {number}" for number in range(900)])
    for _ in range(4):
        virtual.sim.reset()
        with pytest.raises(pipeline.RunStopped, match="Nearly every row"):
            virtual.run()
        assert virtual.sim.bill.requests <= 80


def test_a_night_of_only_rows_shown_to_fail_by_their_own_fault_still_publishes(virtual):
    poison(virtual, FAULTS["malformed"][0])
    states = [state for row in range(70) for state in (f"poison {row}", *texts(3, start=3 * row))]
    virtual.rows(states).set(max_failed_share=0.3).run()
    assert virtual.run().failures == {"malformed": 70}


@pytest.mark.parametrize("fault", ["hang", "garbage"])
def test_a_slow_row_in_a_pack_has_three_calls_of_unknown_billing_and_costs_its_neighbours_nothing(virtual, fault):
    poison(virtual, fault)
    states = texts(1500)
    states[700] = "poison"
    summary = virtual.rows(states).set(packing="isolated").run()
    assert (summary.failed, virtual.assert_right(), summary.unknown_calls) == (1, 1499, 3)


def test_a_row_in_a_pack_that_always_gets_429_fails_within_two_minutes(virtual):
    poison(virtual, "429")
    summary = virtual.rows([*texts(700), "poison", *texts(800, start=700)]).set(packing="isolated").run()
    assert (summary.failed, virtual.assert_right()) == (1, 1500) and summary.seconds < 125


def test_packs_slower_than_the_time_out_shrink(virtual):
    virtual.sim.configure(script=lambda call: "hang" if len(call.body["questions"]) > 3 * 20 else None)
    summary = virtual.rows(texts(3000)).set(packing="isolated").run()
    assert virtual.assert_right() == 3000 and summary.unknown_calls <= 3 and summary.packing.packed_rows > 2500


@pytest.mark.parametrize("usage", [{"input_tokens": 900_000_000}, {"input_tokens": 400, "cost": 38.0}])
def test_usage_that_the_request_could_not_have_had_is_unknown(virtual, usage):
    edit = {"edit": lambda reply: reply["usage"].update(usage)}
    virtual.sim.configure(script=lambda _: edit if virtual.sim.calls == 5 else None)
    summary = virtual.rows(texts(50)).use("openrouter").set(budget={"month_usd": 0.01}).run()
    assert (summary.ok, summary.unknown_calls) == (50, 1)
    assert virtual.ledger("charged_usd") == pytest.approx(virtual.sim.bill.cost_usd, rel=0.01)


def test_a_huge_cell_fails_unsent_and_leaves_the_budget_to_the_others(virtual):
    virtual.rows(["word " * 600_000, *texts(20)]).set(budget={"day_usd": 0.1})
    for _ in range(3):
        assert virtual.run().failures == {"too_long": 1}
    assert virtual.sim.calls == virtual.assert_right() == 20


def test_a_row_near_the_models_limit_is_sent_and_reserved_at_no_more_than_the_limit(virtual):
    summary = virtual.rows([*texts(3), "wordword " * 40_000]).set(budget={"day_usd": 0.003}).run()
    assert summary.failures == {"too_long": 1} and virtual.sim.calls == 4


def test_a_row_that_costs_more_than_a_whole_cap_fails(virtual):
    summary = virtual.rows(["word " * 20_000, *texts(20)]).set(budget={"day_usd": 0.0008, "month_usd": 1}).run()
    assert (summary.failures, summary.ok, virtual.sim.calls) == ({"over_budget": 1}, 20, 20)
    assert "`budget.day_usd`" in virtual.column("jev_error")[0]


def test_a_row_that_exceeds_only_what_is_left_waits_while_the_others_go_on(virtual):
    virtual.rows([*texts(60), "word " * 6000, *texts(20, start=60)]).set(budget={"run_usd": 0.002})
    with pytest.raises(pipeline.BudgetReached) as caught:
        virtual.run()
    summary = caught.value.summary
    assert (summary.rows, summary.ok, summary.pending, summary.failed) == (81, 80, 1, 0)
    assert summary.budget_left_usd == pytest.approx(0.002 - virtual.sim.bill.cost_usd)
    assert (virtual.run().requests, virtual.assert_right()) == (1, 81)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_night_whose_only_new_row_fails_by_its_own_fault_publishes(virtual, fault):
    poison(virtual, FAULTS[fault][0])
    virtual.rows(texts(20)).run()
    virtual.rows([*texts(20), "poison"])
    for _ in range(2):
        assert (virtual.run().outcome, virtual.column("jev_status")[-1]) == ("failed_rows", "failed")


def test_rows_that_are_known_to_hang_are_tried_side_by_side(virtual):
    poison(virtual, "hang")
    virtual.rows(texts(200) + [f"poison {number}" for number in range(6)]).run()
    assert virtual.run().seconds < 120


@pytest.mark.parametrize("wait_s", [30, 3600])
def test_a_long_wait_that_is_asked_of_one_row_alone_does_not_hold_up_the_night(virtual, wait_s):
    poison(virtual, (503, {"retry-after": wait_s}, {"error": "Not now"}))
    summary = virtual.rows([*texts(20), "poison"]).run()
    assert summary.failures == {"http_503": 1} and summary.seconds < 120


def test_an_audit_whose_packs_timed_out_samples_on_before_the_bulk(virtual):
    virtual.sim.configure(script=lambda call: "hang" if len(call.body["questions"]) > 3 * 8 else None)
    virtual.sim.configure(packed_disagreement=0.3)
    packing = virtual.rows(texts(1500)).set(packing="isolated").run().packing
    assert (packing.packed_rows, virtual.assert_right()) == (0, 1500)


def test_a_row_that_spoils_the_whole_reply_to_its_pack_fails_alone(virtual):
    poison(virtual, FAULTS["malformed"][0])
    summary = virtual.rows([*texts(700), "poison", *texts(800, start=700)]).set(packing="isolated").run()
    assert (summary.failed, virtual.assert_right()) == (1, 1500)


def test_an_unusable_last_reply_is_no_outage_however_long_the_run_goes_on_without_calls(virtual, monkeypatch):
    write_first = Stream._write_first

    async def write_slowly(stream, write):
        await write_first(stream, write)
        await virtual.sim.clock.sleep(1000)

    monkeypatch.setattr(Stream, "_write_first", write_slowly)
    poison(virtual, FAULTS["malformed"][0])
    assert virtual.rows([*texts(5), "poison"]).run().outcome == "failed_rows"
