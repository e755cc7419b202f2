"""`when`, seen from outside: what the service is asked and billed for, and what the output holds."""

import random
import sys
from collections import Counter

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pipeline
from pipeline.tables.labels.sheets import RIGHT_LABEL
from tests.harness import QUESTIONS, texts, wait_until
from tests.simulator import expected_answer
from tests.test_docs import invoke

TEAM, URGENT, MOOD = QUESTIONS["team"], QUESTIONS["urgent"], QUESTIONS["mood"]
REFUND = {"type": "boolean", "instructions": "Does the customer ask for a refund?"}
REASON = {"type": "choice", "instructions": "Why a refund?", "criteria": ["late", "broken"], "review_below": 0.7}
TOPICS = {"type": "tags", "instructions": "Which topics come up?", "criteria": ["price", "delivery", "quality"]}
TEXTS = texts(60)


def team_of(text):
    return expected_answer(text, TEAM)["choice"]


def probability(text, question):
    return expected_answer(text, question)["probability"]


def billing(states=TEXTS):
    return [text for text in states if team_of(text) == "billing"]


def asked(sim, question):
    """The state of each billed call that held this question."""
    return sorted(
        call.body["state"]
        for call in sim.log
        if call.billed
        and question["instructions"] in [each["instructions"] for each in call.body["questions"].values()]
    )


def answered(project, name="refund"):
    return [row["text"] for row in project.labeled() if row[name] is not None]


def correct(project, labels):
    """Fills in a review sheet as a person would. `labels` is by question, then by text."""
    invoke("review", str(project.job), "--rows", "1000", "--output", str(project.folder / "sheet.xlsx"))
    sheet = pd.read_excel(project.folder / "sheet.xlsx", dtype=str)
    for name, by_text in labels.items():
        sheet[name + RIGHT_LABEL] = sheet["state"].map(by_text)
    sheet.to_excel(project.folder / "sheet.xlsx", index=False)
    project.set(corrections="sheet.xlsx")


@pytest.fixture
def job(project):
    return project.rows(TEXTS).set(questions={"team": TEAM, "refund": REFUND | {"when": {"team": "billing"}}})


@pytest.mark.parametrize("provider", ["typesafe", "openrouter", "bazaarlink"])
def test_only_qualifying_rows_are_asked_and_billed_and_only_once(job, provider):
    summary = job.use(provider, usd_per_million_input_tokens=0.042).run()
    assert asked(job.sim, REFUND) == sorted(billing()) and asked(job.sim, TEAM) == sorted(TEXTS)
    assert (summary.ok, summary.requests) == (60, 60 + len(billing()))
    assert sum(summary.distributions["refund"].values()) == len(billing())
    assert job.column("refund_probability") == [probability(t, REFUND) if t in billing() else None for t in TEXTS]
    job.assert_columns_sum_to_bill()
    assert job.run().requests == 0


def test_a_chain_in_any_order_leaves_every_column_null_where_it_does_not_apply(project):
    questions = {
        "reason": REASON | {"when": {"refund": True}},
        "refund": REFUND | {"when": {"team": ["billing", "sales"]}},
        "team": TEAM,
    }
    project.rows(TEXTS).set(questions=questions).run()
    expected = [text for text in TEXTS if team_of(text) != "technical" and probability(text, REFUND) >= 0.5]
    assert asked(project.sim, REASON) == sorted(expected)
    for row in project.labeled():
        nulls = {value is None for name, value in row.items() if name.startswith("reason")}
        assert (nulls, row["jev_status"]) == ({row["text"] not in expected}, "ok")


def test_a_false_condition_does_not_hold_where_its_question_did_not_apply(job):
    job.set(questions=job.settings["questions"] | {"reason": REASON | {"when": {"refund": False}}}).run()
    assert answered(job, "reason") == [text for text in billing() if probability(text, REFUND) < 0.5]


@pytest.mark.parametrize("levels", [["Annoyed", "Angry"], [1, 2], ["annoyed ", "2"]])
def test_a_score_matches_by_its_level(project, levels):
    project.rows(TEXTS).set(questions={"mood": MOOD, "refund": REFUND | {"when": {"mood": levels}}}).run()
    assert answered(project) == [row["text"] for row in project.labeled() if row["mood_level"] >= 1] != []


def test_tags_match_by_containing_the_value_and_can_follow_up_themselves(project):
    questions = {
        "team": TEAM,
        "topics": TOPICS | {"when": {"team": ["billing", "sales"]}},
        "refund": REFUND | {"when": {"topics": ["price", "quality"]}},
    }
    project.rows(TEXTS).set(questions=questions).run()
    assert answered(project, "topics") == [text for text in TEXTS if team_of(text) != "technical"]
    expected = [row["text"] for row in project.labeled() if {"price", "quality"} & set(row["topics"] or ())]
    assert answered(project) == expected and asked(project.sim, REFUND) == sorted(expected) != []


