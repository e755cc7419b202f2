"""Inputs shaped like real exports that once went wrong, through a whole run."""

import shutil

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from ruamel.yaml import YAML

from pipeline.errors import JobError
from tests.harness import shared
from tests.tables.support import invoke, parquet, read, run, write

EXPORTS = {
    "tsv whose quotes pair up across rows": (
        "in.tsv",
        'id\ttext\n1\t"Too small\n2\tGood\n3\tIt measures 9"\n4\t"Fine"\n',
        {"text": ['"Too small', "Good", 'It measures 9"', '"Fine"']},
    ),
    "tsv with an open quote": (
        "in.tsv",
        'id\ttext\n1\t"Too small\n2\tA "new" lamp\n',
        {"text": ['"Too small', 'A "new" lamp']},
    ),
    "spark's escapes": (
        "in.csv",
        'id,text\n1,"C:\\\\new, old"\n2,"Marked \\"new\\" twice"\n3,"Well, 9\\""\n4,a\\b\n',
        {"text": ["C:\\new, old", 'Marked "new" twice', 'Well, 9"', "a\\b"]},
    ),
    "a backslash that escapes nothing": (
        "in.csv",
        'id,text\n1,"In C:\\"\n2,"Say \\""hi\\"""\n',
        {"text": ["In C:\\", 'Say \\"hi\\"']},
    ),
    "repeated names": (
        "in.csv",
        "Tag,Tag,Tag_2,Tag,text\na,b,c,d,Locked out\n",
        {"Tag": ["a"], "Tag_3": ["b"], "Tag_2": ["c"], "Tag_4": ["d"], "text": ["Locked out"]},
    ),
    "a late note in an unnamed column": (
        "in.csv",
        "id,text,,\n" + "1,Late,,\n" * 40 + "2,Late,,ring them\n",
        {"column_4": [""] * 40 + ["ring them"]},
    ),
    "a title as wide as the header": ("in.csv", "Weekly export,by Ops\nid,text\n7,Late\n", {"id": ["7"]}),
    "a survey's three header rows": (
        "in.csv",
        'id,text\nRespondent,"What went\nwrong?"\n"{""ImportId"":""a""}","{""ImportId"":""b""}"\nR1,Late\n',
        {"id": ["R1"]},
    ),
}


@pytest.mark.parametrize(("name", "content", "columns"), EXPORTS.values(), ids=EXPORTS)
def test_a_text_export_reads_with_no_setting(project, name, content, columns):
    write(project.folder / name, content)
    _, table = run(project, name)
    assert table.select(list(columns)).to_pydict() == columns
    assert project.assert_right(table.to_pylist()) == table.num_rows


def test_a_file_without_a_header_names_the_key_that_reads_it(project):
    write(project.folder / "in.csv", "1,Late\n2,Broken\n")
    with pytest.raises(JobError, match=r"input\.columns"):
        run(project, "in.csv")
    assert run(project, {"path": "in.csv", "columns": ["id", "text"]})[1]["text"].to_pylist() == ["Late", "Broken"]


@pytest.mark.parametrize("middle", ["", "\n", "and more\n"])
def test_a_row_split_by_a_line_break_is_an_error_with_its_line(project, middle):
    write(project.folder / "in.csv", f"id,text,shop\n1,Late,a\n2,It broke\n{middle}at once,b\n")
    with pytest.raises(JobError, match=r"line 3: .*add up to one row"):
        run(project, "in.csv")
    assert project.sim.calls == 0


def test_hives_files_and_an_empty_part_are_accounted_for(project):
    for name in ["dt=1/000001_0", "dt=2/a.parquet"]:
        parquet(project.folder / "in" / name, {"text": [name]})
    for name, content in {"dt=2/b.parquet": "", "LICENSE": "Free", "notes.md": "Hi", "_SUCCESS": ""}.items():
        write(project.folder / "in" / name, content)
    summary, table = run(project, "in", "out/")
    assert (table["text"].to_pylist(), summary.files_ignored) == (["dt=1/000001_0", "dt=2/a.parquet"], 3)
    assert pq.read_metadata(project.folder / "out" / "dt=1" / "000001_0").num_rows == 1


def test_a_folder_whose_schema_moved_is_joined_by_name(project):
    parquet(project.folder / "in" / "a.parquet", {"text": ["a"], "stars": [4]})
    parquet(project.folder / "in" / "b.parquet", {"lang": ["de"], "stars": [4.5], "Text": ["b"]})
    table = run(project, "in")[1].select([0, 1, 2])
    assert table.to_pydict() == {"text": ["a", "b"], "stars": [4, 4.5], "lang": [None, "de"]}


def frame_of(ids):
    return pd.DataFrame({"text": [f"Order {number} is late" for number in ids]}, index=ids)


def test_consecutive_ids_reach_csv_outputs_and_samples(project):
    frame_of(pd.RangeIndex(500, 540, name="order")).to_parquet(project.folder / "in.parquet")
    whole = run(project, "in.parquet", "out.csv")[1]
    project.run(sample=5)
    for table, count in [(whole, 40), (read(project.folder / "out.sample.csv"), 5)]:
        assert [row["text"] == f"Order {row['order']} is late" for row in table.to_pylist()] == [True] * count


