"""The store's format. Its version is the number of steps applied. Add steps; never edit a released one."""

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
]
