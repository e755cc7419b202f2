"""Each row's state, as the bytes that are sent and hashed."""

import math
from bisect import bisect_right
from decimal import Decimal
from hashlib import sha256
from operator import ne
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pipeline.job.schema import Job
from pipeline.tables.names import find_column
from pipeline.tables.values import as_text, plain, to_json

DIGEST_BYTES = 16
_TEXT = (pa.string(), pa.large_string())


def digest_state(state: bytes) -> bytes:
    return sha256(state).digest()[:DIGEST_BYTES]


def encode_states(rows: pa.RecordBatch, job: Job) -> list[bytes | None]:
    """Compact UTF-8 JSON for each row; None where the state, or each of its fields, is null or blank.

    What changes when a table is saved again does not change the bytes: the order and case of its columns,
    null against blank, and 5 against 5.0.
    """
    return cut_states(rows, job)[0]


def cut_states(rows: pa.RecordBatch, job: Job) -> tuple[list[bytes | None], NDArray[np.bool_]]:
    """What `encode_states` gives, and which of the states `max_state_chars` made shorter."""
    states = _values(rows, job)
    if not (limit := job.max_state_chars):
        return _encoded(states), np.zeros(len(states), bool)
    cut = [state and _cut(state, limit) for state in states]
    return _encoded(cut), np.fromiter(map(ne, cut, states, strict=True), bool, len(states))


def whole_states(rows: pa.RecordBatch, job: Job) -> list[bytes | None]:
    """What `encode_states` would give without `max_state_chars`. Review sheets know a row by this."""
    return _encoded(_values(rows, job))


def _encoded(states: list[Any]) -> list[bytes | None]:
    return [to_json(state) if state else None for state in states]


def _values(rows: pa.RecordBatch, job: Job) -> list[Any]:
    columns = [rows.column(find_column(rows.schema, name, "state")) for name in job.state_fields.values()]
    states: list[Any]
    if not isinstance(job.state, str):
        fields, blank = list(job.state_fields), (None,) * len(columns)
        cells = zip(*map(_settled, columns), strict=True)
        states = [None if row == blank else dict(zip(fields, row, strict=True)) for row in cells]
    elif columns[0].type in _TEXT:
        states = _settled(columns[0])
    else:
        states = [each if isinstance(each, dict | list | None) else as_text(each) for each in _settled(columns[0])]
    return states


def _settled(column: pa.Array) -> list[Any]:
    if column.type in _TEXT:
        return [text if text and not text.isspace() else None for text in plain(column)]
    return [_settle(value) for value in plain(column)]


def _settle(value: Any) -> Any:
    """None for a value that says nothing, and an integer for a whole number."""
    if isinstance(value, float):
        return None if not math.isfinite(value) else int(value) if value.is_integer() and abs(value) < 1e16 else value
    if isinstance(value, str):
        return value if value.strip() else None
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return value if any(_settle(item) is not None for item in items) else None
    if isinstance(value, Decimal):
        return Decimal(f"{value:f}".rstrip("0").rstrip(".")) if "." in f"{value:f}" else value
    return value


def _cut(state: Any, limit: int) -> Any:
    """Text of at most `limit` characters, or an object with its longest strings cut until its JSON fits."""
    if isinstance(state, str):
        return _settle(state[:limit])
    if len(text := as_text(state)) <= limit:
        return state
    longest = bisect_right(range(1, limit), limit, key=lambda length: len(as_text(_shortened(state, length))))
    # Where keys and numbers alone are too long, no object fits, but the start of its text does.
    return _shortened(state, longest) if longest else text[:limit]


def _shortened(value: Any, length: int) -> Any:
    if isinstance(value, dict):
        return {key: _shortened(item, length) for key, item in value.items()}
    if isinstance(value, list):
        return [_shortened(item, length) for item in value]
    return value[:length] if isinstance(value, str) else value
