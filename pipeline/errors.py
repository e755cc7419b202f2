"""Every error this package raises. The type says what to do next.

PipelineError
├── JobError             mend the command, job file or input (exit 2)
├── RunStopped           the run cannot go on; what was paid for is stored (exit 1)
│   ├── BudgetReached    (exit 4)
│   └── Interrupted      (exit 130 or 143)
└── CallError            one call failed; never leaves the engine
    ├── RowError         fail this row and go on
    ├── Malformed        billed, with no usable answer
    ├── Rejected         the row's fault or the job's; find out which
    └── PassingError     try again
        └── RateLimited  slow down, then try again
"""

import difflib
import importlib.util
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

_JOINERS = "\u200c\u200d"  # invisible, but Persian words and joined emoji are spelled with them


class PipelineError(Exception):
    """The root of the family. Its text says what went wrong, where, and how to mend it."""

    exit_code = 1


class JobError(PipelineError):
    """The command, the job or its input is wrong."""

    exit_code = 2


class RunStopped(PipelineError):
    """The run ended early. What it paid for is stored, and the same command carries on from there."""

    outcome = "stopped"
    summary: Any = None
    """The run's `Summary` up to the stop; None if it stopped before it began."""


class BudgetReached(RunStopped):
    """The next call would pass one of the job's caps."""

    exit_code = 4
    outcome = "budget"


class Interrupted(RunStopped):
    """A signal ended the run."""

    outcome = "interrupted"

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.exit_code = 128 + signal_number
        self.trouble = ""
        """What else went wrong as the run wound down."""

    def __str__(self) -> str:
        return f"Interrupted. Run the same command to carry on. {self.trouble}".rstrip()


@dataclass(eq=False)
class CallError(PipelineError):
    """`code` is a short name for the cause. Pass fields by position, so that the error can be pickled."""

    code: str
    reason: str

    def __str__(self) -> str:
        return f"{self.code}: {self.reason}"


class RowError(CallError):
    """The service will not answer this row, and did not bill it."""


class Malformed(CallError):
    """The service billed a reply that lacks a usable answer to some question."""


class Rejected(CallError):
    """The service turned the request down, unbilled, in words that do not tell whether the row or the job is why."""


@dataclass(eq=False)
class PassingError(CallError):
    """A fault that may be gone on the next try. `wait_s` is the wait that the service asked for, if any."""

    wait_s: float | None = None
    maybe_billed: bool = False


class RateLimited(PassingError):
    """The service refused the call because the run is too fast."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known name nearest to a mistyped one, or else lists them."""
    by_lower = {each.lower(): each for each in known}
    if nearest := difflib.get_close_matches(name.lower(), by_lower, n=1):
        return f"Did you mean {by_lower[nearest[0]]!r}?"
    names = [repr(printable(each, 40)) for each in by_lower.values()]
    return f"Use one of: {', '.join(names[:20])}{', …' if len(names) > 20 else ''}."


def printable(text: str, limit: int = 200) -> str:
    """Someone else's text as one short line without control characters."""
    kept = (character if character.isprintable() or character in _JOINERS else " " for character in text[: limit * 4])
    line = " ".join("".join(kept).split())
    return line if len(line) <= limit else line[: limit - 1] + "…"


def require_extra(extra: str, *modules: str) -> None:
    """Refuse, naming what to install, unless every module can be imported."""
    if missing := [module for module in modules if importlib.util.find_spec(module) is None]:
        raise JobError(
            f"This needs {', '.join(missing)}, from the `{extra}` extra of jev-pipeline. "
            f'In the project\'s folder, run: pip install ".[{extra}]"'
        )
