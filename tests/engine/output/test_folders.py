"""A folder output replaces and removes only what its own job made from its own input."""

import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pipeline.errors import JobError
from pipeline.tables.files.location import location_of
from pipeline.tables.labels.metadata import recorded_questions
from tests.engine.output.lakes import invoke, rows_in, snapshot, tables_in


def test_a_rewritten_partition_is_mirrored_and_an_expired_one_keeps_its_labels(lake):
    lake.days(1, 2, 3).run()
    lake.expire("dt=1").expire("dt=2").write("dt=2/b.parquet")
    assert lake.counts(command="plan") == lake.counts() == (1, 1, 1)
    assert lake.tables == ["dt=1/a.parquet", "dt=2/b.parquet", "dt=3/a.parquet"]
    recorded = recorded_questions(location_of(f"{lake.output}/"))
    assert [name for name, file in recorded.items() if file.is_input_gone] == ["dt=1/a.parquet"]
    assert lake.set_output(when_input_gone="delete").counts() == (0, 2, 1)
    assert not (lake.output / "dt=1").exists()


@pytest.mark.parametrize(("choice", "left"), [("keep", ["a.parquet", "b.parquet"]), ("delete", ["b.parquet"])])
def test_outside_partitions_the_job_must_say_what_a_missing_input_means(lake, choice, left):
    lake.write("a.parquet").run()
    (lake.input / "a.parquet").unlink()
    lake.write("b.parquet")
    for command in ("plan", "run"):
        assert "output.when_input_gone" in lake.run(command=command, code=2).message
    assert lake.sim.calls == 3
    lake.set_output(when_input_gone=choice).run()
    assert lake.tables == left


def test_partitions_of_another_layout_are_not_taken_for_expired(lake):
    lake.days(1).run()
    (lake.input / "dt=1").rename(lake.input / "month=1")
    assert "output.when_input_gone" in lake.run(code=2).message


def test_a_narrowed_input_updates_its_partitions_and_nothing_else(lake):
    lake.days(1, 2, 3).write("dt=3/b.parquet").set(state=["text", "dt"]).set_output(when_input_gone="delete").run()
    lake.expire("dt=1").expire("dt=2").write("dt=2/c.parquet")
    assert lake.counts("--input", f"{lake.input}/dt=2/") == (1, 0, 1)
    (lake.input / "dt=3/b.parquet").unlink()
    assert lake.write("dt=3/a.parquet").counts("--input", lake.input / "dt=3/a.parquet") == (1, 0, 0)
    assert lake.tables == ["dt=1/a.parquet", "dt=2/c.parquet", "dt=3/a.parquet", "dt=3/b.parquet"]
    assert lake.is_marked_done
    assert lake.counts() == (0, 2, 2)


@pytest.mark.parametrize(("keys", "who"), [({"name": "second"}, "another job"), ({"input": "other/"}, "another input")])
def test_anothers_files_are_neither_replaced_nor_removed(lake, keys, who):
    lake.days(1, 2).run()
    other = shutil.copytree(lake.input, lake.project.folder / "other")
    before = snapshot(lake.output)
    message = lake.set(**keys).set_output(when_input_gone="delete").run(code=2).message
    assert who in message and "afresh" in message
    assert snapshot(lake.output) == before
    for folder in (lake.input, other):
        shutil.rmtree(folder / "dt=1")
        (folder / "dt=2/a.parquet").rename(folder / "dt=2/b.parquet")
    lake.run()
    assert lake.tables == ["dt=1/a.parquet", "dt=2/a.parquet", "dt=2/b.parquet"]


def test_a_job_that_is_given_one_file_a_night_keeps_the_earlier_ones(lake):
    lake.write("mon.parquet").write("tue.parquet")
    for name in ("mon", "tue"):
        lake.set(input=f"lake/{name}.parquet").run()
    assert lake.tables == ["mon.parquet", "tue.parquet"]


def test_a_stream_is_not_added_to_the_jobs_mirrored_files(lake):
    stream = pq.read_table(lake.days(1).input)
    for _ in range(2):
        lake.project.run(input=stream)
    assert lake.tables == ["part-0.parquet"]
    assert "twice" in lake.run(code=2).message
    shutil.rmtree(lake.output)
    lake.run()
    with pytest.raises(JobError, match="twice"):
        lake.project.run(input=stream)


