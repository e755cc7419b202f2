"""The order in which questions that wait for one another are asked."""

from collections.abc import Iterator, Mapping
from graphlib import CycleError, TopologicalSorter

from pipeline.questions import Question


def order_questions(questions: Mapping[str, Question]) -> list[str]:
    """Each name after those that its `when` waits for. Raises CycleError."""
    sorter = TopologicalSorter(dict.fromkeys(questions, ()))
    for name, question in questions.items():
        sorter.add(name, *(subject for subject in question.when if subject in questions))
    return list(sorter.static_order())


def when_problems(questions: Mapping[str, Question]) -> Iterator[str]:
    """What can be told without the input. Names and values are checked against that, in `Conditions`."""
    for name, question in questions.items():
        for subject, values in question.when.items():
            if values == []:
                yield f"`questions.{name}.when.{subject}` is an empty list, which no row matches. Give it a value."
    try:
        order_questions(questions)
    except CycleError as error:
        cycle = list(reversed(error.args[1]))
        yield (
            f"`questions.{cycle[0]}.when` makes a cycle: {' waits for '.join(map(repr, cycle))}. "
            "Remove one of those conditions. If it means an input column, give the question another name."
        )
