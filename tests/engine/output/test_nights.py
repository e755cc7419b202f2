"""A night costs what is new, and a backfill publishes as it goes."""

import os

import numpy as np
import pyarrow.parquet as pq
import pytest

from pipeline.engine.output import Output
from pipeline.job.loading import load_job
from pipeline.tables.labels.columns import label_schema
from pipeline.tables.sources import open_source
from tests.engine.output.lakes import TOO_LONG, rows_in, snapshot
from tests.harness import QUESTIONS, wait_until


def spoil(path):
    """Make a file unreadable, and leave no other sign of it."""
    before = path.stat()
    with path.open("r+b") as stream:
        stream.write(bytes(before.st_size))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_a_night_with_no_change_opens_no_data_file_and_still_sums_up_the_whole(lake):
    first = lake.days(1, 2).run().summary
    for path in [*lake.input.rglob("*.parquet"), *lake.output.rglob("*.parquet")]:
        spoil(path)
    before = snapshot(lake.output)
    again = lake.run().summary
    assert snapshot(lake.output) == before
    assert (again["files_unchanged"], again["reused"], again["requests"]) == (2, 6, 0)
    whole = ["rows", "ok", "distributions", "models"]
    assert [again[key] for key in whole] == [first[key] for key in whole]
    assert lake.run(command="plan").summary["rows"] == 6


def test_only_new_changed_and_missing_files_are_written(lake):
    lake.days(1, 2, 3, 4).run()
    (lake.output / "dt=1/a.parquet").unlink()
    (lake.output / "dt=2/a.parquet").write_bytes(b"cut short")
    assert lake.days(3, 5).counts() == (4, 1, 0)
    assert lake.project.assert_right(rows_in(lake.output)) == 15
    assert all(row["jev_cost_usd"] > 0 for row in rows_in(lake.output / "dt=4"))
    assert lake.counts("--refresh") == (5, 0, 0)


@pytest.mark.parametrize(
    ("keys", "is_redone"),
    [
        ({"questions": QUESTIONS | {"urgent": QUESTIONS["urgent"] | {"threshold": 0.9}}}, True),
        ({"state": ["text"]}, True),
        ({"max_state_chars": 20}, True),
        ({"output": {"path": "out/", "probabilities": False}}, True),
        ({"output": {"path": "out/", "publish": "each", "allow_empty": True}}, False),
        ({"budget": {"run_usd": 1}, "limits": {"concurrency": 2}, "on_drift": "stop", "cost_tags": {"a": "b"}}, False),
    ],
)
def test_a_setting_redoes_the_files_only_if_it_could_alter_them(lake, keys, is_redone):
    lake.days(1).run()
    assert lake.set(**keys).counts() == ((1, 0, 0) if is_redone else (0, 1, 0))


def test_another_model_or_a_new_column_redoes_every_file(lake):
    lake.days(1).run()
    assert lake.write("dt=2/a.parquet", 1, stars=[5]).counts() == (2, 0, 0)
    assert [row["stars"] for row in rows_in(lake.output)] == [None, None, None, 5]
    lake.project.use("openrouter")
    assert lake.counts() == (2, 0, 0)


def test_only_failures_that_may_pass_are_tried_again(lake):
    blocked = (403, {"content-type": "text/html"}, b"<html>Attention Required! | Cloudflare</html>")
    lake.sim.configure(script=lambda call: blocked if "rude" in str(call.body) else None)
    lake.write("dt=1/a.parquet", [*lake.fresh(2), TOO_LONG]).write("dt=2/a.parquet", [*lake.fresh(2), "rude"])
    assert lake.run(code=3).summary["failed"] == 2
    lake.sim.configure(script=None)
    assert lake.counts(code=3) == (1, 1, 0)
    assert lake.run(code=3).summary["failures"] == {"too_long": 1}


def test_a_backfill_publishes_the_latest_partitions_that_its_budget_buys(lake):
    lake.days(*range(1, 7), rows=20).set_output(publish="each")
    cost_usd = lake.run(command="plan").summary["cost_usd"]
    stopped = lake.set(budget={"run_usd": 0.45 * cost_usd}).run(code=4).summary
    assert (lake.tables, lake.is_marked_done) == (["dt=5/a.parquet", "dt=6/a.parquet"], False)
    assert "2 of 6" in stopped["output_state"]
    lake.days(7, rows=20).run(code=4)
    assert lake.tables[-1] == "dt=7/a.parquet" and "dt=1/a.parquet" not in lake.tables
    lake.set(budget={}).run()
    assert (lake.project.assert_right(rows_in(lake.output)), lake.sim.calls, lake.is_marked_done) == (140, 140, True)


def test_a_partition_is_published_while_older_ones_still_wait(lake):
    lake.write("dt=1/a.parquet", ["slow"]).days(2).set_output(publish="each").set(limits={"concurrency": 1})
    lake.sim.configure(script=lambda call: "hang" if "slow" in str(call.body) else None)
    with lake.project.start() as run:
        try:
            wait_until(lambda: (lake.output / "dt=2/a.parquet").exists())
        finally:
            run.kill()
    assert (lake.tables, lake.is_marked_done) == (["dt=2/a.parquet"], False)
    lake.sim.configure(script=None)
    assert lake.run().summary["requests"] == 1
    assert lake.is_marked_done


def test_partitions_published_before_a_restart_are_published_again(lake):
    """The engine restarts its output when it retracts packed answers."""
    lake.days(1, 2).set_output(publish="each").run("--output", lake.project.folder / "all.parquet")
    job = load_job(lake.project.job)
    schema = label_schema(job)
    [labels] = pq.read_table(lake.project.folder / "all.parquet").select(schema.names).slice(0, 3).to_batches()

    def open_output():
        return Output(job, open_source(job), schema, recipe="", provider={})

    def write_all(output):
        for chunk in output.source.chunks(100):
            output.write(chunk, labels, np.ones(3, bool))

    with open_output() as output:
        write_all(output)
        assert len(lake.tables) == 2
        output.restart()
        output.stopped()
    with open_output() as output:
        assert len(output.source.files) == 2
        write_all(output)
        output.restart()
        write_all(output)
        output.publish()
        assert (output.facts()["rows"], output.facts()["files_labeled"], lake.is_marked_done) == (6, 2, True)
    with open_output() as output:
        assert not output.source.files


def test_rows_without_an_answer_in_unchanged_files_are_not_called_reused(lake):
    lake.write("dt=1/a.parquet", [*lake.fresh(2), "", TOO_LONG]).run(code=3)
    assert lake.run(code=3).summary["reused"] == 2


def test_reports_cover_the_unchanged_files_and_leave_out_expired_ones_after_a_rewording(lake):
    for day in range(3):
        lake.write(f"dt={day}/a.parquet", 4, truth=[True, False] * 2)
    lake.set(questions={"urgent": QUESTIONS["urgent"]}, gold={"urgent": "truth"}).run()
    lake.write("dt=3/a.parquet", 4, truth=[True, False] * 2).run()
    assert lake.run(command="evaluate").summary["urgent"]["rows"] == 16
    lake.expire("dt=0").set(questions={"urgent": QUESTIONS["urgent"] | {"instructions": "Is it not urgent?"}})
    lake.run(command="evaluate", code=2)
    lake.run()
    assert lake.run(command="evaluate").summary["urgent"]["rows"] == 12
