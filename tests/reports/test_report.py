"""What the report says of an output's answers."""

import re
import shutil
import sys
from collections import Counter

import pytest

import pipeline
from pipeline.units import dollars
from tests.harness import QUESTIONS, texts
from tests.reports.pages import BLOCKED, report
from tests.simulator import expected_answer

TAGS = {"type": "tags", "instructions": "Which topics does it raise?", "criteria": ["price", "delivery", "quality"]}


def test_the_page_gives_statuses_answers_and_budget(project, sim):
    project.set(budget={"day_usd": 0.001}).rows([*texts(30), BLOCKED, " "]).run()
    cost, counts = dollars(sim.bill.cost_usd), Counter(project.column("team"))
    page = report(project)
    assert f"Rows 32 30 ok, 1 empty, 1 failed These labels cost {cost}" in page.text
    assert f"Row 31 {BLOCKED}" in page["faults"]
    assert f"Today {cost} of $0.0010 used" in page["spend"] and "The dashed line is the daily budget" in page["spend"]
    for option in QUESTIONS["team"]["criteria"]:
        assert f"{option} {counts[option]} · {counts[option] / 30:.1%}" in page["question-2"]


@pytest.mark.parametrize("output", ["out/rows.parquet", "out/rows.csv.gz", "out/rows.jsonl", "out/rows/"])
def test_the_least_certain_distinct_rows_are_listed(project, output):
    states = texts(60)
    project.set(output=output, questions={"urgent": QUESTIONS["urgent"]}).rows(states * 2).run()
    chances = [expected_answer(state, QUESTIONS["urgent"])["probability"] for state in states]
    doubts = sorted(range(60), key=lambda row: round(abs(chances[row] - 0.5), 9))[:5]
    text = report(project).text
    assert re.findall(r"Row (\d+) Order (\d+)", text) == [(str(row + 1), str(row)) for row in doubts]
    assert "no record" not in text and "hardly varies" not in text
    assert (project.folder / "out" / "rows.report.html").exists()


def test_a_repeated_row_and_a_shared_opening_hide_no_other_doubt(project):
    states = [f"{'Dear team, ' * 30}{text}" for text in texts(20)]
    chances = {state: expected_answer(state, QUESTIONS["urgent"])["probability"] for state in states}
    states.sort(key=lambda state: round(abs(chances[state] - 0.5), 9))
    project.set(questions={"urgent": QUESTIONS["urgent"]}).rows([states[0]] * 500 + states[1:]).run()
    assert re.findall(r"Row (\d+) Dear", report(project).text) == ["1", "501", "502", "503", "504"]


def test_the_models_confidence_is_not_passed_off_as_a_probability(project):
    project.set(questions={"team": QUESTIONS["team"] | {"review_below": 0.8}}).rows(texts(9)).run()
    assert "Rows by the probability of their answer; dashed: review_below" in report(project).text
    project.set(output={"path": "out.csv", "probabilities": False}).run()
    text = report(project).text
    assert "Rows by the model's confidence" in text and "review_below" not in text


def test_no_text_leaves_out_rows_and_errors_that_quote_them(project, sim, quick_retries):
    sim.configure(script=lambda call: (500, {}, {"detail": "Bad: secret"}) if "secret" in str(call.body) else None)
    project.rows([*texts(20), "a secret"]).run()
    assert report(project).text.count("secret") == 2
    page = report(project, "--no-text")
    assert "secret" not in page.html and "Order" not in page.html and "Row 21" in page.text


def test_text_comes_from_the_input_only_while_the_rows_match(project):
    project.set(output={"path": "out/rows.parquet", "keep": ["id"]}).rows(texts(9)).run()
    assert "has not arrived" in report(project).text
    project.rows(texts(4, start=50))
    text = report(project).text
    assert "Row text is left out" in text and "has not arrived" not in text and "9 ok" in text


def with_gold(project, question, golds, **settings):
    """Runs one question, `q`, over the states of `golds`."""
    project.input.write_text("\n".join(["text,gold", *(f"{state},{gold}" for state, gold in golds.items())]))
    project.set(questions={"q": question}, gold={"q": "gold"}, **settings).run()
    return project


