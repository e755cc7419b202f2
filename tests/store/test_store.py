"""What `Store` promises, on SQLite and on PostgreSQL."""

import asyncio
import json
import os
import random
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from itertools import accumulate, pairwise

import numpy as np
import pytest

from pipeline.errors import JobError, RunStopped
from pipeline.store import FAILED, Field, Form, Records, Store, migrations, refresh_target
from pipeline.store.migrations import MIGRATIONS
from tests.harness import wait_until
from tests.store.support import FORM, NIGHT, PRICED, Run, at, digests, execute, records, stored, total


@pytest.fixture
def store(location):
    with Store.open(location) as opened:
        yield opened


@pytest.mark.parametrize("seed", range(3))
def test_whatever_was_committed_is_found_at_once_and_after_a_kill(location, seed):
    chance, expected = random.Random(seed), {}
    for _ in range(3):
        with Store.open(location) as store:
            run = Run(store)
            for _ in range(chance.choice([3, 40])):
                batch = range(len(expected), len(expected) + chance.choice([0, 1, 20, 150, 150, 150, 900]))
                value = chance.random()
                run.commit(records(batch, value=value))
                expected |= {state: {"a": value, "b": value} for state in batch}
            states = range(len(expected) + 10)
            assert stored(store, states) == expected
            if chance.random() < 0.5:
                run.end()
        with Store.open(location, read_only=True) as reader:
            assert stored(reader, states) == expected
            assert reader.describe().answers == 2 * len(expected)
            reader.check()


def test_commits_of_any_size_are_all_indexed_without_a_last_one(store):
    run, sizes = Run(store), [150, 5000, 150, 14_000, 900, *[0] * 32]
    for start, stop in pairwise(accumulate(sizes, initial=0)):
        run.commit(records(range(start, stop)))
    counts = "SELECT (SELECT count(*) FROM answers), (SELECT count(*) FROM batches)"
    assert execute(os.environ["JEV_PIPELINE_STORE"], counts) == [(sum(sizes), 0)]


def test_a_later_record_replaces_an_earlier_and_a_refresh_sees_only_its_own(store):
    states = list(range(200))
    Run(store).buy(states, value=0.1)
    run = Run(store, refresh=True)
    run.commit(records(states[:150], value=0.2), records(states[:10], value=0.3))
    assert len(stored(store, states, run.start.first_run)) == 150
    run.commit(records(states[:5], value=0.4))
    run.end()
    assert [each["a"] for _, each in sorted(stored(store, states).items())] == (
        [0.4] * 5 + [0.3] * 5 + [0.2] * 140 + [0.1] * 50
    )


def test_half_a_hash_is_no_match(store):
    Run(store).buy([1])
    lookalike = digests([1])[0][:8] + bytes(8)
    assert not any(len(found.slots) for found in store.finder(lambda _: True).find([lookalike]))


def test_any_text_and_any_number_of_questions_can_be_stored(store):
    chance = random.Random(0)
    names = [chance.randbytes(16).hex() for _ in range(400)]
    form = Form("scope", "none", "mod\0el %s :x '", tuple(Field(name, 1, 1 / 400) for name in names))
    heading = PRICED._replace(model=form.model, questions=json.dumps(dict.fromkeys(names, 1 / 400)))
    run = Run(store, name="it's 100% :job", cost_tags={"équipe": "\\'"})
    ids = ['"\\é%s', "a\0b", None]
    for _ in range(2):
        run.commit(Records(form, digests(range(3)), ids, np.zeros((3, 401))), usd=1, heading=heading)
    (found,) = store.finder(lambda each: each == form).find(digests(range(3)))
    by_slot = dict(zip(found.slots, found.request_ids, strict=True))
    assert (by_slot[0], by_slot[1][0], by_slot[2], total(store, "cost_usd")) == (ids[0], "a", None, 2)
    assert store.list_runs()[0].cost_tags == {"équipe": "\\'"}


def test_an_impossible_cost_is_unknown_but_a_failure_note_keeps_its_number(store):
    note = Form("scope", FAILED, "too_long")
    Run(store).commit(records([1], value=6e307), records([1], note, value=5000.0))
    first_numbers = {found.form: found.numbers[0, 0] for found in store.finder(lambda _: True).find(digests([1]))}
    assert np.isnan(first_numbers[FORM]) and first_numbers[note] == 5000


def test_runs_of_a_job_share_its_caps(store, location):
    budget = {"day_usd": 1, "month_usd": 1.5}
    with at(NIGHT), Store.open(location) as other:
        first, second = Run(store, budget=budget), Run(other, budget=budget)
        assert first.commit(wanted_usd=0.75).held_usd == 0.75
        assert second.commit(wanted_usd=0.75).held_usd == 0.25
        assert first.commit(usd=0.5, wanted_usd=2, taken_usd=0.5).held_usd == 0.5
        assert Run(other, name="other", budget=budget).commit(wanted_usd=1).held_usd == 1
        first.end()
    with at(NIGHT + timedelta(1)):  # the second run was killed, and its hold stays
        grant = Run(store, budget=budget).commit(wanted_usd=5)
        assert (grant.held_usd, grant.tightest_cap) == (0.75, "month_usd")


