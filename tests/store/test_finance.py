"""`costs` and `runs` over a ledger whose lines are known, on SQLite and on PostgreSQL."""

import asyncio
import random
from datetime import timedelta

import pandas as pd
import pytest

import pipeline
from pipeline.store import Store
from tests.store.support import NIGHT, PRICED, Run, at, cli


@pytest.fixture
def store(location):
    with Store.open(location) as opened:
        yield opened


def test_every_grouping_by_provider_and_tag_sums_to_the_bill(store):
    chance, billed = random.Random(1), []
    for _ in range(20):
        tags = {name: chance.choice(["a", "B"]) for name in ("team", "Cost centre") if chance.random() < 0.7}
        provider, usd = chance.choice(["typesafe", "openrouter"]), chance.random()
        Run(store, provider=provider, cost_tags=tags).buy([], usd=usd)
        groups = {f"tag:{name}": tags.get(name, "untagged") for name in ("team", "Cost centre", "none")}
        billed.append(groups | {"provider": provider, "usd": usd})
    for by in (["provider"], ["tag:team"], ["tag:none"], ["tag:Cost centre", "provider", "tag:team"]):
        expected = pd.DataFrame(billed).groupby(by).usd
        for more in ([], ["question", "day"]):
            found = pipeline.costs(by=[*by, *more]).groupby(by)
            assert found.cost_usd.sum().to_dict() == pytest.approx(expected.sum().to_dict())
            assert found.input_tokens.sum().to_dict() == (101 * expected.count()).to_dict()
    assert "untagged" in cli("costs", "--by", "provider,tag:team").text
    assert cli("costs", "--by", "tag:").code == 2


def test_the_month_is_projected_against_each_cap(store):
    for name, days in {"old": [-30, *range(-14, 1)], "new": [-1, 0]}.items():
        for day in days:
            with at(NIGHT + timedelta(day)):
                Run(store, name=name, budget={"month_usd": 20}).buy([], usd=1)
    with at(NIGHT):
        assert pipeline.costs(by="job").projected_month_usd.tolist() == [18, 31]
        text = cli("costs").text
    assert "new: projected $18.00 by the month's end at its pace so far, within its cap of $20.00" in text
    assert "old: projected $31.00 by the month's end at its pace so far, over its cap of $20.00" in text


def test_calls_without_usage_are_never_zero_dollars(store):
    run = Run(store)
    run.commit(usd=0.5, heading=PRICED._replace(basis="unknown"))
    run.end()
    assert cli("costs", "--json").json()[0]["cost_usd"] is cli("runs", "--json").json()[0]["cost_usd"] is None
    for command in ("costs", "runs"):
        assert "unknown" in cli(command).text and "$0.00" not in cli(command).text


def test_runs_lists_free_stopped_and_killed_runs_newest_first(store):
    Run(store).buy([], usd=2)
    Run(store).end()
    stopped = Run(store, name="other")
    asyncio.run(store.end_run(stopped.id, "budget", '{"message": "The cap\\u001b is reached."}', False))
    Run(store).commit(usd=1, wanted_usd=3)
    listed = cli("runs", "--json").json()
    assert [(run["job"], run["outcome"], run["cost_usd"]) for run in listed] == [
        ("job", "unfinished", 1),
        ("other", "budget", 0),
        ("job", "complete", 0),
        ("job", "complete", 2),
    ]
    assert "killed" in listed[0]["message"] and listed[0]["unknown_usd"] == 3
    assert cli("runs").text.splitlines()[2].endswith("$0.00  The cap is reached.")
    assert [run["run"] for run in cli("runs", "--job", "job", "--limit", 2, "--json").json()] == [4, 2]
    assert "Did you mean 'other'" in cli("runs", "--job", "othr").text
