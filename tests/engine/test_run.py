"""What a run tells a scheduler, and how it ends when its store is locked or damaged."""

import asyncio
import json
import signal
import sqlite3
import struct
import time
from contextlib import closing, contextmanager

import pandas as pd
import pytest

import pipeline
from tests.harness import QUESTIONS, texts, wait_until


def test_json_has_one_shape_for_every_outcome(project):
    project.rows(texts(300))
    stopped = json.loads(project.set(budget={"day_usd": 0.001}).command("run", "--json").stdout)
    complete = project.set(budget={}).run().to_dict()
    invalid = json.loads(project.set(state="nothing").command("run", "--json").stdout)
    assert [each["outcome"] for each in (stopped, complete, invalid)] == ["budget", "complete", "invalid"]
    assert stopped.keys() == complete.keys() == invalid.keys() and json.loads(json.dumps(complete)) == complete
    assert (stopped["rows"], stopped["ok"] + stopped["pending"], stopped["ok"]) == (300, 300, stopped["requests"])
    assert stopped["input"] == str(project.input) and stopped["started"] and 0 <= stopped["budget_left_usd"] < 1e-4


def test_a_run_that_stops_counts_the_rows_it_had_answered(virtual):
    virtual.sim.configure(script=lambda _: (402, {}, {}) if virtual.sim.calls > 40 else None)
    with pytest.raises(pipeline.RunStopped) as caught:
        virtual.rows(texts(300)).run()
    summary = caught.value.summary
    assert (summary.rows, summary.ok, summary.pending) == (300, 40, 260)


def test_progress_events_are_snapshots(virtual):
    shown = []
    virtual.rows(texts(100)).set(limits={"concurrency": 10}).run(on_progress=shown.append)
    requests = [each.summary.requests for each in shown]
    assert requests == sorted(requests) and len(set(requests)) > 5 and shown[-1].rows_done == 100


def test_the_log_is_silent_unless_asked_for_and_holds_no_key_or_row(project):
    project.rows(["secret /etc/passwd", *texts(3)])
    assert project.command().stderr == ""
    log = project.command("run", "--verbose").stderr
    assert "Run 2" in log and "blocked" in log and "secret" not in log and "test-key" not in log


def test_plan_refuses_what_run_refuses(project):
    project.rows(texts(3)).set(output="rows.csv")
    for command in (pipeline.plan, pipeline.run):
        with pytest.raises(pipeline.JobError, match="`output` is the input"):
            command(project.job)


def test_answers_of_an_earlier_model_serve_once_the_job_names_it(project):
    project.rows(texts(30)).use("typesafe", model="jev-1.13.0").run()
    project.rows(texts(40)).use("typesafe")
    (advice,) = pipeline.plan(project.job).notes
    assert "30 rows" in advice and "jev-1.13.0" in advice and "`provider.reuse`" in advice
    summary = project.use("typesafe", reuse=["jev-1.13.0"]).run()
    assert (summary.requests, summary.notes) == (10, [])
    assert project.column("jev_model") == ["jev-1.13.0"] * 30 + ["jev-1.14.0"] * 10
    assert "provider.reuse" in project.use("openrouter").run().notes[0]


def test_more_tags_than_one_request_holds_are_asked_in_several(project):
    tags = {f"tag{number}": "word " * 300 for number in range(120)}
    project.set(questions={"topics": {"type": "tags", "instructions": "Which?", "criteria": tags}})
    plan = pipeline.plan(project.rows(texts(3) * 2).use("bazaarlink").job)
    summary = project.run()
    assert (summary.ok, summary.requests, plan.requests) == (6, 6, 6)
    assert sum(len(call.body["questions"]) for call in project.sim.log) == 3 * 120


def test_a_cut_state_is_marked_and_counted(project):
    project.rows(["short", "long " * 20]).set(max_state_chars=30)
    assert pipeline.plan(project.job).truncated == project.run().truncated == 1
    assert project.column("jev_truncated") == [False, True]


def test_an_impossible_stored_answer_is_asked_again(project):
    project.rows(texts(5)).run()
    with closing(sqlite3.connect(project.folder / "store" / "store.sqlite")) as db, db:
        row, numbers = db.execute("SELECT rowid, numbers FROM answers").fetchone()
        flipped = numbers[:8] + struct.pack("<d", 6.65e307) + numbers[16:]
        db.execute("UPDATE answers SET numbers = ? WHERE rowid = ?", (flipped, row))
    assert (project.run().requests, project.assert_right(), project.run().requests) == (1, 5, 0)


@contextmanager
def store_locked(project):
    with closing(sqlite3.connect(project.folder / "store" / "store.sqlite", isolation_level=None, timeout=30)) as db:
        db.execute("BEGIN IMMEDIATE")
        yield


@pytest.mark.parametrize("ending", ["SIGTERM", "max_minutes"])
def test_a_run_whose_store_is_locked_still_ends_when_told_and_names_the_lock(project, ending):
    project.sim.configure(latency_s=0.05)
    limits = {"concurrency": 2} | ({"max_minutes": 0.08} if ending == "max_minutes" else {})
    process = project.rows(texts(3000)).set(limits=limits).start()
    wait_until(lambda: project.sim.calls > 2)
    with store_locked(project):
        if ending == "SIGTERM":
            time.sleep(0.5)
            process.send_signal(signal.SIGTERM)
        _, said = process.communicate(timeout=60)  # far less than the store would wait by itself
    assert process.returncode == (143 if ending == "SIGTERM" else 1)
    assert "lock" in said and "Traceback" not in said


def test_alabel_leaves_its_callers_loop_free_while_the_store_is_locked(project):
    project.rows(texts(1)).run()
    table, provider = pd.DataFrame({"text": texts(5)}), project.settings["provider"]

    async def label_and_unlock():
        with store_locked(project):
            labeling = asyncio.create_task(pipeline.alabel(table, state="text", questions=QUESTIONS, provider=provider))
            await asyncio.sleep(1)
            assert not labeling.done()
        return await labeling

    assert list(asyncio.run(label_and_unlock())["jev_status"]) == ["ok"] * 5