@pytest.mark.parametrize("name", ["order", None])
def test_each_mirrored_file_keeps_its_own_index(project, name):
    (project.folder / "in").mkdir()
    indexes = [pd.RangeIndex(2, name=name), pd.RangeIndex(2, 4, name=name), pd.Index([9, 4, 6], name=name)]
    for number, ids in enumerate(indexes):
        frame_of(ids).to_parquet(project.folder / "in" / f"{number}.parquet")
    run(project, "in", "out/")
    for number, ids in enumerate(indexes):
        index = pd.read_parquet(project.folder / "out" / f"{number}.parquet").index
        assert (list(index), index.name) == (list(ids), name)


def test_mere_row_numbers_do_not_become_a_column(project):
    frame_of(pd.RangeIndex(2)).to_parquet(project.folder / "in.parquet")
    assert run(project, "in.parquet")[1].column_names[:2] == ["text", "urgent"]
    assert list(pd.read_parquet(project.folder / "out.parquet").index) == [0, 1]


def test_sparks_timestamps_do_not_become_nanoseconds(project):
    rows = {"text": ["a", "b"], "at": pa.array([1_700_000_000_123_456, None], pa.timestamp("us"))}
    parquet(project.folder / "in.parquet", rows, use_deprecated_int96_timestamps=True, store_schema=False)
    assert run(project, "in.parquet")[1]["at"].combine_chunks() == rows["at"]


@pytest.mark.parametrize(("value", "kind"), [("INTERVAL 3 DAY", "INTERVAL"), ("{'a': 1}::VARIANT", "VARIANT")])
def test_the_summary_names_a_column_whose_type_is_not_kept(project, value, kind):
    import duckdb

    duckdb.sql(f"COPY (SELECT 'Late' AS text, {value} AS odd) TO '{project.folder / 'in.parquet'}'")
    project.set(input="in.parquet")
    assert f"'odd' has Parquet's {kind} type" in invoke("run", project.job).output


def shared_case(project, name, **input):
    shutil.copytree(shared(f"cases/{name}"), project.folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
    project.folder.chmod(0o700)
    job = YAML(typ="safe").load(project.job)
    project.set(questions=job["questions"])
    return run(project, {"path": job["input"], **input} if input else job["input"], job["output"], state=job["state"])


@pytest.mark.parametrize(
    ("name", "rows", "column", "first"),
    [
        ("tsv-quote-merges-rows", 4, "text", '"Never again, said my aunt ROW1'),
        ("tsv-quote-refused", 3, "text", '"Never again, said my aunt ROW1'),
        ("backslash-quotes", 2, "text", 'ROW1 The lid says "fragile" but it broke'),
        ("backslash-quotes-refused", 2, "text", 'ROW1 Well, the lid says "fragile" on it'),
        ("survey-header-rows", 2, "ResponseId", "R_1"),
        ("repeated-column", 2, "Key", "P-1"),
        ("late-note-cell", 31, "id", "1"),
        ("title-with-separator", 2, "id", "1"),
        ("init-numbering-row", 2, "area", "North"),
        ("folder-drops-files", 3, "dt", "1"),
        ("empty-part-file", 1, "jev_status", "ok"),
        ("added-column", 2, "jev_status", "ok"),
        ("int-then-float", 3, "stars", 1.0),
        ("filtered-frame", 7, "text", "ROW0 Late"),
        ("index-lost", 4, "ticket", "100"),
    ],
)
def test_shared_cases_give_their_rows(project, name, rows, column, first):
    table = shared_case(project, name)[1]
    assert (table.num_rows, repr(table[column][0].as_py())) == (rows, repr(first))


def test_shared_cases_with_a_setting(project):
    assert shared_case(project, "no-header", columns=["id", "text"])[1].num_rows == 3
    assert shared_case(project, "survey-header-rows", header_rows=3)[1].num_rows == 2
    with pytest.raises(JobError, match="line 2"):
        shared_case(project, "split-row")


def test_shared_cases_with_foreign_types(project):
    assert shared_case(project, "spark-timestamp")[1]["created"].type == pa.timestamp("us")
    assert "'v'" in " ".join(shared_case(project, "spark-variant")[0].notes)
    assert "'wait'" in " ".join(shared_case(project, "duckdb-interval")[0].notes)


def test_pandas_reads_a_column_that_was_widened(project):
    (project.folder / "in").mkdir()
    pd.DataFrame({"text": ["a"], "stars": pd.array([4], "Int64")}).to_parquet(project.folder / "in" / "1.parquet")
    pd.DataFrame({"text": ["b"], "stars": [4.5]}).to_parquet(project.folder / "in" / "2.parquet")
    run(project, "in")
    assert list(pd.read_parquet(project.folder / "out.parquet")["stars"]) == [4, 4.5]