def test_moving_job_input_and_output_together_changes_nothing(lake):
    lake.days(1, 2).run()
    (moved := lake.project.folder / "moved").mkdir()
    for name in ("job.yaml", "lake", "out"):
        (lake.project.folder / name).rename(moved / name)
    (moved / "lake/dt=2/a.parquet").rename(moved / "lake/dt=2/b.parquet")
    result = invoke(moved / "job.yaml")
    assert (result.code, result.summary["files_unchanged"]) == (0, 1)
    assert tables_in(moved / "out") == ["dt=1/a.parquet", "dt=2/b.parquet"]


def test_a_manifest_of_the_first_release_still_works(lake):
    lake.days(1, 2, 3).run()
    (lake.output / "_jev_manifest").write_text(json.dumps(lake.tables))
    assert recorded_questions(location_of(f"{lake.output}/")) == {}
    assert "another job" in lake.set(name="second").run(code=2).message
    lake.set(name="job").expire("dt=1").expire("dt=2").write("dt=2/b.parquet")
    assert lake.counts() == (2, 0, 1)
    assert lake.tables == ["dt=1/a.parquet", "dt=2/b.parquet", "dt=3/a.parquet"]
    assert lake.counts() == (0, 2, 0)


@pytest.mark.parametrize(("question", "left"), [("urgent", ["dt=1/b.csv"]), ("polite", ["dt=1/a.csv", "dt=1/b.csv"])])
def test_a_text_file_of_the_first_release_is_known_by_its_questions(lake, question, left):
    asked = {"type": "boolean", "instructions": "Is it so?"}
    (first := lake.input / "dt=1/a.csv").parent.mkdir(parents=True)
    first.write_text("text\nlate\n")
    lake.set(questions={"urgent": asked}).run()
    (lake.output / "_jev_manifest").write_text(json.dumps(lake.tables))
    first.rename(first.with_name("b.csv"))
    lake.set(questions={question: asked}).run()
    assert lake.tables == left


def test_a_manifest_of_a_later_release_is_refused(lake):
    lake.days(1).run()
    (lake.output / "_jev_manifest").write_text('{"format": 99, "files": 0}')
    assert "newer jev-pipeline" in lake.run(code=2).message


def test_a_file_that_no_run_wrote_is_neither_overwritten_nor_removed(lake):
    lake.days(1).run()
    (theirs := lake.output / "dt=1/b.parquet").write_text("precious")
    lake.write("dt=1/a.parquet").run()
    assert "would overwrite" in lake.write("dt=1/b.parquet").run(code=2).message
    assert theirs.read_text() == "precious"


def test_a_manifest_cannot_remove_files_outside_its_folder(lake):
    (other := lake.project.folder / "other.parquet").write_text("theirs")
    lake.output.mkdir()
    (lake.output / "_jev_manifest").write_text(json.dumps(["../other.parquet", str(other)]))
    lake.days(1).set_output(when_input_gone="delete").run()
    assert other.exists()


def test_a_publish_that_fails_halfway_says_so_and_the_next_run_completes_it(lake):
    lake.days(1).run()
    (obstacle := lake.output / "dt=3/a.parquet").mkdir(parents=True)
    result = lake.days(2, 3).run(code=1)
    assert "incomplete" in result.summary["output_state"] and "untouched" not in result.message
    assert (lake.tables, lake.is_marked_done) == (["dt=1/a.parquet", "dt=2/a.parquet"], False)
    obstacle.rmdir()
    lake.run("--input", f"{lake.input}/dt=2/")
    assert not lake.is_marked_done
    assert lake.run().summary["requests"] == 0
    assert (len(rows_in(lake.output)), lake.is_marked_done) == (9, True)


def test_a_partition_that_expires_after_half_a_rewrite_keeps_one_set_of_rows(lake):
    lake.days(1, 2).run()
    lake.expire("dt=1").write("dt=1/b.parquet").write("dt=1/c.parquet")
    (lake.output / "dt=1/c.parquet").mkdir()
    lake.run(code=1)
    lake.expire("dt=1").run()
    assert lake.tables == ["dt=1/a.parquet", "dt=2/a.parquet"]


