"""The store as a schema of a PostgreSQL database, which many machines can share."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Timer
from urllib.parse import unquote

import psycopg
from psycopg import errors as server_errors
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from pipeline.errors import JobError, RunStopped, printable
from pipeline.store import migrations
from pipeline.store.dialects.base import Connection, Database, StoreDamaged, Trouble
from pipeline.store.dialects.postgres_connection import SCHEMA, PostgresConnection

_FIRST_CONNECT_S = 10
_RECONNECT_S = 3
_DEFAULTS = {"fallback_application_name": "jev-pipeline", "keepalives_idle": "30", "keepalives_interval": "10"}
_LOCKED = (server_errors.LockNotAvailable, server_errors.DeadlockDetected)
_GONE = (
    server_errors.AdminShutdown,
    server_errors.CrashShutdown,
    server_errors.CannotConnectNow,
    server_errors.IdleSessionTimeout,
    server_errors.IdleInTransactionSessionTimeout,
)
_DAMAGED = (
    server_errors.DataCorrupted,
    server_errors.IndexCorrupted,
    server_errors.UndefinedTable,
    server_errors.UndefinedColumn,
)
_BAD_URL = (
    "`store` is not a valid PostgreSQL URL. Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, and percent-encode "
    "any of @ / ? % or a space in the password, or give the password in PGPASSWORD."
)


class PostgresDatabase(Database):
    errors = (psycopg.Error,)
    is_remote = True

    def __init__(self, url: str, *, read_only: bool) -> None:
        self._settings = _parse(url)
        self._read_only = read_only
        self._has_connected = False
        self._connections: set[PostgresConnection] = set()
        self.location = _without_password(self._settings)

    def open(self) -> Connection | None:
        db = self.connect()
        with _preparing(db, _FIRST_CONNECT_S):
            is_missing = db.format() == 0
            if is_missing and self._read_only:
                db.close()
                return None
            if self._read_only and migrations.pending(db, self.location):
                raise JobError(f"The store {self.location} has an older format. Run a job on it first.")
            migrations.bring_up_to_date(db, self.location)
            self.was_created = is_missing
        return db

    def connect(self) -> PostgresConnection:
        settings = _DEFAULTS | self._settings | {"client_encoding": "UTF8"}
        if self._has_connected:
            settings["connect_timeout"] = str(_RECONNECT_S)  # the session tries again, and must be able to give up
        elif "PGCONNECT_TIMEOUT" not in os.environ:
            settings.setdefault("connect_timeout", str(_FIRST_CONNECT_S))
        db = PostgresConnection(make_conninfo(**settings), read_only=self._read_only)
        lost = [each for each in self._connections.copy() if each.is_closed]
        with _preparing(db, _RECONNECT_S if self._has_connected else _FIRST_CONNECT_S):
            db.take_over_from(lost)
        self._has_connected = True
        self._connections.difference_update(lost)
        self._connections.add(db)
        return db

    def explain(self, error: Exception) -> Trouble:
        words = printable(self._redact(str(error)), 400)
        if isinstance(error, _LOCKED):
            return Trouble(
                RunStopped(
                    f"The store {self.location} is locked by another session. End that session or let it finish, "
                    "then run the same command."
                ),
                wait_for=f"another session's lock on the store {self.location}",
            )
        if isinstance(error, _DAMAGED):
            return Trouble(StoreDamaged.at(self.location, words))
        if self._has_connected and _is_outage(error):
            return Trouble(
                RunStopped(
                    f"The store {self.location} went away and did not come back in time ({words}). "
                    "Run the same command once the server is up."
                ),
                wait_for=f"the store's server, {self.location}",
            )
        return Trouble(
            RunStopped(
                f"Cannot use the store {self.location}: {words}. Check that the server is up and has room, that the "
                f"URL and password are right, and that the role may create or use the schema {SCHEMA}."
            ),
        )

    def _redact(self, text: str) -> str:
        secrets = [self._settings.get("password"), self._settings.get("sslpassword"), os.environ.get("PGPASSWORD")]
        for secret in filter(None, secrets):
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", text)
        return text


@contextmanager
def _preparing(db: Connection, within_s: float) -> Iterator[None]:
    """No session watches this connection yet. Close it if the block fails, or the server falls silent over it."""
    alarm = Timer(within_s, db.interrupt)
    alarm.start()
    try:
        yield
    except BaseException:
        db.close()
        raise
    finally:
        alarm.cancel()


def _is_outage(error: Exception) -> bool:
    """An error with no SQLSTATE is the client's own: it lost the connection, or could not make one."""
    if isinstance(error, _GONE):
        return True
    return isinstance(error, psycopg.OperationalError) and (error.sqlstate or "08").startswith("08")


def _parse(url: str) -> dict[str, str]:
    """libpq quotes a bad URL in its error, and takes part of a password with a bare @ or / for the host or database."""
    try:
        settings = {name: str(value) for name, value in conninfo_to_dict(url).items()}
    except psycopg.Error, UnicodeError:
        raise JobError(_BAD_URL) from None
    after_user = re.sub(r"^[^@/]*@", "", url.partition("://")[2])
    address = after_user.partition("?")[0]
    has_stray_password = "password=" in unquote(address + settings.get("user", "")).lower()
    if "@" in address or has_stray_password or not re.fullmatch(r"[\d,]*", settings.get("port", "")):
        raise JobError(_BAD_URL)
    return settings


def _without_password(settings: dict[str, str]) -> str:
    user, host, port, database = (
        settings.get(name) or os.environ.get(variable, "")
        for name, variable in [("user", "PGUSER"), ("host", "PGHOST"), ("port", "PGPORT"), ("dbname", "PGDATABASE")]
    )
    return f"postgresql://{user and f'{user}@'}{host}{port and f':{port}'}/{database}"
