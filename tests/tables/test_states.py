import json
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pytest

from pipeline.tables.states import encode_states
from tests.tables.support import job_for, states


def test_text_is_sent_as_it_is_and_blank_is_not_sent():
    rows = pa.record_batch({"Text ": [" é\n", "", " \t\u3000", None]})
    assert encode_states(rows, job_for()) == ['" é\\n"'.encode(), None, None, None]


@pytest.mark.parametrize(
    ("column", "state"),
    [
        ([0], "0"),
        ([5.0], "5"),
        (pa.array([0.1], pa.float32()), "0.1"),
        ([Decimal("100.00")], "100"),
        ([False], "false"),
        ([float("nan")], None),
        ([date(2024, 1, 2)], "2024-01-02"),
        ([datetime(2024, 1, 2, 3, 4, 50)], "2024-01-02T03:04:50"),
        (pa.array([1500], pa.timestamp("ms", "UTC")), "1970-01-01T00:00:01.5Z"),
        (pa.array([0], pa.timestamp("s", "Mars/Olympus")), "1970-01-01T00:00:00+00:00"),
        ([time(10, 0)], "10:00:00"),
        ([timedelta(seconds=-90.5)], "-PT90.5S"),
        (pa.array([UUID(int=1).bytes], pa.uuid()), str(UUID(int=1))),
        ([b"caf\xc3\xa9 \xff"], "café \\xff"),
        (pa.array([b"\xff"]).view(pa.string()), "\\xff"),
        (pa.array(["a"]).dictionary_encode(), "a"),
        (pa.array([" "], pa.string_view()), None),
        ([{"on": date(2024, 1, 2), "n": [1.5, float("nan")]}], {"on": "2024-01-02", "n": [1.5, None]}),
        ([{"a": None, "b": ""}], None),
        ([[]], None),
        (pa.array([[1, 2]], pa.list_(pa.int8(), 2)), [1, 2]),
    ],
)
def test_a_lone_value(column, state):
    assert states({"text": column}) == [state]


def test_a_slice_of_a_nested_column():
    kind = pa.list_(pa.struct({"m": pa.map_(pa.string(), pa.int8())}))
    column = pa.array([[{"m": [("a", 1)]}], None, [{"m": [("b", 2)]}, None]], kind)
    assert states({"text": column.slice(1)}) == [None, [{"m": {"b": 2}}, None]]


def test_an_object_has_the_jobs_fields_however_the_table_was_saved():
    job = job_for(state={"body": "text", "n": "count", "title": "subject"})
    one = pa.record_batch({"text": ["a", ""], "count": [5, None], "subject": ["", " "], "other": [1, 2]})
    other = pa.record_batch({"SUBJECT": [None, None], "Count": [5.0, float("nan")], "text": ["a", None]})
    assert encode_states(one, job) == encode_states(other, job) == [b'{"body":"a","n":5,"title":null}', None]


def test_zero_and_false_are_not_blank():
    assert states({"a": [0], "b": [False]}, ["a", "b"]) == [{"a": 0, "b": False}]


def test_long_text_is_cut_by_characters():
    assert states({"text": ["é" * 9, "abc", None]}, max_state_chars=4) == ["éééé", "abc", None]


def test_a_long_object_loses_the_ends_of_its_longest_strings():
    table = {"title": ["short"], "body": [['"x' * 500]]}
    [state] = states(table, ["title", "body"], max_state_chars=100)
    assert state["title"] == "short"
    assert table["body"][0][0].startswith(state["body"][0])
    assert 98 < len(json.dumps(state, separators=(",", ":"))) <= 100


def test_an_object_that_cannot_fit_becomes_the_start_of_its_text():
    assert states({"n": [list(range(100))]}, ["n"], max_state_chars=10) == ['{"n":[0,1,']
