import os
import shutil
import subprocess
import zipfile
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl import Workbook, load_workbook
from openpyxl.utils.datetime import CALENDAR_MAC_1904

from pipeline.errors import JobError
from pipeline.tables.formats.xlsx_writer import WorkbookWriter
from tests.tables.support import invoke, parquet, read, run, write

HEADER = ("id", "text", "price", "paid", "day", "at", "clock", "took", "mixed")
ROWS = [
    ("007", "Late & <lost>\n again ", 19.99, True, date(2026, 3, 1), datetime(2026, 3, 1, 9, 30, 5),
     time(9, 30), timedelta(hours=30), 5),
    ("1e3", "=1+1", 20, False, date(1999, 12, 31), datetime(2026, 3, 2), time(0, 0, 1), timedelta(minutes=5), "n/a"),
    ("#N/A", "Grüße 🙂", None, None, None, None, None, None, date(2026, 3, 1)),
]  # fmt: skip


def workbook(path, *rows, epoch=None, **other_sheets):
    book = Workbook()
    book.epoch = epoch or book.epoch
    for sheet, content in [
        (book.active, rows),
        *((book.create_sheet(name), each) for name, each in other_sheets.items()),
    ]:
        for row in content:
            sheet.append(row)
        for cell in (cell for row in sheet.rows for cell in row if isinstance(cell.value, str)):
            cell.data_type = "s"
    book.save(write(path, ""))
    return path


def values_in(path, width):
    return [row[:width] for row in load_workbook(path, data_only=True).active.values]


def test_cells_keep_their_types(tmp_path):
    for epoch in [None, CALENDAR_MAC_1904]:
        table = read(workbook(tmp_path / "in.xlsx", HEADER, *ROWS, epoch=epoch))
        assert [tuple(row.values())[:-1] for row in table.to_pylist()] == [row[:-1] for row in ROWS]
        assert table["mixed"].to_pylist() == ["5", "n/a", "2026-03-01"]


def test_a_workbook_comes_out_as_it_went_in(project):
    given = workbook(project.folder / "in.xlsx", ["Orders, March"], [], HEADER, *ROWS)
    assert project.assert_right(run(project, "in.xlsx", "out.xlsx")[1].to_pylist()) == 3
    assert values_in(project.folder / "out.xlsx", len(HEADER)) == values_in(given, len(HEADER))[2:]


def test_a_workbook_saved_by_libreoffice_goes_in_and_comes_out(project):
    if not shutil.which("soffice") and os.environ.get("CI") != "true":
        pytest.skip("LibreOffice's soffice is not on PATH")

    def saved(name):
        profile = f"-env:UserInstallation={(project.folder / 'profile').as_uri()}"
        convert = ["soffice", profile, "--headless", "--convert-to", "xlsx", "--outdir", "saved", name]
        subprocess.run(convert, cwd=project.folder, check=True, capture_output=True, timeout=180)
        return values_in(project.folder / "saved" / name, len(HEADER))

    book = load_workbook(workbook(project.folder / "in.xlsx", ["Orders, March"], [], HEADER, *ROWS))
    book.active["C6"] = "=C5*2"
    book.save(project.folder / "in.xlsx")
    given = saved("in.xlsx")[2:]
    run(project, "saved/in.xlsx", "out.xlsx")
    assert given[3][:3] == ("#N/A", "Grüße 🙂", 40)
    assert values_in(project.folder / "out.xlsx", len(HEADER)) == saved("out.xlsx") == given


def test_what_excel_would_change_is_written_as_text(project):
    columns = {
        "text": ["a"],
        "id": [1234567890123456789],
        "price": [Decimal("1.10")],
        "zoned": [datetime(2026, 1, 1, tzinfo=UTC)],
        "fine": [datetime(2026, 1, 1, 0, 0, 0, 123456)],
        "old": [date(1850, 1, 1)],
        "tags": [["a", "b"]],
        "nan": [float("nan")],
    }
    parquet(project.folder / "in.parquet", columns)
    run(project, "in.parquet", "out.xlsx")
    expected = ("a", "1234567890123456789", 1.1, "2026-01-01T00:00:00Z", "2026-01-01T00:00:00.123456", "1850-01-01")
    assert values_in(project.folder / "out.xlsx", len(columns))[1] == (*expected, '["a","b"]', None)


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.lists(st.sampled_from(["_x000D_", "_x0041", "_", *"\0\r\n\t &<'\"=é🙂\uffff"]), min_size=1), min_size=1)
)
def test_any_text_reads_back(tmp_path_factory, pieces):
    rows, path = pa.record_batch({"text": list(map("".join, pieces))}), tmp_path_factory.getbasetemp() / "any.xlsx"
    with pa.OSFile(str(path), "wb") as stream:
        writer = WorkbookWriter(stream, rows.schema)
        writer.write(rows)
        writer.close()
    assert read(path).to_pydict() == rows.to_pydict()


