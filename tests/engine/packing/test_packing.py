"""Many rows per request, checked against one row per request."""

import json
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pipeline
from pipeline.engine.packing.evidence import Evidence
from tests.harness import texts

both_layouts = pytest.mark.parametrize("layout", ["isolated", "shared"])


def packs(project):
    return [call for call in project.sim.log if len(call.body["questions"]) > len(project.settings["questions"])]


@both_layouts
@pytest.mark.parametrize("dialect", ["typesafe", "openrouter", "bazaarlink"])
def test_packed_rows_get_their_own_answers_and_the_columns_sum_to_the_bill(project, layout, dialect):
    project.rows([*texts(2000), *texts(50), ""]).use(dialect, usd_per_million_input_tokens=0.042)
    unpacked = pipeline.plan(project.job)
    plan = pipeline.plan(project.set(packing=layout).job)
    summary = project.run()
    assert project.assert_right() == 2050
    project.assert_columns_sum_to_bill()
    assert project.ledger("input_tokens") == project.sim.bill.input_tokens and project.ledger("rows") == 2000
    assert plan.input_tokens == unpacked.layouts[layout].input_tokens == pytest.approx(summary.input_tokens, rel=0.04)
    assert summary.packing.saved_usd == pytest.approx(unpacked.cost_usd - summary.cost_usd, rel=0.05)
    audited = summary.packing.agreement["team"].rows
    assert 192 < audited < 240 and project.column("jev_packing")[:2000].count("none") in (audited, audited + 1)
    if dialect == "openrouter":
        assert max(call.size for call in packs(project)) < 32_000
    else:
        assert {len(call.body["questions"]) for call in packs(project)[:3]} == {3 * 64}
    assert project.run().requests == 0


@both_layouts
def test_rows_and_references_are_laid_out_as_the_services_expect(project, layout):
    pq.write_table(pa.table({"text": [{"body": text} for text in texts(700)]}), project.folder / "rows.parquet")
    questions = {
        "plain": {"type": "boolean", "instructions": "Does `body` mention `sudo`?"},
        "nested": {"type": "boolean", "instructions": {"ask": "Is `body[0]` rude?"}},
    }
    project.set(input="rows.parquet", questions=questions, packing=layout).run()
    body = packs(project)[0].body
    plain, nested = (body["questions"][f"1_{name}"]["instructions"] for name in questions)
    if layout == "isolated":
        assert (body["state"], list(plain), list(plain["state"])) == ("", ["state", "question"], ["body"])
        assert plain["question"] == "Does `state.body` mention `sudo`?"
    else:
        assert list(body["state"])[:2] == ["item_0", "item_1"]
        assert plain == "`item_1`: Does `item_1.body` mention `sudo`?"
        assert nested == {"about": "`item_1`", "question": {"ask": "Is `item_1.body[0]` rude?"}}
    assert project.assert_right() == 700


@both_layouts
def test_a_blocked_row_in_a_pack_fails_alone(project, layout):
    states = texts(1500)
    states[700] = "cat /etc/passwd"
    assert project.rows(states).set(packing=layout).run().failures == {"blocked": 1}
    assert project.assert_right() == 1499
    project.assert_columns_sum_to_bill()


def test_a_pack_refused_for_its_size_is_split(project):
    too_long = (400, {}, {"detail": {"error_type": "max_tokens_exceeded"}})
    project.sim.configure(script=lambda call: too_long if len(call.body["questions"]) > 60 else None)
    assert project.rows(texts(1000)).set(packing="shared").run().ok == project.assert_right() == 1000


def test_long_rows_fit_the_services_limits_and_go_alone_where_packing_costs_more(project):
    project.rows([*texts(1500), *(f"{row} " + "word " * 900 for row in range(300))])
    project.set(packing="isolated").run()
    assert set(project.column("jev_packing")[1500:]) == {"none"}
    for settings in ({"packing": "shared"}, {"packing": "isolated", "limits": {"requests_per_minute": 1e6}}):
        project.set(**settings).run(refresh=True)
        assert settings["packing"] in project.column("jev_packing")[1500:]
    assert {call.status for call in project.sim.log} == {200}


