"""Real processes, really killed."""

import json
import random
import signal
import subprocess
import sys
import time

import pyarrow.parquet as pq
import pytest

import pipeline
from tests.harness import COMMAND, texts, wait_until

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")

ROWS, IN_FLIGHT = 600, 32


@pytest.mark.parametrize("seed", range(20))
def test_a_kill_at_any_moment_loses_little_and_never_leaves_half_an_output(project, seed):
    rng = random.Random(seed)
    project.rows(texts(3)).set(limits={"concurrency": IN_FLIGHT}).run()
    last_good = project.output.read_bytes()
    project.sim.configure(latency_s=0.005, log=False)
    process = project.rows(texts(ROWS)).start()
    if seed % 4:
        calls = rng.randint(4, ROWS)
        wait_until(lambda: project.sim.calls >= calls)
    else:  # during the final write
        wait_until(lambda: project.sim.calls >= ROWS)
        time.sleep(rng.uniform(0.005, 0.04))
    process.kill()
    process.communicate()
    assert project.output.read_bytes() == last_good or pq.read_table(project.output).num_rows == ROWS
    assert project.ledger("requests") >= project.sim.bill.requests
    assert project.ledger("rows") == pipeline.plan(project.job).reused

    project.sim.configure(latency_s=0)
    project.run()
    assert project.assert_right() == ROWS
    assert project.sim.bill.requests - ROWS <= 2 * IN_FLIGHT
    assert list(project.output.parent.iterdir()) == [project.output]


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_lets_calls_in_flight_land_and_stores_them(project, number, code):
    project.sim.configure(latency_s=0.3)
    process = project.rows(texts(ROWS)).start("--json")
    wait_until(lambda: project.sim.calls > 10)
    process.send_signal(number)
    out, said = process.communicate()
    assert (process.returncode, json.loads(out)["outcome"], project.output.exists()) == (code, "interrupted", False)
    assert "Traceback" not in said
    assert pipeline.plan(project.job).reused == project.sim.bill.requests


def test_a_second_ctrl_c_leaves_at_once_and_a_second_run_is_refused_meanwhile(project):
    project.sim.configure(script=lambda _: "hang")
    process = project.rows(texts(50)).start()
    wait_until(lambda: project.sim.calls == 8)
    with pytest.raises(pipeline.RunStopped, match=r"[Aa]nother run"):
        project.run()
    for _ in range(2):
        process.send_signal(signal.SIGINT)
        time.sleep(0.3)
    assert (*process.communicate(), process.returncode) == ("", "", 130)  # no summary: it did not wind down
    assert project.ledger("requests", "held") >= 8


def limited(project, limit):
    arguments = ["sh", "-c", f'ulimit {limit}; exec "$@"', "sh", *COMMAND, "run", str(project.job)]
    return subprocess.run(arguments, capture_output=True, text=True, timeout=120)


def test_a_disk_that_fills_stops_the_run_with_a_clear_message(project):
    rows = 1500
    result = limited(project.rows(texts(rows)).set(limits={"concurrency": IN_FLIGHT}), "-f 1000")
    assert (result.returncode, project.output.exists()) == (1, False)
    assert "Cannot use the store" in result.stderr and "Traceback" not in result.stderr
    project.run()
    assert project.sim.bill.requests - rows <= 2 * IN_FLIGHT


def test_calls_in_flight_stay_inside_the_open_file_limit(project):
    project.sim.configure(latency_s=0.05)
    result = limited(project.rows(texts(ROWS)), "-n 128")
    assert (result.returncode, project.sim.calls) == (0, ROWS) and "retries" not in result.stdout
