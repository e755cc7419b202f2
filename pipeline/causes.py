"""What each code of a failed row or a retried call means, and what to do about it."""

from typing import NamedTuple


class Cause(NamedTuple):
    """Whole sentences. Backticks mark a key of the job file or a command."""

    meaning: str
    next_step: str


_ASK_AGAIN = "Run the job again: only the rows that lack an answer are asked."

CAUSES = {
    "too_long": Cause(
        "The state is longer than the model reads.",
        "Set `max_state_chars` to cut it, or put fewer columns in `state`.",
    ),
    "blocked": Cause(
        "The service's firewall or moderation refused the text.",
        "Label these rows with another provider, such as `local`, or take the offending text out of them.",
    ),
    "invalid_state": Cause(
        "The service could not read the state, often because of a broken character.",
        "Mend these rows in the input, and run the job again.",
    ),
    "refused": Cause(
        "The model declined to answer. The call was billed, so later runs do not repeat it.",
        "Reword the question, or label these rows in a `review` sheet.",
    ),
    "malformed": Cause(
        "An answer was missing from the reply, or did not fit its question.",
        f"{_ASK_AGAIN} If it lasts, check `provider.model`.",
    ),
    "over_budget": Cause(
        "One call for this row could cost more than a whole cap of the budget.",
        "Raise the cap under `budget`, or set `max_state_chars` to cut the row.",
    ),
    "rate_limited": Cause(
        "The service refused the call as too fast (HTTP 429). It was not billed, and the run slowed down.",
        "Run the job again if rows failed. If it is frequent, set `limits.requests_per_minute` to your quota.",
    ),
    "timeout": Cause(
        "No reply came in time. The call may have been billed.",
        "If it is frequent, raise `limits.timeout_s` or lower `limits.concurrency`.",
    ),
    "unreachable": Cause(
        "No connection to the service could be made. Nothing was billed.",
        "If it lasts, check the network, any proxy, and `provider.url`.",
    ),
    "cut_off": Cause(
        "The connection broke before the reply was whole. The call may have been billed.",
        "If it is frequent, check the network and any proxy, or lower `limits.concurrency`.",
    ),
    "bad_reply": Cause(
        "The reply was not the JSON of a decision. The call may have been billed.",
        "If it lasts, check that `provider.url` is the service's endpoint, and that no proxy answers in its place.",
    ),
    "worker_lost": Cause(
        "A worker of the cluster went away with the call open. The call may have been billed.",
        "If it is frequent, look in the workers' logs for restarts or a lack of memory.",
    ),
    "http_402": Cause(
        "The account's credit did not cover all the calls that were open at once.",
        "Add credit, or lower `limits.concurrency`.",
    ),
    "http_408": Cause(
        "The service gave up waiting for the request to arrive.",
        "If it is frequent, check the network or lower `limits.concurrency`.",
    ),
}
_SERVER_FAULT = Cause(
    "The service, or a gateway before it, had a fault of its own or was overloaded.",
    "Run the job again if rows failed. If it lasts, check the provider's status page.",
)
_OTHER = Cause("The service gave no usable answer.", _ASK_AGAIN)


def explain(code: str) -> Cause:
    """Any code has an explanation, also one that another version wrote."""
    return CAUSES.get(code, _SERVER_FAULT if code.startswith("http_5") else _OTHER)
