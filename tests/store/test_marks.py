"""A lost store does not reset the month."""

from datetime import timedelta

import pytest
from msgspec import json

from pipeline.engine.store_check import check_store
from pipeline.errors import JobError
from pipeline.store import Store
from tests.store.support import NIGHT, Run, at, cli, make_job

BUDGET = {"month_usd": 10}


def night(location, recorded, usd, *, new_store=False, day=0, budget=BUDGET):
    """Check the store, spend, and give the mark that the output would record."""
    with at(NIGHT + timedelta(day)), Store.open(location) as store:
        check_store(make_job(budget=budget), store, recorded, new_store=new_store)
        Run(store, budget=budget).buy([1], usd=usd)
        return json.decode(json.encode(store.mark("job")))


def test_another_store_is_refused_until_its_backup_is_restored(location, new_location, tmp_path):
    mark, lost = night(location, None, 1), new_location()
    for day in (0, 40):
        with pytest.raises(JobError, match=r"not the one that made.*\$1\.00 in 2026-03.*store copy.*--new-store"):
            night(lost, mark, 1, day=day)
    assert cli("store", "copy", location, lost).code == 0
    assert night(lost, mark, 2)["month_usd"] == 3
    assert night(tmp_path / "uncapped", mark, 1, budget={"run_usd": 1})["month_usd"] == 1


def test_an_old_backup_is_refused_and_only_what_it_lacks_is_carried_over(location, new_location):
    mark, backup = night(location, None, 1), new_location()
    cli("store", "copy", location, backup)
    mark = night(location, mark, 2, day=1)
    with pytest.raises(JobError, match="shows less"):
        night(backup, mark, 0, day=2)
    night(backup, mark, 0, day=1, new_store=True)
    after = night(backup, mark, 4, day=1)  # with the old mark, as after a run that did not publish
    assert (after["day_usd"], after["month_usd"]) == (6, 7)


def test_carried_spend_binds_the_caps_once_however_the_job_moves(location, new_location):
    places, mark = [location, new_location()], None
    for turn in range(5):
        mark = night(places[turn % 2], mark, 1, day=turn, new_store=True)
        assert (mark["day_usd"], mark["month_usd"]) == (1, turn + 1)
    with at(NIGHT + timedelta(5)), Store.open(location) as store:
        assert "$2.00 of the month was carried over" in cli("costs").text
        assert Run(store, budget=BUDGET).commit(wanted_usd=9).held_usd == 5
    assert night(location, mark, 1, day=20)["month_usd"] == 1


def test_another_run_s_hold_does_not_make_the_store_look_old_later(location):
    with at(NIGHT), Store.open(location) as store:
        overlapping = Run(store, budget=BUDGET)
        overlapping.commit(wanted_usd=5)
        mark = night(location, None, 1)
        overlapping.end()
    assert night(location, mark, 1)["month_usd"] == 2
