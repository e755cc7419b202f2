"""A real scheduler and two worker processes on loopback."""

import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import Client

import pipeline
from pipeline.engine.cluster import driver as cluster_module
from tests.harness import ROOT, texts, wait_until

pytestmark = pytest.mark.xdist_group("cluster")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Fleet:
    def __init__(self, folder):
        self.folder, self.port, self.workers = folder, free_port(), []
        self.address = f"tcp://127.0.0.1:{self.port}"
        self.scheduler = self._start("scheduler", "--port", str(self.port))
        self.client = Client(self.address, timeout=60, set_as_default=False)

    def _start(self, *arguments, **environment):
        local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command = [sys.executable, "-m", "dask", *arguments, *local]
        return subprocess.Popen(command, env=os.environ | environment, cwd=self.folder, stderr=subprocess.DEVNULL)

    def add_workers(self, count, **environment):
        wanted = len(self.client.nthreads()) + count
        environment = {"TYPESAFE_API_KEY": "test-key", "WORKER_KEY": "test-key"} | environment
        for _ in range(count):
            self.workers.append(self._start("worker", self.address, "--nthreads", "1", "--no-nanny", **environment))
        self.client.wait_for_workers(wanted, timeout=60)

    def kill_worker(self):
        worker = self.workers.pop()
        worker.kill()
        worker.wait()
        wait_until(lambda: len(self.client.nthreads()) == len(self.workers))

    def close(self):
        with suppress(TimeoutError):  # a test may have killed the scheduler
            self.client.close(timeout=2)
        for process in (*self.workers, self.scheduler):
            process.kill()
            process.wait()


@pytest.fixture(scope="module")
def standing_fleet(tmp_path_factory):
    fleet = Fleet(tmp_path_factory.mktemp("fleet"))
    yield fleet
    fleet.close()


@pytest.fixture
def fleet(standing_fleet):
    standing_fleet.add_workers(2 - len(standing_fleet.workers))
    return standing_fleet


def answers(path):
    return pq.read_table(path).drop_columns(["jev_request_id"])


@pytest.mark.parametrize("packing", ["none", "isolated"])
def test_output_equals_a_single_process_and_only_workers_have_the_key(project, fleet, monkeypatch, packing):
    project.rows([*texts(1500), "", "cat /etc/passwd"]).set(packing=packing).run()
    alone = answers(project.output)
    monkeypatch.delenv("TYPESAFE_API_KEY")
    project.sim.reset()
    project.run(cluster=fleet.client, refresh=True)
    assert answers(project.output).equals(alone)
    project.assert_columns_sum_to_bill()


def test_local_model_answers_as_it_does_in_one_process(project, fleet):
    job = ROOT / "configs" / "demo.yaml"
    project.input.write_text("".join((ROOT / "data" / "tickets.csv").read_text().splitlines(keepends=True)[:5]))
    alone = pipeline.run(job, input=project.input, output=project.folder / "alone.parquet")
    spread = pipeline.run(job, input=project.input, output=project.output, cluster=fleet.address, refresh=True)
    assert spread.requests == 4
    assert answers(spread.output).equals(answers(alone.output))


def test_a_killed_worker_costs_only_its_open_chunks_and_another_may_join(project, fleet):
    project.rows(texts(4000)).set(cluster=fleet.address, limits={"concurrency": 128})
    project.sim.configure(latency_s=0.1)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(project.run)
        wait_until(lambda: project.sim.bill.requests > 800)
        fleet.kill_worker()
        fleet.add_workers(1)
        summary = running.result()
    assert project.assert_right() == 4000
    assert 0 < project.sim.bill.requests - 4000 <= summary.unknown_calls <= 500


def test_workers_together_keep_to_a_configured_limit(project, fleet):
    project.sim.configure(requests_per_second=200)
    summary = project.rows(texts(700)).set(limits={"requests_per_minute": 12_000}).run(cluster=fleet.address)
    assert (summary.ok, project.sim.refused) == (700, 0)


def test_budget_holds_and_the_job_moves_between_cluster_and_laptop(project, fleet):
    project.rows(texts(900)).set(budget={"run_usd": 0.006})
    for cluster in (fleet.address, None):
        spent_usd = project.sim.bill.cost_usd
        with pytest.raises(pipeline.BudgetReached):
            project.run(cluster=cluster)
        assert 0.0057 < project.sim.bill.cost_usd - spent_usd <= 0.006
    project.run(cluster=fleet.address)
    assert project.assert_right() == project.sim.bill.requests == 900


def test_a_worker_without_the_key_stops_the_run(project, fleet, monkeypatch):
    monkeypatch.setenv("DRIVER_ONLY_KEY", "test-key")
    with pytest.raises(pipeline.RunStopped, match=r"worker tcp://127\.0\.0\.1.*DRIVER_ONLY_KEY is not set"):
        project.rows(texts(5)).use("typesafe", api_key_env="DRIVER_ONLY_KEY").run(cluster=fleet.address)
    assert project.sim.calls == 0


def test_an_unreachable_scheduler_is_named(project, monkeypatch):
    monkeypatch.setattr(cluster_module, "PATIENCE_S", 0.3)
    with pytest.raises(pipeline.RunStopped, match="Cannot reach a Dask scheduler"):
        project.rows(texts(5)).run(cluster=f"tcp://127.0.0.1:{free_port()}")


def test_no_workers_another_version_and_a_lost_scheduler_each_stop_the_run(project, monkeypatch):
    monkeypatch.setattr(cluster_module, "PATIENCE_S", 2)
    fleet = Fleet(project.folder)
    project.rows(texts(2000)).set(cluster=fleet.address, limits={"concurrency": 16})
    try:
        with pytest.raises(pipeline.RunStopped, match="has no workers"):
            project.run()

        other = project.folder / "other" / "jev_pipeline-0.0.1.dist-info"
        other.mkdir(parents=True)
        (other / "METADATA").write_text("Metadata-Version: 2.1\nName: jev-pipeline\nVersion: 0.0.1\n")
        fleet.add_workers(1, PYTHONPATH=str(other.parent))
        with pytest.raises(pipeline.RunStopped, match=r"has jev-pipeline 0\.0\.1"):
            project.run()
        fleet.kill_worker()

        fleet.add_workers(1)
        project.sim.configure(latency_s=0.05)
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(project.run)
            wait_until(lambda: project.sim.bill.requests > 200)
            fleet.scheduler.kill()
            with pytest.raises(pipeline.RunStopped, match=r"scheduler at .* is lost"):
                running.result()
    finally:
        fleet.close()
    assert pipeline.plan(project.job).reused >= project.sim.bill.requests - 16


def test_follow_ups_on_a_table_are_asked_only_where_they_apply(project, fleet):
    refund = {"type": "boolean", "instructions": "Is a refund wanted?", "when": {"team": "billing"}}
    keys = {"questions": project.settings["questions"] | {"refund": refund}, "provider": project.settings["provider"]}
    rows = pipeline.label(pa.table({"text": texts(300)}), state="text", cluster=fleet.client, **keys).to_pylist()
    assert [row["refund"] is not None for row in rows] == [row["team"] == "billing" for row in rows]
    assert project.sim.calls == 300 + sum(row["team"] == "billing" for row in rows)