def test_an_emptied_partition_needs_allow_empty(lake):
    lake.days(1, 2).run()
    lake.write("dt=3/a.parquet", 0).run()
    before = snapshot(lake.output)
    assert "output.allow_empty" in lake.expire("dt=1").write("dt=1/b.parquet", 0).run(code=1).message
    assert snapshot(lake.output) == before
    lake.set_output(allow_empty=True).run()
    assert len(rows_in(lake.output)) == 3


def test_a_partial_folder_holds_the_whole_table_and_goes_after_a_full_run(lake):
    lake.days(1).run()
    before, partial = snapshot(lake.output), lake.project.folder / "out.partial"
    lake.days(2).run("--offline", code=3)
    assert [row["jev_status"] for row in rows_in(partial)] == ["ok"] * 3 + ["pending"] * 3
    assert snapshot(lake.output) == before
    lake.run()
    assert not partial.exists()


def test_a_folder_mirrors_a_delta_snapshot_exactly(lake):
    deltalake = pytest.importorskip("deltalake")

    def assert_mirrored(live):
        lake.run()
        labeled = pq.read_table(lake.output, columns=["text", "dt"]).to_pylist()
        assert sorted(labeled, key=str) == sorted(live, key=str)

    rows = []
    for _ in range(2):
        table = pa.table({"text": lake.fresh(6), "dt": list("aabbcc")})
        rows += table.to_pylist()
        deltalake.write_deltalake(lake.input, table, partition_by=["dt"], mode="append")
    assert_mirrored(rows)
    deltalake.DeltaTable(lake.input).delete("dt = 'a'")
    deltalake.DeltaTable(lake.input).optimize.compact()
    assert_mirrored([row for row in rows if row["dt"] != "a"])
    assert (lake.sim.calls, lake.counts()) == (12, (0, 2, 0))


@pytest.mark.parametrize("name", ["b.parquet", "dt=1/b.parquet", "dt=2/b.parquet"])
def test_an_export_of_no_bytes_does_not_take_a_files_labels(lake, name):
    lake.days(1).write(name).run()
    (lake.input / name).write_bytes(b"")
    assert "output.allow_empty" in lake.run(code=1).message
    assert name in lake.tables
    lake.set_output(allow_empty=True).run()
    assert lake.tables == ["dt=1/a.parquet"]


def test_a_part_of_no_bytes_may_have_passed_its_rows_to_another(lake):
    lake.days(1).write("dt=1/b.parquet").run()
    (lake.input / "dt=1/b.parquet").write_bytes(b"")
    assert lake.days(1).counts() == (1, 0, 1)


def test_a_linked_partition_is_narrowed_to_like_any_other(lake):
    lake.days(1, 2)
    (lake.input / "dt=2").symlink_to((lake.input / "dt=2").rename(lake.project.folder / "cold"))
    lake.run("--input", f"{lake.input}/dt=2/")
    assert lake.counts() == (1, 1, 0)
    assert lake.tables == ["dt=1/a.parquet", "dt=2/a.parquet"]


def test_a_file_that_the_jobs_glob_misses_still_goes_to_its_partition(lake):
    lake.days(1).write("dt=2/late.parquet").set(input="lake/*/a.parquet").run()
    lake.run("--input", f"{lake.input}/dt=2/")
    assert lake.counts() == (0, 1, 0)
    assert lake.tables == ["dt=1/a.parquet", "dt=2/late.parquet"]


@pytest.mark.parametrize("line", ["9,a row with no header", "<html>Bad Gateway</html>"])
def test_a_file_of_one_line_that_is_no_header_is_refused(lake, line):
    lake.input.mkdir()
    (lake.input / "a.csv").write_text("id,text\n1,late\n")
    (lake.input / "b.csv").write_text('""\n')  # what pandas writes for a frame with no columns
    (lake.input / "c.csv").write_text(f"{line}\n")
    assert "c.csv has no column 'text'" in lake.run(code=2).message
