"""Answers become columns, and columns become the same answers again."""

import numpy as np
import pyarrow as pa
import pytest

from pipeline import JobError
from pipeline.job.loading import build_job
from pipeline.questions import REFUSED
from pipeline.tables.labels.columns import Corrected, answer_columns, count_labels, has_label, label_schema

NAN = np.nan
TAGS = {"type": "tags", "instructions": "?", "criteria": ["a", "b"], "threshold": {"b": 0.9}}
STARS = {"type": "score", "instructions": "?", "criteria": [1, 2, 3]}


def job_of(question, **keys):
    job = {"input": "in.csv", "state": "text", "provider": "local", "output": "out.csv", "questions": {"q": question}}
    return build_job(job | keys)


def columns(job, numbers, *rest):
    return pa.record_batch(dict(answer_columns(job, "q", np.array(numbers, float), *rest)))


def test_a_score_has_its_level_in_words_also_once_corrected():
    corrected = Corrected(np.array([[NAN], [0], [NAN]]), np.zeros(3, bool))
    job = job_of(STARS, corrections="sheet.xlsx")
    rows = columns(job, [[1.8, 0.7, 0, 0.2, 0.8]] * 2 + [[1.2, NAN, NAN, NAN, NAN]], corrected)
    assert (rows["q_level"].to_pylist(), rows["q_level_name"].to_pylist()) == ([2, 0, None], ["3", "1", None])
    assert count_labels(job, "q", rows) == {"1": 1, "2": 1, "3": 1}


def test_tags_are_listed_by_their_own_thresholds_and_only_when_all_are_answered():
    job = job_of(TAGS | {"review_below": 0.7})
    rows = columns(job, [[0.8, 0.9], [0.5, 0.89], [0.1, 0.1], [0.9, REFUSED]])
    assert rows.to_pydict() == {
        "q": [["a", "b"], ["a"], [], None],
        "q_p_a": [0.8, 0.5, 0.1, 0.9],
        "q_p_b": [0.9, 0.89, 0.1, None],
        "q_needs_review": [False, True, False, None],
    }
    assert count_labels(job, "q", rows[1:]) == {"a": 1, "b": 0}


@pytest.mark.parametrize(("question", "numbers", "label"), [(TAGS, [1, 1], [0, 1]), (STARS, [1, 1, 0, 1, 0], [2])])
def test_a_question_that_does_not_apply_is_null_even_if_corrected(question, numbers, label):
    job = job_of(question | {"review_below": 0.5}, corrections=["a.xlsx", "b.xlsx"])
    corrected = Corrected(np.array([label, label], float), np.zeros(2, bool))
    applies, skipped = columns(job, [numbers] * 2, corrected, np.array([True, False])).to_pylist()
    assert None not in applies.values()
    assert set(skipped.values()) == {None}


def test_a_condition_sees_corrections_and_knows_what_is_missing():
    question = job_of(TAGS).questions["q"]
    numbers = np.array([[0.9, NAN], [0.1, NAN], [0.1, 0.1], [NAN, NAN]])
    corrected = Corrected(np.array([[NAN, NAN]] * 3 + [[0, 1]]), np.zeros(4, bool))
    matches, is_known = has_label(question, [0, 1], numbers, corrected)
    assert (matches.tolist(), is_known.tolist()) == ([True, False, False, True], [True, False, True, True])


def test_the_usage_columns_follow_the_job():
    assert "jev_truncated" not in label_schema(job_of(TAGS)).names
    schema = label_schema(job_of(TAGS, max_state_chars=9, output={"path": "out.csv", "prefix": "x_"}))
    assert schema.field("x_truncated").type == pa.bool_()
    with pytest.raises(JobError, match=r"makes the question 'q\.a'"):
        label_schema(job_of(TAGS, questions={"q": TAGS, "q.a": STARS}))
