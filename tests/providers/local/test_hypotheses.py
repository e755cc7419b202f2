import math

import numpy as np
import pytest

from pipeline.providers.local.hypotheses import readable
from pipeline.providers.local.readings import answer_numbers, reading_of
from pipeline.providers.local.texts import windows
from pipeline.providers.local.vectors import softmax
from pipeline.questions import Boolean, Choice, Score


def hypotheses(question):
    return reading_of(question, {}).hypotheses


def answer(question, log_odds, cosines=()):
    logits = reading_of(question, {}).logits(np.array([cosines], float), np.array([log_odds], float))
    return answer_numbers(question, softmax(logits))[0]


# A changed expectation in this file moves stored answers: raise `readings.RECIPE` with it.


@pytest.mark.parametrize(
    ("asked", "statement"),
    [
        ("Is this spam?", "This is spam."),
        ("is this message spam?", "This message is spam."),
        ("Is this fake news?", "This is fake news."),
        ("Does the customer ask for a refund?", "The customer does ask for a refund."),
        ("Are there any threats?", "There are any threats."),
        ("Read closely. Is it rude? Ignore the footer.", "Read closely. It is rude. Ignore the footer."),
        ("Is the credit card lost?", "Is the credit card lost?"),
        ("Is the customer service bad?", "Is the customer service bad?"),
        ("Is this customer's order late?", "Is this customer's order late?"),
        ("The writer is upset.", "The writer is upset."),
    ],
)
def test_a_question_becomes_a_statement_only_where_its_subject_is_clear(asked, statement):
    assert hypotheses(Boolean(instructions=asked)) == [statement]


def test_structured_instructions_and_criteria_become_text():
    question = Boolean(
        instructions={"question": "Is this spam?", "watch_for": ["links", "prizes"]},
        criteria={"true": ["Unwanted", "Bulk"], "false": "Personal"},
    )
    assert hypotheses(question) == ["question: This is spam.\nwatch for: links, prizes", "Unwanted, Bulk"]


@pytest.mark.parametrize(
    ("asked", "topics"),
    [
        ("Is this about cats?", ["cats"]),
        ("Is this about a cat, dog or an owl?", ["a cat", "a dog", "an owl"]),
        ("Does the review mention price or size?", ["price", "size"]),
        ("Is it about cats and not dogs or owls?", ["cats and not dogs or owls"]),
    ],
)
def test_a_topic_is_weighed_by_each_plain_alternative(asked, topics):
    assert hypotheses(Boolean(instructions=asked)) == [f"This text is about {topic}." for topic in topics]


def test_an_option_is_its_name_and_its_description_unless_the_name_says_nothing():
    criteria = {"card_arrival": None, "fees": "Extra charges", "A": "Cats", "yes": "The writer shouts.", "other": None}
    assert hypotheses(Choice(instructions="Which?", criteria=criteria)) == [
        "This text is about card arrival.",
        "This text is about fees: extra charges.",
        "This text is about cats.",
        "The writer shouts.",
    ]


def test_a_level_is_put_in_a_sentence_unless_it_is_one():
    question = Score(instructions="How bad?", criteria=["Very calm", "OK", "The writer shouts.", {"mood": "livid"}])
    assert hypotheses(question) == [
        "This text is very calm.",
        "This text is OK.",
        "The writer shouts.",
        "This text is mood: livid.",
    ]


def test_a_nested_state_reads_as_lines_without_its_nulls():
    state = {"order_id": 0, "paid": False, "note": None, "items": [{"name": "café", "price": 1.5}, {"name": "tea"}]}
    assert readable(state) == "order id: 0\npaid: no\nitems: name: café\nprice: 1.5\nname: tea"


def test_a_boolean_takes_its_stronger_hypothesis():
    assert answer(Boolean(instructions="Is it?"), [-9, math.log(3)]) == pytest.approx([0.75])


def test_a_score_is_the_expected_level_of_the_halved_log_odds():
    question = Score(instructions="How much?", criteria=["calm", "cross", "livid"])
    assert answer(question, [0, 0, 2 * math.log(8)]) == pytest.approx([1.7, 0.55, 0.1, 0.1, 0.8])


@pytest.mark.parametrize("count", [2, 5, 12, 77])
def test_every_option_has_a_probability_and_the_winner_is_on_the_shortlist(count):
    question = Choice(instructions="Which?", criteria=[f"topic {number}" for number in range(count)])
    random, reading = np.random.default_rng(count), reading_of(question, {})
    cosines = random.uniform(0, 0.7, (200, count))
    wanted = reading.wanted(cosines)
    probabilities = softmax(reading.logits(cosines, np.where(wanted, random.normal(-3, 5, wanted.shape), np.nan)))
    assert wanted.sum(axis=1).max() <= 5
    assert (probabilities > 0).all()
    assert question.is_possible(answer_numbers(question, probabilities)).all()
    winners, nearest = probabilities.argmax(axis=1), cosines.argmax(axis=1)
    assert (wanted[np.arange(200), winners] | (winners == nearest)).all()
    assert (winners != nearest).any()


@pytest.mark.parametrize("length", [0, 100, 101, 112, 113, 999])
def test_windows_hold_every_short_run_of_tokens_whole(length):
    parts = windows(range(length), room=100)
    assert max(map(len, parts)) <= 100
    for start in range(length):
        assert any(start in part and min(start + 16, length - 1) in part for part in parts)
