"""How each kind of question is put to the two models, and how their figures become a verdict.

A reading has `phrases`, whose cosines with the row come from the embedding model, and `hypotheses`, whose log-odds of
entailment come from the far slower entailment model. The cosines decide which hypotheses are worth weighing.
Every array has a line for each row.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from itertools import compress

import numpy as np

from pipeline.providers.local import hypotheses as wording
from pipeline.providers.local.vectors import log_softmax
from pipeline.questions import Asked, Boolean, Choice, Flags, Numbers, Score, Tag

RECIPE = 2
"""Part of every stored answer's key. Raise it with any change in this package that moves an answer."""

_SHORTLIST = 5
_MANY_OPTIONS = 20
_MANY_TAGS = 12
# What a unit of cosine counts for, in logits: alone, and beside the entailment model's log-odds.
_COSINE_ALONE, _COSINE_BESIDE = 20, 10
# The cosines at which a topic is as likely as not: alone, and beside the log-odds.
_EVEN_COSINE_ALONE, _EVEN_COSINE_BESIDE = 0.4, 0.3


class Reading(ABC):
    phrases: Sequence[str] = ()
    hypotheses: Sequence[str] = ()
    usual_share = 1.0
    """Of the hypotheses, the share that a typical row needs."""

    def wanted(self, cosines: Numbers) -> Flags:
        """Which hypotheses to weigh."""
        return np.ones((len(cosines), len(self.hypotheses)), bool)

    @abstractmethod
    def logits(self, cosines: Numbers, log_odds: Numbers) -> Numbers:
        """For each label. `log_odds` is NaN where it was not wanted."""

    def with_many_examples(self) -> Reading:
        """A faster reading, where a fitted head makes up for it."""
        return self


class Unreadable(Reading):
    """Labels such as 1 to 5, which only examples can give a meaning."""

    def __init__(self, label_count: int) -> None:
        self._label_count = label_count

    def logits(self, cosines: Numbers, log_odds: Numbers) -> Numbers:
        return np.zeros((len(cosines), self._label_count))


class _YesOrNo(Reading):
    """True where any of its statements holds. A question about a topic also counts the cosine with that topic."""

    def __init__(self, question: Boolean) -> None:
        texts = map(wording.readable, [question.instructions, (question.criteria or {}).get("true")])
        first, *others = [wording.statement(text) for text in texts if text] or [""]
        if topic := wording.topic_of(first):
            self.phrases = [topic]
            self.hypotheses = [*map(wording.about, wording.alternatives(topic)), *others]
        else:
            self.hypotheses = [first, *others]

    def logits(self, cosines: Numbers, log_odds: Numbers) -> Numbers:
        for_true = log_odds.max(axis=1)
        if self.phrases:
            for_true += _COSINE_BESIDE * (cosines[:, 0] - _EVEN_COSINE_BESIDE)
        return _against_false(for_true)


class _Levels(Reading):
    def __init__(self, question: Score) -> None:
        self.hypotheses = [wording.level_statement(wording.readable(level)) for level in question.criteria]

    def logits(self, cosines: Numbers, log_odds: Numbers) -> Numbers:
        # Halved, or one level takes nearly all the weight and the expected level cannot rank rows within it.
        return log_odds / 2


class _Tag(Reading):
    """Weighed where its cosine reaches `least_cosine`, whatever the other tags' are."""

    # Of several topics in a text, each is entailed less surely than a single one would be.
    _LEAN = 2.0

    def __init__(self, topic: str, hypotheses: Sequence[str], least_cosine: float) -> None:
        self.phrases, self.hypotheses, self._least_cosine = [topic], hypotheses, least_cosine
        self.usual_share = 0.2 if least_cosine > 0 else 1.0

    def wanted(self, cosines: Numbers) -> Flags:
        return super().wanted(cosines) & (cosines >= self._least_cosine)

    def logits(self, cosines: Numbers, log_odds: Numbers) -> Numbers:
        alone = _COSINE_ALONE * (cosines[:, 0] - _EVEN_COSINE_ALONE)
        if not self.hypotheses:
            return _against_false(alone)
        weighed = log_odds[:, 0] + self._LEAN + _COSINE_BESIDE * (cosines[:, 0] - _EVEN_COSINE_BESIDE)
        return _against_false(np.where(np.isnan(weighed), alone, weighed))

    def with_many_examples(self) -> Reading:
        return _Tag(self.phrases[0], (), math.inf) if self._least_cosine > 0 else self


