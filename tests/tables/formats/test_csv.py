import csv
import gzip
import io
import json

import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.errors import JobError
from pipeline.tables.formats.text import BLOCK_CHARS, MAX_ROW_CHARS
from pipeline.tables.sources import open_source
from tests.tables.support import FORMATS, job_for, label, needs_shared, read, run, table_of, write

CLEAN = 'id,text,note\n001,"Hello, you",a\n002,5" nail,\n003,"two\nlines",c\n'
ROWS = [("001", "Hello, you", "a"), ("002", '5" nail', ""), ("003", "two\nlines", "c")]


def cells(table):
    return [tuple(row.values()) for row in table.to_pylist()]


def separated_by(delimiter):
    return CLEAN.replace(",", delimiter).replace(f"Hello{delimiter}", "Hello,")


def ended_by(end):
    return CLEAN.replace("\n", end).replace(f"two{end}", "two\n")


SAVED = {
    "clean": (CLEAN, 0),
    "semicolons": (separated_by(";"), 0),
    "tabs": (separated_by("\t"), 0),
    "pipes": (separated_by("|"), 0),
    "bom": ("\ufeff" + CLEAN, 0),
    "crlf": (ended_by("\r\n"), 0),
    "cr": (ended_by("\r"), 0),
    "no final line end": (CLEAN[:-1], 0),
    "spaces after separators": (separated_by(", "), 0),
    "spaces around separators": (separated_by(" | "), 0),
    "blank rows": (CLEAN.replace("002", "\n   \n,,\n , ,\n002") + "\n", 5),
    "blank rows above": ("\n\n\n" + CLEAN, 3),
    "trailing separators": (ended_by(",\n"), 0),
    "trailing separators below the header": (ended_by(",\n").replace("note,", "note"), 0),
    "trailing separator in the header": (CLEAN.replace("note", "note,"), 0),
    "short row": (CLEAN.replace("nail,", "nail"), 0),
    "title": ("Tickets\n" + CLEAN, 1),
    "title that names a column": ("Text\n" + CLEAN, 1),
    "spreadsheet title": ("Tickets,,\n,,\n" + CLEAN, 2),
    "title with a comma": ("Tickets, May\n\n" + separated_by(";"), 2),
    "export details": ("Exported,2024-05-01\nBy,Kim\n\n" + CLEAN, 3),
    "sep line": ("sep=:\r\n" + separated_by(":"), 1),
    "padded names": (CLEAN.replace("id,text,note", "ID ,Text ,Note "), 0),
}


@pytest.mark.parametrize(("content", "skipped"), SAVED.values(), ids=SAVED)
def test_a_file_as_people_save_it_gives_the_clean_rows(tmp_path, content, skipped):
    path = write(tmp_path / "in.csv", content)
    source = open_source(job_for(path))
    assert [name.lower() for name in source.schema.names] == ["id", "text", "note"]
    assert cells(table_of(source)) == cells(table_of(source)) == ROWS
    assert source.skipped_lines == skipped
    assert cells(read(path)) == ROWS, "without a job to name a column"


@pytest.mark.parametrize("name", ["IN.CSV", "in.csv.gz", "in.TSV.GZ"])
def test_endings_in_any_case_and_compressed(tmp_path, name):
    content = gzip.compress(CLEAN.encode(), mtime=0) if name.lower().endswith("gz") else CLEAN
    assert cells(read(write(tmp_path / name, content))) == ROWS


@pytest.mark.parametrize(
    "lines",
    [
        ["Hello, you", "Hi, there", "Yes, sure"],
        ["plain", "one, two, three", "a;b|c\td", ",,,"],
        ["1,000 dollars", "nothing", "else"],
        ["only, row"],
        ["plain", "", "after, a blank", "more"],
        ["some,text", "else"],
    ],
)
def test_a_one_column_file_keeps_its_commas(tmp_path, lines):
    path = write(tmp_path / "in.csv", "\n".join(["text", *lines]))
    expected = {"text": list(filter(None, lines))}
    assert table_of(open_source(job_for(path))).to_pydict() == read(path).to_pydict() == expected


def test_only_unquoted_cells_of_a_padded_file_are_tidied(tmp_path):
    assert cells(read(write(tmp_path / "a.csv", 'id,text\n 1, a \n"",""\n'))) == [(" 1", " a "), ("", "")]
    assert cells(read(write(tmp_path / "b.csv", 'id, text\n1, " a "\n2, b \n'))) == [("1", " a "), ("2", "b ")]


def test_text_that_starts_with_a_quotation_is_kept(tmp_path):
    assert cells(read(write(tmp_path / "in.tsv", 'id\ttext\n1\t"Late" again\n'))) == [("1", '"Late" again')]


def test_unnamed_columns_with_values_are_kept(tmp_path):
    assert read(write(tmp_path / "a.csv", ",text\n0,a\n")).to_pylist() == [{"": "0", "text": "a"}]
    assert read(write(tmp_path / "b.csv", ",text,\n0,a,b\n")).column_names == ["column_1", "text", "column_3"]


