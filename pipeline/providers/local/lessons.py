"""Each question as the local model will answer it: its reading, and its examples."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256

from pipeline.errors import JobError, printable
from pipeline.job.examples import Examples
from pipeline.providers.local.hypotheses import is_bare
from pipeline.providers.local.readings import Reading, Unreadable, is_one_of_many_tags, meanings, reading_of
from pipeline.questions import Asked, Boolean, Tag

_MANY_EXAMPLES_A_LABEL = 5
_MENDS = {
    "choice": "Describe each option, as in `yes: The writer asks for a refund.`, use `type: boolean` for yes or no",
    "score": "Put each level in words, as in `[Very unhappy, Neutral, Very happy]`",
    "tags": "Describe each tag, as in `A: Prices and fees`",
}


@dataclass(frozen=True)
class Lesson:
    question: Asked
    reading: Reading
    examples: Mapping[bytes, int]
    """By state, the index of its label."""
    key: str
    """All that can change its answers, beyond the models and the state."""


def plan_lessons(questions: Mapping[str, Asked], examples: Examples) -> dict[str, Lesson]:
    return {name: _lesson(name, questions, examples) for name in questions}


def _lesson(name: str, questions: Mapping[str, Asked], examples: Examples) -> Lesson:
    question, own = questions[name], examples.labels.get(name, {})
    reading, label_count = reading_of(question, questions), len(question.labels)
    covers_most_labels = len(set(own.values())) > label_count / 2
    if covers_most_labels and len(own) >= _MANY_EXAMPLES_A_LABEL * label_count:
        reading = reading.with_many_examples()
    facts = [question.digest(), examples.digest_of(name)]
    if isinstance(question, Tag):
        facts.append("one of many tags" if is_one_of_many_tags(question, questions) else "one of few tags")
    return Lesson(question, reading, own, sha256(" ".join(facts).encode()).hexdigest()[:32])


def refuse_unanswerable(lessons: Mapping[str, Lesson]) -> None:
    """Raises JobError for a question without examples whose answers could only be noise."""
    first_with: dict[tuple[str, ...], str] = {}
    untaught = {name: lesson for name, lesson in lessons.items() if not lesson.examples}
    for name, lesson in untaught.items():
        if isinstance(question := lesson.question, Boolean):
            continue
        twin = first_with.setdefault((question.type, *sorted(meanings(question))), name)
        if question.instructions != lessons[twin].question.instructions:
            raise JobError(
                f"`questions.{twin}` and `questions.{name}` differ only in `instructions`. The local model reads "
                f"only the `criteria` of a {question.type}, so both would get the same answers. "
                "Word each one's criteria so that they say what is asked, or give `examples`."
            )
    tags_by_question: defaultdict[str, list[str]] = defaultdict(list)
    for name, lesson in untaught.items():
        if isinstance(lesson.reading, Unreadable):
            raise JobError(_unreadable(name, lesson.question.type, lesson.question.labels))
        if isinstance(lesson.question, Tag):
            tags_by_question[name.removesuffix(f".{lesson.question.tag}")] += lesson.reading.phrases
    for name, topics in tags_by_question.items():
        if all(map(is_bare, topics)):
            raise JobError(_unreadable(name, "tags", topics))


def _unreadable(name: str, kind: str, labels: Sequence[str]) -> str:
    return (
        f"`questions.{name}.criteria`: for `type: {kind}` the local model reads only the criteria, and "
        f"{printable(', '.join(labels), 80)} do not say what is asked. {_MENDS[kind]}, or give `examples`."
    )
