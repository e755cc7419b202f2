"""The engine's own kill and fault tests, with the store on PostgreSQL."""

import signal

import pytest

from tests.engine import test_interruptions as interruptions
from tests.engine.calls import test_faults as faults
from tests.harness import Project
from tests.store.support import execute


class ProjectOnPostgres(Project):
    def ledger(self, column, *bases):
        lines = execute(self.settings["store"], f"SELECT basis, {column} FROM ledger")
        return sum(value for basis, value in lines if basis in bases or not bases)


@pytest.fixture
def project(tmp_path, sim, database):
    return ProjectOnPostgres(tmp_path, sim).set(store=database)


@pytest.mark.parametrize("seed", range(3))
def test_a_kill(project, seed):
    interruptions.test_a_kill_at_any_moment_loses_little_and_never_leaves_half_an_output(project, seed)


def test_a_signal(project):
    interruptions.test_a_signal_lets_calls_in_flight_land_and_stores_them(project, signal.SIGTERM, 143)


def test_failing_calls(project, quick_retries):
    faults.test_with_a_tenth_of_calls_failing_every_row_is_labeled_and_the_ledger_is_the_bill(project, "typesafe")


def test_no_credit(project):
    faults.test_running_out_of_credit_keeps_what_was_paid_for(project)


def test_a_failed_commit(project, monkeypatch):
    faults.test_a_commit_that_fails_once_loses_neither_answers_nor_spend(project, monkeypatch)
