"""The JSON of a successful reply, as records. A part that is wrong does not cost the others."""

from contextlib import suppress
from json import loads
from typing import Annotated, Any

from msgspec import DecodeError, Meta, Struct, ValidationError, convert, json
from msgspec.structs import fields

NOISE = 1e-6
"""How far floating point can carry a number past its range."""

_Probability = Annotated[float, Meta(ge=0, le=1 + NOISE)]
_Amount = Annotated[float, Meta(ge=0, lt=1e9)]


class Answer(Struct, gc=False):
    type: str | None = None
    noul: _Probability | None = None
    probability: _Probability | None = None
    choice: str | None = None
    confidence: _Probability | None = None
    score: float | None = None
    probabilities: dict[str, _Probability] | None = None


class Unreadable(Answer, gc=False):
    """Stands for an answer that gave nothing."""

    why: str = "the reply has no answer to it"


class CostDetails(Struct, gc=False):
    upstream_inference_cost: _Amount | None = None


class Usage(Struct, frozen=True, gc=False):
    input_tokens: _Amount | None = None
    output_tokens: _Amount | None = None
    cost: _Amount | None = None
    is_byok: bool | None = None
    cost_details: CostDetails | None = None

    @property
    def cost_usd(self) -> float | None:
        """With the user's own provider key, `cost` is only the gateway's fee, and the provider bills the rest."""
        if not self.is_byok:
            return self.cost
        upstream_usd = self.cost_details.upstream_inference_cost if self.cost_details else None
        return None if upstream_usd is None else upstream_usd + (self.cost or 0.0)


class Reply(Struct, gc=False):
    model: str | None = None
    answers: dict[str, Answer] = {}
    usage: Usage = Usage()
    id: str | None = None
    warnings: Any = None
    error: Any = None


_decode = json.Decoder(Reply).decode


def decode_reply(content: bytes) -> Reply | None:
    """None for what is not a reply at all."""
    try:
        return _decode(content)
    except DecodeError, ValueError, RecursionError:
        return _decode_part_by_part(content)


def _decode_part_by_part(content: bytes) -> Reply | None:
    try:
        # A server in Python writes NaN bare. That spoils one answer, and must not have the whole call bought again.
        document = loads(content)
    except ValueError, RecursionError:
        return None
    if not isinstance(document, dict) or not isinstance(answers := document.pop("answers", None) or {}, dict):
        return None
    usage = document.pop("usage", None)
    reply = _valid_fields(Reply, document)
    reply.usage = _valid_fields(Usage, usage if isinstance(usage, dict) else {})
    reply.answers = {key: _answer(answer) for key, answer in answers.items()}
    return reply


def _valid_fields[Record: Struct](record: type[Record], given: dict[str, Any]) -> Record:
    valid = {}
    for field in fields(record):
        with suppress(KeyError, ValueError, ValidationError):
            valid[field.name] = convert(given[field.name], field.type, strict=False)
    return record(**valid)


def _answer(given: Any) -> Answer:
    try:
        return convert(given, Answer)
    except (ValueError, ValidationError) as error:
        return Unreadable(why=str(error))
