"""One connection to PostgreSQL. Statements that return nothing travel with the next that does, to save round trips."""

import re
import socket
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from hashlib import sha256
from math import inf
from secrets import token_hex

import numpy as np
import psycopg
from msgspec import json
from psycopg.pq import TransactionStatus

from pipeline.store import migrations
from pipeline.store.answers import DIGEST_BYTES, digest_keys
from pipeline.store.dialects.base import NO_PLACE, Connection, Matches, Row, whole_records

SCHEMA = "jev_pipeline"

_SETTINGS = {
    "search_path": SCHEMA,
    "lock_timeout": "500ms",  # short, because the session does the waiting and can be told to give up
    # A machine that vanishes sends no goodbye. These free its locks within about a minute.
    "tcp_keepalives_idle": "30",
    "tcp_keepalives_interval": "10",
    "tcp_keepalives_count": "3",
    "tcp_user_timeout": "60s",
    "idle_in_transaction_session_timeout": "60s",
    "extra_float_digits": "3",
    # A table that grew tonight has no statistics yet, and the planner would read all of it for each look-up.
    "enable_seqscan": "off",
    "jit": "off",
}
_RESPELLINGS = {
    r"\bINTEGER\b": "BIGINT",
    r"\bREAL\b": "DOUBLE PRECISION",
    r"\bBLOB\b": "BYTEA",
    r"\bTEXT\b": 'TEXT COLLATE "C"',
    # A B-tree entry holds about 2.7 kB, which the JSON of many questions exceeds. The writers' locks keep rows unique.
    r"(form TEXT [^,]*) UNIQUE": r"\1",
    r",\s*PRIMARY KEY \(job, day, run, [^)]*\)\s*\) WITHOUT ROWID": "); CREATE INDEX ON ledger (job, day, run)",
}
_SESSION = "pid || ' ' || extract(epoch FROM backend_start)"  # a process id alone may have been used again
_HEAD = np.dtype([("key", ">i8"), ("end", "i8"), ("form", ">i8"), ("run", ">i8")])


