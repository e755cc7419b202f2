"""Which database a `store` setting names."""

import os
import re
from pathlib import Path

from platformdirs import user_data_path

from pipeline.errors import JobError, require_extra
from pipeline.store.dialects.base import Database
from pipeline.store.dialects.sqlite import SqliteDatabase

type StoreLocation = str | os.PathLike[str] | None

_POSTGRES_URL = ("postgresql://", "postgres://")
# Another kind of URL, a mistyped one, or libpq's key=value form. As a folder's name it could show a password.
_NOT_A_FOLDER = re.compile(r"://|postgres(ql)?:|(^|[\s/])(password|dbname)\s*=", re.IGNORECASE)


def database_at(location: StoreLocation, *, read_only: bool) -> Database:
    """With no location, the one in JEV_PIPELINE_STORE, else the user's data folder. Nothing is opened yet."""
    named = os.fspath(
        location or os.environ.get("JEV_PIPELINE_STORE") or user_data_path("jev-pipeline", appauthor=False)
    )
    if named.strip().startswith(_POSTGRES_URL):
        require_extra("postgres", "psycopg")
        from pipeline.store.dialects.postgres import PostgresDatabase

        return PostgresDatabase(named.strip(), read_only=read_only)
    if _NOT_A_FOLDER.search(named):
        raise JobError("`store` must be a folder on a local disk or a mounted volume, or a postgresql:// URL.")
    return SqliteDatabase(Path(named).expanduser().absolute(), read_only=read_only)