def test_gold_is_charted_with_77_options_and_each_mistake_has_examples(project):
    intent = {"type": "choice", "instructions": "Which?", "criteria": [f"intent {number}" for number in range(77)]}
    answers = {state: expected_answer(state, intent)["choice"] for state in texts(200)}
    mistaken, wrong = Counter(answers.values()).most_common(1)[0]
    truth = next(option for option in intent["criteria"] if option != mistaken)
    golds = {state: truth if answer == mistaken else answer for state, answer in answers.items()}
    text = report(with_gold(project, intent, golds))["question-1"]
    assert re.search(rf"of 200 rows intent \d+ {wrong} ·", text)
    assert sorted(re.findall(r"(intent \d+) \d+ ·", text)) == sorted(intent["criteria"])
    assert f"Accuracy {1 - wrong / 200:.1%}" in text
    assert f"A B C D E F G H {truth} A" in text and f"{mistaken} B" in text
    examples = re.findall(r"Row (\d+) (Order.*?messages)", text.partition(f"{truth} → {mistaken} {wrong} rows")[2])
    assert len(examples) == 3
    assert all(answers[state] == mistaken and [*answers][int(row) - 1] == state for row, state in examples)
    assert "Order" not in report(project, "--no-text").html


@pytest.mark.parametrize(
    ("rows", "flip", "verdict"),
    [
        (200, lambda row, answer: False, "Good"),
        (200, lambda row, answer: row % 4 == 0, "Use with care Beats the baseline, but is often wrong"),
        (200, lambda row, answer: answer and row % 4 > 0, "Do not trust"),
        (200, lambda row, answer: answer, "Cannot tell All of the gold is the same"),
        (40, lambda row, answer: row % 5 < 2, "Cannot tell Its lead over the baseline could be chance"),
        (8, lambda row, answer: False, "Cannot tell Gold for only 8 rows"),
    ],
)
def test_the_page_opens_with_a_verdict(project, rows, flip, verdict):
    answers = [expected_answer(state, QUESTIONS["urgent"])["probability"] >= 0.5 for state in texts(rows)]
    golds = [answer != bool(flip(row, answer)) for row, answer in enumerate(answers)]
    accuracy = sum(gold == answer for gold, answer in zip(golds, answers, strict=True)) / rows
    baseline = max(Counter(golds).values()) / rows
    page = report(with_gold(project, QUESTIONS["urgent"], dict(zip(texts(rows), golds, strict=True))))
    assert f"q {accuracy:.1%} accuracy against a baseline of {baseline:.1%} Weakest:" in page["verdicts"]
    assert verdict in page["verdicts"] and page.text.index(verdict) < page.text.index("Answers Of")


def test_a_high_accuracy_does_not_hide_a_label_that_is_never_found(project):
    golds = {state: expected_answer(state, QUESTIONS["team"])["choice"] for state in texts(300)}
    golds = {state: gold for state, gold in golds.items() if gold != "sales"}
    golds |= dict.fromkeys([*golds][:8], "sales")
    line = report(with_gold(project, QUESTIONS["team"], golds))["verdicts"]
    assert "Weakest: sales F1 0.00 on 8 rows Use with care" in line


def test_a_question_without_gold_is_called_unchecked(project):
    project.rows(texts(5)).run()
    assert report(project)["verdicts"].count("Not checked") == len(QUESTIONS)


def test_tags_are_counted_and_judged_one_by_one(project):
    project.set(questions={"q": TAGS}).rows(texts(60)).run()
    given = project.column("q")
    golds = [";".join({*tags, "quality"}) for tags in given]
    page = report(with_gold(project, TAGS, dict(zip(texts(60), golds, strict=True))))
    counts = Counter(tag for tags in given for tag in tags)
    assert all(f"{tag} {count} · {count / 60:.1%}" in page["question-1"] for tag, count in counts.items())
    assert len(re.findall(r"messages (?:has|lacks) (?:price|delivery|quality) 5\d%", page.text)) == 5
    assert "micro F1" in page["verdicts"] and "Weakest: quality" in page["verdicts"]
    assert f"quality 60 100.0% {counts['quality'] / 60:.1%}" in page["question-1"]