class PostgresConnection(Connection):
    index_slices = 1  # it logs changed rows, and a whole page only once between checkpoints

    def __init__(self, conninfo: str, *, read_only: bool) -> None:
        self._db = psycopg.connect(conninfo, autocommit=True, prepare_threshold=None)
        self._cursor = psycopg.ClientCursor(self._db)
        settings = _SETTINGS | ({"default_transaction_read_only": "on"} if read_only else {})
        self._unsent = [f"SET {name} = '{value}'" for name, value in settings.items()]
        self._session: str | None = None

    @property
    def is_closed(self) -> bool:
        return self._db.closed

    def take_over_from(self, lost: Sequence[PostgresConnection]) -> None:
        """End these connections' sessions. The server may not have noticed their loss, and would keep their locks."""
        self._session = self.value(f"SELECT {_SESSION} FROM pg_stat_activity WHERE pid = pg_backend_pid()")
        for connection in lost:
            self.query(
                f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {_SESSION} = :session",
                session=connection._session,
            )

    def query(self, sql: str, **values: object) -> list[Row]:
        self.execute(sql, **values)
        self._send()
        return self._cursor.fetchall()

    def execute(self, sql: str, **values: object) -> None:
        if self._db.closed:
            raise psycopg.OperationalError("the connection is closed")
        storable = {name: _without_nul(value) if isinstance(value, str) else value for name, value in values.items()}
        self._unsent.append(self._cursor.mogrify(_with_placeholders(sql), storable) if values else sql)

    def _send(self) -> None:
        statements, self._unsent = self._unsent, []
        if statements:
            self._cursor.execute(";\n".join(statements).encode())
            while self._cursor.nextset():
                pass

    def stream(self, sql: str) -> Iterator[Row]:
        name = f"rows_{token_hex(8)}"
        self.execute(f"DECLARE {name} NO SCROLL CURSOR FOR {sql}")
        while rows := self.query(f"FETCH 5000 FROM {name}"):
            yield from rows

    def load(self, table: str, rows: Iterable[Row]) -> None:
        self._send()
        with self._cursor.copy(f"COPY {table} FROM STDIN".encode()) as copy:
            for row in rows:
                copy.write_row([_without_nul(cell) if isinstance(cell, str) else cell for cell in row])

    def begin(self, lock: str | None) -> None:
        if lock is None:
            self.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
            self.execute("SET LOCAL idle_in_transaction_session_timeout = 0")  # a reader keeps nobody waiting
        else:
            self.execute("BEGIN ISOLATION LEVEL READ COMMITTED")
            self.execute(f"SELECT pg_advisory_xact_lock({_lock_number('transaction', lock)})")

    def commit(self) -> None:
        self.execute("COMMIT")
        self._send()

    def close(self) -> None:
        self._db.close()

    def recover(self) -> bool:
        self._unsent.clear()
        with suppress(psycopg.Error):
            if self._db.info.transaction_status in (TransactionStatus.INTRANS, TransactionStatus.INERROR):
                self._db.rollback()
        return self._db.info.transaction_status == TransactionStatus.IDLE

    def interrupt(self) -> None:
        with suppress(OSError, psycopg.Error), socket.socket(fileno=socket.dup(self._db.fileno())) as line:
            line.shutdown(socket.SHUT_RDWR)

    def format(self) -> int:
        if not self.value(f"SELECT 1 FROM pg_tables WHERE schemaname = '{SCHEMA}' AND tablename = 'migrations'"):
            return 0
        return int(self.value(f"SELECT coalesce(max(number), 0) FROM {SCHEMA}.migrations"))

    def migrate(self, step: str, number: int) -> None:
        if number == 1:
            # A role that was given the schema may lack the right to create one, even with IF NOT EXISTS.
            if not self.value(f"SELECT 1 FROM pg_namespace WHERE nspname = '{SCHEMA}'"):
                self.execute(f"CREATE SCHEMA {SCHEMA}")
            self.execute("CREATE TABLE migrations (number BIGINT PRIMARY KEY)")
        for pattern, replacement in _RESPELLINGS.items():
            step = re.sub(pattern, replacement, step)
        for statement in migrations.statements(step):
            self.execute(statement)
        self.execute(f"INSERT INTO migrations VALUES ({number})")

    def save_answers(
        self, form: int, run: int, digests: bytes, request_ids: Sequence[str | None], numbers: bytes
    ) -> None:
        self.execute(
            """INSERT INTO answers
               SELECT state, substr(:digests, CAST(place AS INTEGER) * 16 - 7, 8), :form, :run, request_id,
                      substr(:numbers, (CAST(place AS INTEGER) - 1) * :size + 1, :size)
               FROM ROWS FROM (unnest(CAST(:keys AS BIGINT[])), json_array_elements_text(:request_ids))
                    WITH ORDINALITY AS batch (state, request_id, place)
               ON CONFLICT (state, form) DO UPDATE SET state_end = excluded.state_end, run = excluded.run,
                   request_id = excluded.request_id, numbers = excluded.numbers""",
            form=form,
            run=run,
            keys=_key_array(digests),
            digests=digests,
            request_ids=json.encode([each and _without_nul(each) for each in request_ids]).decode(),
            numbers=numbers,
            size=len(numbers) // len(request_ids),
        )

    def find_answers(self, digests: bytes, sizes: Mapping[int, int], first_run: int) -> Matches | None:
        # The inner SELECT hides the keys from the planner, which would otherwise weigh each of them.
        packed_heads, request_ids, numbers = (
            self._db.cursor(binary=True)
            .execute(
                f"""SELECT string_agg(int8send(state) || state_end || int8send(form) || int8send(run), ''),
                           CAST(array_to_json(array_agg(request_id)) AS TEXT), string_agg(numbers, '')
                    FROM answers
                    WHERE state = ANY (CAST((SELECT CAST(%s AS BIGINT[])) AS BIGINT[])) AND run >= {first_run:d}
                      AND {whole_records(sizes)} AND length(state_end) = 8""".encode(),
                [_key_array(digests)],
            )
            .fetchall()[0]
        )
        if packed_heads is None:
            return None
        heads = np.frombuffer(packed_heads, _HEAD)
        places = np.searchsorted(digest_keys(digests), heads["key"].astype(np.int64))
        is_same_state = heads["end"] == np.frombuffer(digests, np.int64).reshape(-1, DIGEST_BYTES // 8)[places, 1]
        forms, runs = heads["form"].astype(np.int64), heads["run"].astype(np.int64)
        return Matches(np.where(is_same_state, places, NO_PLACE), forms, runs, json.decode(request_ids), numbers)

    def try_lock(self, name: str) -> bool:
        return bool(self.value(f"SELECT pg_try_advisory_lock({_lock_number('run', name)})"))

    def unlock(self, name: str) -> None:
        self.query(f"SELECT pg_advisory_unlock({_lock_number('run', name)})")

    def size_bytes(self) -> int:
        return int(
            self.value(f"SELECT {' + '.join(f'pg_total_relation_size({name!r})' for name in migrations.TABLES)}")
        )

    def make_room(self) -> float:
        return inf

    def is_out_of_room(self, error: Exception) -> bool:
        return False

    def compact(self) -> None:
        """The space is kept for new answers. VACUUM FULL would give it back, but would stop every run meanwhile."""
        with suppress(psycopg.errors.LockNotAvailable):  # the server is at it already
            self._db.execute("VACUUM answers")

    def structural_damage(self) -> list[str]:
        """The server checks each page as it is read, so all that is left is to see that the index is there."""
        has_index = self.value("SELECT indisvalid FROM pg_index WHERE indexrelid = to_regclass('answers_by_state')")
        return [] if has_index else ["the index answers_by_state is missing or invalid"]


@lru_cache(256)
def _with_placeholders(sql: str) -> str:
    return re.sub(r":([a-z_]+)", r"%(\1)s", sql)


def _without_nul(text: str) -> str:
    """PostgreSQL's text cannot hold it."""
    return text.replace("\0", "\N{REPLACEMENT CHARACTER}")


def _key_array(digests: bytes) -> str:
    keys = json.encode(digest_keys(digests).tolist()).decode()
    return "{" + keys.strip("[]") + "}"


def _lock_number(kind: str, name: str) -> int:
    digest = sha256(ascii((SCHEMA, kind, name)).encode()).digest()
    return int.from_bytes(digest[:8], signed=True)
