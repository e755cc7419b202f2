"""Tags in evaluation and review."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import f1_score

import pipeline
from pipeline import JobError
from pipeline.job.loading import load_job
from pipeline.tables.labels.examples import read_examples
from tests.harness import texts
from tests.quality.support import corrected, invoke, review
from tests.quality.written import assert_figures

NAMES = ["price", "food, drink", "late"]
TAGS = {"type": "tags", "instructions": "Which topics?", "criteria": NAMES}


def listed(flags):
    return pa.array(
        [[name for name, flag in zip(NAMES, row, strict=True) if flag] for row in flags], pa.list_(pa.utf8())
    )


def tag_columns(probabilities):
    probabilities = np.array(probabilities)
    return {"q": listed(probabilities >= 0.5), **{f"q_p_{name}": probabilities[:, at] for at, name in enumerate(NAMES)}}


@pytest.mark.parametrize("seed", range(3))
def test_figures_equal_scikit_learns(evaluate, tmp_path, seed):
    rng = np.random.default_rng(seed)
    probabilities = rng.random((200, 3))
    gold, given = rng.random((200, 3)) < probabilities**2, probabilities >= 0.5
    result = evaluate(TAGS, listed(gold), tag_columns(probabilities))
    scores = {f"{average}_f1": f1_score(gold, given, average=average) for average in ("micro", "macro")}
    assert_figures(result, rows=200, accuracy=(gold == given).all(axis=1).mean(), **scores)
    assert [each["f1"] for each in result["classes"].values()] == pytest.approx(f1_score(gold, given, average=None))
    assert list(result["thresholds"]) == NAMES
    printed = invoke("evaluate", tmp_path / "job.json").stdout
    assert printed.index("micro-F1") < printed.index("macro-F1") < printed.index("\nfood, drink ")


@pytest.mark.parametrize(
    "cell",
    [
        "price; food, drink",
        "Food, Drink,price,",
        '["price", "food, drink"]',
        "['price' 'food, drink']",
        "price\nfood, drink",
    ],
)
def test_gold_is_a_list_however_it_was_written(evaluate, cell):
    result = evaluate(TAGS, [cell, "none", "[]", ""], tag_columns([(1, 1, 0), *[(0, 0, 0)] * 3]))
    assert_figures(result, accuracy=1, rows=3, blank=1)


def test_blank_gold_can_mean_no_tags_and_a_wrong_tag_is_named(evaluate):
    columns = tag_columns([(1, 0, 0), (0, 0, 1)])
    assert "`values:" in evaluate(TAGS, ["price", ""], columns)["notes"][0]
    result = evaluate(TAGS, ["1;2", ""], columns, {"values": {"": [], 1: "price", 2: None}})
    assert_figures(result, rows=2, micro_f1=2 / 3)
    assert result["worst_pairs"] == [{"gold": "(none)", "answer": "late", "rows": 1}]
    with pytest.raises(JobError, match=r"first in row 2: 'lat' \(1\)"):
        evaluate(TAGS, ["price", "price;lat"], columns)


@pytest.mark.parametrize("output", ["out.csv", "out.jsonl", "out.xlsx", {"path": "o.parquet", "probabilities": False}])
def test_every_format_reads_back(project, output):
    project.rows(texts(20)).set(questions={"q": TAGS}).run()
    table = pq.read_table(project.output, columns=["text", "q"]).rename_columns(["text", "truth"])
    pq.write_table(table, project.folder / "rows.parquet")
    project.set(input="rows.parquet", gold={"q": "truth"}, output=output).run()
    assert_figures(pipeline.evaluate(project.job)["q"], rows=20, accuracy=1, micro_f1=1)


def test_a_reviewer_edits_one_cell(project):
    project.rows(texts(20)).set(questions={"q": TAGS}).run()
    before = {row["text"]: row["q"] for row in project.labeled()}
    sheet = review(project, rows=4, random=4)
    assert sheet.column("q: answer") == ["; ".join(before[text]) or "(none)" for text in sheet.column("state")]
    sheet.fill("accept answers", ["x"] * 4)
    given = list(sheet.fill("q: right label", ["late, PRICE", "none", None, None]))
    expected = dict(zip(given, [["price", "late"], [], before[given[2]], before[given[3]]], strict=True))
    assert corrected(project, "q") == expected
    assert project.column("q_uncorrected") == list(before.values())
    assert pipeline.evaluate(project.job)["q"]["accuracy"] == sum(before[text] == expected[text] for text in given) / 4


@pytest.mark.parametrize("criteria", [["new", *NAMES], [*NAMES, "new"]])
def test_a_tag_added_after_the_review_keeps_the_models_answer(project, criteria):
    project.rows(texts(12)).set(questions={"q": TAGS}).run()
    review(project, rows=12, random=6).fill("q: right label", ["late"] * 12)
    project.set(questions={"q": TAGS | {"criteria": criteria}}, corrections="review.xlsx").run()
    expected = {row["text"]: {"late", "new"} if row["q_p_new"] >= 0.5 else {"late"} for row in project.labeled()}
    assert len(set(map(len, expected.values()))) == 2
    sheet = review(project, "next.xlsx", random=0)
    for name in ("review.xlsx", "next.xlsx"):
        assert {text: set(tags) for text, tags in corrected(project, "q", name).items()} == expected
        figures = pipeline.evaluate(project.job)["q"]
        assert figures["accuracy"] is None
        assert "'new'" in figures["notes"][0]
        examples = read_examples(load_job(project.set(examples=name).job))
        assert set(examples.labels) == {f"q.{tag}" for tag in NAMES}
    sheet.fill("q: tags not reviewed", [None] * 12)
    assert list(corrected(project, "q", "next.xlsx").values()) == [["late"]] * 12
    assert pipeline.evaluate(project.job)["q"]["rows"] == 6
