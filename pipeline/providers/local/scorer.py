"""The loaded models, with a head for each question that has examples."""

import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from hashlib import sha256
from io import BytesIO
from typing import NamedTuple

import numpy as np

from pipeline.errors import JobError, RowError, printable
from pipeline.providers.local import cache
from pipeline.providers.local.encoders import Embedder, Entailer
from pipeline.providers.local.files import ModelFiles
from pipeline.providers.local.heads import Head, fit_heads
from pipeline.providers.local.hypotheses import state_text
from pipeline.providers.local.lessons import Lesson
from pipeline.providers.local.readings import answer_numbers
from pipeline.providers.local.texts import (
    MAX_HYPOTHESIS_TOKENS,
    MAX_STATE_TOKENS,
    Texts,
    Tokens,
    is_too_long,
)
from pipeline.providers.local.vectors import Floats, dots, log_softmax
from pipeline.questions import Boolean, Numbers

_EXAMPLE_CHARS_AT_ONCE = 200_000


class Answer(NamedTuple):
    numbers: Numbers
    tokens_read: float


class _Taught(NamedTuple):
    """Questions with the same examples, as tags have, share their vectors."""

    vectors: Floats
    heads: dict[str, Head]


class Scorer:
    """Loads only the models that the lessons need. Safe to share between threads."""

    def __init__(
        self,
        lessons: Mapping[str, Lesson],
        entailer: ModelFiles,
        embedder: ModelFiles,
        scope: str,
        stopped: threading.Event,
    ) -> None:
        self._lessons, self._scope = lessons, scope
        needs_embedder = any(lesson.reading.phrases or lesson.examples for lesson in lessons.values())
        needs_entailer = any(lesson.reading.hypotheses for lesson in lessons.values())
        self._entailer = load(Entailer, entailer, stopped) if needs_entailer else None
        self._embedder = load(Embedder, embedder, stopped) if needs_embedder else None
        self._hypotheses = {name: self._tokenize_hypotheses(name) for name in lessons}
        self._phrases = {name: embed_phrases(self._embedder, each.reading.phrases) for name, each in lessons.items()}
        self._taught = [self._recall_or_fit(names) for names in with_same_examples(lessons)]

    def answer(self, states: Sequence[bytes], names: Sequence[str]) -> list[Answer | RowError]:
        texts = list(map(state_text, states))
        errors = list(map(self._too_long, texts))
        readable = [text for text, error in zip(texts, errors, strict=True) if not error]
        answers = iter(self._answer(readable, names) if readable else ())
        return [error or next(answers) for error in errors]

    def _answer(self, readable: Sequence[str], names: Sequence[str]) -> list[Answer]:
        texts = Texts(readable, self._embedder, self._entailer)
        verdicts = self._verdicts(texts, names)
        probabilities = {name: np.exp(verdict) for name, verdict in verdicts.items()}
        for vectors, heads in self._taught:
            if asked := heads.keys() & verdicts.keys():
                cosines = dots(texts.vectors, vectors)
                probabilities |= {name: heads[name].probabilities(cosines, verdicts[name]) for name in asked}
        numbers = np.hstack([answer_numbers(self._lessons[name].question, probabilities[name]) for name in names])
        return list(map(Answer, numbers, texts.tokens_read.tolist(), strict=True))

    def _verdicts(self, texts: Texts, names: Sequence[str]) -> dict[str, Numbers]:
        """Each label's log-probability without examples. All questions' hypotheses are weighed together."""
        readings = {name: self._lessons[name].reading for name in names}
        cosines = {name: texts.cosines(self._phrases[name]) for name in names}
        wanted = [readings[name].wanted(cosines[name]) for name in names]
        counts = [len(self._hypotheses[name]) for name in names]
        anywhere = np.repeat([isinstance(self._lessons[name].question, Boolean) for name in names], counts)
        hypotheses = [tokens for name in names for tokens in self._hypotheses[name]]
        log_odds, ends = texts.log_odds(hypotheses, np.hstack(wanted), anywhere), np.cumsum(counts)
        return {
            name: log_softmax(readings[name].logits(cosines[name], own))
            for name, own in zip(names, np.hsplit(log_odds, ends[:-1]), strict=True)
        }

    def _too_long(self, text: str) -> RowError | None:
        model = self._entailer or self._embedder
        assert model
        if not is_too_long(model.tokenizer, text):
            return None
        return RowError(
            "too_long",
            f"the state is longer than the {MAX_STATE_TOKENS:,} tokens that the local model reads. "
            f"Set `max_state_chars` to cut it; {3 * MAX_STATE_TOKENS} suits English",
        )

    def _tokenize_hypotheses(self, name: str) -> list[Tokens]:
        if not self._entailer:
            return []
        hypotheses: list[Tokens] = list(map(self._entailer.tokenizer, self._lessons[name].reading.hypotheses))
        if (longest := max(map(len, hypotheses), default=0)) > MAX_HYPOTHESIS_TOKENS:
            raise JobError(
                f"`questions.{name}` has a text of {longest:,} tokens, which leaves the local model no room for the "
                f"state. Shorten its instructions and each criterion to {MAX_HYPOTHESIS_TOKENS} or fewer."
            )
        return hypotheses

    def _recall_or_fit(self, names: Sequence[str]) -> _Taught:
        key = heads_key(self._scope, [self._lessons[name] for name in names])
        if file := cache.find(key):
            with np.load(file) as saved:
                vectors, *parts = saved.values()
            size = len(Head._fields)
            return _Taught(vectors, {name: Head(*parts[at * size : (at + 1) * size]) for at, name in enumerate(names)})
        taught, content = self._fit(names), BytesIO()
        np.savez(content, taught.vectors, *(part for head in taught.heads.values() for part in head))
        cache.keep(key, content.getvalue(), is_private=True)
        return taught

    def _fit(self, names: Sequence[str]) -> _Taught:
        # In the order of their hashes, which is random and does not depend on the table's.
        states = sorted(self._lessons[names[0]].examples, key=lambda state: sha256(state).digest())
        vectors, verdicts = [], []
        size = max(1, _EXAMPLE_CHARS_AT_ONCE * len(states) // sum(map(len, states)))
        for start in range(0, len(states), size):
            texts = Texts(list(map(state_text, states[start : start + size])), self._embedder, self._entailer)
            vectors.append(texts.vectors)
            verdicts.append(self._verdicts(texts, names))
        labels = {name: np.array([self._lessons[name].examples[state] for state in states]) for name in names}
        questions = [(labels[name], np.vstack([each[name] for each in verdicts])) for name in names]
        stacked = np.vstack(vectors)
        return _Taught(stacked, dict(zip(names, fit_heads(stacked, questions), strict=True)))


def with_same_examples(lessons: Mapping[str, Lesson]) -> list[list[str]]:
    groups = defaultdict(list)
    for name, lesson in lessons.items():
        if lesson.examples:
            groups[frozenset(lesson.examples)].append(name)
    return list(groups.values())


def heads_key(scope: str, lessons: Sequence[Lesson]) -> str:
    facts = [scope, *(lesson.key for lesson in lessons)]
    return "heads-" + sha256(" ".join(facts).encode()).hexdigest()[:32]


def embed_phrases(embedder: Embedder | None, phrases: Sequence[str]) -> Floats:
    if not phrases:
        return np.empty((0, 0), np.float32)
    return Texts(phrases, embedder, None).vectors


def load[Model: (Embedder, Entailer)](kind: type[Model], files: ModelFiles, stopped: threading.Event) -> Model:
    folder = files.fetch()
    try:
        return kind(folder, files.version, stopped)
    except Exception as error:  # tokenizers and onnxruntime raise nothing narrower.
        reason = f"it has no {error}" if isinstance(error, KeyError) else printable(str(error))
        raise JobError(f"`provider.model`: cannot load {folder}: {reason}. {files.advice}") from error
