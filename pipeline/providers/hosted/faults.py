"""What a service's error means for the run: try again, fail the row, or stop."""

import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple

import httpx
from msgspec import DecodeError, json

from pipeline.errors import PassingError, PipelineError, RateLimited, Rejected, RowError, RunStopped, printable

type Quote = Callable[[str], str]
"""Makes another's words fit for a message."""

_RELAYED = re.compile(r"HTTP (\d{3}): (.*)", re.DOTALL)  # how a gateway passes on TypeSafe's own error
_GATEWAY_TIMEOUTS = {504, 524}  # the service behind the gateway may have finished, and billed

# OpenRouter's `metadata.limit_source` and `metadata.error_type`.
_SPENT_CAPS = ("openrouter_guardrail_budget", "openrouter_workspace_budget", "openrouter_key_limit")
_TOO_LONG_TYPES = ("context_length_exceeded", "token_limit_exceeded", "string_too_long", "payload_too_large")

_SPENT_CAP = re.compile(r"(key|budget|credit|spend\w*) limit (exceeded|reached)", re.IGNORECASE)
_TOO_LONG = re.compile(r"max_tokens_exceeded|context_length_exceeded")
_MODERATED = re.compile(r"moderation|flagged|guardrail|content.filter|prompt.injection", re.IGNORECASE)
_BAD_KEY = re.compile(r"auth|key|token|credential", re.IGNORECASE)
_UNKNOWN_MODEL = re.compile(r"unknown model|model_not_available|not a valid model|model .*not exist", re.IGNORECASE)
_BAD_REQUEST = re.compile(
    r"too many (choices|score levels)|question must have|api_usage_error: invalid request\.|is a decisions model"
    r'|^(body\.)?questions[.: ]|"path": ?\[\s*"questions"',
    re.IGNORECASE,
)
_PACKED_ROW = re.compile(r"instructions\W+state")  # in an isolated pack, a question holds its row

_NO_CREDIT = (
    "The account has no credit, or the key has reached its spending cap. "
    "Add credit or raise the cap, then run the same command."
)
_REFUSED_KEY = "The key was refused. Put a valid one in {key_env}."
_REFUSED_REQUEST = "The service rejects the request itself. Check the job's `questions` and `provider`."
_PROXY_CREDENTIALS = (
    "The proxy wants credentials. Put them in HTTPS_PROXY or HTTP_PROXY, like http://user:password@proxy:3128."
)
_MENDS = {
    401: _REFUSED_KEY,
    402: _NO_CREDIT,
    404: "There is no such endpoint or model. Check `provider.url` (the whole endpoint URL) and `provider.model`.",
    405: "This is not a decision endpoint. Check `provider.url` (the whole endpoint URL).",
    407: _PROXY_CREDENTIALS,
    415: _REFUSED_REQUEST,
    451: "The service is not offered in this region. Use another provider.",
    501: "The server cannot answer decisions with its model. Check `provider.url` and `provider.model`.",
}


class _Refusal(NamedTuple):
    """An error reply, unwrapped down to what the innermost service said."""

    status: int
    said: str
    """Without any echoed input."""
    details: Any
    """None unless the body is JSON."""
    metadata: dict[str, Any]

    @property
    def is_page(self) -> bool:
        return not self.details and "<" in self.said

    @property
    def is_spent_cap(self) -> bool:
        if self.metadata.get("limit_source") in _SPENT_CAPS:
            return True
        return self.status == 403 and bool(_SPENT_CAP.search(self.said))

    @property
    def is_too_long(self) -> bool:
        if self.status == 413 or self.metadata.get("error_type") in _TOO_LONG_TYPES:
            return True
        return bool(_TOO_LONG.search(self.said))

    @property
    def is_blocked(self) -> bool:
        if self.metadata.get("error_type") == "content_policy_violation":
            return True
        is_flagged = "flagged_input" in self.metadata or bool(_MODERATED.search(self.said))
        return self.status == 403 and (self.is_page or is_flagged)

    @property
    def is_invalid_state(self) -> bool:
        if self.status == 400:
            return "invalid unicode" in self.said.lower()
        if self.status != 422 or not isinstance(self.details, list):
            return False
        places = [item.get("loc") for item in self.details if isinstance(item, dict)]
        return any(isinstance(place, list) and "state" in place[:2] and place[0] != "questions" for place in places)


