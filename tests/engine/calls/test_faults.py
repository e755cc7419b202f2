"""Every row gets an answer or a reason, and a run that cannot go on stops early."""

import time
from email.utils import formatdate

import pytest

import pipeline
from pipeline.engine.calls import circuit_breaker
from pipeline.store import Store
from tests.harness import texts

pytestmark = pytest.mark.usefixtures("quick_retries")

BLOCKED = [f"row {number} reads /etc/passwd" for number in range(400)]


def stopped(project, words):
    """Run over a good output, and check that it survives."""
    project.output.parent.mkdir(exist_ok=True)
    project.output.write_bytes(b"last night")
    with pytest.raises(pipeline.RunStopped, match=words) as caught:
        project.run()
    assert [file.read_bytes() for file in project.output.parent.iterdir()] == [b"last night"]
    assert caught.value.exit_code == 1
    return caught.value.summary


@pytest.mark.parametrize("dialect", ["typesafe", "openrouter"])
def test_with_a_tenth_of_calls_failing_every_row_is_labeled_and_the_ledger_is_the_bill(project, dialect):
    project.sim.configure(fault_share=0.1, latency_s=0.002)
    # Long enough that a pause of this process, which also runs the simulator, times out no healthy call.
    summary = project.rows(texts(1200)).use(dialect).set(limits={"timeout_s": 5}).run()
    assert project.assert_right() == 1200
    assert {"timeout", "cut_off", "bad_reply", "rate_limited", "http_408", "http_529"} <= set(summary.retries_by_cause)
    lost = [call.input_tokens for call in project.sim.log if call.billed and call.fault]
    assert project.ledger("input_tokens") == summary.input_tokens == project.sim.bill.input_tokens - sum(lost)
    assert project.ledger("requests", "unknown") == summary.unknown_calls >= len(lost) > 0
    assert project.ledger("charged_usd") >= project.sim.bill.cost_usd
    assert project.sim.calls == summary.requests + summary.retries


@pytest.mark.parametrize(
    "headers",
    [
        lambda: {"retry-after-ms": 900, "retry-after": 600},
        lambda: {"retry-after": 1},
        lambda: {"retry-after": formatdate(time.time() + 2, usegmt=True)},
    ],
)
def test_a_refused_call_waits_as_told(project, headers):
    project.sim.configure(script=lambda _: (429, headers(), {}) if project.sim.calls == 1 else None)
    project.rows(texts(1)).run()
    refused, answered = project.sim.log
    assert answered.time - refused.time >= 0.9


def test_a_storm_of_refusals_pauses_the_run_and_loses_no_row(project):
    def storm(_):
        if project.sim.bill.requests >= 100 and project.sim.refused < 15:
            return 429, {"retry-after-ms": 5}, {}
        return None

    project.sim.configure(script=storm)
    project.rows(texts(200)).set(limits={"concurrency": 10}).run()
    assert project.assert_right() == project.sim.bill.requests == 200


def test_refusals_never_use_up_a_rows_tries(project):
    def picky(call):
        return (429, {"retry-after-ms": 1}, {}) if call.body["state"] == "shy" and project.sim.refused < 11 else None

    project.sim.configure(script=picky)
    assert project.rows(["shy", *texts(5)]).run().ok == 6


def test_a_long_time_without_a_success_stops_the_run(project, monkeypatch):
    monkeypatch.setattr(circuit_breaker, "NO_SUCCESS_S", 0.5)
    project.sim.configure(script=lambda _: (429, {"retry-after": 3600}, {}))
    stopped(project.rows(texts(500)), "no answer for 0.5 s")
    assert project.sim.calls <= 16


def test_one_call_told_to_wait_for_a_day_does_not_hold_the_run_that_long(project, monkeypatch):
    monkeypatch.setattr(circuit_breaker, "NO_SUCCESS_S", 0.5)
    project.sim.configure(script=lambda _: (503, {"retry-after": 86_400}, {}) if project.sim.calls == 1 else None)
    assert project.rows(texts(50)).run().failures == {"http_503": 1}


def test_max_minutes_stops_the_run_and_keeps_what_landed(project):
    project.sim.configure(latency_s=0.05)
    stopped(project.rows(texts(500)).set(limits={"max_minutes": 0.03, "concurrency": 4}), "max_minutes")
    assert pipeline.plan(project.job).reused == project.sim.bill.requests > 0


