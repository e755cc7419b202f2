"""Whole runs, as processes that share nothing but the store."""

import json
import os
import signal
import subprocess
import time

import pytest

import pipeline
from pipeline.store import Store
from tests.harness import COMMAND, Project, texts, wait_until
from tests.store.postgres import PASSWORD
from tests.store.support import cli, connect, execute, total


def machine(folder, sim, rows, **keys):
    folder.mkdir()
    return Project(folder, sim).set(name="shared", **keys).rows(rows)


def start(project):
    own = {name: str(project.folder) for name in ("HOME", "TMPDIR", "XDG_DATA_HOME", "XDG_CACHE_HOME")}
    return subprocess.Popen(
        [*COMMAND, "run", project.job, "--json"], env=os.environ | own, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )


def finish(process):
    said = process.communicate(timeout=60)[0].decode()
    assert "Traceback" not in said and PASSWORD not in said
    return process.returncode


def ledger(column):
    with Store.open_existing(None) as store:
        return total(store, column)


def test_three_machines_spend_one_cap_with_one_of_them_killed(location, sim, tmp_path):
    cap_usd = 0.02
    sim.configure(latency_s=0.01, log=False)
    keys = {"budget": {"month_usd": cap_usd}, "limits": {"concurrency": 4}}
    processes = [start(machine(tmp_path / f"m{n}", sim, texts(2000, start=2000 * n), **keys)) for n in range(3)]
    wait_until(lambda: sim.calls > 100)
    spenders = set(pipeline.costs(by="run").run)
    victim = next(run for run in cli("runs", "--json").json() if run["run"] in spenders)
    killed = processes.pop(next(n for n in range(3) if f"/m{n}/" in victim["output"]))
    killed.kill()
    assert [finish(process) for process in (killed, *processes)] == [-signal.SIGKILL, 4, 4]
    assert 0.95 * cap_usd <= sim.bill.cost_usd <= cap_usd
    assert ledger("cost_usd") - 1e-9 <= sim.bill.cost_usd <= ledger("cost_usd") + ledger("unknown_usd") + 1e-9


def test_a_restart_of_the_server_mid_run_loses_nothing_and_pays_nothing_twice(server, database, project, sim):
    sim.configure(latency_s=0.02, log=False)
    process = start(project.rows(texts(600)).set(budget={"day_usd": 1}, limits={"concurrency": 8}))
    wait_until(lambda: sim.calls > 100)
    server.stop()
    try:
        calls = sim.calls
        time.sleep(0.7)
        assert sim.calls - calls < 50  # only what was reserved
    finally:
        server.start()
    assert (finish(process), project.assert_right(), sim.bill.requests) == (0, 600, 600)
    assert (ledger("input_tokens"), ledger("unknown_calls")) == (sim.bill.input_tokens, 0)
    assert pipeline.plan(project.job).requests == 0


def test_a_database_that_is_down_at_the_start_costs_nothing(project, sim, dead_endpoint):
    url = dead_endpoint.replace("http://", f"postgresql://labels:{PASSWORD}@")
    result = cli("run", project.rows(texts(5)).set(store=url).job)
    assert (result.code, sim.calls, PASSWORD in result.text, project.output.exists()) == (1, 0, False, False)


def test_an_output_on_s3_has_one_writer_and_a_killed_one_frees_it(database, bucket, sim, tmp_path):
    output = f"s3://{bucket.name}/labeled.parquet"
    first, second = (machine(tmp_path / name, sim, texts(5), output=output) for name in "ab")
    sim.configure(script=lambda _: "hang")
    with start(first) as holder:
        try:
            wait_until(lambda: sim.calls)
            sim.configure(script=None)
            refused = cli("run", second.job)
        finally:
            holder.kill()
    assert refused.code == 1 and "nother run" in refused.text
    wait_until(lambda: not execute(database, "SELECT 1 FROM pg_locks WHERE locktype = 'advisory'"))
    assert cli("run", second.job).code == 0


def test_machines_that_ask_the_same_of_one_input_take_turns(database, sim, tmp_path):
    sim.configure(latency_s=0.05)
    first = machine(tmp_path / "a", sim, texts(200), limits={"concurrency": 8})
    second = machine(tmp_path / "b", sim, [], input=str(first.input))
    process = start(first)
    wait_until(lambda: sim.calls)
    assert (second.run().reused, finish(process), sim.bill.requests) == (200, 0, 200)


def test_the_password_is_in_nothing_that_a_run_shows_or_leaves(database, project, caplog):
    caplog.set_level("DEBUG", "pipeline")
    project.rows(texts(3)).set(store=database)
    commands = [["plan"], ["run"], ["run", "--json"], ["report"]]
    results = [cli(name, project.job, *options) for name, *options in commands]
    results += [cli(*command) for command in (["runs", "--json"], ["costs"], ["store", "info"], ["store", "check"])]
    assert [result.code for result in results] == [0] * 8
    left = [file.read_bytes().decode("latin-1") for file in project.output.parent.iterdir()]
    assert PASSWORD not in json.dumps([results, left, caplog.text, execute(database, "SELECT * FROM runs")])


def test_fresh_stores_do_not_reset_the_month(project, sim, tmp_path):
    def night(number, *options):
        project.rows(texts(40, start=40 * number)).set(store=f"pod-{number}", budget={"month_usd": 0.001})
        return cli("run", project.job, *options)

    assert night(0).code == 0
    spent, refused = sim.bill.requests, night(1)
    assert (refused.code, sim.bill.requests, "--new-store" in refused.text) == (2, spent, True)
    assert cli("plan", project.job).code == night(1, "--sample", 5).code == 2
    assert [night(1, "--new-store").code, night(1).code] == [4, 4]
    assert 0.0009 < sim.bill.cost_usd <= 0.001


@pytest.mark.parametrize("ending", ["signal", "max_minutes"])
def test_a_locked_store_does_not_keep_a_run_from_ending(project, sim, tmp_path, ending):
    sim.configure(latency_s=0.05)
    limits = {"concurrency": 2} | ({"max_minutes": 0.02} if ending == "max_minutes" else {})
    process = project.rows(texts(500)).set(limits=limits).start()
    wait_until(lambda: sim.calls)
    with connect(tmp_path / "store") as other:
        other.execute("BEGIN IMMEDIATE")
        time.sleep(0.5)
        if ending == "signal":
            process.terminate()
        said = "".join(process.communicate(timeout=15))
    assert process.returncode == (143 if ending == "signal" else 1) and "lock" in said
