"""Decides what happens to each call: limits, faults, answers and the bill."""

import json
import random
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from .dialects import HTML, OPENROUTER, ROUTES, Rejection, encode, encoded_answer
from .modes import MODES, choose_variant
from .reading import decompress, read_request

USD_PER_INPUT_TOKEN = 0.042e-6
BILLED_FAULTS = ("hang", "trickle", "cut", "garbage")
UNKNOWN_BILLING_FAULTS = ("reset", *BILLED_FAULTS)  # a client cannot tell whether these were billed
FAULTS = ("408", "429", "500", "503", "529", "reset", "html", "in_flight_402", *BILLED_FAULTS)
_ERROR_TYPES = {
    "408": "request_timeout",
    "500": "internal_error",
    "503": "model_unavailable",
    "529": "system_overloaded",
}


@dataclass(frozen=True)
class Settings:
    latency_s: float = 0
    slow_share: float = 0
    slow_s: float = 3.5
    requests_per_second: float | None = None
    tokens_per_second: float | None = None
    burst_s: float = 1.0
    instant_429: bool = True  # False: a 429 takes as long as an answer
    key: str | None = "test-key"
    fault_share: float = 0
    faults: Sequence[str] = FAULTS
    max_unknown_faults: int | None = 2  # of unknown billing, for one row, from `fault_share`; None: any number
    # Given each call's Record before any check. Returns None to carry on, a fault's name, an unbilled
    # (status, headers, body), or {"edit": function} to change a billed reply in place or return another.
    script: Callable | None = None
    refuse: str | None = None  # OpenRouter refuses, and bills, rows that hold this text
    omit_probabilities: bool = False  # OpenRouter
    reported_cost_factor: float = 1.0  # OpenRouter; the bill follows what is reported
    model_version: str | None = None
    packed_disagreement: float | dict = 0.0  # or by "boolean", "choice" and "score"
    # "published": sure and unsure answers, noise between repeats, and packs that move them, as Jevaro's study found.
    # "hostile": the same, but packs also change sure answers, which still look sure.
    mode: str = "exact"
    rare_share: float | None = None  # of rows, which get a question's last label (for a boolean, true)
    packs_lose_rare: bool = False  # packs never give that label
    log: bool = True
    seed: int = 0


@dataclass
class Bill:
    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float = 0.0


@dataclass(slots=True)
class Record:
    time: float  # by the service's `now`
    path: str
    headers: dict  # with lower-case names
    body: object = None
    size: int = 0  # bytes of JSON
    status: int | None = None  # None when no reply is sent
    billed: bool = False
    input_tokens: int = 0
    fault: str | None = None


class Bucket:
    """Starts full. A call larger than the whole bucket passes when it is full, and leaves a debt."""

    def __init__(self):
        self.level, self.time = float("inf"), 0.0

    def holds(self, amount, rate, burst_s, now):
        if rate is None:
            return True
        self.level = min(self.level + (now - self.time) * rate, rate * burst_s)
        self.time = now
        return rate > 0 and self.level >= min(amount, rate * burst_s)