def test_a_rows_own_fault_fails_only_that_row_even_the_first(project):
    project.sim.configure(script=lambda call: "500" if call.body["state"] == "poison" else None)
    summary = project.rows([BLOCKED[0], "long " * 40_000, "poison", *texts(20)]).run()
    errors = project.column("jev_error")[:4]
    assert [error and error.partition(":")[0] for error in errors] == ["blocked", "too_long", "http_500", None]
    assert "max_state_chars" in errors[1]
    assert (summary.outcome, project.assert_right()) == ("failed_rows", 20)


def test_a_bad_key_costs_at_most_sixteen_calls(project):
    project.sim.configure(key="another", latency_s=0.02)
    stopped(project.rows(texts(2000)).set(limits={"concurrency": 256}), "key was refused.*TYPESAFE_API_KEY")
    assert project.sim.calls <= 16


def test_running_out_of_credit_keeps_what_was_paid_for(project):
    no_credit = (402, {}, {"detail": {"error_type": "billing_error"}})
    project.sim.configure(latency_s=0.01, script=lambda _: no_credit if project.sim.calls > 200 else None)
    stopped(project.rows(texts(600)).set(limits={"concurrency": 32}), "no credit")
    assert project.sim.calls <= 232
    project.sim.configure(script=None)
    project.run()
    assert project.assert_right() == project.sim.bill.requests == 600


@pytest.mark.parametrize("fault", ["503", "reset", "garbage"])
@pytest.mark.parametrize("answered", [0, 50])
def test_a_service_that_stays_down_stops_the_run_early(project, monkeypatch, fault, answered):
    for limit in ("DOWN_S", "DOWN_FROM_THE_START_S"):
        monkeypatch.setattr(circuit_breaker, limit, 0.4)
    project.sim.configure(script=lambda _: fault if project.sim.calls > answered else None)
    assert stopped(project.rows(texts(5000)).set(limits={"concurrency": 16}), "gave no answer").failed == 0
    assert project.sim.calls < answered + 100


def test_a_short_outage_fails_no_row(project):
    project.sim.configure(script=lambda _: "503" if 50 < project.sim.calls < 66 else None)
    assert project.rows(texts(200)).set(limits={"concurrency": 16}).run().ok == 200


def test_unusable_replies_are_not_bought_for_every_row(project):
    project.sim.configure(script=lambda _: {"edit": lambda reply: reply["answers"].clear()})
    stopped(project.rows(texts(5000)), "Nearly every row is failing.*malformed")
    assert project.sim.bill.requests < 200


def test_a_firewall_that_blocks_everything_stops_the_run_early(project):
    stopped(project.rows(BLOCKED), "Nearly every row is failing.*blocked")
    assert project.sim.calls < 100


def test_a_night_that_sends_only_last_nights_blocked_rows_finishes(project):
    states = [state for row, blocked in enumerate(BLOCKED[:300]) for state in (blocked, *texts(2, start=2 * row))]
    project.rows(states).set(max_failed_share=0.4).run()
    summary = project.rows(sorted(states, reverse=True)).run()
    assert (summary.requests, summary.failed, summary.outcome) == (300, 300, "failed_rows")


@pytest.mark.parametrize(
    ("blocked", "good", "is_enough"), [(10, 1, True), (11, 209, True), (11, 208, False), (1, 0, False)]
)
def test_too_few_labeled_rows_keep_the_last_output(project, blocked, good, is_enough):
    project.rows([*BLOCKED[:blocked], *texts(good), ""])
    if is_enough:
        assert project.run().failed == blocked
    else:
        stopped(project, f"{blocked} of {blocked + good} rows failed")


def test_a_commit_that_fails_once_loses_neither_answers_nor_spend(project, monkeypatch):
    commit = Store.commit

    async def fail_once(store, run, content):
        if not content.records:
            return await commit(store, run, content)
        monkeypatch.setattr(Store, "commit", commit)
        raise pipeline.RunStopped("database or disk is full")

    monkeypatch.setattr(Store, "commit", fail_once)
    stopped(project.rows(texts(500)), "disk is full")
    assert pipeline.plan(project.job).reused == project.ledger("requests") == project.sim.bill.requests > 0


def test_an_unusable_store_is_found_before_spending(project):
    stopped(project.rows(texts(5)).set(store="rows.csv/store"), "Cannot use the store")
    assert project.sim.calls == 0
