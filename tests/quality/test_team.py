"""Several reviewers."""

import json
import random

import pytest
from sklearn.metrics import cohen_kappa_score

import pipeline
from pipeline import JobError
from tests.quality.support import TEAM, Sheet, corrected, invoke, review

TEAMS = ["billing", "technical", "sales"]


def split(project, *arguments):
    written = json.loads(invoke("review", project.job, "--json", *arguments).stdout)["outputs"]
    project.set(corrections=[*project.settings.get("corrections", []), *written])
    return list(map(Sheet, written))


def test_everyone_gets_the_overlap_and_an_even_share_of_the_rest(labeled):
    sheets = split(labeled, "--rows", 40, "--split", "ann,bo,cy", "--overlap", 10)
    states = [set(sheet.column("state")) for sheet in sheets]
    assert [sheet.path.name for sheet in sheets] == [f"rows.review.{name}.xlsx" for name in ("ann", "bo", "cy")]
    assert (len(set.union(*states)), len(set.intersection(*states)), *map(len, states)) == (40, 10, 20, 20, 20)
    assert all(sheet.column("state", "random") for sheet in sheets)


@pytest.mark.parametrize("seed", range(2))
def test_agreement_is_cohens_kappa_and_disputed_rows_keep_the_models_answer(labeled, seed):
    rng, before = random.Random(seed), {row["text"]: row["team"] for row in labeled.labeled()}
    sheets = split(labeled, "--rows", 40, "--split", "ann,bo", "--overlap", 20)
    ann, bo = (sheet.fill(TEAM, rng.choices(TEAMS, [4, 1, 1], k=30)) for sheet in sheets)
    both = [state for state in ann if state in bo]
    disputed = {state for state in both if ann[state] != bo[state]}
    labeled.run()
    for row in labeled.labeled():
        text = row["text"]
        assert row["team_disputed"] == (text in disputed)
        assert row["team"] == (before[text] if text in disputed else (before | ann | bo)[text])
    kappa = cohen_kappa_score([ann[state] for state in both], [bo[state] for state in both])
    expected = {"reviewers": 2, "rows": 20, "agreement": 1 - len(disputed) / 20, "disputed": len(disputed)}
    assert pipeline.evaluate(labeled.job)["team"]["reviewers"] == pytest.approx(expected | {"kappa": kappa})


def test_three_reviewers_get_fleisss_kappa(labeled):
    sheets = split(labeled, "--rows", 2, "--split", "a,b,c", "--overlap", 2)
    for sheet, last in zip(sheets, ["billing", "billing", "sales"], strict=True):
        sheet.fill(TEAM, ["sales", last])
    assert pipeline.evaluate(labeled.job)["team"]["reviewers"]["kappa"] == pytest.approx((2 / 3 - 5 / 9) / (1 - 5 / 9))


def test_a_disputed_row_opens_the_next_round_for_one_person_whose_label_wins(labeled):
    ann, bo = split(labeled, "--rows", 4, "--split", "ann,bo", "--overlap", 4)
    state = list(ann.fill(TEAM, ["sales", "sales"]))[1]
    bo.fill(TEAM, ["sales", "billing"])
    second, other = split(labeled, "--rows", 4, "--split", "ann,bo", "--overlap", 4)
    assert second.path.name == "rows.review.2.ann.xlsx"
    first = {heading: cell.value for heading, cell in second.rows[0].items()}
    assert (first["state"], first["why"], first[TEAM]) == (state, "disputed", None)
    assert first["reviewers said"] == "team: sales (ann)\nteam: billing (bo)"
    assert state not in other.column("state")
    second.fill(TEAM, ["technical"])
    assert corrected(labeled, sheet=labeled.settings["corrections"])[state] == "technical"
    assert not any(labeled.column("team_disputed"))
    assert not split(labeled)[0].column("state", "disputed")


def test_a_sheet_that_carries_anothers_labels_is_no_second_opinion(labeled):
    review(labeled, rows=4, random=4).fill(TEAM, TEAMS * 2)
    review(labeled.set(corrections="review.xlsx"), "next.xlsx", rows=1, random=0)
    assert pipeline.evaluate(labeled.set(corrections=["review.xlsx", "next.xlsx"]).job)["team"]["reviewers"] is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": ["ann", "../bo"]}, "cannot name a file"),
        ({"split": ["ann", "Ann"]}, "twice"),
        ({"overlap": 5}, "two names in --split"),
        ({"split": ["a", "b"], "overlap": 5, "rows": 4}, "--overlap"),
    ],
)
def test_a_wrong_split_is_refused(project, options, message):
    with pytest.raises(JobError, match=message):
        review(project, **options)


def test_accepting_a_disputed_row_keeps_what_the_reviewers_agreed_on(labeled):
    sheets = split(labeled, "--rows", 1, "--split", "ann,bo", "--overlap", 1)
    state, team, urgent = (sheets[0].column(heading)[0] for heading in ("state", "team: answer", "urgent: answer"))
    for sheet, label in zip(sheets, TEAMS, strict=False):
        sheet.fill(TEAM, [label])
        sheet.fill("urgent: right label", [urgent == "false"])
    split(labeled)[0].fill("accept answers", ["x"])
    paths = labeled.settings["corrections"]
    assert corrected(labeled, sheet=paths) == {state: team}
    assert corrected(labeled, "urgent", paths) == {state: urgent == "false"}


def test_a_change_of_mind_in_the_next_round_is_no_dispute(labeled):
    (state,) = review(labeled, rows=1, random=1).fill(TEAM, ["sales"])
    review(labeled.set(corrections="review.xlsx"), "next.xlsx", rows=1, random=0).fill(TEAM, ["billing"], "random")
    for sheets in (["review.xlsx", "next.xlsx"], ["next.xlsx", "review.xlsx"]):
        assert corrected(labeled, sheet=sheets) == {state: "billing"}


def test_copies_of_one_sheet_in_two_folders_are_two_reviewers(labeled):
    for name, labels in {"ann": ["sales", "sales"], "bo": ["sales", "billing"]}.items():
        review(labeled, f"{name}/review.xlsx", rows=2).fill(TEAM, labels)
    found = pipeline.evaluate(labeled.set(corrections=["ann/review.xlsx", "bo/review.xlsx"]).job)["team"]["reviewers"]
    assert (found["reviewers"], found["agreement"], found["disputed"]) == (2, 0.5, 1)


def test_disputed_random_rows_are_counted_with_what_they_could_do_to_the_accuracy(labeled):
    ann, bo = split(labeled, "--rows", 10, "--random", 10, "--split", "ann,bo", "--overlap", 10)
    for sheet in (ann, bo):
        sheet.fill("accept answers", ["x"] * 10)
    bo.fill(TEAM, ["sales" if each != "sales" else "billing" for each in bo.column("team: answer")[:4]])
    printed = invoke("evaluate", labeled.job).stdout
    assert "0 unanswered, 4 disputed" in printed
    assert "from 60.0% to 100.0%" in printed


def test_the_page_gives_no_verdict_that_the_disputes_could_overturn(labeled):
    ann, bo = split(labeled, "--rows", 40, "--random", 40, "--split", "ann,bo", "--overlap", 40)
    for sheet in (ann, bo):
        sheet.fill("accept answers", ["x"] * 40)
    bo.fill(TEAM, ["sales" if each != "sales" else "billing" for each in bo.column("team: answer")[:12]])
    invoke("report", labeled.job, "--output", page := labeled.folder / "page.html")
    assert "Reviewers dispute 12 random rows" in page.read_text(encoding="utf-8")
