"""Both pages in a real browser, with everything that makes a page hard to lay out."""

import csv
import html
import io
import itertools
import re
import subprocess

import numpy as np
import pytest
from matplotlib.image import imread

from tests.harness import QUESTIONS, Project, texts
from tests.reports.browser import Browser, program
from tests.reports.pages import BLOCKED, costs, report
from tests.simulator import Simulator, expected_answer

pytestmark = pytest.mark.xdist_group("browser")

SCRIPT = "<script>document.title='taken'</script><img src=x onerror=\"document.title='taken'\">"
BILLS, SUPPORT, PERSIAN, FAMILY = "الفواتير", "الدعم الفني", "می\u200cخواهم", "👩\u200d👩\u200d👧 family"
INTENTS = [f"card_payment_not_recognised_by_the_customer_{number}" for number in range(75)] + [SCRIPT, "账单"]
HARD_QUESTIONS = {
    "urgent": QUESTIONS["urgent"],
    "الفريق": {"type": "choice", "instructions": "أي فريق؟", "criteria": [BILLS, SUPPORT, PERSIAN, FAMILY]},
    "intent": {"type": "choice", "instructions": SCRIPT, "criteria": INTENTS},
    "topics": {"type": "tags", "instructions": "Which topics?", "criteria": [BILLS, INTENTS[1], "price"]},
}
A4_POINTS = 595

# Each piece of text that is on show, with the box of each of its lines.
LINES = """(() => {
  document.querySelectorAll("details").forEach(each => { each.open = true; });
  const lines = [], walker = document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) {
    const node = walker.currentNode, range = new Range(), parent = node.parentElement;
    range.selectNodeContents(node);
    const room = parent.closest("td, th, figure, section, .figures > div, main").getBoundingClientRect();
    for (const box of node.data.trim() ? range.getClientRects() : []) {
      lines.push({text: node.data, inChart: parent.tagName == "text", box: [box.left, box.top, box.right, box.bottom],
                  fits: room.left - 1 <= box.left && box.right <= Math.min(room.right, innerWidth) + 1});
    }
  }
  return lines;
})()"""


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    opened = Browser(tmp_path_factory.mktemp("profile"))
    yield opened
    opened.close()


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    with Simulator() as sim, pytest.MonkeyPatch.context() as environment:
        environment.setenv("JEV_PIPELINE_STORE", str(folder / "store"))
        environment.setenv("TYPESAFE_API_KEY", "test-key")
        environment.setenv("NO_PROXY", "127.0.0.1")
        project = Project(folder, sim)
        project.set(name="support_tickets_of_the_northern_region_labeled_every_night").rows(texts(20)).run()
        project.set(name="تذاكر <img src=x>", questions=HARD_QUESTIONS, output="out/hard.parquet")
        project.set(gold={name: f"gold {name}" for name in HARD_QUESTIONS}, budget={"day_usd": 0.1, "month_usd": 2})
        write_rows_with_gold(project)
        project.set(cost_tags={"team": SUPPORT}).run()
        return {"report": report(project), "costs": costs(project, "--by", "run,model")}


def write_rows_with_gold(project):
    """Gold agrees with the simulator, except that half of its SUPPORT is BILLS, and every tenth intent the first."""
    rows = []
    for number, state in enumerate([*texts(150), f"{PERSIAN} {FAMILY} {SCRIPT} {BLOCKED}"]):
        urgent, team, intent = (expected_answer(state, HARD_QUESTIONS[name]) for name in ("urgent", "الفريق", "intent"))
        team = BILLS if team["choice"] == SUPPORT and number % 2 else team["choice"]
        intent = intent["choice"] if number % 10 else INTENTS[0]
        rows.append(
            [state, urgent["probability"] >= 0.5, team, intent, HARD_QUESTIONS["topics"]["criteria"][number % 3]]
        )
    with project.input.open("w", newline="", encoding="utf-8") as stream:
        csv.writer(stream).writerows([["text", *project.settings["gold"].values()], *rows])


def overlapping(boxes):
    """The pairs of places whose boxes (left, top, right, bottom) share more than an edge."""
    boxes = np.array(boxes)
    shared = np.minimum(boxes[:, None, 2:], boxes[:, 2:]) - np.maximum(boxes[:, None, :2], boxes[:, :2])
    heights = boxes[:, 3] - boxes[:, 1]
    collides = (shared[..., 0] > 2) & (shared[..., 1] > np.minimum(heights[:, None], heights) / 2)
    return np.argwhere(np.triu(collides, 1))