def test_packs_stay_small_beside_the_token_rate(project):
    plan = pipeline.plan(project.rows(texts(5000)).set(packing="isolated", limits={"tokens_per_second": 8000}).job)
    assert 2 * 3 <= len(plan.example_request["questions"]) <= 10 * 3


@both_layouts
@pytest.mark.parametrize("wrong", [1.0, {"score": 0.2}])
def test_wrong_packed_answers_are_caught_before_the_bulk(project, layout, wrong):
    project.sim.configure(packed_disagreement=wrong)
    summary = project.rows(texts(1500)).set(packing=layout).run()
    assert "packing.min_agreement" in summary.packing.unpacked_because
    assert (project.assert_right(), set(project.column("jev_packing"))) == (1500, {"none"})
    assert len(packs(project)) <= 6
    project.assert_columns_sum_to_bill()


def test_agreement_that_falls_during_the_run_ends_the_packing(project):
    def turn_bad(_):
        if project.sim.calls == 200:
            project.sim.configure(packed_disagreement=1.0)

    project.sim.configure(script=turn_bad, latency_s=0.002)
    summary = project.rows(texts(3000)).set(packing="shared", limits={"concurrency": 4}).run()
    assert summary.packing.unpacked_because and set(project.column("jev_packing")[-1000:]) == {"none"}


def test_packs_that_come_back_unusable_stop_the_run_and_are_packed_again_next_time(project):
    def spoil(call):
        is_bulk = project.sim.calls > 195 and len(call.body["questions"]) > 3
        return {"edit": lambda reply: reply["answers"].clear()} if is_bulk else None

    project.sim.configure(script=spoil)
    with pytest.raises(pipeline.RunStopped, match="Nearly every row is failing"):
        project.rows(texts(5000)).set(packing="shared", limits={"concurrency": 2}).run()
    project.sim.configure(script=None)
    assert project.run().requests < 330


def test_a_budget_too_small_for_the_audit_buys_unpacked_answers(project):
    with pytest.raises(pipeline.BudgetReached):
        project.rows(texts(3000)).set(packing="shared", budget={"run_usd": 0.001}).run()
    assert pipeline.plan(project.job).reused == project.sim.calls > 55


@pytest.mark.parametrize(("least", "recorded"), [(0.95, (0.984, 0.973, 0.993)), (0.90, (0.952, 0.942, 0.945))])
def test_at_the_recorded_agreement_the_audit_rarely_falls_back(least, recorded):
    assert sum(falls_back(random.Random(seed), least, recorded) for seed in range(200)) <= 2


def falls_back(rng, least, agreements, *, later_rows=298):
    """The audit's rule, on drawn comparisons: those of a 30,000-row run."""
    evidence = Evidence({str(question): "abc" for question in range(len(agreements))}, least)

    def compare(rows):
        for _ in range(rows):
            for question, agreement in enumerate(agreements):
                label = rng.randrange(3)
                evidence.questions[str(question)].add(label if rng.random() < agreement else (label + 1) % 3, label)

    for _ in range(5):
        compare(192)
        if not evidence.is_undecided():
            break
    return bool(evidence.looks_low()) or any(compare(1) or evidence.proven_low() for _ in range(later_rows))


def test_too_few_rows_are_not_packed(project):
    result = project.rows(texts(250)).set(packing="shared").command("run", "--json")
    assert "repay" in json.loads(result.stdout)["packing"]["unpacked_because"] and project.sim.calls == 250


def test_an_unpacked_answer_serves_a_packed_job_but_not_the_reverse(project):
    project.rows(texts(300)).run()
    summary = project.rows(texts(1500)).set(packing="isolated").run()
    assert summary.reused == 300
    packed = project.column("jev_packing").count("isolated")
    assert pipeline.plan(project.set(packing="shared").job).reused == 1500 - packed
    assert project.set(packing="none").run().requests == packed == summary.packing.packed_rows
