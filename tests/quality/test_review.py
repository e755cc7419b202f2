"""The review sheet, and the corrections that come back in it."""

import random

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pipeline
from pipeline import JobError
from pipeline.job.loading import load_job
from pipeline.quality.review import write_review
from tests.harness import QUESTIONS, texts
from tests.quality.support import TEAM, Sheet, corrected, review, save_with_libreoffice


def test_the_sheet_holds_the_least_certain_distinct_rows_and_a_random_sample(labeled):
    labeled.set(questions={"team": QUESTIONS["team"]}).run()
    sheet = review(labeled, rows=20)
    spreads = {
        row["text"]: sorted(((row[f"team_p_{team}"], team) for team in QUESTIONS["team"]["criteria"]), reverse=True)
        for row in labeled.labeled()
        if row["text"]
    }
    drawn = sheet.column("state", "random")
    assert (len(drawn), len(set(sheet.column("state")))) == (5, 20)
    assert sheet.column("team: probability", "unsure") == sorted(spreads[s][0][0] for s in spreads.keys() - drawn)[:15]
    for row in sheet.rows:
        (_, first), (second, _), _ = spread = spreads[row["state"].value]
        assert row["team: answer"].value == first
        assert (second, row["team: runner-up"].value) in (spread[1:] if second else [(0, None)])
        assert labeled.column("text")[row["row"].value - 1] == row["state"].value
    (rule,) = (each for each in sheet.tab.data_validations.dataValidation if each.type == "list")
    tab, cells = rule.formula1.split("!")
    assert [cell.value for cell in sheet.book[tab][cells][0]] == ["billing", "technical", "sales"]
    assert all(row[TEAM].coordinate in rule.sqref for row in sheet.rows)


@pytest.mark.parametrize("seed", range(3))
def test_the_choice_of_rows_does_not_depend_on_their_order_or_repeats(project, seed):
    states, rng = texts(150), random.Random(seed)
    project.rows(states).run()
    expected = review(project, rows=30)
    states += rng.choices(states, k=600)  # enough for several batches
    rng.shuffle(states)
    project.rows(states).run()
    sheet = review(project, rows=30)
    assert (sheet.column("state"), sheet.column("why")) == (expected.column("state"), expected.column("why"))


def test_the_random_sample_does_not_depend_on_the_answers(labeled):
    drawn = review(labeled, rows=10, random=10).column("state")
    labeled.set(questions={"other": QUESTIONS["urgent"] | {"instructions": "Is it polite?"}}).run()
    assert review(labeled, rows=50, random=10).column("state", "random") == drawn


def test_questions_take_turns_and_flagged_answers_come_first(labeled):
    assert set(review(labeled, rows=6, random=0).column("why")) == {f"unsure: {name}" for name in QUESTIONS}
    labeled.set(questions=QUESTIONS | {"mood": QUESTIONS["mood"] | {"review_below": 0.9}})
    assert set(review(labeled, rows=6, random=0).column("why")) == {"unsure: mood"}


def test_corrections_override_answers_in_any_later_input_and_cost_nothing(labeled):
    before = {row["text"]: row for row in labeled.labeled()}
    sheet = review(labeled, rows=8)
    teams = sheet.fill(TEAM, [" SALES ", "billing"])
    urgent, moods = sheet.fill("urgent: right label", [True, "No", 1]), sheet.fill("mood: right label", ["angry", 0])
    calls = labeled.sim.bill.requests
    labeled.rows(texts(60)[::-1])
    assert corrected(labeled) == dict(zip(teams, ["sales", "billing"], strict=True))
    assert corrected(labeled, "urgent") == dict(zip(urgent, [True, False, True], strict=True))
    assert corrected(labeled, "mood") == dict(zip(moods, [2, 0], strict=True))
    for row in labeled.labeled():
        old = before[row["text"]]
        assert (row["team_uncorrected"], row["team_p_sales"]) == (old["team"], old["team_p_sales"])
    assert labeled.sim.bill.requests == calls


