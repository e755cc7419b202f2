"""The `store` commands, on SQLite and on PostgreSQL."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from itertools import count, pairwise
from threading import Event

import pandas as pd
import pytest

import pipeline
from pipeline.store import Store
from pipeline.store.sums import GROUPS
from tests.harness import wait_until
from tests.store.support import Run, at, cli, execute, records, stored, total


def test_prune_drops_old_answers_and_never_the_ledger(location):
    with Store.open(location) as store:
        with at(datetime.now(UTC) - timedelta(days=40)):
            Run(store).buy(range(30))
            Run(store).commit(records(range(100, 300)))  # and is killed
        Run(store).buy(range(30, 50))
        info = cli("store", "info", "--json").json()
        assert (info["answers_by_model"], info["runs"], info["jobs"]) == ({"model": 500}, 3, ["job"])

        assert "Would drop 460 answers and leave 40" in cli("store", "prune", "--older-than", 30, "--dry-run").text
        assert len(stored(store, range(300))) == 250
        assert "Dropped 460 answers" in cli("store", "prune", "--older-than", 30).text
        assert (sorted(stored(store, range(300))), total(store, "cost_usd")) == (list(range(30, 50)), 0.02)


@pytest.mark.parametrize(
    "command", [["store", "info"], ["store", "check"], ["store", "prune", "--older-than", 0], ["costs"], ["runs"]]
)
def test_looking_does_not_create_a_store_and_two_stores_are_refused(command, tmp_path):
    assert cli(*command) == (
        2,
        f"There is no store in {tmp_path}/store. Run a job first, or name the store with --store.",
    )
    assert not list(tmp_path.iterdir())
    for name in "ab":
        Store.open(tmp_path / name).close()
    refused = cli(*command, "--store", tmp_path / "a", "--store", tmp_path / "b")
    assert refused.code == 2 and "more than once" in refused.text


def test_a_copy_to_the_other_kind_and_back_is_the_same_store(tmp_path, server):
    places = [tmp_path / "first", server.new_database(), server.new_database(), tmp_path / "last"]
    with Store.open(places[0]) as store:
        Run(store, cost_tags={"team": "a"}, budget={"month_usd": 5}).buy(range(50), usd=1 / 3)
        Run(store, name="Zoë", provider="openrouter").commit(records(range(50, 400)), usd=0.1, wanted_usd=0.2)
        answers, mark = stored(store, range(400)), store.mark("job")
    for source, target in pairwise(places):
        assert "Copied 800 answers and 2 runs" in cli("store", "copy", source, target).text
        assert cli("store", "check", target).code == 0
        for by in (["job"], [*GROUPS, "tag:team"]):
            pd.testing.assert_frame_equal(pipeline.costs(by=by, store=target), pipeline.costs(by=by, store=source))
        assert cli("runs", "--store", target) == cli("runs", "--store", source)
        with Store.open(target) as store:
            assert (stored(store, range(400)), store.mark("job")) == (answers, mark)
    for place in places[1:]:
        with Store.open(place) as store:
            assert Run(store).buy([400]).id == 3
            assert len(stored(store, range(500))) == 401


def test_a_copy_refuses_a_target_that_holds_data_and_fills_an_empty_one(location, new_location):
    target = new_location()
    Store.open(target).close()
    with Store.open(location) as store:
        Run(store).buy([1])
    assert cli("store", "copy", location, target).code == 0
    for refused in (cli("store", "copy", location, target), cli("store", "copy", location, location)):
        assert refused.code == 2 and "already holds data" in refused.text
    assert cli("store", "copy", location, "").code == cli("store", "copy", new_location(), target).code == 2
    assert cli("store", "info", "--json", "--store", target).json()["answers"] == 2


def test_a_copy_made_while_a_run_writes_has_a_ledger_that_matches_its_answers(location, tmp_path):
    done = Event()

    def write(run):
        for start in count(step=110):
            if done.wait(0.002):
                return
            run.commit(records(range(start, start + 110)), usd=1)

    with Store.open(location) as store, ThreadPoolExecutor(1) as thread:
        writing = thread.submit(write, Run(store))
        try:
            wait_until(lambda: total(store, "cost_usd") > 3)
            copies = [cli("store", "copy", location, tmp_path / name, "--json").json() for name in "ab"]
        finally:
            done.set()
        writing.result()
    for copy in copies:
        assert copy["answers"] == 2 * pipeline.costs(store=copy["path"]).rows.sum() > 0


@pytest.mark.parametrize(
    ("harm", "words"),
    [
        ("UPDATE answers SET numbers = substr(numbers, 1, 16) WHERE request_id = '1'", "1 records hold impossible"),
        ("UPDATE answers SET form = 9", "3 records hold impossible"),
        ("DELETE FROM runs", "belong to no run"),
        ("UPDATE ledger SET cost_usd = -5", "impossible sums"),
        ("UPDATE forms SET form = '{'", "damaged"),
        ("DROP TABLE answers", "answers"),
        (None, "1 records hold impossible"),
    ],
)
def test_check_finds_damage(location, harm, words):
    with Store.open(location) as store:
        Run(store).buy(range(3))
        assert cli("store", "check", "--json").json()["ok"]
        if harm is None:
            Run(store).buy([3], value=6.65e307)
        else:
            execute(location, harm)
    found = cli("store", "check")
    assert found.code == 1 and "is damaged" in found.text and words in found.text
    assert cli("store", "check", "--json") == (1, json.dumps({"ok": False, "message": found.text}) + "\n")
