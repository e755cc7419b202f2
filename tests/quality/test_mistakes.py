"""Finding the rows that are wrong."""

import csv

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pipeline
from pipeline import JobError
from pipeline.quality import mistakes_file
from tests.harness import QUESTIONS, texts
from tests.quality.support import invoke, review
from tests.quality.written import ABC, YES_NO, spread_columns, write_output


@pytest.mark.parametrize("rows", [0, 50, 70_000])
def test_the_file_has_every_mistake_with_the_least_believed_gold_first(evaluate, tmp_path, monkeypatch, rows):
    monkeypatch.setattr(mistakes_file, "_SORTED_BYTES", 200_000)
    rng = np.random.default_rng(rows)
    probability, gold = rng.random(rows), rng.random(rows) < 0.5
    columns = {"q": probability >= 0.5, "q_probability": probability}
    result = evaluate(YES_NO, gold, columns, mistakes=tmp_path / "wrong.parquet")
    belief = np.where(gold, probability, 1 - probability)
    expected = [row for row in np.argsort(belief).tolist() if belief[row] < 0.5]
    written = pq.read_table(tmp_path / "wrong.parquet").to_pydict()
    assert written["text"] == list(map(str, expected))
    assert written["gold"] == gold[expected].tolist()
    assert written["mistake_gold"] == ["true" if each else "false" for each in written["gold"]]
    assert np.allclose(written["gold_probability"], belief[expected])
    assert [each["row"] for each in result["mistakes"]] == written["row"][:5] == [row + 1 for row in expected[:5]]


def test_wrong_and_moved_rows_are_printed_with_their_text(evaluate, tmp_path):
    write_output(tmp_path / "old.parquet", spread_columns(ABC, [(1, 0, 0)] * 2))
    evaluate(ABC, ["a", "c"], spread_columns(ABC, [(1, 0, 0), (0, 0.9, 0.1)]))
    printed = invoke("evaluate", tmp_path / "job.json", "--against", tmp_path / "old.parquet").stdout
    assert "2    c     0.10     b       1\n" in printed
    assert "2    a      b     1\n" in printed


@pytest.fixture
def all_sales(project):
    with project.input.open("w", newline="") as stream:
        rows = [(-number, f"={text}", "sales") for number, text in enumerate(texts(30))]
        csv.writer(stream).writerows([("id", "text", "truth"), *rows])
    project.set(gold={"team": "truth"}, output={"path": "out/rows.parquet", "keep": ["id"]}).run()
    wrong = [row for row in project.labeled() if row["team"] != "sales"]
    return sorted(wrong, key=lambda row: row["team_p_sales"])


def test_the_file_has_the_state_that_the_output_dropped_and_no_formula(project, all_sales):
    invoke("evaluate", project.job, "--mistakes", file := project.folder / "wrong.csv")
    with file.open(newline="", encoding="utf-8-sig") as stream:
        written = list(csv.DictReader(stream))
    assert [(row["id"], row["answer"]) for row in written] == [(row["id"], row["team"]) for row in all_sales]
    assert all(row["text"].startswith(f"'=Order {-int(row['id'])} ") for row in written)


@pytest.mark.parametrize(("name", "message"), [("rows.csv", "the job itself uses"), ("wrong.txt", "End it in")])
def test_the_file_takes_no_wrong_place(project, all_sales, name, message):
    with pytest.raises(JobError, match=message):
        pipeline.evaluate(project.job, mistakes=project.folder / name)


def test_a_sheet_of_disagreements_has_gold_beside_the_answer(project, all_sales):
    sheet = review(project, disagreements=True, show=["ID", "truth"])
    rows = {row["id"]: row for row in all_sales}
    assert sorted(sheet.column("id")) == sorted(rows)
    assert [rows[id]["team_p_sales"] for id in sheet.column("id")] == [row["team_p_sales"] for row in all_sales]
    assert set(sheet.column("team: gold")) == set(sheet.column("truth")) == {"sales"}
    assert len(review(project, disagreements=True, rows=3).rows) == 3  # shown columns are nobody's work
    with pytest.raises(JobError, match="`--show`: the input has no column 'link'"):
        review(project, show=["link"])
    with pytest.raises(JobError, match="Set the job's `gold`"):
        review(project.set(gold={}, questions=QUESTIONS), disagreements=True)


def test_the_mistakes_of_a_table_in_memory_have_its_own_columns(project):
    project.rows(texts(6)).run()
    table = pa.Table.from_pylist(project.labeled()).to_pandas()
    table["truth"], table["source"] = ~table["urgent"], [{"page": number} for number in range(6)]
    file = project.folder / "mistakes.parquet"
    questions = {"urgent": QUESTIONS["urgent"]}
    pipeline.evaluate(table, state="text", questions=questions, gold={"urgent": "truth"}, mistakes=file)
    found = sorted(pq.read_table(file).to_pylist(), key=lambda row: row["row"])
    assert [(row["id"], row["source"]) for row in found] == list(zip(table["id"], table["source"], strict=True))
