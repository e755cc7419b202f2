"""Some rows' texts before the two models. A long text is read in overlapping windows."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import batched

import numpy as np

from pipeline.providers.local.encoders import MAX_SEQUENCE_TOKENS, Embedder, Entailer
from pipeline.providers.local.tokenizer import Tokenizer
from pipeline.providers.local.vectors import Floats, dots, unit
from pipeline.questions import Flags, Numbers

MAX_STATE_TOKENS = 40_000
# Far more than those tokens spell in any language. Longer text is refused without the cost of tokenizing it.
MAX_STATE_CHARS = 25 * MAX_STATE_TOKENS
# No character becomes more than 20 tokens, so a text this short need not be counted.
_SURELY_SHORT_CHARS = MAX_STATE_TOKENS // 20
MAX_HYPOTHESIS_TOKENS = 380
# Short, since both models lose sight of one sentence among many.
_WINDOW_TOKENS, _OVERLAP_TOKENS = 64, 16
_MOST_EMBEDDED_WHOLE = 254
_SEQUENCES_AT_ONCE = 2048

type Tokens = Sequence[int]


def windows(tokens: Tokens, *, room: int) -> list[Tokens]:
    """All of them where they fit in `room`. The last window ends with the text, so that none is a scrap."""
    if len(tokens) <= room:
        return [tokens]
    last = len(tokens) - _WINDOW_TOKENS
    return [
        tokens[start : start + _WINDOW_TOKENS] for start in [*range(0, last, _WINDOW_TOKENS - _OVERLAP_TOKENS), last]
    ]


def is_too_long(tokenizer: Tokenizer, text: str) -> bool:
    if len(text) <= _SURELY_SHORT_CHARS:
        return False
    return len(text) > MAX_STATE_CHARS or len(tokenizer(text)) > MAX_STATE_TOKENS


def tokenize(tokenizer: Tokenizer, text: str) -> Tokens:
    """Only an example can be cut here: a row that is too long has failed before."""
    return tokenizer(text[:MAX_STATE_CHARS])[: 2 * MAX_STATE_TOKENS]


def embedder_sequences(tokenizer: Tokenizer, text: str) -> list[Tokens]:
    parts = windows(tokenize(tokenizer, text), room=_MOST_EMBEDDED_WHOLE)
    return [[tokenizer.start, *part, tokenizer.separator] for part in parts]


def entailer_sequences(tokenizer: Tokenizer, premise: Tokens, hypothesis: Tokens) -> Iterator[Tokens]:
    ending = [tokenizer.separator, *hypothesis, tokenizer.separator]
    for part in windows(premise, room=MAX_SEQUENCE_TOKENS - 1 - len(ending)):
        yield [tokenizer.start, *part, *ending]


class Texts:
    """Embeds the texts once, when first asked to. A model may be None if nothing that needs it is called."""

    def __init__(self, texts: Sequence[str], embedder: Embedder | None, entailer: Entailer | None) -> None:
        self._texts, self._embedder, self._entailer = texts, embedder, entailer
        self.tokens_read = np.zeros(len(texts))

    @cached_property
    def _embedded(self) -> tuple[Floats, list[int]]:
        """A vector for each window, and where each text's windows start."""
        assert self._embedder
        sequences: list[Tokens] = []
        starts = []
        for row, text in enumerate(self._texts):
            own = embedder_sequences(self._embedder.tokenizer, text)
            self.tokens_read[row] += sum(map(len, own))
            starts.append(len(sequences))
            sequences += own
        return self._embedder.embed(sequences), starts

    @cached_property
    def vectors(self) -> Floats:
        """The mean of each text's windows."""
        return unit(np.add.reduceat(*self._embedded))

    def cosines(self, phrases: Floats) -> Numbers:
        """(text, phrase): the cosine of the nearest window."""
        if not len(phrases):
            return np.empty((len(self._texts), 0))
        vectors, starts = self._embedded
        return np.maximum.reduceat(dots(vectors, phrases), starts).astype(np.float64)

    def log_odds(self, hypotheses: Sequence[Tokens], wanted: Flags, anywhere: Flags) -> Numbers:
        """(text, hypothesis), and NaN where it is not wanted.

        A hypothesis that may hold `anywhere` in a text has its best window's odds. Others have their windows' mean.
        """
        best, total = np.full((2, *wanted.shape), -np.inf)
        counts = np.zeros(wanted.shape)
        for batch in batched(self._pairs(hypotheses, wanted), _SEQUENCES_AT_ONCE, strict=False):
            assert self._entailer
            rows, columns, sequences = zip(*batch, strict=True)
            log_odds = self._entailer.weigh(sequences).astype(np.float64)
            np.maximum.at(best, (rows, columns), log_odds)
            np.logaddexp.at(total, (rows, columns), log_odds)
            np.add.at(counts, (rows, columns), 1)
            np.add.at(self.tokens_read, list(rows), list(map(len, sequences)))
        mean = total - np.log(np.maximum(counts, 1))
        odds: Numbers = np.where(anywhere, best, mean)
        return np.where(wanted, odds, np.nan)

    def _pairs(self, hypotheses: Sequence[Tokens], wanted: Flags) -> Iterator[tuple[int, int, Tokens]]:
        for row in np.flatnonzero(wanted.any(axis=1)).tolist():
            assert self._entailer
            premise = tokenize(self._entailer.tokenizer, self._texts[row])
            for column in np.flatnonzero(wanted[row]).tolist():
                for sequence in entailer_sequences(self._entailer.tokenizer, premise, hypotheses[column]):
                    yield row, column, sequence