class _Options(Reading):
    """The cosines give each option a share. The entailment model then divides the share of the closest among them.

    A catch-all such as `other` has nothing to be near to. It wins where the best of the rest fits badly.
    """

    _CATCH_ALL_FIT = 0.7

    def __init__(self, question: Choice, *, is_weighed: bool = True) -> None:
        assert isinstance(question.criteria, dict)
        self._question = question
        self._is_catch_all = np.array([wording.is_catch_all(*option) for option in question.criteria.items()])
        if self._is_catch_all.all():
            self._is_catch_all[:] = False
        named = list(compress(question.criteria.items(), ~self._is_catch_all))
        self.phrases = [wording.option_topic(*option) for option in named]
        self.hypotheses = [wording.option_statement(*option) for option in named] if is_weighed else ()
        # How far below the best cosine an option is still weighed. Among many, some are always close.
        if len(named) <= _SHORTLIST:
            self._margin = math.inf
        elif len(named) <= _MANY_OPTIONS:
            self._margin, self.usual_share = 0.15, 2 / len(named)
        else:
            self._margin, self.usual_share = 0.05, 1 / len(named)

    def wanted(self, cosines: Numbers) -> Flags:
        if not self.hypotheses:
            return super().wanted(cosines)
        ranks = np.argsort(-cosines, axis=1, kind="stable").argsort(axis=1)
        is_close: Flags = (ranks < _SHORTLIST) & (cosines >= cosines.max(axis=1, keepdims=True) - self._margin)
        if not self._is_catch_all.any():
            is_close[is_close.sum(axis=1) == 1] = False  # it has no rival
        return is_close

    def logits(self, cosines: Numbers, log_odds: Numbers) -> Numbers:
        named = log_softmax(_COSINE_ALONE * cosines)
        best_fit = _COSINE_ALONE * (cosines.max(axis=1) - _EVEN_COSINE_BESIDE)
        for row in np.flatnonzero(~np.isnan(log_odds).all(axis=1)):
            close = ~np.isnan(log_odds[row])
            fits = _COSINE_BESIDE * cosines[row, close] + log_odds[row, close] / 2
            named[row, close] = np.logaddexp.reduce(named[row, close]) + fits - np.logaddexp.reduce(fits)
            best_fit[row] = fits.max()
        logits = np.empty((len(cosines), len(self._is_catch_all)))
        logits[:, ~self._is_catch_all] = named
        logits[:, self._is_catch_all] = (named.max(axis=1) + self._CATCH_ALL_FIT - best_fit)[:, None]
        return logits

    def with_many_examples(self) -> Reading:
        return _Options(self._question, is_weighed=False) if len(self.phrases) > _SHORTLIST else self


def reading_of(question: Asked, questions: Mapping[str, Asked]) -> Reading:
    """`questions` are all of the job's."""
    if isinstance(question, Tag):
        least_cosine = 0.2 if is_one_of_many_tags(question, questions) else -math.inf
        option = question.tag, question.description
        return _Tag(wording.option_topic(*option), [wording.option_statement(*option)], least_cosine)
    if isinstance(question, Boolean):
        return _YesOrNo(question)
    if all(map(wording.is_bare, meanings(question))):
        return Unreadable(len(question.labels))
    return _Options(question) if isinstance(question, Choice) else _Levels(question)


def is_one_of_many_tags(tag: Tag, questions: Mapping[str, Asked]) -> bool:
    groups = [each.group_instructions for each in questions.values() if isinstance(each, Tag)]
    return groups.count(tag.group_instructions) > _MANY_TAGS


def meanings(question: Choice | Score) -> list[str]:
    """All that the local model reads of each label."""
    if isinstance(question, Score):
        return list(map(wording.readable, question.criteria))
    assert isinstance(question.criteria, dict)
    return [wording.option_topic(*option) for option in question.criteria.items()]


def answer_numbers(question: Asked, probabilities: Numbers) -> Numbers:
    """As `pipeline.questions` lays an answer out."""
    if isinstance(question, Boolean):
        return probabilities[:, 1:]
    if isinstance(question, Choice):
        first = probabilities.argmax(axis=1)
    else:
        first = np.minimum(np.vecdot(probabilities, np.arange(len(question.labels))), len(question.labels) - 1)
    return np.column_stack([first, list(map(question.confidence, probabilities.tolist())), probabilities])


def _against_false(for_true: Numbers) -> Numbers:
    return np.column_stack([np.zeros(len(for_true)), for_true])