def test_a_data_row_is_not_taken_for_a_missing_header(tmp_path):
    with pytest.raises(JobError, match=r"`state`.*no column 'text'.*'txt'.*input.skip_rows"):
        open_source(job_for(write(tmp_path / "in.csv", "kind,txt\nimage,a\ntext,b\n")))


def test_settings_override_what_is_found(tmp_path):
    path = write(tmp_path / "in.txt", '"open title\nx:y\nid:text\n1:é,b\n'.encode("cp1252"))
    table = read(path, format="csv", delimiter=":", skip_rows=2, encoding="cp1252")
    assert table.to_pylist() == [{"id": "1", "text": "é,b"}]


def test_cells_are_text(tmp_path):
    label(write(tmp_path / "in.csv", "id,text\n00123,NA\n1e3,None\n1.10,null\n"), tmp_path / "out.parquet")
    expected = [("00123", "NA", '"NA"'), ("1e3", "None", '"None"'), ("1.10", "null", '"null"')]
    assert cells(pq.read_table(tmp_path / "out.parquet")) == expected


def test_a_late_text_id_and_a_column_that_fills_late(tmp_path):
    content = "id,text,late\n" + "".join(f"{n},t,\n" for n in range(300_000)) + "A-17,t,here\n"
    table = read(write(tmp_path / "in.csv", content))
    assert table.num_rows == 300_001
    assert cells(table.slice(299_999)) == [("299999", "t", ""), ("A-17", "t", "here")]


@pytest.mark.parametrize("cell", ["x" * 3_000_000, 'a "line"\r\n' * 300_000], ids=["one line", "many lines"])
def test_a_3_mb_cell(tmp_path, cell):
    quoted = cell.replace('"', '""')
    assert cells(read(write(tmp_path / "in.csv", f'id,text\n1,"{quoted}"\n2,b\n'))) == [("1", cell), ("2", "b")]


@pytest.mark.parametrize("shift", range(-2, 3))
def test_a_quoted_crlf_across_a_block_boundary(tmp_path, shift):
    start = 'id,text\r\n1,"'
    cell = "x" * (1_048_576 - len(start) - 1 + shift) + "\r\nrest"
    assert cells(read(write(tmp_path / "in.csv", f'{start}{cell}"\r\n2,b\r\n'))) == [("1", cell), ("2", "b")]


def test_unicode_line_breaks_are_text(tmp_path):
    text = "a\x85b\u2028c\x0bd\x0ce\x1cf"
    assert cells(read(write(tmp_path / "in.csv", f"id,text\n1,{text}\n"))) == [("1", text)]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("rows_before", [1, BLOCK_CHARS // 40])
@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ('2,"open\n3,b\n', "a quote opens"),
        ('2,"open\n3,"b"\n', "a quote opens"),
        ("2,a,b\n", "this row has 3 cells, but the header has 2"),
        ("2,a,\n", "this row has 3 cells"),
    ],
)
def test_a_broken_row_is_an_error_with_its_line(tmp_path, bad, message, rows_before, end):
    content = "id,text\n" + f'1,"{"x" * 40}\ny"\n' * rows_before + bad
    with pytest.raises(JobError, match=rf"in\.csv, line {2 * rows_before + 2}: {message}"):
        read(write(tmp_path / "in.csv", content.replace("\n", end)))


def test_too_many_cells_in_the_first_row_do_not_make_the_header_a_title(tmp_path):
    with pytest.raises(JobError, match="line 2: this row has 3 cells"):
        read(write(tmp_path / "in.csv", "id,text\n1,a,b\n2,c,d\n"))


@pytest.mark.parametrize("piece", ["x" * 1024, "x" * 1023 + "\n"], ids=["one line", "many lines"])
def test_a_row_past_the_limit_is_refused(tmp_path, piece):
    path = write(tmp_path / "in.csv", 'id,text\n1,"' + piece * (MAX_ROW_CHARS // 1024 + 2048) + '"\n')
    with pytest.raises(JobError, match="over 33,554,432 characters"):
        read(path)


@pytest.mark.parametrize(
    ("name", "content", "keys", "message"),
    [
        ("in.csv", "", {}, "is empty"),
        ("in.csv", "\ufeff\n \n", {}, "is empty"),
        ("in.csv", CLEAN, {"skip_rows": 9}, "input.skip_rows"),
        ("in.csv", '"id,text\n1,a\n', {}, "line 1: a quote opens"),
        ("in.csv", CLEAN, {"quote": "double"}, "input.quote"),
        ("in.csv", CLEAN, {"escape": "backslash"}, "input.escape"),
        ("in.csv", "text\ncafé\n".encode("cp1252"), {}, r"in\.csv is not valid UTF-8.*input\.encoding"),
        ("in.csv", CLEAN.encode("utf-16"), {}, "input.encoding"),
        ("in.csv", CLEAN.encode("utf-16-le"), {}, "input.encoding"),
        ("in.csv", CLEAN, {"encoding": "klingon"}, "input.encoding"),
        ("in.csv", CLEAN, {"delimiter": "::"}, "input.delimiter"),
        ("in.csv", CLEAN, {"format": "cvs"}, "input.format.*'csv'"),
        ("in.xlsx", CLEAN, {}, "input.format"),
        ("in.csv.gz", gzip.compress(CLEAN.encode(), mtime=0)[:-12], {}, r"Cannot read .*in\.csv\.gz"),
        ("in.parquet", CLEAN, {}, r"Cannot read .*in\.parquet"),
    ],
)
def test_an_unreadable_file_names_the_cause(tmp_path, name, content, keys, message):
    with pytest.raises(JobError, match=message):
        read(write(tmp_path / name, content), **keys)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.tuples(*[st.text('ab ,;|\t"\r\n\ufeffé', max_size=6)] * 2), max_size=5),
    st.sampled_from(",;\t|"),
)
def test_what_pythons_writer_writes_reads_back(tmp_path_factory, pairs, delimiter):
    rows, content = [(first, str(n), last) for n, (first, last) in enumerate(pairs)], io.StringIO()
    csv.writer(content, delimiter=delimiter).writerows([("a", "b", "c"), *rows])
    assert cells(read(write(tmp_path_factory.getbasetemp() / "written.csv", content.getvalue()))) == rows


