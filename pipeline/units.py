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
    if usd < 0:
        return f"-{dollars(-usd)}"
    if 0 < usd < 0.1:
        return f"${usd:.{min(12, 1 - floor(log10(usd)))}f}"
    return f"${abs(usd):,.2f}"  # without the sign of -0.0


def percent(share: float) -> str:
    """Only none shows as 0%, and only all as 100%."""
    if 0 < share < 0.001:
        return "<0.1%"
    return ">99.9%" if 0.999 < share < 1 else f"{share:.1%}"


def compact(number: float) -> str:
    """12.3k for 12,345."""
    rounded = float(f"{number:.3g}")
    for size, letter in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if rounded >= size:
            return f"{rounded / size:g}{letter}"
    return f"{number:.10f}".rstrip("0").rstrip(".")


def counted(count: int, noun: str) -> str:
    """1 row, or 1,200 rows."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
