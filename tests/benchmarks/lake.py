"""What a night costs on a partitioned folder that is already labeled."""

import json
import shutil
import sys
from statistics import median

from tests.s3_server import serve_s3

from . import workload
from .contenders import ROOT, Ours, unpack_release
from .harness import RunFailed, target, time_process

PARTITIONS = 366
S3_PARTITIONS = (15, 60)
# Only so many different days are bought. The rest repeat them, which spares both versions the backfill's calls.
DISTINCT_DAYS = 6


def lake(bench):
    """a night with no change or one new day, on 366 partitions of 10,000 rows; requests on S3 (3 min)"""
    rows = bench.scaled(10_000)
    bench.service.control(reset=True, latency_s=0.02, requests_per_second=None, tokens_per_second=None)
    print(f"\nLake: {PARTITIONS} partitions of {rows:,} rows, 20 ms latency", flush=True)
    source = bench.folder()
    for day in range(DISTINCT_DAYS):
        _write_day(source, day, rows)
    for day in range(DISTINCT_DAYS, PARTITIONS):
        shutil.copytree(_partition(source, day % DISTINCT_DAYS), _partition(source, day))
    ours = _Job(bench, source)
    ours.night(files_labeled=PARTITIONS)
    quiet_s = _show("no change", [ours.night(files_labeled=0) for _ in range(3 * bench.repeats)])
    if released := unpack_release(bench):
        theirs = _Job(bench, source, released)
        theirs.night()
        released_s = _show("no change, version 0.1", [theirs.night() for _ in range(bench.repeats)])
        target("against version 0.1", released_s / quiet_s, "{:.1f}x", least=10)
    nights, alone = [], []
    for day in range(PARTITIONS, PARTITIONS + 3 * bench.repeats):
        file = _write_day(source, day, rows)
        nights.append(ours.night(files_labeled=1))
        alone.append(_Job(bench, file.parent).night(files_labeled=1))
        if workload.count_wrong(file, ours.folder / "out" / file.relative_to(source), workload.QUESTIONS):
            raise RunFailed("the new partition has wrong answers")
    ratio = _show("one new partition", nights) / _show("that partition alone", alone)
    target("against the partition alone", ratio, "{:.2f}x", most=2)
    _count_s3_requests(bench)


def _partition(source, day):
    return source / f"dt={day:04d}"


def _write_day(source, day, rows):
    _partition(source, day).mkdir()
    return workload.write_input(_partition(source, day) / "part-0.parquet", range(day * rows, (day + 1) * rows))


def _show(name, seconds):
    print(f"  {name:32}{median(seconds):11,.2f} s", flush=True)
    return median(seconds)


class _Job:
    def __init__(self, bench, source, code=ROOT, output="out/", environment=()):
        self.folder = bench.folder()
        Ours(job={"output": output}).command(self.folder, f"{source}/", bench.service.url, workload.QUESTIONS)
        line = 'exec "$0" -m pipeline run job.yaml --json > summary.json'
        self._command = ["/usr/bin/env", f"PYTHONPATH={code}", *environment, "/bin/sh", "-c", line, sys.executable]

    def night(self, **expected):
        seconds, _, _ = time_process(self._command, self.folder)
        summary = json.loads((self.folder / "summary.json").read_text())
        if summary["ok"] != summary["rows"] or any(summary[key] != value for key, value in expected.items()):
            raise RunFailed(f"expected {expected} and every row ok, not {summary}")
        return seconds


def _count_s3_requests(bench):
    quiet, one_new = [], []
    with serve_s3() as server:
        environment = [f"{name}={value}" for name, value in server.environment.items()]
        for partitions in S3_PARTITIONS:
            bucket, source = server.create_bucket(f"lake-{partitions}"), bench.folder()
            job = _Job(bench, f"s3://{bucket.name}/in", output=f"s3://{bucket.name}/out/", environment=environment)
            for days, counts in [(range(partitions), []), ((), quiet), ([partitions], one_new)]:
                for day in days:
                    file = _write_day(source, day, 10)
                    bucket.upload_file(str(file), f"in/{file.relative_to(source)}")
                server.log.clear()
                job.night(files_labeled=len(days))
                counts.append(len(server.log))
            print(f"  S3, {partitions} partitions: {quiet[-1]} requests with no change, {one_new[-1]} with one new")
    growth = max(quiet[-1] - quiet[0], one_new[-1] - one_new[0])
    target("more requests for more unchanged partitions", growth, "{:,}", most=0)
