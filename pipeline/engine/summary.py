"""What a run tells about itself."""

from typing import Any

from msgspec import Struct, json

from pipeline.display import record_html
from pipeline.engine.output import Drift


class Agreement(Struct, frozen=True):
    """The share of audited rows whose packed label equals their unpacked one, with its 95% interval."""

    rows: int
    share: float
    low: float
    high: float


class PackingSummary(Struct, frozen=True, kw_only=True):
    layout: str
    min_agreement: float
    unpacked_because: str | None = None
    """Why the run, or the rest of it, went unpacked."""
    packed_rows: int = 0
    rechecked_rows: int = 0
    """Packed rows with an unsure answer, which was asked again alone."""
    retracted: list[str] = []
    """Questions whose packed answers proved wrong, and were all asked again alone."""
    agreement: dict[str, Agreement] = {}
    audit_input_tokens: int = 0
    audit_cost_usd: float | None = 0.0
    saved_input_tokens: int = 0
    """Estimated, against asking every row alone, and net of the audit."""
    saved_usd: float | None = 0.0


class Summary(Struct, frozen=True, kw_only=True):
    """The same fields whatever the outcome. Dollars are None when they are not known."""

    outcome: str = "running"
    """complete, failed_rows, pending, stopped, budget, interrupted, or invalid for a job that was refused."""
    message: str | None = None
    """Why it stopped."""
    job: str = ""
    run: int = 0
    started: str | None = None
    """UTC, in ISO 8601."""
    seconds: float = 0.0
    input: str | None = None
    output: str | None = None
    """Where the table was published; None if it was not."""
    output_state: str = "untouched"
    store: str = ""
    created_store: bool = False
    resumed_refresh: bool = False

    rows: int = 0
    """In the whole input. For a run that stopped before the end of a text file, an estimate."""
    ok: int = 0
    empty: int = 0
    failed: int = 0
    pending: int = 0
    skipped: int = 0
    """Rows to which no question applied."""
    reused: int = 0
    """Rows that needed no call: their answers were stored, or bought for an equal row."""
    truncated: int = 0
    corrected: int | None = None
    """Answers that a review sheet overrode; None for a job without one."""
    unmatched_corrections: int | None = None
    """Corrections that matched no row; None unless the run read every row."""
    skipped_lines: int = 0
    short_rows: int = 0
    files_labeled: int = 0
    files_unchanged: int = 0
    files_removed: int = 0
    files_ignored: int = 0

    requests: int = 0
    retries: int = 0
    checks: int = 0
    """Requests about a fixed state, which tell a row's fault from the service's."""
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = 0.0
    saved_usd: float | None = 0.0
    """What the reused answers had cost when they were bought."""
    unknown_calls: int = 0
    """Calls that may have been billed. They are not in `cost_usd`; the budget counts them at `unknown_usd`."""
    unknown_usd: float = 0.0
    budget_left_usd: float | None = None
    """Under the tightest cap; None for a job without one."""
    bound_by: str | None = None
    """requests_per_minute, tokens_per_second, concurrency, 429, faults, latency or machine."""

    distributions: dict[str, dict[str, int]] = {}
    answered: dict[str, int] = {}
    """By question, the rows that have a label: what its distribution is a share of."""
    models: dict[str, int] = {}
    failures: dict[str, int] = {}
    first_errors: dict[str, str] = {}
    retries_by_cause: dict[str, int] = {}
    packing: PackingSummary | None = None
    drift: list[Drift] = []
    changes: list[str] = []
    """How the new rows differ from those published before, beyond sampling noise."""
    warnings: list[str] = []
    """Likely slips in the job."""
    service_warnings: dict[str, int] = {}
    """What the service attached to its replies, and how often."""
    notes: list[str] = []

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON values, as `--json` prints them."""
        return json.decode(json.encode(self), type=dict[str, Any])

    def _repr_html_(self) -> str:
        return record_html(self)


class Progress(Struct, frozen=True):
    """A snapshot, which later progress does not change."""

    summary: Summary
    rows_done: int
    rows_expected: int | None
    trouble: str | None
    """What the run is waiting for, if anything."""
