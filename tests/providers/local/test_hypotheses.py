import math

import pytest

from pipeline.providers.local.hypotheses import answer, hypotheses, readable
from pipeline.questions import Boolean, Choice, Score

# A changed expectation in this file moves stored answers: raise `hypotheses.RECIPE` with it.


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
    assert hypotheses(Boolean(instructions=asked)) == [[statement]]


def test_structured_instructions_and_criteria_become_text():
    question = Boolean(
        instructions={"question": "Is this spam?", "watch_for": ["links", "prizes"]},
        criteria={"true": ["Unwanted", "Bulk"], "false": "Personal"},
    )
    assert hypotheses(question) == [["question: This is spam.\nwatch for: links, prizes", "Unwanted, Bulk"]]


def test_an_option_has_its_name_and_its_description_apart():
    question = Choice(instructions="Which?", criteria={"card_arrival": None, "fees": {"covers": "charges"}})
    assert hypotheses(question) == [
        ["This text is about card arrival."],
        ["This text is about fees.", "covers: charges"],
    ]


def test_a_level_is_put_in_a_sentence_unless_it_is_one():
    question = Score(instructions="How bad?", criteria=["Very calm", "OK", "The writer shouts.", {"mood": "livid"}])
    assert hypotheses(question) == [
        ["This text is very calm."],
        ["This text is OK."],
        ["The writer shouts."],
        ["This text is mood: livid."],
    ]


def test_a_nested_state_reads_as_lines_without_its_nulls():
    state = {"order_id": 0, "paid": False, "note": None, "items": [{"name": "café", "price": 1.5}, {"name": "tea"}]}
    assert readable(state) == "order id: 0\npaid: no\nitems: name: café\nprice: 1.5\nname: tea"


def test_a_boolean_takes_its_stronger_hypothesis():
    assert answer(Boolean(instructions="Is it?"), [[-9, math.log(3)]]) == pytest.approx([0.75])


def test_a_choice_takes_the_mean_of_each_option():
    question = Choice(instructions="Which?", criteria=["a", "b"])
    assert answer(question, [[5, -5], [math.log(4)]]) == pytest.approx([1, 0.6, 0.2, 0.8])


def test_a_score_is_the_expected_level_of_the_halved_log_odds():
    question = Score(instructions="How much?", criteria=["low", "some", "high"])
    assert answer(question, [[0], [0], [2 * math.log(8)]]) == pytest.approx([1.7, 0.55, 0.1, 0.1, 0.8])