@needs_shared
def test_csv_spectrum():
    paths = sorted((FORMATS / "csv-spectrum" / "csvs").glob("*.csv"))
    assert len(paths) == 11
    for path in paths:
        expected = json.loads((FORMATS / "csv-spectrum" / "json" / f"{path.stem}.json").read_bytes())
        assert read(path).to_pylist() == expected, path.name


@needs_shared
def test_messy_exports():
    assert read(FORMATS / "messy" / "bsdd_units_utf16.csv", encoding="utf-16").num_rows == 607
    for name in ["bsdd_units_utf16.csv", "ahca_polls_broken_encoding.csv"]:
        with pytest.raises(JobError, match=rf"{name} is not valid UTF-8.*input\.encoding"):
            read(FORMATS / "messy" / name)


@pytest.mark.parametrize(
    ("content", "keys", "rows"),
    [
        ('id,text\n1,"a"\n', {"quote": "none"}, [("1", '"a"')]),
        ("id,text\n1,'a, ''b'' \"c'\n", {"quote": "'"}, [("1", "a, 'b' \"c")]),
        ('id,text\n1,"a\\\\b"\n', {"escape": "\\"}, [("1", "a\\b")]),
        ('id,text\n1,"a\\\\b"\n', {}, [("1", "a\\\\b")]),
        ('id\ttext\n1\t"a\n2\tb"\n', {"quote": '"'}, [("1", "a\n2\tb")]),
        ('id,text\n1,"a\n2,b"\n', {}, [("1", "a\n2,b")]),
        ("id,text\nNumber,Words\n,\n1,a\n", {"header_rows": 3}, [("1", "a")]),
        ("x,y\n1,a\n", {"columns": ["id", "text"], "header_rows": 1}, [("1", "a")]),
        ("Title\n1; a,b,c\n", {"columns": ["id", "text"], "skip_rows": 1}, [("1", " a,b,c")]),
        ('1\t"a\n2\tb\n', {"columns": ["id", "text"]}, [("1", '"a'), ("2", "b")]),
        ("a, b\nc\n", {"columns": ["text"]}, [("a, b",), ("c",)]),
        ("1,a\n2,b\n", {"header_rows": 0}, [("1", "a"), ("2", "b")]),
    ],
)
def test_quotes_and_headers_can_be_set(tmp_path, content, keys, rows):
    assert cells(read(write(tmp_path / "in.csv", content), **keys)) == rows


@pytest.mark.parametrize(
    ("delimiter", "early", "late", "texts"),
    [("\t", '"Fine"', '"Never again', ['"Fine"', '"Never again']), (",", '"a\\\\b"', '"9\\""', ["a\\b", '9"'])],
)
def test_a_sign_of_the_quoting_at_the_end_holds_for_the_whole_file(tmp_path, delimiter, early, late, texts):
    rows = ["text", "plain", early, *["x" * 1000] * 1500, late]
    table = read(write(tmp_path / "in.csv", "".join(f"id{delimiter}{row}\n" for row in rows)))
    assert [table["text"][row].as_py() for row in (1, -1)] == texts


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.lists(st.text('ab ,"\\', min_size=1, max_size=6), max_size=5))
def test_what_spark_and_a_tsv_without_quoting_hold_reads_back(tmp_path_factory, texts):
    texts = [*texts, '"say "hi']
    escaped = ['"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"' for text in texts]
    for delimiter, written in [(",", escaped), ("\t", texts)]:
        content = "".join(f"id{delimiter}{cell}\n" for cell in ["text", *written])
        assert read(write(tmp_path_factory.getbasetemp() / "odd.csv", content))["text"].to_pylist() == texts


def test_short_rows_are_counted_in_the_summary(project):
    write(project.folder / "in.csv", "id,text,shop\n1,Late\n2,Lost,a\n3,Broken\n")
    assert run(project, "in.csv")[0].short_rows == 2