@pytest.mark.parametrize("width", [390, 1280])
@pytest.mark.parametrize("name", ["report", "costs"])
def test_nothing_is_cut_hidden_or_overlaid(browser, pages, name, width):
    browser.open(pages[name].file, width=width)
    lines = browser.evaluate(LINES)
    assert [line["text"] for line in lines if not line["fits"]] == []
    assert [(lines[a]["text"], lines[b]["text"]) for a, b in overlapping([line["box"] for line in lines])] == []
    assert browser.evaluate("document.documentElement.scrollWidth") <= width
    shown = {line["text"] for line in lines}
    figures = browser.evaluate("[...document.querySelectorAll('td.number')].map(cell => cell.textContent)")
    assert figures and set(figures) <= shown
    if name == "report":
        assert {*INTENTS, PERSIAN, FAMILY} <= shown


@pytest.mark.parametrize("name", ["report", "costs"])
def test_users_text_stays_text_and_nothing_is_fetched(browser, pages, name):
    browser.open(pages[name].file, width=1280)
    assert "<img src=x>" in browser.evaluate("document.body.innerText")
    assert browser.evaluate("[document.scripts.length, document.images.length, document.title == 'taken']") == [0, 0, 0]
    assert not re.search(r"https?:|url\((?!#)|@import", pages[name].html)


def test_every_verdict_is_on_a_phones_first_screen(browser, pages):
    browser.open(pages["report"].file, width=390)
    bottoms = browser.evaluate("[...document.querySelectorAll('.verdict')].map(v => v.getBoundingClientRect().bottom)")
    assert len(bottoms) == len(HARD_QUESTIONS) and max(bottoms) <= browser.evaluate("innerHeight")


def test_the_arrow_between_arabic_names_points_from_gold_to_answer(browser, pages):
    browser.open(pages["report"].file, width=1280)
    lines = browser.evaluate(LINES)
    (arrow,) = [
        (gold["box"][0], middle["box"][0], answer["box"][0])
        for gold, middle, answer in zip(lines, lines[1:], lines[2:], strict=False)
        if (gold["text"], middle["text"].strip(), answer["text"]) == (BILLS, "→", SUPPORT)
    ]
    assert arrow == tuple(sorted(arrow))


@pytest.mark.parametrize("theme", ["light", "dark", "forced"])
@pytest.mark.parametrize("name", ["report", "costs"])
def test_every_word_stands_out_from_what_is_behind_it(browser, pages, name, theme):
    browser.open(pages[name].file, width=1280, theme=theme)
    lines = browser.evaluate(LINES)
    brightness = imread(io.BytesIO(browser.picture()))[..., :3] @ np.float32([0.21, 0.72, 0.07])
    assert (np.median(brightness[::20, ::20]) > 0.5) == (theme == "light")
    faint = []
    for line in lines:
        left, top, right, bottom = map(round, line["box"])
        if right - left > 12 and np.ptp(brightness[top:bottom, left:right]) < 0.35:
            faint.append(line["text"])
    assert faint == [] and any(line["inChart"] for line in lines)


@pytest.mark.parametrize("name", ["report", "costs"])
def test_a_print_on_a4_has_every_figure_and_overlays_nothing(browser, pages, name):
    browser.open(pages[name].file, width=1280, theme="dark")
    figures = browser.evaluate("[...document.querySelectorAll('.number:not(th)')].map(cell => cell.textContent)")
    reader = [program("pdftotext"), "-bbox", "-", "-"]
    sheets = subprocess.run(reader, input=browser.pdf(), capture_output=True, check=True).stdout.decode()
    printed = []
    for sheet in sheets.split("<page ")[1:]:
        words = re.findall(r'<word xMin="(.*?)" yMin="(.*?)" xMax="(.*?)" yMax="(.*?)">(.*?)</word>', sheet)
        words = [word for word in words if word[4].isascii()]  # a PDF gives joined letters boxes that overlap
        boxes = [list(map(float, word[:4])) for word in words]
        assert [(words[a][4], words[b][4]) for a, b in overlapping(boxes)] == []
        assert max(box[2] for box in boxes) < A4_POINTS - 30
        printed += [html.unescape(word[4]) for word in words]
    wanted = [word for word in itertools.chain(*map(str.split, figures)) if word.isascii()]
    assert wanted and all(printed.count(word) >= wanted.count(word) for word in wanted)
