"""The budget holds."""

import random
import shutil
from datetime import UTC, datetime

import pytest

import pipeline
from pipeline.clock import Clock
from tests.harness import texts, wait_until


def spend(project):
    """Run until the budget stops it, and return what the service billed for that."""
    before = project.sim.bill.cost_usd
    with pytest.raises(pipeline.BudgetReached):
        project.run()
    assert not project.output.exists()
    return project.sim.bill.cost_usd - before


def test_the_call_that_does_not_fit_is_shown_to_cost_more_than_is_left(project):
    project.rows(texts(1)).use("typesafe", usd_per_million_input_tokens=0.003)
    with pytest.raises(pipeline.BudgetReached, match=r"could cost \$0.000002, and \$0.000000 is left"):
        project.set(budget={"run_usd": 0.0000009}).run()


def test_with_256_in_flight_spend_ends_just_under_the_cap_and_a_second_run_adds_nothing(project):
    project.sim.configure(latency_s=0.3)
    limits = {"concurrency": 256, "requests_per_minute": 1e6}
    assert 0.019 <= spend(project.rows(texts(3000)).set(budget={"day_usd": 0.02}, limits=limits)) <= 0.02
    assert project.sim.max_in_flight > 200
    assert project.command().returncode == 4
    assert project.ledger("charged_usd") == pytest.approx(project.sim.bill.cost_usd)
    assert project.sim.bill.cost_usd <= 0.02


@pytest.mark.parametrize("seed", range(6))
def test_the_cap_holds_whatever_the_rows_layout_and_reported_cost(project, seed):
    rng = random.Random(seed)
    factor = rng.choice([1, 3])
    project.sim.configure(latency_s=0.003, reported_cost_factor=factor)
    states = [
        f"{row} " + rng.choice(["plain words ", "你好", "1;", "Привет "]) * rng.randint(1, 60) for row in range(4000)
    ]
    cap = rng.uniform(0.004, 0.02) * factor
    project.rows(states).use("openrouter").set(budget={"run_usd": cap}, packing=["none", "shared"][seed % 2])
    assert 0.95 * cap <= spend(project) <= cap


def test_a_gateway_that_reports_only_its_fee_is_charged_the_list_price(project):
    project.sim.configure(reported_cost_factor=0.05)
    reported = spend(project.rows(texts(500)).use("openrouter").set(budget={"run_usd": 0.002}))
    assert 0.0019 <= project.sim.bill.input_tokens * 0.042e-6 <= 0.002
    assert project.ledger("cost_usd", "reported") == pytest.approx(reported)


def test_calls_that_may_have_been_billed_count_against_the_cap(project, quick_retries):
    project.sim.configure(fault_share=0.3, faults=["cut", "garbage"])
    assert spend(project.rows(texts(500)).set(budget={"run_usd": 0.003})) <= 0.003


def test_days_and_months_roll_over_by_utc(project, monkeypatch):
    project.rows(texts(900)).set(budget={"day_usd": 0.002, "month_usd": 0.003})
    spent = []
    for month, day in ((1, 29), (1, 29), (1, 30), (1, 31), (2, 1)):
        monkeypatch.setattr(Clock, "utc", lambda _, when=datetime(2027, month, day, 23, 59, tzinfo=UTC): when)
        spent.append(spend(project))
    assert spent == pytest.approx([0.002, 0, 0.001, 0, 0.002], abs=5e-5)


def test_calls_in_flight_at_a_kill_stay_counted(project):
    project.sim.configure(latency_s=0.2)
    process = project.rows(texts(3000)).set(budget={"day_usd": 0.01}, limits={"requests_per_minute": 1e5}).start()
    wait_until(lambda: project.sim.in_flight >= 30)
    process.kill()
    process.communicate()
    assert project.ledger("requests", "held") >= 30
    project.sim.configure(latency_s=0)
    spend(project)
    assert project.sim.bill.cost_usd <= project.ledger("charged_usd") <= 0.01


def test_two_runs_of_one_job_share_its_cap(project):
    project.sim.configure(latency_s=0.05)
    project.rows(texts(3000)).set(budget={"day_usd": 0.01})
    twin = shutil.copy(project.input, project.folder / "twin.csv")  # runs on one input would take turns
    processes = [project.start(), project.start("--input", str(twin), "--output", str(project.folder / "b.csv"))]
    assert [process.communicate() and process.returncode for process in processes] == [4, 4]
    assert project.sim.bill.cost_usd <= 0.01


def test_a_spent_budget_does_not_stop_a_run_that_needs_no_call(project):
    project.rows(texts(20)).run()
    assert project.set(budget={"day_usd": 0}).run().reused == 20
