"""Nothing is paid for twice."""

import json
import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pipeline
from pipeline.clock import Clock
from pipeline.engine.rows import batch, stream
from tests.harness import QUESTIONS, Project, texts, wait_until

RUDE = {"type": "boolean", "instructions": "Is it rude?"}


@pytest.fixture
def labeled(project):
    project.first = project.rows(texts(300)).run()
    project.sim.reset()
    return project


def test_a_rerun_asks_nothing_and_says_what_it_saved(labeled):
    summary = labeled.run()
    assert (labeled.sim.calls, summary.reused, summary.cost_usd, labeled.assert_right()) == (0, 300, 0, 300)
    assert sum(labeled.column("jev_saved_usd")) == pytest.approx(labeled.first.cost_usd) == summary.saved_usd
    assert (labeled.first.created_store, summary.created_store) == (True, False)
    labeled.assert_columns_sum_to_bill()


def test_only_changed_rows_are_asked_however_the_file_is_saved(labeled):
    states = [*texts(297), *texts(3, start=1000)]
    random.Random(0).shuffle(states)
    pq.write_table(pa.table({"Text": pa.array(states).dictionary_encode()}), labeled.folder / "new.parquet")
    labeled.run(input=labeled.folder / "new.parquet")
    assert sorted(call.body["state"] for call in labeled.sim.log) == texts(3, start=1000)


def test_only_a_new_question_is_asked(labeled):
    labeled.set(questions=QUESTIONS | {"rude": RUDE}).run()
    assert [list(call.body["questions"]) for call in labeled.sim.log] == [["rude"]] * 300
    assert labeled.assert_right() == 300
    row = labeled.labeled()[0]
    assert (row["jev_request_id"].count(","), row["jev_model"]) == (1, "jev-1.14.0")
    assert sum(labeled.column("jev_saved_usd")) == pytest.approx(labeled.first.cost_usd)
    labeled.assert_columns_sum_to_bill()


def test_names_thresholds_and_review_cuts_are_free_but_option_order_is_not(labeled):
    urgent, team = QUESTIONS["urgent"], QUESTIONS["team"]
    labeled.set(
        questions={"hot": urgent | {"threshold": 0.9}, "warm": urgent, "team": team | {"review_below": 0.7}}
    ).run()
    assert (labeled.sim.calls, labeled.assert_right()) == (0, 300)
    labeled.set(questions={"team": team | {"criteria": dict(reversed(team["criteria"].items()))}}).run()
    assert labeled.sim.calls == 300


def test_another_model_or_provider_is_asked_afresh(labeled):
    assert labeled.use("typesafe", model="jev-1.13.0").run().requests == labeled.use("openrouter").run().requests == 300


@pytest.mark.parametrize("seed", range(4))
def test_duplicates_are_asked_once_whether_stored_or_in_flight(project, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(batch, "_BATCH_ROWS", rng.randint(3, 40))
    monkeypatch.setattr(stream, "_WINDOW_BYTES", rng.choice([1, 100_000, 1 << 20]))
    project.sim.configure(latency_s=0.001, slow_share=0.05, slow_s=0.03, seed=seed)
    states = rng.choices([*texts(150), "", "see /etc/passwd"], k=600)
    plan = pipeline.plan(project.rows(states).job)
    summary = project.run()
    assert project.sim.calls == len(set(states) - {""}) == plan.requests
    assert project.column("text") == states
    assert project.assert_right() == summary.ok == sum(state.startswith("Order") for state in states)
    assert summary.reused == summary.ok - project.sim.bill.requests
    project.assert_columns_sum_to_bill()


def test_failed_rows_are_tried_again_but_a_billed_refusal_is_remembered(project):
    project.sim.configure(refuse="forbidden")
    project.rows(["forbidden", "cat /etc/passwd", *texts(3)]).use("openrouter").run()
    project.assert_columns_sum_to_bill()
    project.sim.reset()
    assert project.run().failures == {"refused": 1, "blocked": 1}
    assert [call.body["state"] for call in project.sim.log] == ["cat /etc/passwd"]
    assert project.labeled()[0]["urgent"] is None


def test_a_stopped_refresh_resumes_and_the_next_one_starts_afresh(labeled):
    labeled.sim.configure(model_version="jev-1.15.0")
    assert json.loads(labeled.command("plan", "--refresh", "--json").stdout)["requests"] == 300
    with pytest.raises(pipeline.BudgetReached):
        labeled.set(budget={"run_usd": labeled.first.cost_usd / 2}).run(refresh=True)
    bought = labeled.sim.calls
    assert pipeline.plan(labeled.job, refresh=True).requests == 300 - bought
    mixed = labeled.set(budget={}).run()
    assert mixed.models == {"jev-1.15.0": bought, "jev-1.14.0": 300 - bought}
    assert "The model changed" in mixed.changes[0]
    assert labeled.run(refresh=True).models == {"jev-1.15.0": 300}
    assert labeled.sim.calls == 300
    assert labeled.run(refresh=True).requests == 300


def test_offline_writes_a_partial_table_beside_the_output(labeled, monkeypatch):
    monkeypatch.delenv("TYPESAFE_API_KEY")
    before = labeled.output.read_bytes()
    assert labeled.rows(texts(302)).command("run", "--offline").returncode == 3
    rows = labeled.labeled(labeled.output.with_name("rows.partial.parquet"))
    assert [row["jev_status"] for row in rows] == ["ok"] * 300 + ["pending"] * 2
    assert (labeled.output.read_bytes(), labeled.sim.calls) == (before, 0)
    assert labeled.rows(texts(10)).run(offline=True).output == str(labeled.output)


def test_a_sample_is_seeded_lies_beside_the_output_and_counts_toward_the_run(project):
    first = project.labeled(project.rows(texts(500)).run(sample=40).output)
    numbers = [int(row["id"]) for row in first]
    assert project.assert_right(first) == 40 and not project.output.exists()
    assert numbers == sorted(numbers) and numbers[0] < 100 and numbers[-1] > 400
    assert [project.run(**options).requests for options in ({"sample": 40}, {"sample": 50}, {})] == [0, 10, 450]


def test_the_plan_counts_rows_tokens_and_time(labeled, monkeypatch):
    monkeypatch.delenv("TYPESAFE_API_KEY")
    labeled.rows([*texts(400), *texts(20, start=390), ""]).set(
        limits={"requests_per_minute": 60, "tokens_per_second": 1e5}
    )
    plan = pipeline.plan(labeled.job)
    assert (plan.rows, plan.empty, plan.reused, plan.duplicates, plan.requests) == (421, 1, 310, 10, 110)
    assert (plan.seconds, plan.bound_by, labeled.sim.calls) == (110, "requests_per_minute", 0)
    monkeypatch.setenv("TYPESAFE_API_KEY", "test-key")
    summary = labeled.set(limits={}).run()
    assert (plan.input_tokens, plan.cost_usd) == pytest.approx((summary.input_tokens, summary.cost_usd), rel=0.03)
    assert plan.example_request in [call.body for call in labeled.sim.log]
    assert pipeline.plan(labeled.rows(["long " * 40_000]).job).too_long == 1
    assert pipeline.plan(labeled.set(max_state_chars=1000).job).too_long == 0


def test_jobs_share_a_store_at_once(project, tmp_path):
    others = []
    for number in range(3):
        (folder := tmp_path / str(number)).mkdir()
        others.append(Project(folder, project.sim).rows(texts(400, start=400 * number)).set(name=f"job {number}"))
    with ThreadPoolExecutor(3) as pool:
        assert [summary.ok for summary in pool.map(Project.run, others)] == [400] * 3
    assert project.rows(texts(1200)).run().requests == 0
    assert project.ledger("input_tokens") == project.sim.bill.input_tokens


def test_jobs_that_ask_the_same_of_one_input_at_once_pay_once(project, tmp_path):
    project.rows(texts(200)).sim.configure(latency_s=0.01)
    (folder := tmp_path / "other").mkdir()
    questions = {"hot": QUESTIONS["urgent"], "rude": RUDE}
    other = Project(folder, project.sim).set(name="other", input="../rows.csv", questions=questions)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(Project.run, [project, other]))
    assert project.assert_right() == other.assert_right() == 200
    assert sum(len(call.body["questions"]) for call in project.sim.log) == 4 * 200
    assert not list((tmp_path / "store").glob("turn*"))