class Service:
    """Needs no socket: `handle` takes a call and returns its reply. `now` gives the time in seconds."""

    def __init__(self, *, now=time.monotonic, **settings):
        self.now = now
        self.settings = Settings()
        self._rng = random.Random(self.settings.seed)
        self._number = 0
        self.in_flight = 0
        self.configure(**settings)
        self.reset()

    def configure(self, **settings):
        if unknown := set(settings.get("faults", ())) - set(FAULTS):
            raise ValueError(f"unknown faults: {unknown}")
        if settings.get("mode", "exact") not in MODES:
            raise ValueError(f"unknown mode: {settings['mode']}")
        self.settings = replace(self.settings, **settings)
        if "seed" in settings:
            self._rng.seed(settings["seed"])

    def reset(self):
        """Zeroes the bill, the counters and the log, and refills the rate limits."""
        self.bill, self.log = Bill(), []
        self.calls = self.refused = self.max_in_flight = 0
        self.first_call_time = self.last_call_time = None
        self._requests, self._tokens = Bucket(), Bucket()
        self._unknown_faults = Counter()

    def handle(self, method, path, headers, content):
        """Returns the delay in seconds, the fault to act out or None, and the reply's status, headers and body."""
        settings = self.settings
        self.calls += 1
        self.last_call_time = now = self.now()
        if self.first_call_time is None:
            self.first_call_time = now
        record = Record(now, path, headers)
        try:
            status, reply_headers, body = self._answer(settings, record, method, content)
        except Rejection as rejection:
            status, reply_headers, body = rejection.args
        record.status = None if record.fault in ("reset", "hang") else status
        if settings.log:
            self.log.append(record)
        slow = settings.slow_share and self._rng.random() < settings.slow_share
        delay_s = settings.slow_s if slow else settings.latency_s
        if status == 429:
            self.refused += 1
            delay_s = 0 if settings.instant_429 else delay_s
        return delay_s, record.fault, status, reply_headers, body if isinstance(body, bytes) else encode(body)

    def _answer(self, settings, record, method, content):
        dialect, headers = ROUTES.get(record.path), record.headers
        if dialect and "content-encoding" in headers:
            content = decompress(dialect, headers["content-encoding"], content)
        record.size = len(content)
        if settings.log or settings.script:
            record.body = _decode_leniently(content)
        action = settings.script(record) if settings.script else None
        if isinstance(action, tuple):
            return action
        _check_access(settings, dialect, method, headers, content)
        model, tokens, asked = read_request(dialect, headers, content)
        if action is None and settings.fault_share and self._rng.random() < settings.fault_share:
            action = self._draw_fault(settings, {digest for _, _, _, digest, _ in asked})
        if isinstance(action, str) and action not in BILLED_FAULTS:
            record.fault = action
            raise self._fault(dialect, action)
        if settings.requests_per_second is not None or settings.tokens_per_second is not None:
            self._admit(settings, dialect, tokens, record.time)
        reply_headers, reply = self._sell(settings, dialect, model, tokens, asked)
        record.billed, record.input_tokens = True, tokens
        if isinstance(action, str):
            record.fault = action
            reply = b"\x00\xff not JSON" if action == "garbage" else reply
        elif action:
            reply = _edit(reply, action["edit"])
        return 200, reply_headers, reply

    def _draw_fault(self, settings, rows):
        fault = self._rng.choice(settings.faults)
        if fault in UNKNOWN_BILLING_FAULTS and settings.max_unknown_faults is not None:
            if any(self._unknown_faults[row] >= settings.max_unknown_faults for row in rows):
                return None
            self._unknown_faults.update(rows)
        return fault

    def _admit(self, settings, dialect, tokens, now):
        if not (
            self._requests.holds(1, settings.requests_per_second, settings.burst_s, now)
            and self._tokens.holds(tokens, settings.tokens_per_second, settings.burst_s, now)
        ):
            raise self._fault(dialect, "429")
        self._requests.level -= 1 if settings.requests_per_second else 0
        self._tokens.level -= tokens if settings.tokens_per_second else 0

    def _fault(self, dialect, name):
        if name == "429":
            wait = {"retry-after-ms": self._rng.randint(800, 1200)}
            return dialect.error(429, {"error_type": "rate_limit_error", "message": "Rate limit exceeded."}, wait)
        if name in ("html", "reset"):
            return Rejection(502, HTML, b"<html><body><h1>502 Bad Gateway</h1></body></html>")
        if name == "in_flight_402":
            if dialect is not OPENROUTER:  # elsewhere a 402 is final, so another passing fault stands in
                return self._fault(dialect, "503")
            metadata = {"limit_source": "openrouter_in_flight_budget"}
            error = {"code": 402, "message": "Too much credit is held by calls in flight.", "metadata": metadata}
            return Rejection(402, {"retry-after": 1}, {"error": error})
        return dialect.error(int(name), {"error_type": _ERROR_TYPES[name], "message": "Please try again."})

    def _sell(self, settings, dialect, model, tokens, asked):
        routed = dialect is OPENROUTER
        refuse, bare = routed and settings.refuse, routed and settings.omit_probabilities
        is_plain = settings.mode == "exact" and settings.rare_share is None and not settings.packed_disagreement
        answers, output_tokens = {}, 3
        for name, question, row, digest, layout in asked:
            variant = (
                question.variant(digest) if is_plain else choose_variant(settings, self._rng, question, digest, layout)
            )
            answers[name] = encoded_answer(dialect, question, variant, bare)
            if refuse and refuse in (row if isinstance(row, str) else encode(row).decode()):
                answers[name] = {"type": "refusal"}
            output_tokens += question.output_tokens
        cost_usd = tokens * USD_PER_INPUT_TOKEN * (settings.reported_cost_factor if routed else 1)
        bill = self.bill
        bill.requests += 1
        bill.input_tokens += tokens
        bill.output_tokens += output_tokens
        bill.cost_usd += cost_usd
        self._number += 1
        return dialect.reply(self._number, settings.model_version or model, answers, tokens, output_tokens, cost_usd)


def _check_access(settings, dialect, method, headers, content):
    if dialect is None:
        raise Rejection(404, {}, {"detail": "Not Found"})
    if method != "POST":
        raise dialect.error(405, "Method Not Allowed")
    if headers.get("user-agent", "").startswith("Python-urllib"):
        raise Rejection(403, {"content-type": "text/plain"}, b"error code: 1010")
    if b"/etc/passwd" in content or b"; curl" in content:
        raise dialect.blocked()
    if settings.key is not None and headers.get("authorization") != f"Bearer {settings.key}":
        raise dialect.bad_key(missing="authorization" not in headers)
    if not headers.get("content-type", "").startswith("application/json"):
        raise dialect.error(415, "Unsupported Content-Type.")


def _edit(reply, edit):
    reply = json.loads(encode(reply))
    result = edit(reply)
    # An edit such as `pop` returns a part of the reply, which is not meant to replace it.
    replaces = isinstance(result, dict) and result.keys() & {"answers", "error"}
    return json.dumps(result if replaces else reply).encode()  # unlike msgspec, this can write NaN


def _decode_leniently(content):
    try:
        return json.loads(content)
    except ValueError:
        return None
