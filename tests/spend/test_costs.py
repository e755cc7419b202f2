import csv
import json
import subprocess
import sys
from datetime import UTC, date, datetime, timedelta

import pandas as pd
import pytest

import pipeline
from pipeline.clock import Clock
from pipeline.units import dollars
from tests.harness import QUESTIONS, command, texts, wait_until
from tests.store.support import cli

GROUPS = ["day", "month", "job", "run", "model", "question", "provider", "tag:team"]
USD_PER_TOKEN = 0.042e-6
FIRST_NIGHT = datetime(2026, 3, 15, 2, tzinfo=UTC)
RUN_AT = """
import sys, datetime, pipeline, pipeline.clock
pipeline.clock.Clock.utc = lambda _: datetime.datetime.fromisoformat(sys.argv[2])
pipeline.run(sys.argv[1])
"""
WITHOUT_EXTRA = """
import sys
sys.modules.update(dict.fromkeys(["jinja2", "matplotlib", "scipy", "openpyxl"]))
from pipeline.cli.main import main
main()
"""


@pytest.fixture
def at(monkeypatch):
    return lambda moment: monkeypatch.setattr(Clock, "utc", lambda _: moment)


def kill_a_run(project, night):
    """Five calls are answered and stored. The rest hang until the kill."""
    sim, settled = project.sim, project.ledger("requests", "priced", "reported")
    earlier = set(sim.connections)
    sim.configure(script=lambda _: "hang" if sim.calls > 5 else None)
    with subprocess.Popen([sys.executable, "-c", RUN_AT, project.job, night.isoformat()]) as process:
        try:
            wait_until(lambda: sim.calls > 5 and project.ledger("requests", "priced", "reported") == settled + 5)
        finally:
            process.kill()
    wait_until(lambda: sim.connections <= earlier)
    sim.configure(script=None)


def test_every_grouping_matches_the_bill_of_thirty_nights(project, sim, at):
    billed, in_flight, outcomes = [], {}, {}
    for number in range(30):
        at(night := FIRST_NIGHT + timedelta(number))
        for place, (job, provider) in enumerate({"a": "typesafe", "b": "openrouter", "c": "bazaarlink"}.items()):
            run, is_capped = 3 * number + place + 1, job == "b" and number % 7 == 3
            project.use(provider, usd_per_million_input_tokens=0.042)
            project.set(name=job, budget={"day_usd": 0.0001 if is_capped else 1})
            project.rows(texts(24, start=12 * number + 1000 * place))
            sim.reset()
            if (job, number) in {("a", 9), ("c", 20)}:
                kill_a_run(project, night)
                outcomes[run], in_flight[run] = "unfinished", sim.bill.requests - 5
            elif is_capped:
                with pytest.raises(pipeline.BudgetReached):
                    project.run()
                outcomes[run] = "budget"
            else:
                outcomes[run] = project.run().outcome
            keys = {"day": f"{night:%Y-%m-%d}", "month": f"{night:%Y-%m}", "job": job, "run": run}
            billed += [keys | {"tokens": call.input_tokens} for call in sim.log if call.billed and not call.fault]
    bill = pd.DataFrame(billed)

    for by in (["day"], ["month"], ["job"], ["run"], ["month", "job"], ["day", "job", "question", "model"]):
        keys = [key for key in by if key in bill]
        expected, found = bill.groupby(keys).tokens, pipeline.costs(by=by).groupby(keys).sum(numeric_only=True)
        assert found.input_tokens.to_dict() == expected.sum().to_dict()
        assert found.requests.to_dict() == expected.count().to_dict()
        assert found.cost_usd.to_dict() == pytest.approx((expected.sum() * USD_PER_TOKEN).to_dict())

    runs = pipeline.costs(by="run").set_index("run")
    assert runs.outcome.to_dict() == outcomes
    assert set(runs.index[runs.unknown_calls > 0]) == set(in_flight)
    assert all(runs.unknown_calls[run] >= calls > 0 and runs.unknown_usd[run] > 0 for run, calls in in_flight.items())
    whole, money = ["requests", "input_tokens", "output_tokens", "unknown_calls"], ["cost_usd", "saved_usd"]
    for by in [*GROUPS, GROUPS]:
        spend = pipeline.costs(by=by)
        assert spend[whole].sum().to_dict() == runs[whole].sum().to_dict()
        assert spend[money].sum().to_dict() == pytest.approx(runs[money].sum().to_dict())


def test_samples_audits_and_labeled_frames_are_counted(project, sim):
    project.rows(texts(1500)).run(sample=7)
    summary = project.set(packing="shared").run()
    provider = project.settings["provider"]
    pipeline.label(pd.DataFrame({"text": ["new"]}), state="text", questions=QUESTIONS, provider=provider)
    runs = pipeline.costs(by="run")
    assert runs[["job", "kind", "rows"]].values.tolist() == [
        ["job", "sample", 7],
        ["job", "run", 1493],
        ["python", "label", 1],
    ]
    assert runs.audit_usd.tolist() == pytest.approx([0, summary.packing.audit_cost_usd, 0])
    assert runs.audit_usd[1] > 0
    assert runs.cost_usd.sum() == pytest.approx(sim.bill.cost_usd)
    assert runs.output_tokens.sum() == sim.bill.output_tokens


def test_a_longer_question_bears_more_of_the_cost(project, sim):
    wordy = {"type": "boolean", "instructions": "Is it so, all things considered? " * 40}
    project.set(questions={"short": QUESTIONS["urgent"], "wordy": wordy}).rows(texts(10)).run()
    short, wordy = pipeline.costs(by="question").itertuples()
    assert wordy.cost_usd > 5 * short.cost_usd > 0
    assert short.rows == wordy.rows == 10
    assert short.usd_per_1000_rows + wordy.usd_per_1000_rows == pytest.approx(100 * sim.bill.cost_usd)


