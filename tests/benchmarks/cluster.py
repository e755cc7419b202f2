"""What Dask workers add, and what the driver can pass on. Every process is on loopback."""

import shutil
from contextlib import closing
from statistics import median

import pyarrow.parquet as pq
from huggingface_hub.constants import HF_HUB_CACHE

from pipeline.providers.local.files import PINNED, ModelFiles
from tests.engine.cluster.test_cluster import Fleet

from . import workload
from .contenders import OUTPUT, Ours
from .harness import RunFailed, show, target, time_process

LIMIT = 250  # requests a second


def local_command(command):
    """Timed processes have a home of their own, so they are told where the model is. Its download is not timed."""
    for name in PINNED:
        ModelFiles(name).fetch()
    return [shutil.which("env"), f"HF_HUB_CACHE={HF_HUB_CACHE}", "HF_HUB_OFFLINE=1", *command]


def _local_run(bench, fleet, source):
    """The seconds, and the labels."""
    folder, ours = bench.folder(), Ours(job={"provider": "local", "cluster": fleet.address})
    seconds, _, _ = time_process(local_command(ours.command(folder, source, None, workload.QUESTIONS)), folder)
    return seconds, pq.read_table(folder / OUTPUT, columns=list(workload.QUESTIONS))


def _local_model(bench, fleet):
    rows = bench.scaled(400)
    print(f"\nCluster, local model: {rows:,} rows, one thread a worker", flush=True)
    source, seconds, labels = bench.write_input(rows), [], []
    for name in ("one worker", "two workers"):
        fleet.add_workers(1, NO_PROXY="127.0.0.1", HF_HUB_OFFLINE="1")
        times, tables = zip(*(_local_run(bench, fleet, source) for _ in range(bench.repeats)), strict=True)
        seconds.append(median(times))
        labels += tables
        print(f"  {name:32}{seconds[-1]:>9.2f} s{rows / seconds[-1]:>8.1f} rows/s", flush=True)
    if not all(table.equals(labels[0]) for table in labels):
        raise RunFailed("the local model's answers differ between runs")
    target("two workers against one", seconds[0] / seconds[1], "{:.2f}x", least=1.7)


def _configured_limit(bench, fleet):
    rows = bench.scaled(30 * LIMIT)
    title = f"Cluster, configured limit of {LIMIT} requests/s: {rows:,} rows, 200 ms latency"
    bench.begin(title, latency_s=0.2, requests_per_second=LIMIT)
    job = {"cluster": fleet.address, "limits": {"requests_per_minute": LIMIT * 60}}
    (ours,) = bench.compare(bench.write_input(rows), Ours("two workers", job))
    target("limit used", ours.limit_share, "{:.1%}", least=0.9)
    target("calls refused", ours.refused_share, "{:.2%}", most=0)


def _driver(bench, fleet):
    rows = bench.scaled(60_000)
    bench.begin(f"Cluster, no limit: {rows:,} rows, 20 ms latency. Memory and CPU are the driver's")
    source = bench.write_input(rows)
    for ours in (Ours("no cluster"), Ours("two workers", {"cluster": fleet.address})):
        folders = [bench.folder() for _ in range(bench.repeats)]
        figures = show(ours.name, [bench.run(ours, source, folder) for folder in folders])
        cpu_s = figures.cpu_share / figures.rows_per_s
        print(f"    {cpu_s * 1e6:,.0f} µs of CPU a row, so at most {1 / cpu_s:,.0f} rows/s on a core of its own")
    stored = sum(file.stat().st_size for file in (folders[0] / "store").rglob("*"))
    print(f"  The store takes {stored / rows:,.0f} bytes a row of {len(workload.QUESTIONS)} answers.", flush=True)


def cluster(bench):
    """Dask workers: the local model on one and two, a configured limit, and the driver's ceiling (3 min)"""
    with closing(Fleet(bench.folder())) as fleet:
        _local_model(bench, fleet)
        _configured_limit(bench, fleet)
        _driver(bench, fleet)
