"""What each kind of question says of its answers."""

import numpy as np
import pytest

from pipeline.questions import REFUSED, Boolean, Choice, Score, Tags

NAN = np.nan


def test_a_tag_is_asked_alike_whatever_the_other_tags_and_thresholds():
    few = Tags(instructions="Topics?", criteria={"price": "What things cost"})
    more = Tags(instructions="Topics?", criteria={"late": None, "price": "What things cost"}, threshold=0.9)
    (price,), (late, same) = few.parts("a").values(), more.parts("b").values()
    assert price.digest() == same.digest() != late.digest()
    assert price.asked() == {"type": "boolean", "instructions": price.instructions}
    assert all(words in price.instructions for words in ("Topics?", "price", "What things cost"))


def test_a_condition_does_not_change_what_is_asked():
    assert Boolean(instructions="?", when={"team": ["a", 1]}).digest() == Boolean(instructions="?").digest()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"criteria": []}, "1 to 1,000"),
        ({"criteria": ["a", "a"]}, "a tag twice"),
        ({"criteria": ["price"], "threshold": {"prise": 0.5}}, "Did you mean 'price'"),
    ],
)
def test_wrong_tags_are_refused(keys, message):
    with pytest.raises(ValueError, match=message):
        Tags(instructions="?", **keys)


def test_a_boolean_is_sure_by_its_distance_from_the_threshold():
    sureness = Boolean(instructions="?", threshold=0.9).sureness(np.array([[0.9], [0.5], [REFUSED]]))
    np.testing.assert_array_equal(sureness, [0.5, 0.9, NAN])


@pytest.mark.parametrize(
    ("question", "possible", "impossible"),
    [
        (Boolean(instructions="?"), [[0], [1], [REFUSED], [NAN]], [[1.5], [-0.5], [np.inf]]),
        (Choice(instructions="?", criteria=["a", "b"]), [[1, NAN, NAN, NAN]], [[2, 1, 0, 1], [0.5, 1, 0, 1]]),
        (Score(instructions="?", criteria=["a", "b"]), [[0.5, 0, 0.5, 0.5]], [[1.5, 1, 0, 1], [1, 1, 0, 7]]),
    ],
)
def test_numbers_that_no_provider_gives_are_told_apart(question, possible, impossible):
    assert question.is_possible(np.array(possible, float)).all()
    assert not question.is_possible(np.array(impossible, float)).any()
