"""A service's successful reply, checked and turned into numbers. Nothing is filled in."""

from collections.abc import Mapping
from functools import lru_cache
from json import loads
from math import nan
from operator import itemgetter
from typing import Annotated, Any

from msgspec import DecodeError, Meta, Raw, Struct, json

from pipeline.errors import printable
from pipeline.job.calls import Layout
from pipeline.providers.base import Reply, Request
from pipeline.providers.layouts import question_id
from pipeline.questions import REFUSED, Boolean, Choice, Question

_NOISE = 1e-6
_Probability = Annotated[float, Meta(ge=0, le=1 + _NOISE)]


class Envelope(Struct, gc=False):
    """Parts stay raw, so that a bad one does not cost the others."""

    answers: dict[str, Raw] | None = None
    usage: Raw = Raw()
    model: Any = None
    id: Any = None
    error: Any = None


class _Usage(Struct, gc=False):
    input_tokens: Any = None
    output_tokens: Any = None
    cost: Any = None


class _Answer(Struct, gc=False):
    type: str | None = None
    noul: _Probability | None = None
    probability: _Probability | None = None
    choice: str | None = None
    score: float | None = None
    confidence: _Probability | None = None
    probabilities: dict[str, _Probability] | None = None


_decode_envelope = json.Decoder(Envelope).decode
_decode_usage = json.Decoder(_Usage).decode
_decode_answer = json.Decoder(_Answer).decode


def decode_envelope(content: bytes) -> Envelope:
    """Raises ValueError or RecursionError for what is not a reply at all."""
    try:
        return _decode_envelope(content)
    except DecodeError:
        # A server in Python writes NaN bare. That spoils one answer, and must not have the whole call bought again.
        return _decode_envelope(json.encode(loads(content, parse_constant=str)))


class _AnswerReader:
    """Reads the answers to one question."""

    def __init__(self, name: str, question: Question, wire_type: str, probabilities_optional: bool) -> None:
        self.name = name
        self.blank = [nan] * question.width
        self._question = question
        self._wire_type = wire_type
        self._probabilities_optional = probabilities_optional
        keys = question.labels if isinstance(question, Choice) else map(str, range(len(question.labels)))
        self._index = {key: float(index) for index, key in enumerate(keys)}
        self._in_order = itemgetter(*self._index)
        self._rounding = 0.005 * len(self._index) + 0.01  # each probability is rounded to two decimals

    def numbers(self, raw: Raw | None) -> list[float]:
        """Raises ValueError for an answer that is absent or malformed."""
        if raw is None:
            raise ValueError("the reply has no answer to it")
        answer = _decode_answer(raw)
        if answer.type != self._wire_type and answer.type is not None:
            if answer.type == "refusal":
                return [REFUSED, *self.blank[1:]]
            raise ValueError(f"the answer is of type {answer.type!r}")
        if self._wire_type == "choice":
            first = self._index.get(answer.choice or "")
        elif self._wire_type == "score":
            first = answer.score if 0 <= (answer.score or 0) <= len(self._index) - 1 + _NOISE else None
        else:
            first = answer.noul if self._wire_type == "noul" else answer.probability
        if first is None:
            raise ValueError(f"its {self._wire_type} is absent or not one that was offered")
        return self._with_spread(first, answer) if len(self.blank) > 1 else [first]

    def _with_spread(self, first: float, answer: _Answer) -> list[float]:
        """The answer, its confidence, then the probabilities in the question's order."""
        given, confidence = answer.probabilities, answer.confidence
        if not given and self._probabilities_optional:
            return [first, nan if confidence is None else confidence, *self.blank[2:]]
        if given is None or given.keys() != self._index.keys():
            raise ValueError("its probabilities do not match the options")
        probabilities = self._in_order(given)
        if not (total := sum(probabilities)) or abs(total - 1) > self._rounding:
            raise ValueError(f"its probabilities sum to {total:.2f}")
        if confidence is None:
            assert not isinstance(self._question, Boolean)
            confidence = self._question.confidence(probabilities)
        return [first, confidence, *probabilities]


class Replies:
    """Reads one job's replies."""

    def __init__(
        self, questions: Mapping[str, Question], wire_types: Mapping[str, str], *, probabilities_optional: bool
    ) -> None:
        self._readers = {
            name: _AnswerReader(name, question, wire_types[name], probabilities_optional)
            for name, question in questions.items()
        }
        self._expected = lru_cache(maxsize=2048)(self._expect)

    def _expect(self, names: tuple[str, ...], layout: Layout, position: int) -> list[tuple[str, _AnswerReader]]:
        return [(question_id(name, layout, position), self._readers[name]) for name in names]

    def read(self, envelope: Envelope, request: Request, *, model: str, request_id: str | None) -> Reply:
        """`model` and `request_id` stand where the body names none."""
        given = envelope.answers or {}
        rows, faults = [], {}
        for position in range(len(request.states)):
            numbers: list[float] = []
            for key, reader in self._expected(request.questions, request.layout, position):
                try:
                    numbers += reader.numbers(given.get(key))
                except (ValueError, DecodeError) as error:
                    numbers += reader.blank
                    faults[position] = f"question {reader.name!r}: {printable(str(error))}"
            rows.append(numbers)
        try:
            usage = _decode_usage(envelope.usage)
        except DecodeError:
            usage = _Usage()
        tokens_in, tokens_out, cost = _amount(usage.input_tokens), _amount(usage.output_tokens), _amount(usage.cost)
        return Reply(
            rows,
            faults,
            _short_text(envelope.model) or model,
            _short_text(envelope.id) or request_id,
            None if not tokens_in else round(tokens_in),  # no request is that small, so 0 means "not counted"
            None if tokens_out is None else round(tokens_out),
            cost,
        )


def _amount(value: Any) -> float | None:
    if value is None:
        return None
    try:
        return amount if 0 <= (amount := float(value)) < 1e9 else None
    except (TypeError, ValueError, OverflowError):
        return None


def _short_text(value: object) -> str | None:
    return value if isinstance(value, str) and len(value) <= 200 and value.isprintable() else None
