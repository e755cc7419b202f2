"""Checks a request as strictly as the services do, and works out what it asks about which row."""

import gzip
import json
import zlib
from compression import zstd
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from .answers import Question, find_question, row_digest
from .dialects import OPENROUTER, usage_error
from .packing import find_item, unpack_references
from .tokens import REQUEST_OVERHEAD, nested_tokens, question_tokens, value_tokens

MAX_BODY_BYTES = 32 << 20
NULL = msgspec.Raw(b"null")


class Body(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    model: str | None = None
    state: Any = None
    questions: msgspec.Raw = NULL


class RoutedBody(Body, gc=False):
    """OpenRouter takes a few more fields."""

    provider: dict | None = None
    session_id: str | None = None
    trace: dict | None = None
    user: str | None = None


class Lifted(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    state: str
    question: str


class Isolated(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    """The commonest question of an isolated pack, which is read the fastest."""

    type: str
    instructions: Lifted
    criteria: msgspec.Raw = NULL


class Reading(NamedTuple):
    """One question of a request. `item` is where its row is when the request is packed."""

    question: Question
    tokens: int
    item: str | None
    strays: set


decode = msgspec.json.decode
decode_body = msgspec.json.Decoder(Body).decode
decode_routed_body = msgspec.json.Decoder(RoutedBody).decode
decode_questions = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
decode_isolated = msgspec.json.Decoder(dict[str, Isolated]).decode


def decompress(dialect, encoding, content):
    if encoding not in dialect.encodings:
        raise dialect.error(415, "Unsupported Content-Encoding.")
    try:
        if encoding == "gzip":
            return gzip.decompress(content)
        return zstd.decompress(content)
    except OSError, EOFError, zlib.error, zstd.ZstdError:
        raise dialect.error(400, usage_error("Invalid request.")) from None


def read_request(dialect, headers, content):
    """The model that answers, the input tokens, and (name, question, row, row digest, layout) for each question."""
    if len(content) > MAX_BODY_BYTES:
        raise dialect.error(413, "Request body is too large.")
    try:
        body = decode_routed_body(content) if dialect is OPENROUTER else decode_body(content)
        if body.model not in dialect.models:
            raise dialect.bad_model(body.model)
        if not isinstance(body.state, str | dict | list):
            raise dialect.bad_schema(["state"], "Input should be a valid string, dictionary or list", body.state)
        read = _read_isolated if body.state == "" else _read_against_state
        asked, sizes = read(dialect, body.state, bytes(body.questions))
    except (msgspec.DecodeError, UnicodeError) as error:
        bad_text = isinstance(error, UnicodeError) or "surrogate" in str(error) or _has_lone_surrogate(content)
        message = "Request contains invalid Unicode text." if bad_text else "Invalid request."
        raise dialect.error(400, usage_error(message)) from None
    if not asked:
        raise dialect.bad_schema(["questions"], "Dictionary should have at least 1 item after validation, not 0", {})
    state_tokens = value_tokens(body.state)
    tokens = REQUEST_OVERHEAD + state_tokens + sum(sizes)
    if not dialect.fits(state_tokens, max(sizes), tokens, headers):
        raise dialect.too_long()
    return dialect.models[body.model], tokens, asked


def _has_lone_surrogate(content):
    try:
        json.dumps(json.loads(content), ensure_ascii=False).encode()
    except ValueError as error:
        return isinstance(error, UnicodeError)
    return False


def _read_against_state(dialect, state, questions):
    readings, sizes, names_items = _read_questions(dialect, questions)
    if not (names_items and isinstance(state, dict)):
        digest = row_digest(state)
        return [(name, reading.question, state, digest, None) for name, reading in readings], sizes
    asked, digests = [], {item: row_digest(row) for item, row in state.items()}
    for name, (question, _, item, strays) in readings:
        if item in state:
            row = state[item]
            asked.append((name, question, row, digests[item] + _misses_field(row, strays), "shared"))
        else:
            asked.append((name, question, state, row_digest(state), None))
    return asked, sizes


def _read_isolated(dialect, state, questions):
    try:
        wires = decode_isolated(questions)
    except msgspec.ValidationError:
        return _read_any_isolated(dialect, state, questions)
    asked, sizes, row = [], [], None
    for name, wire in wires.items():
        lifted = wire.instructions
        if lifted.state != row:
            row = lifted.state
            digest, row_tokens = row_digest(row), nested_tokens(row)
        question, tokens, _, _ = _read_plain_lifted(dialect, wire.type, lifted.question, bytes(wire.criteria))
        asked.append((name, question, row, digest, "isolated"))
        sizes.append(tokens + row_tokens)
    return asked, sizes


def _read_any_isolated(dialect, state, questions):
    asked, sizes = [], []
    for name, raw in decode_questions(questions).items():
        wire = decode(raw)
        instructions = wire.get("instructions") if isinstance(wire, dict) else None
        if isinstance(instructions, dict) and "state" in instructions:
            row, instructions["state"] = instructions["state"], None
            question, tokens, _, strays = _read_lifted(dialect, msgspec.json.encode(wire))
            asked.append((name, question, row, row_digest(row) + _misses_field(row, strays), "isolated"))
            sizes.append(tokens + nested_tokens(row))
        else:
            reading = _read_question(dialect, wire)
            asked.append((name, reading.question, state, row_digest(state), None))
            sizes.append(reading.tokens)
    return asked, sizes


def _misses_field(row, strays):
    """A packed question that names a field without the row's prefix points at nothing, and so gets another answer."""
    return bool(strays) and isinstance(row, dict) and not strays.isdisjoint(row)


@lru_cache(maxsize=256)
def _read_questions(dialect, questions):
    readings = [(name, _read_question(dialect, decode(raw))) for name, raw in decode_questions(questions).items()]
    return readings, [reading.tokens for _, reading in readings], any(each.item for _, each in readings)


@lru_cache(maxsize=1024)
def _read_plain_lifted(dialect, kind, instructions, criteria):
    wire = {"type": kind, "instructions": {"state": None, "question": instructions}, "criteria": decode(criteria)}
    return _read_lifted(dialect, msgspec.json.encode(wire))


@lru_cache(maxsize=1024)
def _read_lifted(dialect, content):
    """An isolated question without its row, which differs each time."""
    wire = decode(content)
    own = {key: value for key, value in wire["instructions"].items() if key != "state"}
    if own.keys() <= {"question"}:
        return _read_question(dialect, wire, ("state", own.get("question")))
    return _read_question(dialect, wire, ("state", own), is_nested=False)


def _read_question(dialect, wire, unpacked=None, *, is_nested=True):
    _check_question(dialect, wire)
    kind, sent, criteria = wire["type"], wire.get("instructions"), wire.get("criteria")
    tokens = question_tokens(kind, sent, criteria)
    item, instructions = unpacked or find_item(sent)
    strays = set()
    if item:
        instructions, criteria, strays, is_broken = unpack_references(instructions, criteria, item, is_nested)
        if is_broken:  # a reference that points at nothing makes it another question
            instructions = ["unresolved", instructions]
    return Reading(find_question(kind, instructions, criteria), tokens, item, strays)


def _check_question(dialect, wire):
    def invalid(field, message):
        return dialect.bad_schema(["questions", field], message, wire)

    shapes = {dialect.yes_no: dict | None, "choice": dict, "score": list}
    if not isinstance(wire, dict) or wire.get("type") not in list(shapes):
        raise invalid("type", f"Expected one of {', '.join(shapes)}")
    if extra := wire.keys() - {"type", "instructions", "criteria"}:
        raise invalid(min(extra), "Extra inputs are not permitted")
    kind, instructions, criteria = wire["type"], wire.get("instructions"), wire.get("criteria")
    if not isinstance(instructions, str | dict | list | None) or (dialect.needs_instructions and not instructions):
        raise invalid("instructions", "Input should be a valid string, dictionary or list")
    if not isinstance(criteria, shapes[kind]):
        raise invalid("criteria", "Input has the wrong type")
    if kind == "choice":
        if not criteria:
            raise dialect.error(400, "Choice question must have at least one choice")
        if len(criteria) > 255:
            raise dialect.error(400, "Too many choices. Must have at most 255 choices.")
    elif kind == "score":
        if len(criteria) < dialect.fewest_levels:
            raise invalid("criteria", f"List should have at least {dialect.fewest_levels} items")
        if len(criteria) > 10:
            raise dialect.error(400, "Too many score levels. Must have at most 10 levels.")
    elif not instructions and not criteria:
        raise dialect.error(400, "Noul question must have criteria or instructions")
    elif criteria and criteria.keys() - {"true", "false"}:
        raise invalid("criteria", "Only true and false are permitted")
