"""The store's format. Its version is the number of steps applied. Add steps; never edit a released one.

Steps are written for SQLite, and PostgreSQL's dialect respells their types.
"""

from pipeline.errors import JobError
from pipeline.store.dialects.base import Connection

MIGRATIONS = [
    """
    CREATE TABLE jobs (file TEXT PRIMARY KEY, name TEXT NOT NULL);

    CREATE TABLE runs (
        id INTEGER PRIMARY KEY,
        job TEXT NOT NULL,
        kind TEXT NOT NULL,     -- run, sample or label
        started TEXT NOT NULL,  -- UTC, ISO 8601
        output TEXT NOT NULL,
        budget TEXT NOT NULL,   -- JSON: the caps it ran under
        outcome TEXT,           -- NULL while it runs, and for good if it was killed
        summary TEXT            -- JSON
    );
    CREATE INDEX runs_by_job ON runs (job);

    CREATE TABLE refreshes (job TEXT, output TEXT, first_run INTEGER NOT NULL, PRIMARY KEY (job, output));

    CREATE TABLE ledger (
        job TEXT NOT NULL,
        day TEXT NOT NULL,
        run INTEGER NOT NULL,
        basis TEXT NOT NULL,
        purpose TEXT NOT NULL,
        model TEXT NOT NULL,
        questions TEXT NOT NULL,
        usd_per_million_input_tokens REAL,
        requests INTEGER NOT NULL,
        rows INTEGER NOT NULL,
        input_tokens INTEGER NOT NULL,
        output_tokens INTEGER NOT NULL,
        cost_usd REAL NOT NULL,
        charged_usd REAL NOT NULL,
        saved_usd REAL NOT NULL,
        PRIMARY KEY (job, day, run, basis, purpose, model, questions)
    ) WITHOUT ROWID;

    CREATE TABLE forms (id INTEGER PRIMARY KEY, form TEXT NOT NULL UNIQUE);

    -- Rows are appended, and only the narrow index is written at random places.
    CREATE TABLE answers (
        state INTEGER NOT NULL,     -- the first 8 bytes of the state's hash, big-endian
        state_end BLOB NOT NULL,    -- the other 8
        form INTEGER NOT NULL,
        run INTEGER NOT NULL,
        request_id TEXT,
        numbers BLOB NOT NULL
    );
    CREATE UNIQUE INDEX answers_by_state ON answers (state, form)
    """,
    """
    -- One row, written by the first run. A copy of the store keeps it.
    CREATE TABLE identity (id TEXT PRIMARY KEY);

    CREATE TABLE run_details (
        run INTEGER PRIMARY KEY,
        token TEXT NOT NULL UNIQUE,  -- random, so that a start whose reply was lost is not entered twice
        provider TEXT NOT NULL,
        cost_tags TEXT NOT NULL      -- JSON
    );

    -- Records on their way into `answers`, a commit's to a row.
    CREATE TABLE batches (
        run INTEGER NOT NULL,
        number INTEGER NOT NULL,
        form INTEGER NOT NULL,
        digests BLOB NOT NULL,
        request_ids TEXT NOT NULL,  -- JSON
        numbers BLOB NOT NULL,
        PRIMARY KEY (run, number, form)
    );

    -- Spend that counts against a job's caps although its ledger lines were lost.
    CREATE TABLE carried (
        job TEXT NOT NULL,
        origin TEXT NOT NULL,  -- the id of the store that had the lines
        period TEXT NOT NULL,  -- a day or a month
        usd REAL NOT NULL,
        PRIMARY KEY (job, origin, period)
    )
    """,
]

TABLES = ("identity", "jobs", "runs", "run_details", "refreshes", "ledger", "carried", "forms", "batches", "answers")


def statements(step: str) -> list[str]:
    return step.split(";")


def pending(db: Connection, location: str) -> list[str]:
    """The steps that the store lacks. Refuses one that a later release wrote."""
    version = db.format()
    if version > len(MIGRATIONS):
        raise JobError(
            f"The store {location} has format {version}, and this release reads up to {len(MIGRATIONS)}. "
            "Upgrade jev-pipeline; the store is unchanged."
        )
    return MIGRATIONS[version:]


def bring_up_to_date(db: Connection, location: str) -> None:
    """Apply every pending step, or none."""
    if not pending(db, location):
        return
    with db.transaction():
        steps = pending(db, location)  # another run may have applied them while this one waited for the lock
        for number, step in enumerate(steps, len(MIGRATIONS) - len(steps) + 1):
            db.migrate(step, number)
