import pytest

from pipeline.errors import JobError
from pipeline.job.input import Input
from pipeline.tables.files.location import Location
from pipeline.tables.sources import open_input
from tests.tables.support import parquet, read, run, write

MARKERS = {
    "Delta": "_delta_log/00000000000000000000.json",
    "Iceberg": "metadata/00001-a.metadata.json",
    "Hudi": ".hoodie/hoodie.properties",
}


@pytest.mark.parametrize("format", MARKERS)
@pytest.mark.parametrize("input", ["lake", "lake/table/**/*.parquet", "lake/table/data/dt=1", "lake/table"])
def test_a_table_is_never_read_as_loose_files(project, format, input):
    parquet(project.folder / "lake/table/data/dt=1/a.parquet", {"text": ["Deleted"]})
    write(project.folder / "lake/table" / MARKERS[format], "{}")
    with pytest.raises(JobError, match=format):
        run(project, input)
    assert project.sim.calls == 0


@pytest.mark.parametrize("format", ["Iceberg", "Hudi"])
def test_nor_on_s3(bucket, format):
    bucket.put_object(Key="table/data/dt=1/a.csv", Body=b"text\nDeleted\n")
    bucket.put_object(Key=f"table/{MARKERS[format]}", Body=b"{}")
    for input in ["table", "table/data/dt=1/*.csv"]:
        with pytest.raises(JobError, match=f"table is a table in the {format} format"):
            read(f"s3://{bucket.name}/{input}")


def test_a_folder_named_metadata_is_no_table(tmp_path):
    write(tmp_path / "metadata" / "a.csv", "text\na\n")
    assert read(tmp_path).num_rows == 1


@pytest.mark.parametrize(("link", "pattern"), [("b.csv", ""), ("b.csv", "*.csv"), ("dt=2", "**/*.csv")])
def test_a_dangling_link_is_refused_where_it_would_have_been_read(tmp_path, link, pattern):
    write(tmp_path / "a.csv", "text\na\n")
    (tmp_path / link).symlink_to(tmp_path / "unmounted")
    with pytest.raises(JobError, match=f"{link}, a link that leads nowhere"):
        read(tmp_path / pattern)
    assert read(tmp_path / "a*.csv").num_rows == 1


def test_links_are_followed_but_not_in_a_circle(tmp_path):
    write(tmp_path / "elsewhere" / "a.csv", "text\na\n")
    (folder := tmp_path / "in").mkdir()
    (folder / "dt=1").symlink_to(tmp_path / "elsewhere")
    assert read(folder).to_pylist() == [{"text": "a", "dt": "1"}]
    (folder / "again").symlink_to(folder)
    with pytest.raises(JobError, match="a link to a folder above it"):
        read(folder)


def test_what_is_left_out_is_counted_and_named(tmp_path):
    for name in ["a.csv", "_old.csv", "b.json", "c.txt", ".a.csv.crc", "_SUCCESS"]:
        write(tmp_path / name, "text\na\n")
    source = open_input(Input(path=str(tmp_path)))
    assert (source.listed, source.files_ignored) == (["a.csv"], 3)
    assert "b.json, c.txt, _old.csv" in source.notes[0]


def test_json_files_must_be_asked_for(tmp_path):
    write(tmp_path / "a.json", '[{"text": "a"}]')
    write(tmp_path / "README.md", "Hello")
    with pytest.raises(JobError, match=r"input\.format: json"):
        read(tmp_path)
    assert read(tmp_path, format="json").num_rows == read(tmp_path / "*.json").num_rows == 1


def test_a_glob_is_not_passed_to_stat(tmp_path, monkeypatch):
    def as_on_windows(place, info=Location.info):
        if set(place.path) & set("*?"):
            raise OSError(22, "The filename, directory name, or volume label syntax is incorrect")
        return info(place)

    monkeypatch.setattr(Location, "info", as_on_windows)
    write(tmp_path / "dt=1" / "a.csv", "text\na\n")
    assert read(tmp_path / "dt=?" / "*.csv").num_rows == 1
