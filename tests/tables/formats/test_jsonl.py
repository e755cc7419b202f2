import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pipeline.errors import JobError
from pipeline.tables.formats import json_rows
from pipeline.tables.sources import open_source
from pipeline.tables.values import plain
from tests.tables.support import job_for, label, read, table_of, write


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (["2024-01-02", "00123"], pa.string()),
        ([2**62, None], pa.int64()),
        ([0.5, 2.5], pa.float64()),
        ([True, None], pa.bool_()),
        ([None, None], pa.null()),
        ([[], ["a"]], pa.list_(pa.string())),
        ([{"a": 1}, {"a": None}], pa.struct({"a": pa.int64()})),
        ([1, "A-17"], pa.json_()),
        ([True, 1], pa.json_()),
        ([[1.5, True], None], pa.json_()),
        ([2**70, 1], pa.json_()),
        ([2**60 + 1, 0.5], pa.json_()),
        ([{"a": 1}, {"b": 2}], pa.json_()),
        ([{}, {}], pa.json_()),
        ([["a"], "a"], pa.json_()),
    ],
)
@pytest.mark.parametrize("filler", ["t", "t" * 1_100_000], ids=["one block", "two blocks"])
def test_values_come_out_as_they_went_in(tmp_path, values, kind, filler):
    path = write(tmp_path / "in.jsonl", lines({"text": filler, "value": value} for value in values))
    label(path, tmp_path / "out.jsonl")
    written = [json.loads(line)["value"] for line in (tmp_path / "out.jsonl").read_bytes().splitlines()]
    assert json.dumps(written) == json.dumps(values)
    assert pq.read_schema(label(path, tmp_path / "out.parquet")).field("value").type == kind


def test_keys_may_come_late_and_differ_between_files(tmp_path):
    write(tmp_path / "in" / "a.jsonl", lines([{"text": "a", "n": 1}, {"late": True, "text": "b"}]))
    write(tmp_path / "in" / "b.ndjson", lines([{"text": "c", "n": 0.5, "other": "x"}]))
    assert read(tmp_path / "in").to_pydict() == {
        "text": ["a", "b", "c"],
        "n": [1, None, 0.5],
        "late": [None, True, None],
        "other": [None, None, "x"],
    }


def test_blank_lines_any_line_end_and_what_python_writes(tmp_path):
    content = '\ufeff{"text":"a\u2028b"}\r\n\n  \n{"text":"half \\ud83d"}\r{"text":"c","n":NaN}'
    source = open_source(job_for(write(tmp_path / "in.jsonl", content)))
    assert table_of(source)["text"].to_pylist() == ["a\u2028b", "half \ufffd", "c"]
    assert source.skipped_lines == 2


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ('{"text": "b",}', "line 2: not valid JSON"),
        ('{"text": "b"} {"text": "c"}', "line 2: not valid JSON"),
        ('["b"]', "line 2: not a JSON object"),
        ('{"text":' + "[" * 101 + "]" * 101 + "}", "nested over 100 levels"),
        ('{"text":' + "[" * 100_000, "line 2: it is nested over 100 levels"),
        (json.dumps(dict.fromkeys(range(10_001))), "over 10,000 different keys"),
    ],
    ids=range(6),
)
def test_a_bad_line_is_found_on_opening(tmp_path, bad, message):
    with pytest.raises(JobError, match=message):
        open_source(job_for(write(tmp_path / "in.jsonl", '{"text": "a"}\n' + bad)))


def test_the_deepest_nesting_passes(tmp_path):
    nested = "[" * 100 + '"a"' + "]" * 100
    label(write(tmp_path / "in.jsonl", f'{{"text":{nested}}}'), tmp_path / "out.parquet", max_state_chars=1000)
    assert read(tmp_path / "out.parquet")["label"].to_pylist() == [nested]


@pytest.mark.parametrize("late", [0.5, 2**60, "text", True, None, [1]])
def test_a_late_line_may_change_a_type_or_add_a_key(tmp_path, late):
    rows = [{"text": "t" * 1000, "n": 1}] * 2200 + [{"text": "b", "n": late}, {"text": "c", "n": 2, "new": 1}]
    table = read(write(tmp_path / "in.jsonl", lines(rows)))
    assert (plain(table["n"].combine_chunks())[-3:], table["new"][-1].as_py()) == ([1, late, 2], 1)


def test_a_repeated_key_and_odd_names(tmp_path):
    path = write(tmp_path / "in.jsonl", '{"text": "a", "text": "b", "q\\"\\\\": 1, "": 2}')
    assert read(label(path, tmp_path / "out.jsonl")).to_pylist() == [{"text": "b", 'q"\\': 1, "": 2, "label": '"b"'}]


@pytest.mark.parametrize("dump", [json.dumps, lambda rows: json.dumps(rows, indent=2), lines])
def test_a_json_file_holds_an_array_or_lines(tmp_path, dump):
    rows = [{"text": f'{n} "}},{{" ' + "é" * 1000, "tags": [{"n": n}]} for n in range(300)]
    path = write(tmp_path / "in.json", "\ufeff\n" + dump(rows))
    assert read(path).to_pylist() == rows
    label(path, tmp_path / "out.json")
    assert [row["tags"] for row in json.loads((tmp_path / "out.json").read_bytes())] == [row["tags"] for row in rows]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[{"text": "a"},\n{"text": "b"}', "line 2: not valid JSON"),
        ('[{"text": "a"},\n', "the array has no end"),
        ('[{"text": "a"},\n"b"]', "line 2: not a JSON object"),
        ('[{"text": "a"}]\n[{"text": "b"}]', "line 2: .*more after the array"),
        ("[ ]", "is empty"),
    ],
)
def test_a_broken_array_is_an_error_with_its_line(tmp_path, content, message):
    with pytest.raises(JobError, match=message):
        read(write(tmp_path / "in.json", content))


def test_infinity_is_not_lost(tmp_path):
    path = write(tmp_path / "in.jsonl", '{"text":"a","n":Infinity,"list":[-Infinity,NaN],"mixed":["x",Infinity]}')
    row = json.loads(Path(label(path, tmp_path / "out.jsonl")).read_bytes())
    assert (row["n"], row["list"], row["mixed"]) == ("Infinity", ["-Infinity", None], ["x", "Infinity"])


def test_an_array_may_be_cut_into_blocks_anywhere(tmp_path, monkeypatch):
    rows = [{"text": "a🙂\\", "n": -1.5e-7, "yes": False, "none": None}] * 3
    path = write(tmp_path / "in.json", json.dumps(rows, indent=1))
    for size in range(2, 60, 2):
        monkeypatch.setattr(json_rows, "BLOCK_CHARS", size)
        assert read(path).to_pylist() == rows