def classify(
    status: int, headers: Mapping[str, str], body: str, *, key_env: str, quote: Quote = printable
) -> PipelineError:
    """The error for a reply that is not a success. It is judged as it came, and only then quoted."""
    refusal = _unwrap(status, body, {})
    status = refusal.status if refusal.status >= 300 else 502  # an error inside a 200, with no status of its own
    said = refusal.said
    reason = f"HTTP {status}" if refusal.is_page or not said else f"HTTP {status}, {quote(said)}"

    def stop(mend: str) -> RunStopped:
        return RunStopped(f"{mend.format(key_env=key_env)} ({reason})")

    def try_again() -> PassingError:
        return PassingError(f"http_{status}", reason, _requested_wait_s(headers), status in _GATEWAY_TIMEOUTS)

    if status == 429:
        return RateLimited("rate_limited", reason, _requested_wait_s(headers))
    if refusal.metadata.get("limit_source") == "openrouter_in_flight_budget":
        return try_again()
    if refusal.is_spent_cap:
        return stop(_NO_CREDIT)
    if status in _MENDS:
        return stop(_MENDS[status])
    if refusal.is_too_long:
        return RowError("too_long", "the state is longer than the model reads; set `max_state_chars` to cut it")
    if status == 403 and not refusal.details and re.search(r"\b1010\b", said):
        return RunStopped("The service's firewall refuses this client (error 1010). Ask the provider to allow it.")
    if refusal.is_blocked:
        return RowError("blocked", f"the service's firewall or moderation refused this text ({reason})")
    if status == 408 or status >= 500:
        return try_again()
    if refusal.is_invalid_state:
        return RowError("invalid_state", reason)
    if status < 400:
        return stop("The endpoint redirects, and the key never follows. Set `provider.url` to the final address.")
    if status == 403 and (not said or _BAD_KEY.search(said)):
        return stop(_REFUSED_KEY)
    if _UNKNOWN_MODEL.search(said):
        return stop("The service does not know this model. Check `provider.model`.")
    if _BAD_REQUEST.search(said) and not _PACKED_ROW.search(said):
        return stop(_REFUSED_REQUEST)
    return Rejected(f"http_{status}", reason)


def classify_network(error: httpx.RequestError, *, host: str, timeout_s: float, quote: Quote) -> PipelineError:
    """The error for a call that got no whole reply."""
    cause = quote(str(error)) or type(error).__name__
    if isinstance(error, httpx.ProxyError):
        if re.search(r"\b407\b|authorization required", str(error)):
            return RunStopped(f"{_PROXY_CREDENTIALS} (HTTP 407)")
        return PassingError("unreachable", f"the proxy in HTTPS_PROXY gives no connection to {host}: {cause}")
    if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.PoolTimeout):
        return PassingError("unreachable", f"cannot connect to {host}: {cause}")
    if isinstance(error, httpx.TimeoutException):
        return PassingError("timeout", f"no whole reply within `limits.timeout_s` of {timeout_s:g}", None, True)
    if isinstance(error, httpx.DecodingError):
        return PassingError("bad_reply", cause, None, True)
    return PassingError("cut_off", f"the connection broke: {cause}", None, True)


def _unwrap(status: int, body: str, metadata: dict[str, Any]) -> _Refusal:
    try:
        document = json.decode(body, type=dict[str, Any])
    except DecodeError, RecursionError:
        return _Refusal(status, body, None, metadata)
    details = document.get("detail") or document.get("error") or document
    if isinstance(details, dict):
        if isinstance(details.get("metadata"), dict):
            metadata = metadata | details["metadata"]
        if relayed := _RELAYED.match(str(details.get("message"))):
            return _unwrap(int(relayed[1]), relayed[2], metadata)
        if status < 300 and isinstance(details.get("code"), int):  # an error inside a 200 carries its own status
            status = details["code"]
    return _Refusal(status, _words(details), details, metadata)


def _words(details: Any) -> str:
    if isinstance(details, list):
        # A question is checked against each type, and what the other types make of it is noise.
        lines = list(map(_words, details[:100]))
        others = tuple(line.partition("type: ")[0] for line in lines if ".type: " in line)
        return "; ".join([line for line in lines if not line.startswith(others)] or lines)
    if not isinstance(details, dict):
        return str(details)
    place = ".".join(map(str, details["loc"])) if isinstance(details.get("loc"), list) else None
    parts = [place, *map(details.get, ("error_type", "code", "title", "message", "msg"))]
    return ": ".join(part for part in parts if isinstance(part, str))


def _requested_wait_s(headers: Mapping[str, str]) -> float | None:
    for header, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if 0 <= (wait_s := float(headers[header]) / per_second) < 1e9:
                return wait_s
    with suppress(KeyError, ValueError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None
