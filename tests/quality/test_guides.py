"""The guides to quality run: their commands in order, with their YAML merged into the job on the way."""

import re
import shlex
import shutil
from pathlib import Path

import pyarrow.csv as pa_csv
import pyarrow.parquet as pq
import pytest
from ruamel.yaml import YAML

from pipeline.providers.hosted.typesafe import TypeSafe
from tests.harness import ROOT
from tests.quality.support import TEAM, Sheet, invoke, save_with_libreoffice


@pytest.fixture(autouse=True)
def clone(tmp_path, sim, monkeypatch):
    for folder in ("configs", "data"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.setattr(TypeSafe, "default_url", sim.url("typesafe"))
    monkeypatch.chdir(tmp_path)


def merged(old, new):
    return old | {key: merged(old.get(key, {}), new[key]) for key in new} if isinstance(new, dict) else new


def without_figures(text):
    """The model's last digits may differ between machines."""
    return re.sub(r"[\d.]+", "#", text)


def follow(page, config, *, until="\n## Evaluate", starts_with_the_job=False):
    """Yields each command, and what it printed, once it has run."""
    yaml, printed = YAML(typ="safe"), ""
    yaml.representer.sort_base_mapping_type_on_output = False
    job = Path("configs", config)
    text = (ROOT / "docs" / page).read_text(encoding="utf-8").partition(until)[0]
    for number, (kind, block) in enumerate(re.findall(r"^```(\w+)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)):
        if kind == "yaml":
            changed = merged(yaml.load(job), yaml.load(block))
            assert (changed == yaml.load(job)) == (starts_with_the_job and number == 0)
            yaml.dump(changed, job)
        elif kind == "text":
            assert without_figures(block) in without_figures(printed)
        elif kind == "python":
            exec(block, {})
        for line in block.splitlines() if kind == "sh" else ():
            done = invoke(*shlex.split(line)[1:])
            assert done.exit_code == 0, done.output
            printed = done.stdout
            yield line, printed


def rows_of(name):
    return pq.read_table(f"out/{name}.parquet").to_pylist()


def give_gold(sheet, rows):
    sheet.fill(TEAM, [rows[row - 1]["gold_team"] for row in sheet.column("row")])


@pytest.mark.xdist_group("demo")
def test_from_a_sample_to_reviewed_labels(tmp_path_factory, monkeypatch):
    # The demo's own test uses this store too, so that the model labels those rows once.
    monkeypatch.setenv("JEV_PIPELINE_STORE", str(tmp_path_factory.getbasetemp() / "demo-store"))
    last = ""
    for line, printed in follow("quality.md", "demo.yaml"):
        last = printed
        if " review " in line:
            give_gold(Sheet("out/demo.review.xlsx"), rows_of("demo"))
    rows = rows_of("demo")
    assert [row["team"] == row["gold_team"] for row in rows if row["team_corrected"]] == [True] * 40
    assert 0 < sum(row["urgent_needs_review"] for row in rows) < 100
    assert "10 rows from the review sheet's random sample" in last


def test_tag_a_dataset():
    printed = [text for _, text in follow("guides/tags.md", "tags.yaml", starts_with_the_job=True)]
    assert float(re.search(r"micro-F1 ([\d.]+)", printed[1])[1]) > 0.55
    assert "topics_p_gifts" in rows_of("tags")[0]


def test_judge_a_models_outputs(capsys):
    list(follow("guides/judge.md", "judge.yaml", starts_with_the_job=True))
    assert "% correct, helpfulness" in capsys.readouterr().out
    assert {"question", "reply", "gold", "answer"} <= set(pa_csv.read_csv("out/judge-mistakes.csv").column_names)


def test_tune_a_question(sim):
    printed = "".join(text for _, text in follow("guides/tune.md", "typesafe.yaml"))
    assert all(words in printed for words in ("\nDifference ", "\nThreshold ", "Rows that moved"))
    assert sim.bill.requests == 200


def test_two_reviewers_settle_a_disagreement_in_libreoffice(tmp_path):
    def save_again(*sheets):
        save_with_libreoffice([sheet.path for sheet in sheets], tmp_path / "saved")
        shutil.copytree(tmp_path / "saved", "out", dirs_exist_ok=True)

    for line, printed in follow("guides/team-review.md", "typesafe.yaml"):
        if "--split" in line:
            first, second = (Sheet(f"out/typesafe.review.{name}.xlsx") for name in ("first", "second"))
            for sheet in (first, second):
                give_gold(sheet, rows_of("typesafe"))
            at = second.column("row")[0] - 1
            before = rows_of("typesafe")[at]
            other = next(team for team in ("billing", "shipping", "account") if team not in before.values())
            second.fill(TEAM, [other])
            save_again(first, second)
        elif " evaluate " in line:
            assert "2 agree on 95.0% of 20 shared rows" in printed
            assert [row["id"] for row in rows_of("typesafe") if row["team_disputed"]] == [before["id"]]
            assert rows_of("typesafe")[at]["team"] == before["team"]
        elif " review " in line:
            last = Sheet("out/typesafe.review.xlsx")
            assert (last.column("why")[0], last.column("state")[0]) == ("disputed", before["text"])
            last.fill(TEAM, [other])
            save_again(last)
    after = rows_of("typesafe")[at]
    assert (after["team"], after["team_corrected"], after["team_disputed"]) == (other, True, False)
