"""A set of state hashes that lives on disk, so that counting duplicates takes no more memory for more rows."""

import sqlite3
from collections.abc import Sequence

from msgspec import json

from pipeline.store.answers import digest_keys


class Seen:
    def __init__(self) -> None:
        self._db = sqlite3.connect("", isolation_level=None)  # a temporary file, gone when closed
        self._db.executescript(
            "PRAGMA journal_mode = OFF; PRAGMA cache_size = -32000; CREATE TABLE seen (id INTEGER PRIMARY KEY)"
        )

    def add(self, digests: Sequence[bytes]) -> set[int]:
        """Add the hashes, and return the positions of those that were there already."""
        ids = (json.encode(digest_keys(b"".join(digests)).tolist()).decode(),)
        known = self._db.execute("SELECT json_group_array(key) FROM json_each(?) WHERE value IN seen", ids).fetchone()
        self._db.execute("INSERT OR IGNORE INTO seen SELECT value FROM json_each(?)", ids)
        return set(json.decode(known[0]))

    def close(self) -> None:
        self._db.close()
