import json
import sqlite3
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import pytest

import pipeline
from pipeline.store import database, ledger
from pipeline.store.migrations import MIGRATIONS
from tests.harness import command, texts


def query(project, sql):
    with closing(sqlite3.connect(project.folder / "store" / "store.sqlite")) as db:
        return db.execute(sql).fetchall()


def test_a_newer_format_is_refused_and_left_alone(project):
    project.rows(texts(2)).run()
    query(project, "PRAGMA user_version = 99")
    with pytest.raises(pipeline.JobError, match=r"format 99.*Upgrade"):
        project.run()
    assert query(project, "SELECT count(*) FROM runs") == [(1,)]


def test_migrations_run_in_order_once_and_a_failed_one_changes_nothing(project, monkeypatch):
    project.rows(texts(5)).run()
    steps = [*MIGRATIONS, "CREATE TABLE later (a)", "INSERT INTO later VALUES (1)"]
    monkeypatch.setattr(database, "MIGRATIONS", [*steps, "DROP TABLE answers; not sql"])
    with pytest.raises(pipeline.RunStopped):
        project.run()
    monkeypatch.setattr(database, "MIGRATIONS", steps)
    assert project.run().reused == 5
    assert query(project, "SELECT a, user_version FROM later, pragma_user_version") == [(1, len(steps))]


def test_no_row_text_is_stored_and_the_ledger_grows_by_runs(project):
    project.rows([*texts(500), "Order /etc/passwd"]).run()
    assert not any(b"Order" in file.read_bytes() for file in (project.folder / "store").iterdir())
    assert query(project, "SELECT count(*) FROM ledger") == [(1,)]


def test_prune_drops_old_answers_and_never_the_ledger(project, monkeypatch):
    long_ago = ledger.now() - timedelta(days=40)
    with monkeypatch.context() as past:
        past.setattr(ledger, "now", lambda: long_ago)
        project.rows(texts(30)).run()
    project.rows(texts(50)).run()
    info = json.loads(command("store", "info", "--json").stdout)
    assert (info["answers_by_model"], info["runs"], info["jobs"]) == ({"jev-1.14.0": 150}, 2, ["job"])
    assert "Dropped 90 answers" in command("store", "prune", "--older-than", 30).stdout
    assert project.ledger("input_tokens") == project.sim.bill.input_tokens
    assert project.run().requests == 30


def test_looking_does_not_create_a_store(project):
    pipeline.plan(project.rows(texts(2)).job)
    result = command("store", "info")
    assert (result.returncode, (project.folder / "store").exists()) == (2, False) and "no store" in result.stderr


@pytest.mark.parametrize("version", range(1, len(MIGRATIONS) + 1))
def test_a_store_of_every_released_format_opens_whole(project, version):
    """Each dump is of a run of this job, answered by the simulator. It pins the hashes as well as the tables."""
    (project.folder / "store").mkdir()
    with closing(sqlite3.connect(project.folder / "store" / "store.sqlite")) as db:
        db.executescript(Path(__file__).with_name(f"format_{version}.sql").read_text())
    summary = project.rows(texts(3)).set(provider="typesafe").run(offline=True)
    assert (summary.reused, project.assert_right()) == (3, 3)
    assert [pipeline.costs()["cost_usd"].sum(), summary.saved_usd] == pytest.approx([1125 * 0.042e-6] * 2)
