"""What only a server has: outages, lost replies, passwords and roles."""

import asyncio
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote, urlsplit

import pytest

from pipeline.errors import JobError, RunStopped
from pipeline.store import Store
from tests.harness import wait_until
from tests.store.postgres import PASSWORD, USER, Link
from tests.store.support import Run, cli, execute, records, stored, total


def test_a_restart_is_waited_for_and_the_locks_are_taken_again(server, database):
    with Store.open(database) as store, ThreadPoolExecutor(1) as thread:
        run = Run(store)
        assert asyncio.run(store.try_lock("output"))
        run.commit(records([1]), usd=1)
        assert len(stored(store, [1])) == 1
        server.stop()
        try:
            committing = thread.submit(run.commit, records([2]), usd=2)
            wait_until(lambda: store.waiting_for)
        finally:
            server.start()
        committing.result()
        assert (len(stored(store, [1, 2])), total(store, "cost_usd"), store.waiting_for) == (2, 3, None)
        with Store.open(database) as other:
            assert not asyncio.run(other.try_lock("output"))


def test_a_run_that_loses_its_lock_stores_what_it_paid_for_and_may_not_publish(database, short_waits):
    with Store.open(database) as store:
        run = Run(store)
        assert asyncio.run(store.try_lock("output"))
        execute(database, "SELECT pg_terminate_backend(pid) FROM pg_locks WHERE locktype = 'advisory'")
        with Store.open(database) as other:
            wait_until(lambda: asyncio.run(other.try_lock("output")))
            for is_last in (False, True):
                with pytest.raises(RunStopped, match="another run took this run's lock"):
                    run.commit(records([1]), usd=1, wanted_usd=5, is_last=is_last)
        with pytest.raises(RunStopped, match="lock"):
            store.mark("job")
        assert (len(stored(store, [1])), store.budget_used("job", None)["day_usd"]) == (1, 1)


def test_a_lost_reply_enters_nothing_twice_and_the_old_session_gives_up_its_locks(server, database):
    with Link(server) as link, Store.open(link.url(database)) as store:
        assert asyncio.run(store.try_lock("output"))
        link.loses_reply_to = b"COMMIT"
        run = Run(store)
        for state in range(3):
            link.loses_reply_to = b"COMMIT"
            run.commit(records([state]), usd=1)
            assert link.loses_reply_to is None
        assert (len(store.list_runs()), total(store, "cost_usd"), store.describe().answers) == (1, 3, 6)


def test_a_commit_takes_two_round_trips(server, database):
    with Link(server) as link, Store.open(link.url(database)) as store:
        run = Run(store, budget={"day_usd": 9})
        run.commit(records([0]), usd=1)
        before = link.round_trips
        run.commit(records(range(50)), usd=1, wanted_usd=1)
        assert link.round_trips - before == 2


def test_a_server_that_falls_silent_is_given_up_on(server, database, short_waits):
    with Link(server) as link, Store.open(link.url(database)) as store:
        run, started = Run(store), time.monotonic()
        link.is_silent = True
        store.give_up_waiting(0.1)
        with pytest.raises(RunStopped, match="did not come back"):
            run.commit(usd=1)
    assert time.monotonic() - started < 10


@pytest.mark.parametrize("moment", [b"search_path", b"CREATE TABLE"])
def test_a_server_that_falls_silent_while_the_store_opens_is_given_up_on(server, database, monkeypatch, moment):
    monkeypatch.setattr("pipeline.store.dialects.postgres._FIRST_CONNECT_S", 1)
    monkeypatch.setattr("pipeline.store.store._OPEN_WITHIN_S", 0)
    with Link(server) as link, pytest.raises(RunStopped, match="store postgresql"):
        link.falls_silent_at = moment
        Store.open(link.url(database))


def test_tables_are_in_their_own_schema_which_a_role_may_be_given(server, database):
    execute(database, "CREATE ROLE modest LOGIN PASSWORD 'p@ss/w?rd'; CREATE TABLE public.runs (theirs TEXT)")
    url = database.replace(f"{USER}:{PASSWORD}", f"modest:{quote('p@ss/w?rd', safe='')}")
    with pytest.raises(RunStopped, match=r"permission denied.*schema jev_pipeline"):
        Store.open(url)
    execute(database, "CREATE SCHEMA jev_pipeline AUTHORIZATION modest")
    with Store.open(url) as store:
        Run(store).buy([1])
    assert execute(database, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'") == [("runs",)]
    assert execute(database, "SELECT count(*) FROM public.runs") == [(0,)]


def test_libpq_variables_name_the_server(server, database, monkeypatch):
    name = urlsplit(database).path[1:]
    variables = {"HOST": "127.0.0.1", "PORT": server.port, "USER": USER, "PASSWORD": PASSWORD, "DATABASE": name}
    for variable, value in variables.items():
        monkeypatch.setenv(f"PG{variable}", str(value))
    with Store.open("postgresql://") as store:
        assert store.location == database.replace(f":{PASSWORD}", "")


@pytest.mark.parametrize(
    ("url", "error"),
    [
        ("postgresql://labels:s3cret@{server}/postgres", RunStopped),
        ("postgres://labels@{server}/postgres?password=s3cret", RunStopped),
        ("postgresql://labels:s3cret@{dead}/postgres", RunStopped),
        ("postgresql://labels:s3cret%zz@{server}/postgres", JobError),
        ("postgresql://labels:x@s3cret@{server}/postgres", JobError),
        ("postgresql://labels:12/s3cret@{server}/postgres", JobError),
        ("postgresql://labels:s3cret/x@{server}/postgres", JobError),
        ("postgresql://labels:s3cret@[{server}/postgres", JobError),
        ("postgresql://{server}/postgres?pasword=s3cret", JobError),
        ("postgresql://{server}/postgres&password=s3cret", JobError),
        ("postgresql+psycopg://labels:s3cret@{server}/postgres", JobError),
        ("postgresql:/labels:s3cret@{server}/postgres", JobError),
        ("host=127.0.0.1 password=s3cret", JobError),
    ],
)
def test_no_message_shows_the_password(server, dead_endpoint, url, error):
    url = url.format(server=f"127.0.0.1:{server.port}", dead=urlsplit(dead_endpoint).netloc)
    with pytest.raises(error) as raised:
        Store.open(url)
    assert "s3cret" not in "".join(traceback.format_exception(raised.value))
    assert "s3cret" not in cli("costs", "--store", url).text
