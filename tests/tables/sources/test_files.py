import json
import os
from decimal import Decimal

import pyarrow as pa
import pytest

from pipeline.errors import JobError, RunStopped
from pipeline.job.loading import load_job
from pipeline.tables.formats import parquet as parquet_format
from pipeline.tables.sources import open_source
from tests.tables.support import job_for, parquet, read, run, table_of, write

ROWS = "".join(f"{number},{'x' * 200}\n" for number in range(12_000))
CHANGES = {
    "truncated": ("in.csv", "id,text\n" + ROWS, lambda path: os.truncate(path, 1_500_000)),
    "replaced": ("in.csv", "id,text\n" + ROWS, lambda path: write(path, "text,id\n" + ROWS)),
    "removed": ("in.csv", "id,text\n" + ROWS, os.remove),
    "appended": (
        "in.jsonl",
        f'{{"text": "{"x" * 200}", "price": 19}}\n' * 12_000,
        lambda path: write(path, path.read_text() + '{"text": "a", "price": 19.99}\n'),
    ),
}


@pytest.mark.parametrize("chunks_before", [0, 1])
@pytest.mark.parametrize(("name", "content", "change"), CHANGES.values(), ids=CHANGES)
def test_no_row_comes_from_a_file_that_changed(tmp_path, name, content, change, chunks_before):
    path = write(tmp_path / name, content)
    os.utime(path, (0, 0))
    chunks = open_source(job_for(path)).chunks(100_000)
    for _ in range(chunks_before):
        next(chunks)
    change(path)
    with pytest.raises(RunStopped, match=f"{name} changed during the run"):
        next(chunks)


def test_a_change_mid_run_leaves_the_output_untouched(project, monkeypatch):
    from pipeline.tables.formats.csv import CsvReader

    run(project.rows(["Late"]), "rows.csv")
    before = (project.folder / "out.parquet").read_bytes()

    def while_being_written(reader, schema, batches=CsvReader.batches):
        yield from batches(reader, schema)
        project.rows(["Late", "Lost", "Broken"])

    monkeypatch.setattr(CsvReader, "batches", while_being_written)
    with pytest.raises(RunStopped, match="changed during the run") as stop:
        run(project.rows(["Late", "Lost"]), "rows.csv")
    assert (stop.value.exit_code, (project.folder / "out.parquet").read_bytes()) == (1, before)


def test_an_s3_object_replaced_by_one_of_its_size_is_noticed(bucket):
    bucket.put_object(Key="in.csv", Body=f"id,text\n{ROWS}".encode())
    chunks = open_source(job_for(f"s3://{bucket.name}/in.csv")).chunks(100_000)
    next(chunks)
    bucket.put_object(Key="in.csv", Body=f"id,text\n{ROWS.replace('x', 'y')}".encode())
    with pytest.raises(RunStopped, match="changed during the run"):
        list(chunks)


def two_files(folder, one, other):
    parquet(folder / "in" / "1.parquet", {"text": ["a"], "n": one})
    parquet(folder / "in" / "2.parquet", {"text": ["b"], "n": other})
    return folder / "in"


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (pa.array([1], pa.int8()), [2**40]),
        (pa.array([1], pa.uint64()), [-1]),
        ([2**53], pa.array([0.5], pa.float32())),
        ([7], [Decimal("0.25")]),
        ([Decimal("0.5")], [0.1]),
        (pa.array(["x"]).dictionary_encode(), pa.array(["y"], pa.large_string())),
        ([[1]], [[0.5]]),
    ],
)
def test_types_are_widened_where_no_value_changes(tmp_path, one, other):
    assert read(two_files(tmp_path, one, other))["n"].to_pylist() == [
        *pa.array(one).tolist(),
        *pa.array(other).tolist(),
    ]


