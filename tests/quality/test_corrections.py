"""Corrections that outlive a change of the job, and samples that are whole."""

import pytest

import pipeline
from pipeline import JobError
from tests.harness import texts
from tests.quality.support import FIXTURES, TEAM, corrected, invoke, review


@pytest.mark.parametrize(("before", "after"), [(None, 7), (7, None), (20, 7)])
def test_max_state_chars_unmatches_no_correction(project, before, after):
    project.rows(texts(20)).set(max_state_chars=before).run()
    given = review(project, rows=5).fill(TEAM, ["sales"] * 5)
    assert corrected(project.set(max_state_chars=after)) == given


@pytest.mark.parametrize(
    ("sheet", "keys"),
    [("text", {}), ("text", {"max_state_chars": 20}), ("cut", {"max_state_chars": 20}), ("list", {"state": ["text"]})],
)
def test_sheets_of_version_0_1_keep_working_also_into_the_next_round(project, sheet, keys):
    project.rows(texts(6)).set(**keys)
    expected = dict.fromkeys(texts(4), "sales")
    assert corrected(project, sheet=str(FIXTURES / f"review_0_1_{sheet}.xlsx")) == expected
    assert len(review(project, "next.xlsx").rows) == 6
    assert corrected(project, sheet="next.xlsx") == expected


@pytest.mark.parametrize(
    ("sheet", "state"),
    [("new", ["text"]), ("new", "id"), ("text", ["text"]), ("list", "text"), ("list", ["text", "id"])],
)
def test_a_sheet_for_another_state_is_refused_before_any_call(project, sheet, state):
    project.rows(texts(4)).run()
    review(project).fill(TEAM, ["sales"])
    path = "review.xlsx" if sheet == "new" else str(FIXTURES / f"review_0_1_{sheet}.xlsx")
    with pytest.raises(JobError, match="was made for `state: "):
        corrected(project.set(state=state), sheet=path)
    assert project.sim.bill.requests == 4


def test_the_summary_has_corrected_shares_and_counts_corrections_without_a_row(project):
    project.rows(texts(10)).run()
    review(project).fill(TEAM, ["sales"] * 10)
    summary = project.rows(texts(7)).set(corrections="review.xlsx").run()
    assert summary.distributions["team"] == {"billing": 0, "technical": 0, "sales": 7}
    assert summary.unmatched_corrections == 3


def test_a_sample_with_only_its_mistakes_filled_in_gives_no_figure(labeled):
    sheet = review(labeled, rows=10, random=10)
    sheet.fill(TEAM, ["sales" if each != "sales" else "billing" for each in sheet.column("team: answer")[:2]])
    printed = invoke("evaluate", labeled.set(corrections="review.xlsx").job).stdout
    assert "8 of the 10 random rows have no label" in printed
    assert "%" not in printed
    review(labeled, "next.xlsx", rows=1, random=0)
    assert pipeline.evaluate(labeled.set(corrections="next.xlsx").job)["team"]["accuracy"] is None
    sheet.fill("accept answers", ["x", "Yes", True, "✓", 1] * 2)
    results = pipeline.evaluate(labeled.set(corrections="review.xlsx").job)
    assert {name: each["accuracy"] for name, each in results.items()} == {"urgent": 1, "team": 0.8, "mood": 1}


def test_only_a_clear_mark_accepts_a_row(labeled):
    sheet = review(labeled, rows=3)
    marks = sheet.fill("accept answers", ["no", "x"])
    assert list(corrected(labeled)) == list(marks)[1:]
    sheet.fill("accept answers", ["maybe"])
    with pytest.raises(JobError, match="cell Review!R2: 'maybe' is neither yes nor no"):
        corrected(labeled)


@pytest.mark.parametrize("limit", [None, 30])
def test_a_sheet_of_version_0_1_outlives_the_limit_that_cut_its_states(project, limit):
    project.rows(texts(6)).set(max_state_chars=limit)
    expected = dict.fromkeys(texts(4), "sales")
    assert corrected(project, sheet=str(FIXTURES / "review_0_1_cut.xlsx")) == expected
    review(project, "next.xlsx")
    assert corrected(project.set(max_state_chars=25), sheet="next.xlsx") == expected


def test_a_whole_state_in_a_sheet_of_version_0_1_does_not_correct_a_longer_one(project):
    project.rows([*texts(4), texts(1)[0] + ", or did not until today"])
    assert list(corrected(project, sheet=str(FIXTURES / "review_0_1_text.xlsx"))) == texts(4)


def test_a_sample_with_only_its_mistakes_left_in_gives_no_figure(labeled):
    sheet = review(labeled, rows=10, random=10)
    sheet.tab.delete_rows(4, 8)
    sheet.fill(TEAM, ["sales" if each != "sales" else "billing" for each in sheet.column("team: answer")[:2]])
    review(labeled.set(corrections="review.xlsx"), "next.xlsx", rows=1, random=0)
    for name in ("review.xlsx", "next.xlsx"):
        printed = invoke("evaluate", labeled.set(corrections=name).job).stdout
        assert "lost 8 random rows" in printed
        assert "%" not in printed
    next(row for row in sheet.book["How to"].rows if row[0].value == "Random rows")[1].value = 2
    sheet.book.save(sheet.path)
    assert pipeline.evaluate(labeled.set(corrections="review.xlsx").job)["team"]["rows"] == 2


def test_labels_typed_over_the_models_answers_are_not_overwritten(labeled):
    sheet = review(labeled, rows=3)
    assert any("C2" in rule and rule.formula1 == "FALSE" for rule in sheet.tab.data_validations.dataValidation)
    sheet.book.save(sheet.path)
    sheet = review(labeled, rows=3)
    sheet.fill("team: answer", ["sales" if sheet.column("team: answer")[0] != "sales" else "billing"])
    with pytest.raises(JobError, match="holds someone's work"):
        review(labeled)
