"""What some rows would take, for `plan`. It downloads nothing, and is closer once the models are on disk."""

import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from pipeline.providers.base import Effort
from pipeline.providers.local.encoders import Embedder
from pipeline.providers.local.files import ModelFiles
from pipeline.providers.local.hypotheses import state_text
from pipeline.providers.local.lessons import Lesson
from pipeline.providers.local.scorer import embed_phrases, load
from pipeline.providers.local.texts import (
    MAX_STATE_CHARS,
    Texts,
    Tokens,
    embedder_sequences,
    entailer_sequences,
    is_too_long,
)
from pipeline.providers.local.tokenizer import Tokenizer

# Of one core with AVX2. Newer ones are up to twice as fast.
_PRODUCTS_PER_S = 65e9
# Attention adds as much again to a sequence of this length.
_ATTENTION_DOUBLES_AT_TOKENS = 1000
_CHARS_PER_TOKEN = 4.2
_SAMPLES, _SAMPLE_ROWS, _SAMPLE_CHARS = 5, 200, 50_000
_SAMPLE_LONG_ROWS = 16


class RoughCost:
    """One core's time for a state and all the questions, from sizes alone. Good enough to size batches by."""

    def __init__(self, lessons: Mapping[str, Lesson], entailer: ModelFiles, embedder: ModelFiles) -> None:
        readings = [lesson.reading for lesson in lessons.values()]
        pairs = sum(reading.usual_share * len(reading.hypotheses) for reading in readings)
        hypothesis_chars = sum(reading.usual_share * len("".join(reading.hypotheses)) for reading in readings)
        self._products_per_token = embedder.products_per_token + pairs * entailer.products_per_token
        self._fixed_products = hypothesis_chars / _CHARS_PER_TOKEN * entailer.products_per_token

    def seconds(self, state_bytes: int) -> float:
        return (self._fixed_products + state_bytes / _CHARS_PER_TOKEN * self._products_per_token) / _PRODUCTS_PER_S


class _GuessedTokenizer(Tokenizer):
    def __init__(self) -> None:
        self.start = self.separator = 0

    def __call__(self, text: str) -> list[int]:
        return [0] * round(len(text) / _CHARS_PER_TOKEN)


class Estimator:
    """Seconds are those of one core."""

    def __init__(self, lessons: Mapping[str, Lesson], entailer: ModelFiles, embedder: ModelFiles) -> None:
        self._lessons = lessons
        self._sampled: defaultdict[tuple[str, ...], list[np.ndarray]] = defaultdict(list)
        self._entailer_files, self._embedder_files = entailer, embedder
        self._entailer_tokenizer, self._embedder_tokenizer = _tokenizer(entailer), _tokenizer(embedder)
        has_shortlist = any(lesson.reading.usual_share < 1 and lesson.reading.hypotheses for lesson in lessons.values())
        self._embedder = load(Embedder, embedder, threading.Event()) if has_shortlist and embedder.on_disk() else None
        self._phrases = {
            name: embed_phrases(self._embedder, lesson.reading.phrases)
            for name, lesson in lessons.items()
            if self._embedder
        }

    def effort(self, states: Sequence[bytes], names: Sequence[str]) -> Effort:
        """From an even sample, and after a few calls from the earlier samples.

        A state that is too long fails unread, and counts for nothing.
        """
        states = [state for state in states if len(state) <= MAX_STATE_CHARS]
        if not states:
            return Effort(0, 0)
        size, sampled = sum(map(len, states)), self._sampled[tuple(names)]
        if len(sampled) < _SAMPLES:
            sampled.append(self._per_byte(states, size, names))
            return Effort(*(sampled[-1] * size).tolist())
        return Effort(*(np.mean(sampled, axis=0) * size).tolist())

    def _per_byte(self, states: Sequence[bytes], size: int, names: Sequence[str]) -> np.ndarray:
        """Tokens and seconds. A sample of a few long states tells these better than it tells those of a row."""
        fewest = 1 if self._embedder else _SAMPLE_LONG_ROWS  # embedding a long state takes seconds
        count = min(len(states), _SAMPLE_ROWS, max(fewest, _SAMPLE_CHARS * len(states) // size))
        sample = [states[(2 * index + 1) * len(states) // (2 * count)] for index in range(count)]
        texts = [text for text in map(state_text, sample) if not is_too_long(self._entailer_tokenizer, text)]
        if not texts:
            return np.zeros(2)
        total = self._embedding(texts, names) + self._weighing(texts, names)
        return np.asarray(total / sum(map(len, sample)))

    def _embedding(self, texts: Sequence[str], names: Sequence[str]) -> np.ndarray:
        if not any(self._lessons[name].reading.phrases or self._lessons[name].examples for name in names):
            return np.zeros(2)
        sequences = [each for text in texts for each in embedder_sequences(self._embedder_tokenizer, text)]
        return _tokens_and_seconds(sequences, self._embedder_files)

    def _weighing(self, texts: Sequence[str], names: Sequence[str]) -> np.ndarray:
        tokenizer, embedded, total = self._entailer_tokenizer, Texts(texts, self._embedder, None), np.zeros(2)
        premises = list(map(tokenizer, texts))
        for name in names:
            reading = self._lessons[name].reading
            hypotheses = list(map(tokenizer, reading.hypotheses))
            if self._embedder:
                chances = reading.wanted(embedded.cosines(self._phrases[name])).astype(float)
            else:
                chances = np.full((len(texts), len(hypotheses)), reading.usual_share)
            for row, column in np.argwhere(chances).tolist():
                sequences = list(entailer_sequences(tokenizer, premises[row], hypotheses[column]))
                total += chances[row, column] * _tokens_and_seconds(sequences, self._entailer_files)
        return total


def _tokenizer(files: ModelFiles) -> Tokenizer:
    try:
        return Tokenizer(folder / "tokenizer.json") if (folder := files.on_disk()) else _GuessedTokenizer()
    except Exception:  # tokenizers raises nothing narrower. The run will say what is wrong with the file.
        return _GuessedTokenizer()


def _tokens_and_seconds(sequences: Sequence[Tokens], model: ModelFiles) -> np.ndarray:
    lengths = list(map(len, sequences))
    weighted = sum(length * (1 + length / _ATTENTION_DOUBLES_AT_TOKENS) for length in lengths)
    return np.array([sum(lengths), weighted * model.products_per_token / _PRODUCTS_PER_S])
