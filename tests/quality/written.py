"""Outputs that are written out by the tests, in the layout of version 0.1."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

YES_NO = {"type": "boolean", "instructions": "?"}
ABC = {"type": "choice", "instructions": "?", "criteria": ["a", "b", "c"]}
LEVELS = {"type": "score", "instructions": "?", "criteria": ["Low", "Mid", "High"]}


def boolean_columns(probabilities, name="q"):
    return {name: [None if p is None else p >= 0.5 for p in probabilities], f"{name}_probability": probabilities}


def spread_columns(question, spreads):
    best = [spread.index(max(spread)) for spread in spreads]
    if question["type"] == "choice":
        keys, columns = question["criteria"], {"q": [question["criteria"][index] for index in best]}
    else:
        keys = range(len(question["criteria"]))
        columns = {"q": [float(np.dot(spread, keys)) for spread in spreads], "q_level": best}
    columns["q_confidence"] = [0.5] * len(best)
    return columns | {f"q_p_{key}": [spread[place] for spread in spreads] for place, key in enumerate(keys)}


def write_output(path, columns):
    rows = len(next(iter(columns.values())))
    ends = {"jev_status": ["ok"] * rows, "jev_error": pa.nulls(rows, pa.string())}
    pq.write_table(pa.table({"text": np.arange(rows).astype(str), **columns, **ends}), path)


def assert_figures(result, **expected):
    assert {name: result[name] for name in expected} == pytest.approx(expected, abs=1e-4)
