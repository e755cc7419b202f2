"""Gold that is written as ratings, class ids and other words than the labels."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pipeline
from pipeline import JobError
from tests.harness import QUESTIONS, shared, texts
from tests.quality.support import invoke
from tests.quality.written import ABC, YES_NO, boolean_columns, spread_columns
from tests.simulator import expected_answer

STARS = {"type": "score", "instructions": "?", "criteria": ["Awful", "Poor", "Fair", "Good", "Great"]}


def answers(question, indexes):
    return spread_columns(question, np.eye(len(question["criteria"]))[indexes].tolist())


def test_a_stray_total_is_the_only_rating_that_is_refused(evaluate):
    with pytest.raises(JobError, match=r"first in row 3: '37' \(1\)\."):
        evaluate(STARS, [1, 5, 37], answers(STARS, [0, 1, 3]))


def test_ratings_that_fit_two_scales_are_refused(evaluate):
    with pytest.raises(JobError, match=r"Set `gold\.q\.scale` to \[0, 4\] or \[1, 5\]"):
        evaluate(STARS, [1, 2, 4], answers(STARS, [0, 1, 3]))


@pytest.mark.parametrize(
    ("gold", "reading", "first"),
    [
        ([1, 2, 4], {"scale": [1, 5]}, "1"),
        ([0, 1, 3], {}, "0"),
        ([1, 2, 4.2], {}, "1"),
        ([0, 30, 70], {"scale": [0, 100]}, "0"),
        ([5, 4, 2], {"scale": [5, 1]}, "5"),
        (["F", "d", "B"], {"values": {"F": "Awful", "D": "poor", "B": "Good"}}, "F"),
    ],
)
def test_the_mapping_of_ratings_is_printed(evaluate, tmp_path, gold, reading, first):
    result = evaluate(STARS, gold, answers(STARS, [0, 1, 3]), reading)
    assert (result["accuracy"], result["mapping"][first]) == (1, "Awful")
    assert f"{first} = Awful" in invoke("evaluate", tmp_path / "job.json").stdout


def test_one_late_rating_settles_the_scale(evaluate):
    assert evaluate(STARS, [2] * 40_000 + [5], answers(STARS, [1] * 40_000 + [4]))["accuracy"] == 1


def test_values_name_class_ids_and_leave_some_out(evaluate):
    result = evaluate(ABC, [7.0, 8.0, 9.0], answers(ABC, [0, 1, 2]), {"values": {7: "a", 8: "b", 9: None}})
    assert (result["rows"], result["accuracy"], result["mapping"]) == (2, 1, {"7": "a", "8": "b", "9": "left out"})
    flipped = evaluate(YES_NO, ["True", "ham"], boolean_columns([0.1, 0.9]), {"values": {True: False, "ham": True}})
    assert flipped["accuracy"] == 1


@pytest.mark.parametrize(
    ("reading", "message"),
    [
        ({"values": {1: "d"}}, r"`gold\.q\.values\.1`: 'd' is not a label"),
        ({"scale": [1, 3]}, "is for a score"),
        ({"scale": [1, 1]}, "two different numbers"),
        ({}, r"`gold\.q\.values`"),
    ],
)
def test_a_wrong_reading_says_how_to_mend_it(evaluate, reading, message):
    with pytest.raises(JobError, match=message):
        evaluate(ABC, [1], answers(ABC, [0]), reading)


@pytest.mark.parametrize("output", ["out.parquet", "out.csv", {"path": "out.parquet", "keep": ["text"]}])
def test_class_labels_are_read_by_their_names(project, output):
    names = ["sales", "technical", "billing"]
    ids = [names.index(expected_answer(text, QUESTIONS["team"])["choice"]) for text in texts(9)]
    features = {"info": {"features": {"label": {"names": names, "_type": "ClassLabel"}}}}
    table = pa.table({"text": texts(10), "label": [*ids, -1]}, metadata={"huggingface": json.dumps(features)})
    pq.write_table(table, project.folder / "rows.parquet")
    project.set(input="rows.parquet", output=output, gold={"team": "label"}).run()
    team = pipeline.evaluate(project.job)["team"]
    assert (team["rows"], team["accuracy"], team["mapping"]["2"]) == (9, 1, "billing")


def test_the_shared_class_label_case(project):
    shutil.copy(shared("cases/classlabel-gold/in.parquet"), project.folder)
    question = QUESTIONS["team"] | {"criteria": ["shipping", "billing"]}
    project.set(input="in.parquet", questions={"team": question}, gold={"team": "label"}).run()
    assert pipeline.evaluate(project.job)["team"]["mapping"] == {"0": "billing", "1": "shipping"}
