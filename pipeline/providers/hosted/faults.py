"""What a service's error means for the run: try again, fail the row, or stop."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from msgspec import DecodeError, json

from pipeline.errors import PassingError, PipelineError, RateLimited, RowError, RunStopped, printable

_RELAYED = re.compile(r"HTTP (\d{3}): (.*)", re.DOTALL)  # how a gateway passes on TypeSafe's own error
_TOO_LONG = re.compile(r"max_tokens_exceeded|context_length_exceeded")
_MODERATED = re.compile(r"moderation|flagged|guardrail|content.filter|prompt.injection", re.IGNORECASE)
_UNKNOWN_MODEL = re.compile(r"unknown model|model_not_available|not a valid model|model .*not exist", re.IGNORECASE)
_GATEWAY_TIMEOUTS = {504, 524}  # the service behind the gateway may have finished, and billed

_MENDS = {
    401: "The key was refused. Put a valid one in {key_env}.",
    402: "The account has no credit. Add some, then run the same command.",
    403: "The key was refused. Put a valid one in {key_env}.",
    404: "There is no such endpoint or model. Check `provider.url` (the whole endpoint URL) and `provider.model`.",
    407: "The proxy wants credentials. Put them in HTTPS_PROXY.",
    451: "The service is not offered in this region. Use another provider.",
}


def classify(status: int, headers: Mapping[str, str], body: str, *, key_env: str) -> PipelineError:
    """The error to raise for a reply that is not a success. `body` must already be free of the key."""
    status, said, details = _unwrap(status, body)
    is_page = not details and "<" in said
    reason = f"HTTP {status}" + ("" if is_page or not said else f", {printable(said)}")
    if status == 429:
        return RateLimited("rate_limited", reason, _requested_wait_s(headers))
    if status == 413 or (status not in _MENDS and _TOO_LONG.search(said)):
        return RowError("too_long", "the state is longer than the model reads; set `max_state_chars` to cut it")
    if status == 408 or status >= 500 or (status == 402 and "openrouter_in_flight_budget" in body):
        return PassingError(f"http_{status}", reason, _requested_wait_s(headers), status in _GATEWAY_TIMEOUTS)
    if status == 403 and not details and re.search(r"\b1010\b", said):
        return RunStopped("The service's firewall refuses this client (error 1010). Ask the provider to allow it.")
    if status == 403 and (is_page or _MODERATED.search(body)):
        return RowError("blocked", f"the service's firewall or moderation refused this text ({reason})")
    if (status == 400 and "invalid unicode" in said.lower()) or (status == 422 and _blames_state(details)):
        return RowError("invalid_state", reason)
    if 300 <= status < 400:
        mend = "The endpoint redirects, and the key never follows a redirect. Set `provider.url` to the final address."
    elif _UNKNOWN_MODEL.search(said):
        mend = "The service does not know this model. Check `provider.model`."
    else:
        mend = _MENDS.get(status, "The service rejects the request itself. Check the job's `questions` and `provider`.")
    return RunStopped(f"{mend.format(key_env=key_env)} ({reason})")


def _unwrap(status: int, body: str) -> tuple[int, str, Any]:
    """The innermost status, what it says without any echoed input, and its JSON details (None if it has none)."""
    try:
        document = json.decode(body, type=dict[str, Any])
    except (DecodeError, RecursionError):
        return status, body, None
    details = document.get("detail") or document.get("error") or document
    if isinstance(details, dict):
        if relayed := _RELAYED.match(str(details.get("message"))):
            return _unwrap(int(relayed[1]), relayed[2])
        if status < 300:  # an error inside a 200 carries its own status
            status = details["code"] if isinstance(details.get("code"), int) else 502
    return status if status >= 300 else 502, _words(details), details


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


def _blames_state(details: Any) -> bool:
    places = [item.get("loc") for item in details if isinstance(item, dict)] if isinstance(details, list) else []
    return any(isinstance(place, list) and "state" in place[:2] and place[0] != "questions" for place in places)


def _requested_wait_s(headers: Mapping[str, str]) -> float | None:
    for header, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if 0 <= (wait_s := float(headers[header]) / per_second) < 1e9:
                return wait_s
    with suppress(KeyError, ValueError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None