def test_sheets_headers_and_unnamed_columns(tmp_path):
    survey = [("id", "text"), ("Respondent", "What went wrong?"), (1, "Late"), (), (2, "Lost", None, "ring them")]
    path = workbook(tmp_path / "in.xlsx", (None, 1, "a"), (None, 2, "b"), Survey=survey)
    assert read(path, columns=["id", "text"]).to_pydict() == {"id": [1, 2], "text": ["a", "b"]}
    expected = {"id": [1, 2], "text": ["Late", "Lost"], "column_4": [None, "ring them"]}
    assert read(path, sheet="survey", header_rows=2).to_pydict() == expected
    assert read(path, sheet="Survey", skip_rows=1).column_names[0] == "Respondent"
    with pytest.raises(JobError, match=r"`input\.sheet`.*Did you mean 'Survey'"):
        read(path, sheet="Surveys")


def test_a_formula_with_no_saved_result_is_named(project):
    book = load_workbook(path := workbook(project.folder / "in.xlsx", ("text", "total"), ("Late", 1)))
    book.active["B2"] = "=1+1"
    book.save(path)
    assert "'total' has formulas with no saved result" in " ".join(run(project, "in.xlsx")[0].notes)


@pytest.mark.parametrize(
    ("columns", "limit"),
    [
        (lambda: {"text": pa.repeat("a", 1_048_576)}, "1,048,576 rows"),
        (lambda: {"text": ["a", "🙂" * 16_384]}, "row 2 of 'text'.*32,767"),
        (lambda: {"text": ["a"], **{str(number): pa.nulls(1) for number in range(16_380)}}, "16,384"),
    ],
)
def test_excels_limits_are_refused_before_any_call(project, columns, limit):
    parquet(project.folder / "in.parquet", columns())
    with pytest.raises(JobError, match=limit):
        run(project, "in.parquet", "out.xlsx")
    assert project.sim.calls == 0


@pytest.mark.parametrize("input", ["in/*.xlsx", {"path": "in", "format": "xlsx"}])
def test_a_folder_gives_workbooks_when_asked_but_no_review_sheet_or_lock(project, input):
    workbook(project.folder / "in" / "a.xlsx", ["text"], ["Late"])
    write(project.folder / "in" / "~$a.xlsx", "Locked")
    write(project.folder / "in" / "b.csv", "text\nLost\n")
    assert run(project, "in")[1]["text"].to_pylist() == ["Lost"]
    invoke("review", project.job, "--output", project.folder / "in" / "check.xlsx")
    assert (project.folder / "in" / "check.xlsx").exists()
    assert run(project, input, "out/")[1]["text"].to_pylist() == ["Late"]


@pytest.mark.parametrize(
    ("part", "content", "message"),
    [
        ("xl/worksheets/sheet1.xml", "<worksheet><sheetData><row>", "Cannot read"),
        ("xl/worksheets/sheet1.xml", '<!DOCTYPE a [<!ENTITY b "c">]><a/>', "DOCTYPE"),
        ("xl/worksheets/sheet1.xml", '<a><row><c t="s"><v>99</v></c></row></a>', "Cannot read"),
        ("xl/styles.xml", " " * (33 << 20), "expands over 200 times"),
        ("_rels/.rels", "<Relationships/>", "Cannot read"),
    ],
    ids=range(5),
)
def test_a_damaged_or_swollen_workbook_is_refused(tmp_path, part, content, message):
    whole = workbook(tmp_path / "whole.xlsx", ["text"], ["Late"])
    with zipfile.ZipFile(whole) as old, zipfile.ZipFile(tmp_path / "in.xlsx", "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, content if name == part else old.read(name))
    with pytest.raises(JobError, match=message):
        read(tmp_path / "in.xlsx")


@pytest.mark.parametrize("ending", ["xlsx", "json"])
def test_the_output_evaluates_as_parquet_does(project, ending):
    rows = [(f"Order {number} is late", number % 3 == 0) for number in range(12)]
    workbook(project.folder / "in.xlsx", ("text", "truth"), *rows)
    said = []
    for output in ["out.parquet", f"out.{ending}"]:
        run(project, "in.xlsx", output, gold={"urgent": "truth"})
        said.append(invoke("evaluate", project.job).stdout.replace(output, ""))
    assert said[0] == said[1]
    assert "urgent" in said[0]