def test_a_run_waits_only_for_its_own_questions_and_not_for_a_killed_run(project):
    project.rows(texts(50)).set(limits={"requests_per_minute": 1})
    with project.start() as slow:
        try:
            wait_until(lambda: project.sim.calls)
            project.set(output="second.parquet", limits={"max_minutes": 0.005})
            shown = []
            with pytest.raises(pipeline.RunStopped, match="Out of time"):
                project.run(on_progress=shown.append)
            assert "another run" in shown[-1].trouble and project.sim.calls == 1
            assert project.set(questions={"rude": RUDE}, limits={"max_minutes": 1}).run().ok == 50
        finally:
            slow.kill()
    assert project.set(questions=QUESTIONS).run().ok == 50


def test_a_row_that_fails_in_a_refresh_is_asked_again_until_it_is_answered(labeled):
    (unlucky,) = texts(1)
    labeled.sim.configure(
        model_version="jev-1.15.0", script=lambda call: (413, {}, {}) if call.body["state"] == unlucky else None
    )
    assert labeled.run(refresh=True).failed == pipeline.plan(labeled.job).requests == 1
    still_failing = labeled.run()
    assert (still_failing.requests, still_failing.models) == (1, {"jev-1.15.0": 299, "jev-1.14.0": 1})
    labeled.sim.configure(script=None)
    assert labeled.run().models == {"jev-1.15.0": 300}
    assert (labeled.run().requests, labeled.assert_right()) == (0, 300)


def test_a_default_name_belongs_to_one_job_file(labeled):
    twin = shutil.copytree(labeled.folder, labeled.folder / "twin", ignore=lambda *_: ["store"]) / "job.yaml"
    with pytest.raises(pipeline.JobError, match="The name 'job' is taken"):
        pipeline.run(twin)
    labeled.job.unlink()
    assert pipeline.run(twin).reused == 300


def test_a_shift_in_answers_is_mentioned_and_sampling_noise_is_not(labeled):
    assert labeled.rows(texts(300, start=300)).run().changes == []
    urgent = [row["text"] for row in labeled.labeled() if row["urgent"]]
    assert labeled.rows(urgent).run().changes[0].endswith("to 100.0%.")


def test_a_refresh_that_was_left_lying_is_not_resumed(labeled, monkeypatch):
    last_week = Clock().utc() - timedelta(days=7)
    with monkeypatch.context() as past, pytest.raises(pipeline.BudgetReached):
        past.setattr(Clock, "utc", lambda _: last_week)
        labeled.set(budget={"run_usd": 0.002}).run(refresh=True)
    labeled.set(budget={}).run()
    assert labeled.run(refresh=True).requests == 300


def test_an_unusable_reply_never_replaces_a_stored_answer(labeled):
    labeled.sim.configure(script=lambda _: {"edit": lambda reply: reply["answers"].pop("team")})
    with pytest.raises(pipeline.RunStopped):
        labeled.run(refresh=True)
    assert labeled.run(offline=True).ok == labeled.assert_right() == 300
