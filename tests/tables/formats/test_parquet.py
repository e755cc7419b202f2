import csv
import os
from datetime import UTC, datetime
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pipeline.errors import JobError, RunStopped
from pipeline.tables.sources import open_source
from tests.tables.support import FORMATS, LABELS, fill, job_for, label, needs_shared, open_sink, read, table_of, write

TYPED = pa.table(
    {
        "text": pa.array(["a", None], pa.large_string()),
        "view": pa.array(["b", None], pa.string_view()),
        "price": pa.array([Decimal("1.10"), None], pa.decimal128(9, 2)),
        "at": pa.array([1_700_000_000_123_456_789, None], pa.timestamp("ns", "Europe/Paris")),
        "kind": pa.array(["x", "y"]).dictionary_encode(),
        "nested": [{"tags": ["p", None], "n": 1}, None],
        "pairs": pa.array([[(1, "one")], None], pa.map_(pa.int32(), pa.string())),
        "big": pa.array([2**64 - 1, 0], pa.uint64()),
        "a.b": [b"\xff", None],
    }
)


@pytest.fixture
def data(tmp_path):
    pq.write_table(TYPED, tmp_path / "data.parquet", row_group_size=1)
    return tmp_path / "data.parquet"


def test_types_and_values_pass_through(data, tmp_path):
    written, given = pq.read_table(label(data, tmp_path / "out.parquet")).drop_columns("label"), pq.read_table(data)
    assert written.schema == given.schema
    assert written.to_pylist() == given.to_pylist()


def test_typed_columns_in_text_formats(data, tmp_path):
    row = {"text": "a", "view": "b", "at": "2023-11-14T23:13:20.123456789+01:00", "kind": "x", "a.b": r"\xff"}
    as_csv = {"price": "1.10", "nested": '{"tags":["p",null],"n":1}', "pairs": '{"1":"one"}', "big": str(2**64 - 1)}
    assert read(label(data, tmp_path / "out.csv")).to_pylist()[0] == row | as_csv | {"label": '"a"'}
    label(data, tmp_path / "out.jsonl")
    assert '"price":1.10,"at":"2023-11-14T23:13:20.123456789+01:00"' in (tmp_path / "out.jsonl").read_text()


def test_pandas_keeps_its_index_and_spark_sees_the_labels(tmp_path):
    frame = pd.DataFrame({7: ["a", "b"], 8: pd.array([1, None], "Int64")}, index=pd.Index([5, 3], name="key"))
    table = pa.Table.from_pandas(frame)
    spark = b"org.apache.spark.sql.parquet.row.metadata"
    pq.write_table(table.replace_schema_metadata(table.schema.metadata | {spark: b"{}"}), tmp_path / "in.parquet")
    output = label(tmp_path / "in.parquet", tmp_path / "out.parquet", state="7")
    result = pd.read_parquet(output)
    assert (list(result.index), list(result.columns), result["8"].dtype) == ([5, 3], ["7", "8", "label"], "Int64")
    assert spark not in pq.read_metadata(output).metadata


@pytest.mark.parametrize("distinct", [True, False])
def test_chunks_and_row_groups_of_long_texts_stay_small(tmp_path, distinct):
    texts = [f"{n * distinct:020000}" for n in range(2000)]
    pq.write_table(pa.table({"text": texts}), tmp_path / "in.parquet")
    sizes = [chunk.rows.nbytes for chunk in open_source(job_for(tmp_path / "in.parquet")).chunks(100_000)]
    assert 1 << 20 < max(sizes) < 5 << 20
    metadata = pq.read_metadata(label(tmp_path / "in.parquet", tmp_path / "out.parquet"))
    assert metadata.num_rows == 2000
    assert 3 <= metadata.num_row_groups <= 6


def test_columns_that_are_not_needed_are_not_read(tmp_path):
    path = tmp_path / "in.parquet"
    pq.write_table(pa.table({"other": ["x" * 100], "Text": ["a"], "id": [1]}), path)
    column = pq.read_metadata(path).row_group(0).column(0)
    with path.open("r+b") as file:
        file.seek(4)
        file.write(b"\xff" * column.total_compressed_size)
    output = label(path, {"path": tmp_path / "out.parquet", "keep": ["ID"]})
    assert read(output).to_pylist() == [{"id": 1, "label": '"a"'}]
    with pytest.raises(JobError, match="Cannot read"):
        label(path, tmp_path / "out.parquet")


