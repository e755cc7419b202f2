"""What a run tells about itself."""

from msgspec import Struct


class Agreement(Struct, frozen=True):
    """The share of audited rows whose packed label equals their unpacked one, with its 95% interval."""

    rows: int
    share: float
    low: float
    high: float


class PackingSummary(Struct, kw_only=True):
    layout: str
    min_agreement: float
    unpacked_because: str | None = None
    """Why the run, or the rest of it, went unpacked."""
    packed_rows: int = 0
    agreement: dict[str, Agreement] = {}
    audit_input_tokens: int = 0
    audit_cost_usd: float | None = 0.0
    saved_input_tokens: int = 0
    """Estimated, against asking every row alone, and net of the audit."""
    saved_usd: float | None = 0.0


class Summary(Struct, kw_only=True):
    """Dollars are None when no price is known."""

    rows: int = 0
    ok: int = 0
    empty: int = 0
    failed: int = 0
    pending: int = 0
    reused: int = 0
    """Rows that needed no call: their answers were stored, or bought for an equal row."""
    requests: int = 0
    retries: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = 0.0
    saved_usd: float | None = 0.0
    seconds: float = 0.0
    outcome: str = "running"
    """complete, failed_rows, pending, stopped, budget or interrupted."""
    message: str | None = None
    """Why it stopped."""
    job: str = ""
    run: int = 0
    output: str | None = None
    store: str = ""
    created_store: bool = False
    resumed_refresh: bool = False
    skipped_lines: int = 0
    corrected: int | None = None
    """Answers that a review sheet overrode; None for a job without one."""
    unknown_calls: int = 0
    """Calls that may have been billed. They are not in `cost_usd`; the budget counts them at `unknown_usd`."""
    unknown_usd: float = 0.0
    bound_by: str | None = None
    """requests_per_minute, tokens_per_second, concurrency, 429, faults, latency or machine."""
    distributions: dict[str, dict[str, int]] = {}
    models: dict[str, int] = {}
    failures: dict[str, int] = {}
    first_errors: dict[str, str] = {}
    retries_by_cause: dict[str, int] = {}
    packing: PackingSummary | None = None
    changes: list[str] = []
    """What differs from the job's last finished run, beyond sampling noise."""


class Progress(Struct, frozen=True):
    summary: Summary
    rows_done: int
    rows_expected: int | None
    trouble: str | None
    """The latest fault, while calls are failing."""


def add_count(counts: dict[str, int], key: str, count: int = 1) -> None:
    counts[key] = counts.get(key, 0) + count
