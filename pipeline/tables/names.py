"""Matching the column names that people type to those that files have."""

import pyarrow as pa

from pipeline.errors import JobError, suggest


def loose(name: str) -> str:
    """A name without its case and padding."""
    return name.strip().casefold()


def find_column(schema: pa.Schema, name: str, key: str) -> str:
    """The column that the job's `key` means by `name`: the exact match, else the only loose one."""
    names: list[str] = schema.names
    matches = [each for each in names if each == name] or [each for each in names if loose(each) == loose(name)]
    if not matches:
        raise JobError(f"`{key}`: the input has no column {name!r}. {suggest(name, names)}")
    if len(matches) > 1:
        mend = "Spell it exactly." if len(set(matches)) > 1 else "Rename one of them."
        raise JobError(f"`{key}`: {name!r} could be the column {' or '.join(map(repr, matches))}. {mend}")
    return matches[0]