def test_a_follow_up_counts_only_the_rows_it_was_asked_of(project):
    questions = {"urgent": QUESTIONS["urgent"] | {"when": {"id": [1, 2, 3]}}}
    project.set(questions=questions, output={"path": "out.csv", "prefix": "second_"}).rows(texts(10)).run()
    page = report(project)
    assert "Rows 10 3 ok, 7 skipped" in page.text and f"labels cost {dollars(project.sim.bill.cost_usd)}" in page.text
    assert "Asked only where id is 1 or 2 or 3." in page.text and "Of 3 rows" in page.text


def test_cut_states_are_counted(project):
    project.set(max_state_chars=20).rows(["Short", *texts(4)]).run()
    assert "5 ok; 4 truncated" in report(project).text


def test_a_sample_has_a_page_of_its_own(project):
    project.rows(texts(30)).run()
    project.run(sample=7)
    page = report(project, "--sample")
    assert page.file.name == "rows.sample.report.html" and "Run 2 finished" in page.text and "Rows 7 7 ok" in page.text
    assert "Run 1 finished" in report(project).text


def test_old_answers_are_not_shown_under_new_words(project):
    project.set(questions={"q": QUESTIONS["urgent"]}).rows(texts(9)).run()
    project.set(questions={"q": {"type": "boolean", "instructions": "Can this wait?"}}, budget={"run_usd": 0})
    with pytest.raises(pipeline.JobError, match="Run the job again"):
        report(project)
    with pytest.raises(pipeline.BudgetReached):
        project.run()
    text = report(project).text
    assert "Run 2 stopped at its budget" in text and "Run the job again" in text and "Answers Of" not in text


def test_without_states_the_cost_of_reused_labels_is_only_bounded(project, sim):
    project.set(output={"path": "out.csv", "keep": ["id"]}).rows(texts(4) * 2).run()
    assert f"labels cost {dollars(sim.bill.cost_usd)}" in report(project).text
    project.rows(texts(3))
    assert f"labels cost At most {dollars(2 * sim.bill.cost_usd)}" in report(project).text


def test_bad_gold_and_a_lost_store_cost_only_their_parts(project):
    project.set(gold={"team": "id"}).rows(texts(5)).run()
    shutil.rmtree(project.folder / "store")
    text = report(project).text
    assert "not compared with gold" in text and "no record of the run" in text and "5 ok" in text
    assert "team Not checked Its gold was not compared" in text and not (project.folder / "store").exists()
    assert "are not labels" in text and "are not labels" not in report(project, "--no-text").text


def test_lost_text_and_gold_do_not_cost_each_other(project):
    project.input.write_text("id,text,gold\n1,First words,billing\n2,Other words,sales\n")
    project.set(gold={"team": "gold"}, output={"path": "out.csv", "keep": ["id", "gold"]}).run()
    project.set(output={"path": "other.csv", "keep": ["id", "text"]}).run()
    text = report(project).text
    assert "Against gold 2 rows" in text and "First words" in text and "2 ok" in text
    project.input.write_text("id,text,gold\n3,New words,sales\n")
    text = report(project).text
    assert "not compared with gold" in text and "First words" in text and "2 ok" in text
    text = report(project.set(output={"path": "out.csv", "keep": ["id", "gold"]})).text
    assert "Against gold 2 rows" in text and "Row text is left out" in text and "2 ok" in text


def test_refusals_say_what_to_do(project, monkeypatch):
    with pytest.raises(pipeline.JobError, match=r"There is no output.*Run the job"):
        report(project.rows(texts(2)))
    project.run()
    with pytest.raises(pipeline.JobError, match=r"ends in \.html"):
        report(project, "--output", project.input)
    with pytest.raises(pipeline.JobError, match="Run the job again"):
        report(project.set(questions={"new": QUESTIONS["urgent"]}))
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(pipeline.JobError, match=r'pip install "\.\[report\]"'):
        report(project)