def test_all_conditions_must_hold_and_a_column_is_read_but_neither_sent_nor_kept(job):
    languages = ["en", " DE ", "fr", None] * 15
    pq.write_table(pa.table({"text": TEXTS, "Language": languages}), job.folder / "rows.parquet")
    when = {"team": "billing", "language": ["en", "de"]}
    job.set(input="rows.parquet", output={"path": "out/rows.parquet", "keep": ["text"]})
    job.set(questions={"team": TEAM, "refund": REFUND | {"when": when}}).run()
    expected = billing([text for row, text in enumerate(TEXTS) if row % 4 < 2])
    assert answered(job) == expected and asked(job.sim, REFUND) == sorted(expected)
    assert "Language" not in job.labeled()[0]


def test_a_row_to_which_nothing_applies_is_skipped_even_beside_an_equal_state(project):
    project.rows(["same", "same", "other"]).set(questions={"refund": REFUND | {"when": {"id": 1}}})
    assert pipeline.plan(project.job).requests == 1
    summary = project.run()
    assert project.column("jev_status") == ["skipped", "ok", "skipped"]
    assert [answer is None for answer in project.column("refund")] == [True, False, True]
    assert (summary.skipped, summary.ok, summary.outcome, project.sim.calls) == (2, 1, "complete", 1)
    project.assert_columns_sum_to_bill()


def test_a_changed_threshold_asks_only_the_rows_that_newly_qualify(project):
    def run(threshold):
        project.sim.reset()
        questions = {"urgent": URGENT | {"threshold": threshold}, "refund": REFUND | {"when": {"urgent": "yes"}}}
        project.set(questions=questions).run()
        assert answered(project) == [text for text in TEXTS if probability(text, URGENT) >= threshold]

    project.rows(TEXTS)
    run(0.9)
    run(0.3)
    newly = sorted(text for text in TEXTS if 0.3 <= probability(text, URGENT) < 0.9)
    assert asked(project.sim, REFUND) == newly and project.sim.calls == len(newly) > 0
    run(0.95)
    assert project.sim.calls == 0


def test_corrections_count_and_a_corrected_follow_up_that_no_longer_applies_is_null(job):
    job.run()
    leaves, joins = billing()[0], next(text for text in TEXTS if text not in billing())
    correct(job, {"team": {leaves: "sales", joins: "billing"}, "refund": {leaves: "true"}})
    job.sim.reset()
    job.run()
    assert asked(job.sim, REFUND) == [joins] and job.sim.calls == 1
    assert set(answered(job)) == {*billing(), joins} - {leaves}
    (row,) = (row for row in job.labeled() if row["text"] == leaves)
    assert {value for name, value in row.items() if name.startswith("refund")} == {None}


@pytest.mark.parametrize("fault", ["refusal", "malformed", "too_long"])
def test_a_row_whose_earlier_question_failed_is_failed_until_it_is_corrected(job, fault):
    job.use("openrouter").run()
    correct(job, {"team": {TEXTS[0]: "billing", TEXTS[1]: "sales"}})

    def fail_team(call):
        if call.body["state"] not in TEXTS[:3] or "team" not in call.body["questions"]:
            return None
        if fault == "too_long":
            return 413, {}, {"error": {"code": 413, "message": "Request too large"}}
        return {"edit": lambda reply: reply["answers"].update(team={"type": fault})}

    job.sim.configure(script=fail_team)
    job.set(store="another-store", corrections=None).run(new_store=True)
    assert [(row["jev_status"], row["refund"]) for row in job.labeled()[:3]] == [("failed", None)] * 3
    job.set(corrections="sheet.xlsx").run()
    joins, stays_out, uncorrected = job.labeled()[:3]
    assert (joins["team"], joins["refund_probability"]) == ("billing", probability(TEXTS[0], REFUND))
    assert (stays_out["team"], stays_out["refund"], uncorrected["refund"]) == ("sales", None, None)
    assert [row["jev_status"] for row in (joins, stays_out, uncorrected)] == ["ok", "ok", "failed"]


@pytest.mark.parametrize(
    ("when", "words"),
    [
        ({"refund": True}, "cycle: 'refund' waits for 'refund'"),
        ({"reason": "late"}, "cycle"),
        ({"taem": "billing"}, "`questions.refund.when.taem` is neither a question nor a column.*'team'"),
        ({"team": "biling"}, "`questions.refund.when.team`: 'biling' is not an answer.*'billing'"),
        ({"team": ["billing", ""]}, "is not an answer"),
        ({"team": []}, "empty list"),
        ({"team": None}, "`questions.refund.when.team`"),
        ({"team": {"not": "billing"}}, "`questions.refund.when.team`"),
        ({"urgent": "maybe"}, "is not an answer"),
        ({"mood": 3}, "is not an answer"),
        ({"mood": 1.5}, "is not an answer"),
        ({"topics": "weather"}, "is not an answer"),
    ],
)
def test_a_wrong_condition_is_refused_before_any_call(job, when, words):
    others = {"topics": TOPICS, "reason": REASON | {"when": {"refund": True}}}
    job.set(questions=QUESTIONS | others | {"refund": REFUND | {"when": when}})
    for action in (pipeline.plan, pipeline.run):
        with pytest.raises(pipeline.JobError, match=words):
            action(job.job)
    assert job.sim.calls == 0


