"""Figures as people read them."""

from math import floor, log10

BOUND_BY = {
    "requests_per_minute": "`limits.requests_per_minute`",
    "tokens_per_second": "`limits.tokens_per_second`",
    "concurrency": "`limits.concurrency`",
    "429": "the service's rate limit (429s)",
    "faults": "the service's faults",
    "latency": "the service's latency",
    "machine": "this machine",
}


def dollars(usd: float | None) -> str:
    """Cents, or two significant digits for a smaller sum. None, an unknown price, is never shown as $0."""
    if usd is None:
        return "cost unknown"
    decimals = min(12, max(2, 1 - floor(log10(abs(usd))))) if usd else 2
    return f"{'-' if usd < 0 else ''}${abs(usd):,.{decimals}f}"


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
