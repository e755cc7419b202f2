"""The benchmark job's rows and questions, and the check of an output."""

import random

import pyarrow as pa
import pyarrow.parquet as pq

from tests.simulator.answers import find_question, row_digest

QUESTIONS = {
    "urgent": {"type": "boolean", "instructions": "Does this message convey urgency?"},
    "team": {
        "type": "choice",
        "instructions": "Which team should handle this?",
        "criteria": {"billing": None, "technical": None, "sales": None},
    },
    "frustration": {
        "type": "score",
        "instructions": "How frustrated is the customer?",
        "criteria": ["Calm", "Frustrated", "Very angry"],
    },
}
WIDE_QUESTIONS = QUESTIONS | {"team": QUESTIONS["team"] | {"criteria": {f"team_{n}": None for n in range(77)}}}

_OPENINGS = ("Hello,", "Good morning,", "Hi again,", "Dear team,", "Quick one:")
_PROBLEMS = (
    "I was charged twice last month for",
    "the app crashes each time I open",
    "I would like a new quote for",
    "nobody has told me the status of",
    "the parcel came broken and late for",
    "my card keeps getting declined on",
    "we need three more seats added to",
)
_CLOSINGS = (
    "Could someone please look into this and write back today?",
    "There is no hurry at all, next week is fine.",
    "This is the third time I have had to ask!",
)
_WORDS = " ".join(_PROBLEMS + _CLOSINGS).split()
_BATCH_ROWS = 250_000


def message(number):
    """About 30 tokens, and different for every number."""
    return f"{_OPENINGS[number % 5]} {_PROBLEMS[number % 7]} order {number:07d}. {_CLOSINGS[number % 3]}"


def long_message(number):
    """About 20 kB."""
    return " ".join([message(number), *random.Random(number).choices(_WORDS, k=4000)])


def edited(edition):
    """Messages of which one in a hundred is new in each edition."""
    return lambda number: message(number) + (f" Edit {edition}." if number % 100 == 0 else "")


def write_input(path, numbers, text=message):
    with pq.ParquetWriter(path, pa.schema({"id": pa.int64(), "text": pa.string()})) as writer:
        for start in range(0, len(numbers), _BATCH_ROWS):
            part = numbers[start : start + _BATCH_ROWS]
            writer.write_table(pa.table({"id": part, "text": list(map(text, part))}))
    return path


def count_wrong(source, output, questions):
    """Rows of the output that are missing, or whose answers are not the simulator's for that row of the input."""
    digests = [
        row_digest(text)
        for batch in pq.ParquetFile(source).iter_batches(4096, columns=["text"])
        for text in batch["text"].to_pylist()
    ]
    wrong = set()
    for name, spec in questions.items():
        question = find_question(spec["type"], spec["instructions"], spec.get("criteria"))
        field = "probability" if question.kind == "boolean" else question.kind
        column = f"{name}_probability" if question.kind == "boolean" else name
        values = pq.read_table(output, columns=[column])[column].to_pylist()
        if len(values) != len(digests):
            return len(digests)
        for row, (digest, value) in enumerate(zip(digests, values, strict=True)):
            if value != question.answer(question.variant(digest))[field]:
                wrong.add(row)
    return len(wrong)
