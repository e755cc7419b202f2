import importlib.util
import json
import struct
import zlib
from datetime import date

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from pipeline.errors import JobError
from tests.tables.support import parquet, read, run, write

DAYS = [date(2026, 1, 1), date(2026, 1, 1), date(2026, 1, 2)]
ROWS = pa.table({"id": [1, 2, 3], "text": ["Late", "Private", "Broken"], "day": DAYS, "shop": ["a b/c%", "x", None]})


def by_id(table, *columns):
    return table.sort_by("id").select(columns).to_pydict()


def test_only_the_current_snapshot_is_labeled(project):
    write_deltalake(path := project.folder / "table", ROWS, partition_by=["day", "shop"])
    DeltaTable(path).delete("id = 2")
    write_deltalake(
        path,
        ROWS.slice(0, 1).set_column(0, "id", [[4]]).append_column("new", [[1.5]]),
        mode="append",
        schema_mode="merge",
    )
    table = run(project, "table")[1]
    expected = {
        "id": [1, 3, 4],
        "day": [DAYS[0], DAYS[2], DAYS[0]],
        "shop": ["a b/c%", None, "a b/c%"],
        "new": [None, None, 1.5],
    }
    assert by_id(table, *expected) == expected
    assert (project.assert_right(table.to_pylist()), project.sim.calls) == (3, 2)


@pytest.mark.parametrize("partition_by", [None, ["day"]])
def test_a_folder_output_mirrors_the_snapshot_exactly(project, partition_by):
    write_deltalake(path := project.folder / "table", ROWS, partition_by=partition_by)
    assert by_id(run(project, "table", "out/")[1], "id") == {"id": [1, 2, 3]}
    DeltaTable(path).delete("id > 1")
    assert by_id(run(project, "table", "out/")[1], "id") == {"id": [1]}


@pytest.mark.parametrize("in_uri", [False, True])
def test_a_table_on_s3(bucket, s3_endpoint, dead_endpoint, tmp_path, monkeypatch, in_uri):
    write_deltalake(tmp_path / "table", ROWS, partition_by=["shop"])
    DeltaTable(tmp_path / "table").delete("id = 2")
    for file in (tmp_path / "table").rglob("*.*"):
        bucket.put_object(Key=file.relative_to(tmp_path).as_posix(), Body=file.read_bytes())
    uri = f"s3://{bucket.name}/table"
    if in_uri:
        monkeypatch.setenv("AWS_ENDPOINT_URL", dead_endpoint)
        uri += f"?scheme=http&endpoint_override={s3_endpoint.removeprefix('http://')}"
    assert by_id(read(uri), "id", "shop") == {"id": [1, 3], "shop": ["a b/c%", None]}


def commit(folder, fields, add, *, features, configuration, partition_by=()):
    """A table of one file, with features that deltalake reads but does not write."""
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": features, "writerFeatures": features}
    metadata = {
        "id": "00000000-0000-0000-0000-000000000000",
        "format": {"provider": "parquet", "options": {}},
        "schemaString": json.dumps({"type": "struct", "fields": fields}),
        "partitionColumns": list(partition_by),
        "configuration": configuration,
    }
    file = {"size": (folder / add["path"]).stat().st_size, "modificationTime": 1, "dataChange": True}
    actions = [{"protocol": protocol}, {"metaData": metadata}, {"add": {"partitionValues": {}} | file | add}]
    write(folder / "_delta_log" / f"{0:020}.json", "\n".join(map(json.dumps, actions)))


def field(name, kind, number=None):
    mapping = {"delta.columnMapping.id": number, "delta.columnMapping.physicalName": f"col-{number}"}
    return {"name": name, "type": kind, "nullable": True, "metadata": mapping if number else {}}


def test_rows_marked_as_deleted_are_left_out(tmp_path):
    parquet(tmp_path / "a.parquet", {"id": range(600)})
    # One 32-bit roaring bitmap, with one array container that holds 1 and 300.
    bitmap = struct.pack("<IQIIIHHIHH", 1681511377, 1, 0, 12346, 1, 0, 1, 16, 1, 300)
    stored = write(
        tmp_path / "a.bin", b"\1" + struct.pack(">I", len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap))
    )
    vector = {
        "storageType": "p",
        "pathOrInlineDv": stored.as_uri(),
        "offset": 1,
        "sizeInBytes": len(bitmap),
        "cardinality": 2,
    }
    add = {"path": "a.parquet", "deletionVector": vector, "stats": '{"numRecords": 600}'}
    commit(tmp_path, [field("id", "long")], add, features=["deletionVectors"], configuration={})
    assert read(tmp_path)["id"].to_pylist() == [number for number in range(600) if number not in (1, 300)]


def test_renamed_columns_are_found_under_their_physical_names(tmp_path):
    parquet(tmp_path / "x7" / "a.parquet", {"col-1": ["Late"], "col-2": [{"col-3": 5}], "col-9": ["dropped"]})
    who = {"type": "struct", "fields": [field("id", "long", 3)]}
    fields = [field("text", "string", 1), field("who", who, 2), field("shop", "integer", 4)]
    add = {"path": "x7/a.parquet", "partitionValues": {"col-4": "12"}}
    mapped = {"delta.columnMapping.mode": "name", "delta.columnMapping.maxColumnId": "9"}
    commit(tmp_path, fields, add, features=["columnMapping"], configuration=mapped, partition_by=["shop"])
    assert read(tmp_path).to_pylist() == [{"text": "Late", "who": {"id": 5}, "shop": 12}]


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    write_deltalake(tmp_path, ROWS)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(JobError, match=r"is a Delta table.*`delta` extra"):
        read(tmp_path)


def test_a_later_run_labels_only_the_tables_new_files(project):
    write_deltalake(path := project.folder / "table", ROWS, partition_by=["day"])
    run(project, "table", "out/")
    write_deltalake(path, ROWS.slice(2), mode="append")
    summary = run(project, "table", "out/")[0]
    assert (summary.rows, summary.files_labeled, summary.files_unchanged) == (4, 1, 2)
