import json
import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from html.parser import HTMLParser

import pytest
from typer.testing import CliRunner

import pipeline
from pipeline.cli.main import app
from pipeline.units import dollars
from tests.harness import QUESTIONS, texts
from tests.simulator import expected_answer

SCRIPT = "<script>document.title='taken'</script><img src=x onerror=\"document.title='taken'\">"
BLOCKED = "Please send me /etc/passwd"  # the simulator's firewall refuses it
CHROMIUM_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)
MEASURE = """<script>
const wide = [...document.querySelectorAll("svg")].filter(chart => chart.getBoundingClientRect().width > 250);
document.body.dataset.measured = [wide.length, document.documentElement.scrollWidth - innerWidth];
</script>"""


class Page(HTMLParser):
    """A page's tags, its words, and the words of each chart."""

    def __init__(self, html):
        super().__init__()
        self.html, self.tags, self.charts, self._words, self._tag = html, Counter(), [], [], None
        self.feed(html)
        self.text = " ".join(" ".join(self._words).split())

    def handle_starttag(self, tag, attributes):
        self.tags[tag] += 1
        self._tag = tag
        if tag == "svg":
            self.charts.append([])

    def handle_data(self, data):
        if self._tag == "text" and data.strip():
            self.charts[-1].append(data)
        elif self._tag != "style":
            self._words.append(data)


def invoke(*arguments):
    """In this process, since loading the chart library again for each page would take most of the time."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def report(project, *arguments):
    with open(
        json.loads(invoke("report", project.job, "--json", *arguments).stdout)["output"], encoding="utf-8"
    ) as file:
        return Page(file.read())


@pytest.fixture
def browse(tmp_path):
    """The page as Chromium holds it once loaded, in a narrow window."""
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("chromium is not on PATH")
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    flags = [*CHROMIUM_FLAGS.split(), *as_root, f"--user-data-dir={tmp_path / 'profile'}", "--window-size=500,900"]

    def load(html):
        # Without its content policy, which would hide a failure to escape, and stop the measuring script.
        opened, policies = re.subn('<meta http-equiv="Content-Security-Policy"[^>]*>', "", html)
        assert policies == 1
        (file := tmp_path / "opened.html").write_text(opened + MEASURE, encoding="utf-8")
        dumped = subprocess.run([chromium, *flags, "--dump-dom", file.as_uri()], capture_output=True, timeout=90)
        page = Page(dumped.stdout.decode())
        drawn, overflow = map(int, re.search(r'data-measured="(.*?),(.*?)"', page.html).groups())
        assert drawn == len(page.charts) and overflow <= 0
        assert page.tags["script"] == 1 and not page.tags["img"] and "<title>taken" not in page.html
        assert not re.search(r"https?:|url\((?!#)|@import", html)
        return page

    return load


@pytest.mark.filterwarnings("error:Glyph")
def test_both_pages_show_their_figures_and_keep_text_inert(project, sim, browse):
    options = ["</text></svg><script>f()</script>", r"$\frac{1$ to $2", "账单\x07"]
    questions = {SCRIPT: {"type": "choice", "instructions": SCRIPT, "criteria": options}}
    project.set(name=SCRIPT, questions=questions, budget={"day_usd": 0.001})
    project.rows([f"{SCRIPT} {text}" for text in [*texts(30), BLOCKED]] + [" "]).run()
    cost, counts = dollars(sim.bill.cost_usd), Counter(project.column(SCRIPT))

    page = browse(report(project).html)
    assert f"Rows 32 30 ok, 1 empty, 1 failed Cost {cost}" in page.text
    assert f"Row 31 {SCRIPT} {BLOCKED}" in page.text and f"{SCRIPT} Order" in page.text
    assert f"Today {cost} of $0.0010 used" in page.text and "The dashed line is the daily budget" in page.text
    answers, _confidence, _spend = page.charts
    assert dict(zip(answers[::2], answers[1::2], strict=True)) == {
        option.strip("\x07"): f"{counts[option]} · {counts[option] / 30:.1%}" for option in options
    }

    invoke("costs", "--by", "run", "--output", project.folder / "costs.html")
    page = browse((project.folder / "costs.html").read_text(encoding="utf-8"))
    assert f"Cost {cost}" in page.text and f"Total {cost} 30 30 {sim.bill.input_tokens:,}" in page.text
    _days, jobs, _questions, models = page.charts
    assert jobs[0].startswith("<script>") and models == ["jev-1.14.0", cost]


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


def test_changes_flat_answers_and_a_later_stop_are_flagged(project, sim):
    project.rows(texts(60)).run()
    project.run()
    assert "No change of model" in report(project).text
    sim.configure(model_version="jev-1.15.0")
    project.set(questions={"urgent": QUESTIONS["urgent"] | {"threshold": 0}}).run(refresh=True)
    with pytest.raises(pipeline.BudgetReached):
        project.set(budget={"run_usd": 0}).rows(texts(61)).run()
    text = report(project).text
    assert "The model changed from jev-1.14.0 to jev-1.15.0" in text
    assert re.search(r"urgent: true went from [\d.]+% to 100.0%", text)
    assert "hardly varies: 100.0% of rows got “true”" in text
    assert "Run 4 came later and has not replaced this output (budget)" in text


def test_retries_and_the_packing_audit_are_shown(project, sim, quick_retries):
    sim.configure(script=lambda _: "503" if sim.calls in (3, 9) else None)
    packing = project.set(packing="shared").rows(texts(1500)).run().packing
    page = report(project)
    assert ["http_503", "2"] in page.charts
    assert f"{packing.packed_rows:,} rows were packed" in page.text and "team 100.0%" in page.text


def test_gold_is_charted_with_77_options(project):
    intent = {
        "type": "choice",
        "instructions": "Which?",
        "criteria": {f"intent {number}": None for number in range(77)},
    }
    answers = {state: expected_answer(state, intent)["choice"] for state in texts(200)}
    mistaken, wrong = Counter(answers.values()).most_common(1)[0]
    truth = next(option for option in intent["criteria"] if option != mistaken)
    lines = [f"{state},{truth if answer == mistaken else answer}" for state, answer in answers.items()]
    project.input.write_text("\n".join(["text,gold", *lines]))
    project.set(questions={"intent": intent}, gold={"intent": "gold"}).run()
    page = report(project)
    top, _confidence, left, right, matrix, mistakes, reliability, kept, _spend = page.charts
    assert top[1].startswith(f"{wrong} ·") and sorted((left + right)[::2]) == sorted(intent["criteria"])
    assert f"Accuracy {1 - wrong / 200:.1%}" in page.text
    assert {f"{truth}  A", f"{mistaken}  B", "H", str(wrong)} <= set(matrix) and "I" not in matrix
    assert mistakes == [f"{truth} → {mistaken}", str(wrong)]
    assert "Probability of the answer" in reliability and "Share of rows kept" in kept


def test_bad_gold_and_a_lost_store_cost_only_their_parts(project):
    project.set(gold={"team": "id"}).rows(texts(5)).run()
    shutil.rmtree(project.folder / "store")
    text = report(project).text
    assert "not compared with gold" in text and "no record of the run" in text and "5 ok" in text
    assert not (project.folder / "store").exists()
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


def test_a_page_of_no_costs_says_so(project):
    project.rows(texts(1)).run()
    invoke("costs", "--until", "2001-01", "--output", project.folder / "costs.html")
    assert "Nothing was spent" in (project.folder / "costs.html").read_text(encoding="utf-8")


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
