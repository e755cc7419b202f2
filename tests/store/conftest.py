import os

import pytest

from tests.store.postgres import PostgresServer, find_programs


@pytest.fixture(scope="session")
def running_server():
    if find_programs() is None:
        reason = "PostgreSQL's initdb and pg_ctl are not installed"
        pytest.fail(reason) if os.environ.get("CI") == "true" else pytest.skip(reason)
    with PostgresServer() as postgres:
        yield postgres


@pytest.fixture
def server(running_server):
    running_server.recycle()
    return running_server


@pytest.fixture(autouse=True)
def no_libpq_variables(monkeypatch):
    for name in [name for name in os.environ if name.startswith("PG")]:
        monkeypatch.delenv(name)


@pytest.fixture(params=["sqlite", "postgres"])
def new_location(request, tmp_path_factory):
    """Makes places for stores, of each kind in turn."""
    if request.param == "sqlite":
        return lambda: str(tmp_path_factory.mktemp("stores") / "store")
    return request.getfixturevalue("server").new_database


@pytest.fixture
def location(new_location, monkeypatch):
    """The default store, of each kind in turn."""
    place = new_location()
    monkeypatch.setenv("JEV_PIPELINE_STORE", place)
    return place


@pytest.fixture
def database(server, monkeypatch):
    """The default store, on PostgreSQL."""
    url = server.new_database()
    monkeypatch.setenv("JEV_PIPELINE_STORE", url)
    return url


@pytest.fixture
def short_waits(monkeypatch):
    """The store's waits are in real time."""
    monkeypatch.setattr("pipeline.store.session._LEAST_WAIT_S", 0.3)
    monkeypatch.setattr("pipeline.store.session._RETAKE_LOCKS_S", 0.3)
    monkeypatch.setattr("pipeline.store.store._OPEN_WITHIN_S", 0.3)
