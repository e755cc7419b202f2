import json
import os

import pytest

from pipeline.job.loading import load_job
from pipeline.providers.registry import PROVIDERS, build_provider
from pipeline.tables.sources import open_source
from tests.harness import shared
from tests.tables.support import invoke, table_of, write


def init(folder, input, *options):
    """What it printed, and the rows that its job reads."""
    said = invoke("init", input, "-o", folder / "job.yaml", *options).output
    return said, table_of(open_source(load_job(folder / "job.yaml")))


def test_it_shows_the_first_rows_as_it_read_them(tmp_path):
    rows = write(tmp_path / "in.csv", 'Export\nid;text\n1;"Late\x1b[2J\nagain"\n2;Broken\n3;Lost\n4;Unshown\n')
    said, _ = init(tmp_path, rows)
    assert said.splitlines()[:4] == ["id  text", "1   Late [2J again", "2   Broken", "3   Lost"]
    assert "Unshown" not in said
    shown = json.loads(invoke("init", rows, "-o", tmp_path / "other.yaml", "--json").stdout)
    assert (shown["columns"], shown["rows"][1]) == (["id", "text"], ["2", "Broken"])


@pytest.mark.parametrize(
    ("content", "columns", "rows"),
    [
        ("7,It came late\n8,It broke\n", ["column_1", "column_2"], 2),
        ("It came late\t0\nIt broke\t1\n", ["column_1", "column_2"], 2),
        ("text,2023,2024\nIt came late,1,2\n", ["text", "2023", "2024"], 1),
        ("0,1\n7,It came late\n", ["0", "1"], 1),
        ("Returns;;\n#;;\nField;;1\nid;text;note\n7;It came late;\n", ["id", "text", "note"], 1),
        ("${id},It came ${late}\n7,It broke\n", ["${id}", "It came ${late}"], 1),
    ],
)
def test_its_job_reads_every_row_and_no_header_as_one(tmp_path, content, columns, rows):
    _, table = init(tmp_path, write(tmp_path / "in.csv", content))
    assert (table.column_names, table.num_rows) == (columns, rows)


def test_shared_cases(tmp_path):
    assert init(tmp_path / "a", shared("cases/no-header/in.csv"))[1].num_rows == 3
    init(tmp_path, shared("cases/init-numbering-row/in.csv"))
    assert "id, area, text, notes" in (tmp_path / "job.yaml").read_text()


@pytest.mark.parametrize("provider", PROVIDERS)
def test_it_names_the_model_and_offers_packing_where_there_is_any(tmp_path, provider):
    init(tmp_path, write(tmp_path / "in.csv", "text\nLate\n"), "--provider", provider)
    job = load_job(file := tmp_path / "job.yaml")
    unpinned = job.model_copy(update={"provider": job.provider.model_copy(update={"model": None})})
    assert job.provider.model
    assert build_provider(job).model == build_provider(unpinned).model
    assert job.packing.layout == "none"
    assert ("\n# packing: auto" in file.read_text()) == (provider != "local")


def test_an_input_on_another_drive_keeps_its_whole_path(tmp_path, monkeypatch):
    def on_windows(path, start=None):
        raise ValueError("path is on mount 'D:', start on mount 'C:'")

    rows = write(tmp_path / "in.csv", "text\nLate\n")
    with monkeypatch.context() as patched:
        patched.setattr(os.path, "relpath", on_windows)
        init(tmp_path, rows)
    assert rows.as_posix() in (tmp_path / "job.yaml").read_text()