@pytest.mark.parametrize(
    ("one", "other"),
    [([2**60 + 1], [0.5]), (pa.array([2**63], pa.uint64()), [-1]), ([Decimal("0.12345678901234567891")], [0.5])],
)
def test_a_value_that_would_change_is_refused_on_opening_unless_its_column_is_dropped(tmp_path, one, other):
    folder = two_files(tmp_path, one, other)
    with pytest.raises(JobError, match=r"'n' .*1\.parquet.*would change.*output\.keep"):
        open_source(job_for(folder))
    assert table_of(open_source(job_for(folder, {"path": "out.csv", "keep": ["text"]}))).num_rows == 2


def test_nested_fields_and_partitions_may_be_added(tmp_path):
    parquet(tmp_path / "a.parquet", {"text": ["a"], "who": [{"id": 1}]})
    parquet(tmp_path / "dt=1" / "b.parquet", {"text": ["b"], "who": [{"id": 2, "tier": "gold"}]})
    who = [{"id": 1, "tier": None}, {"id": 2, "tier": "gold"}]
    assert read(tmp_path).to_pydict() == {"text": ["a", "b"], "who": who, "dt": [None, "1"]}


@pytest.mark.parametrize(("name", "content"), [("b.csv", "body\nb\n"), ("b.jsonl", '{"body": "b"}')])
def test_a_file_that_lacks_the_state_is_refused(tmp_path, name, content):
    write(tmp_path / "in" / "a.csv", "text\na\n")
    write(tmp_path / "in" / name, content)
    with pytest.raises(JobError, match=f"{name} has no column 'text'"):
        open_source(job_for(tmp_path / "in"))


@pytest.fixture
def opened(monkeypatch):
    """The names of the Parquet files that are opened."""
    names = []

    def watched(reader, open=parquet_format.ParquetReader._open, **options):
        names.append(reader._place.name)
        return open(reader, **options)

    monkeypatch.setattr(parquet_format.ParquetReader, "_open", watched)
    return names


def test_a_memo_spares_the_files_that_have_not_changed(tmp_path, opened):
    job = job_for(two_files(tmp_path, [1], [0.5]), f"{tmp_path}/out/")
    first = open_source(job)
    memo = json.loads(json.dumps(first.memo()))
    opened.clear()
    again = open_source(job, memo=memo)
    assert (again.schema, again.files, again.memo(), opened) == (first.schema, first.files, first.memo(), [])
    parquet(tmp_path / "in" / "2.parquet", {"text": ["b", "c"], "n": [0.5, 1.5]})
    changed = open_source(job, memo=memo)
    assert table_of(changed.only(changed.files[1:]))["text"].to_pylist() == ["b", "c"]
    assert set(opened) == {"2.parquet"}


@pytest.mark.parametrize("damage", [{"schemas": ["AAAA"]}, {"schemas": []}, {"files": 1}, {"settings": "other"}])
def test_a_memo_that_cannot_be_trusted_is_passed_over(tmp_path, damage, opened):
    job = job_for(two_files(tmp_path, [1], [2]))
    memo = open_source(job).memo() | damage
    opened.clear()
    assert open_source(job, memo=memo).schema.names == ["text", "n"]
    assert opened == ["1.parquet", "2.parquet"]


def test_a_part_of_the_jobs_input_keeps_its_names_partitions_and_schema(project):
    parquet(project.folder / "lake/dt=1/a.parquet", {"text": ["a"]})
    parquet(project.folder / "lake/dt=2/a.parquet", {"text": ["b"], "added": [1]})
    whole = open_source(load_job(project.set(input="lake", output="out/").job))
    for input in ["lake/dt=1/", "lake/dt=1/a.parquet", "lake/*=1/*"]:
        part = open_source(load_job(project.job, input=f"{project.folder}/{input}"), memo=whole.memo())
        assert (part.is_narrowed, part.listed, part.files) == (True, whole.listed, whole.files[:1])
        assert table_of(part).to_pylist() == [{"text": "a", "added": None, "dt": "1"}]