def test_a_damaged_dictionary_is_an_error(tmp_path):
    path = tmp_path / "in.parquet"
    column = pa.DictionaryArray.from_arrays([2] * 64, ["a", "b", "c"])
    pq.write_table(pa.table({"text": column}), path, compression="none", write_statistics=False)
    run_of_64 = b"\x02\x80\x01"  # two bits an index, then the run's length
    write(path, path.read_bytes().replace(run_of_64 + b"\x02", run_of_64 + b"\x03"))
    with pytest.raises(JobError, match="Cannot read"):
        read(path)


def test_in_place_replaces_only_this_jobs_columns(data):
    data.chmod(0o640)
    label(data, data, name="nightly")
    label(data, data, name="nightly", state="view")
    table = pq.read_table(data)
    assert table.column_names == [*TYPED.column_names, "label"]
    assert table["label"].to_pylist() == ['"b"', "empty"]
    assert data.stat().st_mode & 0o777 == 0o640
    with pytest.raises(JobError, match="written by the job 'nightly'"):
        label(data, data, name="other")


def test_in_place_through_a_link(data, tmp_path):
    (link := tmp_path / "link.parquet").symlink_to(data)
    label(data, link)
    label(data, link)
    assert link.is_symlink()
    assert pq.read_schema(data).names[-1] == "label"


def test_in_place_does_not_publish_over_a_changed_file(data):
    source = open_source(job := job_for(data, data))
    with open_sink(job, source, LABELS) as sink:
        fill(sink, source, job)
        pq.write_table(pa.table({"text": ["new"]}), data)
        with pytest.raises(RunStopped, match="changed during the run"):
            sink.publish({}, None)
    assert read(data).to_pylist() == [{"text": "new"}]
    assert os.listdir(data.parent) == [data.name]


def test_in_place_that_would_lose_data_is_refused(data, tmp_path):
    with pytest.raises(JobError, match=r"output\.keep"):
        label(data, {"path": data, "keep": ["text"]})
    with pytest.raises(JobError, match="only a single Parquet file"):
        label(write(tmp_path / "in.csv", "text\na\n"), tmp_path / "in.csv")
    far = pa.table({"text": ["a"], "until": [datetime(9999, 12, 31, tzinfo=UTC)]})
    pq.write_table(far, data, use_deprecated_int96_timestamps=True)
    with pytest.raises(JobError, match="INT96"):
        label(data, data)


@pytest.mark.parametrize("store_schema", [False, True])
@pytest.mark.parametrize("nest", [lambda at: at, lambda at: [at], lambda at: {"n": 1, "at": at}])
@pytest.mark.parametrize("years", [[9999], [1], [2020, 9999, 2021], [9999, 2020]])
def test_int96_timestamps_of_any_year_keep_their_values(tmp_path, years, nest, store_schema):
    rows = [{"text": "a", "until": nest(datetime.fromisoformat(f"{year:04}-12-31 23:59:59.999999"))} for year in years]
    (folder := tmp_path / "in").mkdir()
    for number, row in enumerate(rows):
        options = {"use_deprecated_int96_timestamps": True, "store_schema": store_schema}
        pq.write_table(pa.Table.from_pylist([row]), folder / f"{number}.parquet", **options)
    assert pq.read_table(label(folder, tmp_path / "out.parquet")).drop_columns("label").to_pylist() == rows


def test_int96_timestamps_that_fit_keep_their_nanoseconds(tmp_path):
    table = pa.table({"text": ["a"], "at": pa.array([1_700_000_000_123_456_789], pa.timestamp("ns"))})
    pq.write_table(table, tmp_path / "in.parquet", use_deprecated_int96_timestamps=True)
    assert pq.read_table(label(tmp_path / "in.parquet", tmp_path / "in.parquet")).drop_columns("label") == table


def comparable(column):
    """NaN is not equal to itself, and Python cannot hold every timestamp."""
    return repr((column.cast(pa.int64()) if pa.types.is_timestamp(column.type) else column).to_pylist())


@needs_shared
def test_parquet_testing(tmp_path):
    with (FORMATS / "parquet-testing" / "MANIFEST.csv").open() as manifest:
        counts = {row["file"]: int(row["rows_iter_batches"]) for row in csv.DictReader(manifest)}
    assert len(counts) == 53
    for name, count in counts.items():
        path = FORMATS / "parquet-testing" / name
        given = pq.ParquetFile(path, coerce_int96_timestamp_unit="us").read()
        written = pq.read_table(label(path, tmp_path / "out.parquet", state=given.column_names))
        assert written.num_rows == count, name
        for column in given.column_names:
            assert written[column].type == given[column].type, (name, column)
            assert written[column].equals(given[column]) or comparable(written[column]) == comparable(given[column])
        for ending in ["csv", "jsonl"] if count else ["csv"]:
            output = label(path, tmp_path / f"out.{ending}", state=given.column_names[-1])
            assert table_of(open_source(job_for(output, state="label"))).num_rows == count, name