def test_plan_gives_the_least_and_the_most_and_is_exact_once_the_earlier_answers_are_stored(job):
    follow_ups = job.settings["questions"]
    plan = pipeline.plan(job.job)
    assert (plan.least.requests, plan.requests) == (60, 120)
    job.set(questions={"team": TEAM}).run()
    later = pipeline.plan(job.set(questions=follow_ups).job)
    assert later.requests == job.run().requests == len(billing())
    assert plan.least.cost_usd < job.sim.bill.cost_usd < plan.cost_usd


def test_offline_leaves_an_unasked_follow_up_pending(job):
    follow_ups = job.settings["questions"]
    job.set(questions={"team": TEAM}).run()
    summary = job.set(questions=follow_ups).run(offline=True)
    assert (summary.pending, summary.ok) == (len(billing()), 60 - len(billing()))


@pytest.mark.parametrize("layout", ["isolated", "shared"])
def test_packed_follow_ups_answer_the_same_rows(job, layout):
    states = texts(2500)
    summary = job.rows(states).set(packing=layout).run()
    assert summary.packing.packed_rows > 0 and summary.requests < len(states)
    assert answered(job) == billing(states)
    assert [each for each in job.column("refund_probability") if each is not None] == [
        probability(text, REFUND) for text in billing(states)
    ]


def test_evaluate_and_report_judge_a_follow_up_only_where_it_applied(job):
    gold = [probability(text, REFUND) >= 0.5 for text in TEXTS]
    pd.DataFrame({"text": TEXTS, "gold": gold}).to_csv(job.input, index=False)
    job.set(gold={"refund": "gold"}).run()
    figures = pipeline.evaluate(job.job)["refund"]
    assert (figures["rows"], figures["accuracy"]) == (len(billing()), 1)
    invoke("report", str(job.job), "--output", str(job.folder / "report.html"))
    assert "refund" in (job.folder / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("seed", range(8))
def test_any_conditions_label_as_a_row_by_row_reading_of_them_would(project, seed):
    rng = random.Random(seed)
    table = pd.DataFrame({"text": rng.choices(TEXTS[:25], k=80), "group": rng.choices("abc", k=80)})
    questions = {}
    for number in range(5):
        subjects = rng.sample(["group", *questions], rng.randint(0, min(2, number + 1)))
        when = {subject: rng.sample("abc", rng.randint(1, 2)) for subject in subjects}
        wording = f"Question {rng.randrange(4)}?"  # two that ask the same share their answers
        questions[f"q{number}"] = {"type": "choice", "instructions": wording, "criteria": list("abc"), "when": when}
    shuffled = dict(rng.sample(list(questions.items()), len(questions)))
    labeled = pipeline.label(table, state="text", questions=shuffled, provider=project.settings["provider"])
    needed = set()
    for row in labeled.astype(object).where(labeled.notna(), None).to_dict("records"):
        for name, question in questions.items():
            applies = all(row[subject] in values for subject, values in question["when"].items())
            assert row[name] == (expected_answer(row["text"], question)["choice"] if applies else None)
            needed |= {(row["text"], question["instructions"])} if applies else set()
        assert row["jev_status"] == ("ok" if any(row[name] for name in questions) else "skipped")
    calls = [call.body for call in project.sim.log]
    bought = Counter((body["state"], each["instructions"]) for body in calls for each in body["questions"].values())
    assert bought == Counter(needed)
    assert labeled["jev_input_tokens"].sum() == project.sim.bill.input_tokens


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("follow_ups_before_the_kill", [1, 60])
def test_a_kill_costs_at_most_the_calls_in_flight_and_never_asks_a_row_that_does_not_qualify(
    job, follow_ups_before_the_kill
):
    states, in_flight = texts(400), 8
    job.sim.configure(latency_s=0.003)
    process = job.rows(states).set(limits={"concurrency": in_flight}).start()
    wait_until(lambda: len(asked(job.sim, REFUND)) >= follow_ups_before_the_kill)
    process.kill()
    process.communicate()
    job.sim.configure(latency_s=0)
    job.run()
    assert sorted(set(asked(job.sim, REFUND))) == sorted(billing(states)) == sorted(answered(job))
    assert job.sim.bill.requests - len(states) - len(billing(states)) <= 2 * in_flight
    assert job.run().requests == 0
