"""The audit keeps wrong packed answers out of the output and the store."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pipeline
from pipeline.engine.packing.evidence import QuestionEvidence
from tests.harness import QUESTIONS, texts

RARE = {"urgent": QUESTIONS["urgent"]}


def true_rows(project):
    return [row["text"] for row in project.labeled() if row["urgent"]]


@pytest.mark.parametrize("layout", ["isolated", "shared", "auto"])
def test_packs_that_lose_a_rare_label_are_caught_before_the_bulk(virtual, layout):
    virtual.sim.configure(rare_share=0.03, packs_lose_rare=True)
    summary = virtual.rows(texts(2500)).set(questions=RARE, packing=layout).run()
    assert summary.packing.packed_rows == 0 and summary.packing.unpacked_because
    assert len(true_rows(virtual)) > 50


def test_packs_that_keep_a_rare_label_pass_after_a_longer_audit(virtual):
    virtual.sim.configure(rare_share=0.01)
    packing = virtual.rows(texts(2500)).set(questions=RARE, packing="isolated").run().packing
    assert packing.unpacked_because is None and 192 < packing.agreement["urgent"].rows < 1050


def test_one_miss_among_many_labels_proves_nothing():
    evidence = QuestionEvidence("intent", [str(label) for label in range(77)], 0.99)
    for row in range(300):
        evidence.add(row % 70, row % 70)
    evidence.add(75, 76)
    assert evidence.proven_low() is None
    evidence.add(75, 76)
    assert "'76' alone" in evidence.proven_low()


def turn_bad(project, wrong):
    def script(_):
        if project.sim.calls == 215:
            project.sim.configure(packed_disagreement=wrong)

    project.sim.configure(script=script, latency_s=0.002)


@pytest.mark.parametrize(("wrong", "retracted"), [(1.0, ["mood", "team", "urgent"]), ({"choice": 1.0}, ["team"])])
def test_answers_packed_after_agreement_turned_bad_are_retracted_and_asked_alone(virtual, wrong, retracted):
    turn_bad(virtual, wrong)
    summary = virtual.rows(texts(3000)).set(packing="shared", limits={"concurrency": 4}).run()
    assert (summary.packing.retracted, virtual.assert_right(), summary.reused) == (retracted, 3000, 0)
    virtual.assert_columns_sum_to_bill()
    assert (virtual.run().requests, virtual.assert_right()) == (0, 3000)


def test_a_retraction_spares_the_answers_of_finished_runs_and_outlives_a_stop(virtual):
    virtual.rows(texts(1200)).set(packing="shared", limits={"concurrency": 4}).run()
    virtual.sim.reset()
    turn_bad(virtual, 1.0)
    with pytest.raises(pipeline.BudgetReached):
        virtual.rows(texts(4200)).set(budget={"run_usd": 0.03}).run()
    virtual.set(budget={}).run()
    assert virtual.assert_right() == 4200 and virtual.column("jev_packing")[:1200].count("shared") > 900


def test_plan_and_run_agree_on_whether_the_budget_repays_the_audit(virtual):
    virtual.rows(texts(450)).set(questions=RARE, packing="shared")
    for cap in (0.002, 0.0052, 0.006, 0.02):
        plan = pipeline.plan(virtual.set(budget={"run_usd": cap}).job, refresh=True)
        try:
            summary = virtual.set(name=str(cap)).run(refresh=True)
        except pipeline.BudgetReached as stop:
            summary = stop.summary
        assert plan.packs == (summary.packing.unpacked_because is None)
        assert (plan.cost_usd > cap) == (summary.outcome == "budget")


def test_partitions_published_before_the_proof_are_labeled_again_even_if_the_run_stops(virtual):
    for day in range(6):
        (folder := virtual.folder / "lake" / f"day={day}").mkdir(parents=True)
        pq.write_table(pa.table({"text": texts(300, start=300 * day)}), folder / "part.parquet")
    virtual.set(input="lake/", output={"path": "out/", "publish": "each"}, packing="shared", limits={"concurrency": 1})

    def script(_):
        if virtual.sim.calls == 197:
            virtual.sim.configure(packed_disagreement=1.0)
        return (402, {}, {}) if virtual.sim.calls > 300 else None

    virtual.sim.configure(script=script)
    with pytest.raises(pipeline.RunStopped) as caught:
        virtual.run()
    assert caught.value.summary.packing.retracted and list((virtual.folder / "out").glob("day=*"))
    virtual.sim.configure(script=None)
    virtual.set(limits={}).run()
    assert virtual.assert_right(virtual.labeled(virtual.folder / "out")) == 1800