def test_reuse_is_shown_for_each_run_and_never_summed_as_a_saving(project, sim):
    project.rows(texts(10)).run()
    project.run()
    first, second = pipeline.costs(by="run").itertuples()
    assert (first.saved_usd, second.cost_usd, second.requests) == (0, 0, 0)
    assert second.saved_usd == pytest.approx(sim.bill.cost_usd)
    by_day, by_run = cli("costs").text, cli("costs", "--by", "run").text.splitlines()
    assert "Saved" not in by_day and "Reused" not in by_day.splitlines()[0]
    assert [line.split()[-1] for line in by_run[:4]] == ["Reused", "-", dollars(sim.bill.cost_usd), "-"]


def test_reported_cost_is_apart_and_a_new_price_leaves_history(project, sim):
    sim.configure(reported_cost_factor=3)
    tokens = [project.use("openrouter").rows(texts(3)).run().input_tokens]
    for price in (1, 50):
        project.use("typesafe", usd_per_million_input_tokens=price).rows(texts(3, start=10 * price))
        tokens.append(project.run().input_tokens)
    runs = pipeline.costs(by="run")
    assert runs.reported_usd.tolist() == pytest.approx([3 * USD_PER_TOKEN * tokens[0], 0, 0])
    assert runs.priced_usd.tolist() == pytest.approx([0, 1e-6 * tokens[1], 50e-6 * tokens[2]])


def test_usage_without_a_price_is_never_zero_dollars(project, sim):
    project.use("bazaarlink").rows(texts(4)).run()
    (line,) = json.loads(command("costs", "--json").stdout)
    assert (line["cost_usd"], line["usd_per_1000_rows"], line["unpriced_tokens"]) == (None, None, sim.bill.input_tokens)
    table = command("costs").stdout
    assert "unknown" in table and "no known price" in table and "$0" not in table

    sim.reset()
    project.use("typesafe").run()
    (mixed,) = pipeline.costs().itertuples()
    assert mixed.cost_usd == pytest.approx(sim.bill.cost_usd)
    assert mixed.usd_per_1000_rows == pytest.approx(1000 * mixed.cost_usd / 4)


def test_filters_include_their_ends(project, at):
    for number, job in [(0, "a"), (16, "a"), (17, "b"), (18, "a")]:
        at(FIRST_NIGHT + timedelta(number))
        project.set(name=job).rows(texts(1, start=number)).run()

    def days(**filters):
        return [day[5:] for day in pipeline.costs(**filters).day]

    assert days(since="2026-03-31", until=date(2026, 4, 1)) == ["03-31", "04-01"]
    assert days(until="2026-03") == ["03-15", "03-31"]
    assert days(since="2026-04", job="a") == ["04-02"]
    nothing = pipeline.costs(since="2030-01")
    assert nothing.empty and nothing.dtypes.equals(pipeline.costs().dtypes)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"by": "day,modle"}, "Did you mean 'model'"),
        ({"by": []}, "Use one of: 'day'"),
        ({"job": "jobs"}, "Did you mean 'job'"),
        ({"since": "yesterday"}, "2027-01-31"),
        ({"until": "2026-13"}, "`until` cannot be '2026-13'"),
        ({"since": "2026-02", "until": "2026-01"}, "Swap"),
        ({"store": "nowhere"}, "There is no store"),
    ],
)
def test_a_wrong_request_says_how_to_mend_it(project, options, words):
    project.rows(texts(1)).run()
    with pytest.raises(pipeline.JobError, match=words):
        pipeline.costs(**options)


def test_the_table_shows_tiny_sums_budgets_and_names_as_text(project, sim):
    project.set(name="[red]账单\x1b[2J", budget={"month_usd": 2, "day_usd": 0.5}).rows(texts(1)).run()
    lines = command("costs", "--by", "job").stdout.splitlines()
    cost = f"${sim.bill.cost_usd:.6f}"
    assert lines[1].split()[:4] == ["[red]账单", "[2J", cost, "1"]
    assert len(lines[1]) + 2 == len(lines[0])  # two of its characters are twice as wide
    assert lines[-2].split()[-4:] == ["today", "$0.50", cost, "$0.50"]
    (job,) = pipeline.costs(by="job").itertuples()
    assert (job.budget, job.budget_left_usd) == ("day_usd", pytest.approx(0.5 - sim.bill.cost_usd, abs=1e-12))


def test_json_and_files_hold_the_frame_and_need_no_extra(project, tmp_path):
    def costs(*arguments):
        arguments = [sys.executable, "-c", WITHOUT_EXTRA, "costs", "--by", "job,model", "--by", "question", *arguments]
        return subprocess.run(arguments, capture_output=True, text=True, cwd=tmp_path)

    project.set(name="=1+1", questions={"@sum": QUESTIONS["urgent"], "a-b": QUESTIONS["team"]}).rows(texts(3)).run()
    frame = pipeline.costs(by=["job", "model", "question"])
    assert json.loads(costs("--json", "--output", "new/costs.parquet").stdout) == frame.to_dict("records")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "new/costs.parquet"), frame)

    assert costs("--output", "costs.csv").returncode == 0
    rows = list(csv.DictReader((tmp_path / "costs.csv").read_text().splitlines()))
    assert [(row["job"], row["question"]) for row in rows] == [("'=1+1", "'@sum"), ("'=1+1", "a-b")]
    assert [float(row["cost_usd"]) for row in rows] == frame.cost_usd.tolist()

    for name, words in [("costs.html", '".[report]"'), ("costs.xls", "End it in .csv")]:
        refused = costs("--output", name)
        assert refused.returncode == 2 and words in refused.stderr