@pytest.mark.parametrize("output", ["out.csv", "out.jsonl", {"path": "out.parquet", "keep": ["id"]}])
def test_corrections_find_typed_states_whatever_the_output_made_of_them(project, output):
    table = {"id": range(6), "text": texts(6), "amount": [1.0, 2.5, None, 4.0, 1e20, 6.0], "paid": [True, False] * 3}
    pq.write_table(pa.table(table), project.folder / "rows.parquet")
    project.set(input="rows.parquet", state=["text", "amount", "paid"], output=output).run()
    filled = review(project).fill(TEAM, ["sales"] * 6)
    assert f"text: {texts(2)[1]}\namount: 2.5\npaid: false" in filled
    assert corrected(project.set(output="out/rows.parquet")) == dict.fromkeys(texts(6), "sales")


def test_evaluate_takes_the_random_sample_as_gold_and_scores_the_model(labeled):
    sheet = review(labeled, rows=29, random=8)
    answers = sheet.column("team: answer", "random")[:8]
    sheet.fill(TEAM, [*answers[:6], *("sales" if each != "sales" else "billing" for each in answers[6:])], "random")
    sheet.fill(TEAM, ["sales"] * 21, "unsure")
    for step in (lambda: labeled.set(corrections="review.xlsx"), labeled.run):
        step()
        results = pipeline.evaluate(labeled.job)
        assert {name: (each["rows"], each["blank"], each["accuracy"]) for name, each in results.items()} == {
            "team": (8, 0, 0.75)
        }
    assert pipeline.evaluate(labeled.set(gold={"team": "id"}).job, from_review=True) == results


@pytest.mark.parametrize("work", [TEAM, "notes", "another file"])
def test_someones_work_is_never_overwritten(labeled, work):
    review(labeled, rows=4)
    sheet = review(labeled, rows=5)
    if work in sheet.rows[0]:
        sheet.fill(work, ["half a thought"])
    else:
        sheet.path.write_text("id,text\n")
    content = sheet.path.read_bytes()
    with pytest.raises(JobError, match=r"someone's work.*--output .*review\.2\.xlsx"):
        review(labeled)
    assert sheet.path.read_bytes() == content


def test_a_second_round_has_new_rows_and_keeps_the_first(labeled):
    first = review(labeled, rows=10, random=3)
    given = first.fill(TEAM, ["sales"] * 10)
    first.fill("notes", ["Checked twice"])
    assert corrected(labeled) == given
    second = review(labeled, "second.xlsx", rows=30, random=20)
    assert "Checked twice" in second.column("notes")
    assert len(set(second.column("state"))) == len(second.rows)
    assert set(second.column("state", "random")) == set(
        review(labeled.set(corrections=None), "x.xlsx", rows=23, random=23).column("state")
    )
    assert not set(second.column("state", "unsure")[:10]) & given.keys()
    given |= second.fill(TEAM, ["billing"] * 10, "unsure")
    assert corrected(labeled, sheet="second.xlsx") == given


def test_a_sheet_with_no_new_rows_asks_for_no_work(project):
    project.rows(texts(2)).run()
    review(project, random=2).fill(TEAM, ["sales"] * 2)
    done = project.set(corrections="review.xlsx").command("review", "--output", project.folder / "second.xlsx")
    assert "No answered row is left to review" in done.stderr and "Fill in" not in done.stderr


def test_a_missing_sheet_stops_a_run_and_review_writes_it(labeled):
    with pytest.raises(JobError, match="there is no sheet at"):
        corrected(labeled, sheet="new/sheet.xlsx")
    done = labeled.command("review", "--rows", "8", "--json")
    assert '"rows": 8, "unsure": 6, "random": 2' in done.stdout
    assert corrected(labeled, sheet="new/sheet.xlsx") == {}


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"J3": "biling"}, r"cell Review!J3: 'biling' is not a label of 'team'\. Did you mean 'billing'\?"),
        ({"N2": 1.5}, "cell Review!N2: '1.5' is not a label of 'mood'"),
        ({"J2": "sales", "Q2": None}, "cell Review!J2: this row's 'state hash' is missing"),
        ({"J2": "sales", "Q2": "a" * 32, "J4": "billing", "Q4": "a" * 32}, "J4: Review!J2 gives the same row another"),
        ({"J1": "squad: right label", "J2": "sales"}, "the job has no question for 'squad: right label'"),
        ({"Q1": "id"}, "is not a review sheet"),
    ],
)
def test_a_mistake_names_its_cell_before_any_call(labeled, cells, message):
    sheet = review(labeled, rows=4)
    for address, value in cells.items():
        sheet.tab[address] = value
    sheet.book.save(sheet.path)
    with pytest.raises(JobError, match=message):
        corrected(labeled.rows(["A new row"]))
    assert labeled.sim.bill.requests == 60


