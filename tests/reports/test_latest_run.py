"""What the report says of runs: how the latest ended, and what was spent."""

import re

import pytest

import pipeline
from pipeline.causes import CAUSES, explain
from pipeline.units import dollars
from tests.harness import QUESTIONS, ROOT, texts, wait_until
from tests.reports.pages import BLOCKED, report


def plain(words):
    return str(words).replace("`", "")


def add_day(project, day, states):
    (folder := project.folder / "lake" / f"day={day}").mkdir(parents=True)
    (folder / "rows.csv").write_text("\n".join(["text", *states]))


def stop(project, **options):
    with pytest.raises(pipeline.RunStopped) as stopped:
        project.run(**options)
    return stopped.value


def test_a_run_that_stopped_on_failed_rows_opens_the_page(project):
    project.rows(texts(100)).run()
    stopped = stop(project.rows([*texts(100), *(f"{text} {BLOCKED}" for text in texts(40))]))
    page = report(project)
    assert page["run"].startswith("Run 2 stopped") and plain(stopped) in page["run"]
    assert "The last run to finish was run 1" in page["run"] and page.text.index("Run 2") < page.text.index("100 ok")
    assert f"blocked 40 rows {plain(' '.join(explain('blocked')))}" in page["faults"]
    assert "No row failed" not in page.text


def test_a_first_run_stopped_by_its_budget_has_a_page(project, sim):
    stopped = stop(project.set(budget={"run_usd": 0.001}).rows(texts(300)))
    page = report(project)
    assert page["run"].startswith("Run 1 stopped at its budget") and plain(stopped) in page["run"]
    assert f"This run spent {dollars(sim.bill.cost_usd)}" in page.text and "There is no output" in page.text


def test_a_stopped_backfill_shows_the_files_that_it_published(project):
    for day in range(3):
        add_day(project, day, texts(50, start=50 * day))
    project.set(input="lake/", output={"path": "labeled/", "publish": "each"}, budget={"run_usd": 0.0012})
    stop(project)
    page = report(project)
    assert "incomplete: 1 of 3 files published" in page["run"] and "50 ok" in page.text and "no record" not in page.text


def test_a_killed_run_is_not_passed_over(project, sim):
    project.rows(texts(3)).run()
    sim.configure(latency_s=30)
    with project.rows(texts(4)).start() as process:
        wait_until(lambda: sim.calls > 3)
        process.kill()
    page = report(project)
    assert page["run"].startswith("Run 2 has not ended") and "This run spent Unknown" in page.text


def test_no_text_leaves_out_a_stop_that_quotes_a_row(project, sim):
    refusal = {"detail": [{"loc": ["body", "state"], "msg": "cannot read a secret"}]}
    sim.configure(script=lambda call: (422, {}, refusal) if "secret" in str(call.body) else None)
    stop(project.rows([*texts(20), *(f"a secret {number}" for number in range(15))]))
    assert "secret" in report(project)["run"]
    page = report(project, "--no-text")
    assert "secret" not in page.html and "invalid_state" in page["run"]


def test_the_labels_cost_all_the_runs_that_bought_them(project, sim):
    project.set(budget={"run_usd": 0.002}).rows(texts(300) * 3)
    stop(project)
    stop(project)
    before_usd = sim.bill.cost_usd
    project.set(budget={}).run()
    for arguments in [(), ("--no-text",)]:
        text = report(project, *arguments).text
        assert f"These labels cost {dollars(sim.bill.cost_usd)}" in text
        assert f"This run spent {dollars(sim.bill.cost_usd - before_usd)}" in text and "saved" not in text.lower()
    project.run()
    text = report(project).text
    assert f"These labels cost {dollars(sim.bill.cost_usd)}" in text and "$0.00 0 requests; 900 rows reused" in text


def test_a_run_has_one_count_of_requests_and_each_retry_is_explained(project, sim, quick_retries):
    sim.configure(script=lambda _: {3: "503", 9: "503", 12: "429"}.get(sim.calls))
    summary = project.rows([*texts(57), BLOCKED]).run()
    page = report(project)
    assert summary.requests > sim.bill.requests == 57
    assert re.findall(r"(\d+) requests", page.text) == [str(summary.requests)]
    assert f"failed rows {summary.requests} $" in page["spend"]
    assert f"http_503 2 times {explain('http_503').meaning}" in page["faults"]
    assert f"rate_limited 1 time {plain(' '.join(explain('rate_limited')))}" in page["faults"]


def test_every_code_in_the_source_has_a_meaning_of_its_own():
    source = "".join(file.read_text(encoding="utf-8") for file in (ROOT / "pipeline").rglob("*.py"))
    codes = set(re.findall(r'(?:RowError|PassingError|RateLimited|Rejected)\(\s*"(\w+)"', source))
    assert len(codes) > 5 and codes <= CAUSES.keys()


def test_a_reply_without_usage_is_not_shown_as_free(project, sim):
    sim.configure(script=lambda _: {"edit": lambda reply: reply.pop("usage") and None})
    project.rows(texts(5)).run()
    page = report(project)
    assert "These labels cost Unknown" in page.text and "This run spent Unknown" in page.text
    assert "$0.00 " not in page.text and "0 tokens" not in page.text
    assert not any("$" in label for chart in page.charts for label in chart)


def test_changes_and_flat_answers_are_flagged(project, sim):
    project.rows(texts(60)).run()
    project.run()
    assert "No change of model" in report(project).text
    sim.configure(model_version="jev-1.15.0")
    summary = project.set(questions={"urgent": QUESTIONS["urgent"] | {"threshold": 0}}).run(refresh=True)
    page = report(project)
    assert "The model changed from jev-1.14.0 to jev-1.15.0" in page["changes"]
    assert all(plain(change) in page["changes"] for change in summary.changes)
    assert "hardly varies: 100.0% of rows got “true”" in page.text


def test_a_night_on_a_folder_covers_all_files_and_shows_its_drift(project, sim):
    project.set(input="lake/", output="labeled/", questions={"urgent": QUESTIONS["urgent"]}, on_drift="stop")
    add_day(project, 1, texts(300))
    project.run()
    add_day(project, 2, texts(300, start=300))
    project.run()
    text = report(project).text
    assert "600 ok" in text and "1 file labeled, 1 unchanged" in text
    assert f"These labels cost {dollars(sim.bill.cost_usd)}" in text

    sim.configure(script=lambda _: {"edit": lambda reply: reply["answers"]["urgent"].update(noul=0.99)})
    add_day(project, 3, texts(300, start=600))
    stop(project)
    page = report(project)
    assert "--accept-drift" in page["run"] and re.search(r"urgent.*100", page["changes"]) and "600 ok" in page.text


def test_the_packing_audit_is_shown(project):
    packing = project.set(packing={"layout": "isolated", "recheck_below": 0.6}).rows(texts(1500)).run().packing
    text = report(project)["packing"]
    assert f"{packing.packed_rows:,} rows were packed" in text and "team 100.0%" in text
    assert f"{packing.rechecked_rows:,} with an unsure answer were asked again" in text


def test_retracted_answers_are_named(project, sim):
    sim.configure(script=lambda _: sim.configure(packed_disagreement=1.0) if sim.calls == 400 else None)
    project.set(packing={"layout": "isolated", "rows": 20}, questions={"urgent": QUESTIONS["urgent"]})
    assert project.rows(texts(12_000)).run().packing.retracted == ["urgent"]
    assert "Packed answers to urgent were withdrawn" in report(project)["packing"]