def test_ten_runs_that_start_at_once_never_hold_more_than_the_cap(location):
    def take(_):
        with Store.open(location) as store:
            run = Run(store, budget={"day_usd": 1})
            return run.id, run.commit(records([run.id]), wanted_usd=0.25).held_usd, store.mark("job").store

    with ThreadPoolExecutor(10) as threads:
        ids, held, identities = zip(*threads.map(take, range(10)), strict=True)
    assert (sorted(ids), sum(held), len(set(identities))) == (list(range(1, 11)), 1, 1)


def test_a_commit_that_landed_unheard_is_not_entered_twice_even_over_midnight(store, monkeypatch):
    def lose_the_reply():
        raise RunStopped("no reply")

    with at(NIGHT):
        run = Run(store)
        run.commit(usd=1)
        with monkeypatch.context() as patch, pytest.raises(RunStopped):
            patch.setattr(store, "_require_locks", lose_the_reply)
            run.commit(records(range(200)), usd=2)
    with at(NIGHT + timedelta(1)):
        run.commit(records(range(300)), usd=2 + 4)
        run.commit(usd=8)
        assert (total(store, "cost_usd"), store.budget_used("job", run.id)["day_usd"]) == (15, 8)
    assert store.describe().answers == 600


def test_retracting_leaves_other_questions_layouts_jobs_and_finished_runs(store):
    Run(store).buy([1])
    Run(store).buy([2], outcome="budget")
    Run(store, name="other").buy([3], outcome="stopped")
    Run(store, kind="sample").buy([4])
    run = Run(store)
    run.commit(records(range(10, 210)), records([5], Form("scope", "none", "model", FORM.fields)))
    states = [1, 2, 3, 4, 5, *range(10, 210)]

    def having(question):
        return sorted(state for state, answers in stored(store, states).items() if question in answers)

    asyncio.run(store.retract("job", run.id, {"a"}, "shared"))
    run.commit(records([10]))
    asyncio.run(store.retract("job", run.id, {"a"}, "shared"))
    run.end("stopped")
    assert (having("a"), having("b")) == ([1, 3, 4, 5], states)
    asyncio.run(store.retract("job", run.id, {"b"}, "shared"))
    assert (having("b"), store.describe().answers) == ([1, 3, 4, 5], 8)


@pytest.mark.parametrize(
    ("ordinary_after_h", "again_after_h", "resumes"),
    [(None, 1440, True), (1, 23, True), (1, 1440, False), (48, 49, False)],
)
def test_a_stopped_refresh_resumes_unless_it_is_old_and_a_run_has_finished_since(
    store, ordinary_after_h, again_after_h, resumes
):
    with at(NIGHT):
        stopped = Run(store, refresh=True).buy([1], outcome="budget")
        Run(store, output="elsewhere.csv").end()
    if ordinary_after_h:
        with at(NIGHT + timedelta(hours=ordinary_after_h)):
            Run(store).end()
    with at(NIGHT + timedelta(hours=again_after_h)):
        planned = store.stopped_refresh("job", refresh_target("run", stopped.job.output.path))
        again = Run(store, refresh=True)
        assert (planned == stopped.id, again.start.resumed_refresh) == (resumes, resumes)
        assert again.start.first_run == (stopped.id if resumes else again.id)
        again.end(refresh_done=True)
        assert not Run(store, refresh=True).start.resumed_refresh


def test_a_lock_has_one_holder_until_it_is_given_back_or_its_store_closes(store, location):
    with Store.open(location) as other:
        assert [asyncio.run(other.try_lock(name)) for name in ("a", "a", "b")] == [True] * 3
        assert [asyncio.run(store.try_lock(name)) for name in "abc"] == [False, False, True]
        asyncio.run(other.unlock("a"))
        assert asyncio.run(store.try_lock("a"))
    wait_until(lambda: asyncio.run(store.try_lock("b")))


def test_reading_creates_nothing(location):
    for _ in range(2):
        with Store.open(location, read_only=True) as store:
            assert (store.exists, stored(store, [1]), store.budget_used("job", None)["day_usd"]) == (False, {}, 0)
    for is_new in (True, False):
        with Store.open(location) as store:
            assert store.was_created == is_new


def test_migrations_run_in_order_once_and_a_failed_one_changes_nothing(location, monkeypatch):
    with Store.open(location) as store:
        Run(store).buy([1])
    steps = [*MIGRATIONS, "CREATE TABLE later (a INTEGER UNIQUE)", "INSERT INTO later VALUES (1)"]
    monkeypatch.setattr(migrations, "MIGRATIONS", [*steps, "DROP TABLE answers; not sql"])
    with pytest.raises(RunStopped):
        Store.open(location)
    monkeypatch.setattr(migrations, "MIGRATIONS", steps)
    for _ in range(2):
        with Store.open(location) as store:
            assert (len(stored(store, [1])), store.describe().format) == (1, len(steps))
    monkeypatch.setattr(migrations, "MIGRATIONS", MIGRATIONS)
    for read_only in (True, False):
        with pytest.raises(JobError, match=rf"format {len(steps)}.*Upgrade"):
            Store.open(location, read_only=read_only)