def test_a_damaged_sheet_is_a_clear_error(labeled):
    sheet = review(labeled, rows=4)
    sheet.path.write_bytes(sheet.path.read_bytes()[:-100])
    with pytest.raises(JobError, match=r"as a workbook.*Save it as \.xlsx"):
        corrected(labeled)


def test_a_rearranged_sheet_still_works(labeled):
    sheet = review(labeled, rows=8)
    given = sheet.fill(TEAM, ["sales", "billing", "technical"])
    headings, *rows = sheet.tab.values
    book = openpyxl.Workbook()
    tab = book.create_sheet("Checked")
    for row in [["Second look"], [], [each.upper() for each in headings], *sorted(rows, key=str), []]:
        tab.append(["mine", *row[::-1]])
        tab.row_dimensions[tab.max_row].hidden = True
    book.save(sheet.path)
    assert corrected(labeled) == given


def test_the_loop_works_on_a_partitioned_folder_in_s3(project, bucket):
    for day in "12":
        bucket.put_object(Key=f"in/day={day}/rows.csv", Body=b"id,text\n1,Late\n2,Broken\n")
    root = f"s3://{bucket.name}"
    project.set(input=f"{root}/in/", state=["text", "day"], output=f"{root}/out/").run(sample=3)
    written = write_review(load_job(project.job), rows=4, random=4, sample=True)
    assert (written.output, written.rows) == (f"{root}/out.review.xlsx", 3)
    bucket.download_file("out.review.xlsx", path := str(project.folder / "copy.xlsx"))
    sheet = Sheet(path)
    sheet.fill(TEAM, sheet.column("team: answer"))
    bucket.upload_file(path, "out.review.xlsx")
    project.set(corrections=written.output).run()
    team = pipeline.evaluate(project.job)["team"]
    assert (team["rows"], team["accuracy"]) == (3, 1)


@pytest.mark.parametrize("states", [[], ["One row"]])
def test_tiny_outputs_and_255_options(project, states):
    options = [f"option {number}" for number in range(255)]
    project.set(questions={"team": QUESTIONS["team"] | {"criteria": options}}).rows(states).run()
    review(project, random=200).fill(TEAM, options[-1:])
    assert corrected(project) == dict.fromkeys(states, options[-1])
    if states:
        assert sum(pipeline.evaluate(project.job)["team"]["confusion"][-1]) == 1


AWKWARD_STATES = ["=1+1", "#N/A", "+1", "007", "_x0041_", "漢字 🙂", "a\x00b\x1b\uffff", "🙂" * 17_000, "two\nlines"]
AWKWARD_LABELS = ["=A1", "007", "1/2", "TRUE", 'a, "b"', "bell\x07", "_x0041_", "#N/A", "é"]


@pytest.fixture
def awkward(project):
    project.set(questions={"=team": QUESTIONS["team"] | {"criteria": AWKWARD_LABELS}})
    project.rows(AWKWARD_STATES).run()
    return review(project)


def test_text_stays_text(awkward):
    assert {cell.data_type for tab in awkward.book for row in tab.iter_rows() for cell in row} == {"s", "n"}
    shown = {"_x005F_x0041_", "a\ufffdb\ufffd\ufffd", "🙂" * 16_000 + "…"}
    assert set(awkward.column("state")) == shown | {"=1+1", "#N/A", "+1", "007", "漢字 🙂", "two\nlines"}


def test_a_sheet_saved_by_libreoffice_is_read_back(project, awkward):
    expected = {}
    for row, option, label in zip(awkward.rows, awkward.book["Labels"][1], AWKWARD_LABELS, strict=True):
        row["=team: right label"].value, row["=team: right label"].data_type = option.value, "s"
        expected[AWKWARD_STATES[row["row"].value - 1]] = label
    awkward.book.save(awkward.path)
    save_with_libreoffice([awkward.path], project.folder / "saved")
    assert corrected(project, "=team", "saved/review.xlsx") == expected
    assert "=1+1" in Sheet(project.folder / "saved" / "review.xlsx").column("state")
    review(project, "second.xlsx")
    assert corrected(project, "=team", "second.xlsx") == expected
