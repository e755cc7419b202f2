"""A lost store must not reset the month: a capped job runs only on the store that made its output."""

from typing import Any

from msgspec import ValidationError, convert

from pipeline.errors import JobError
from pipeline.job.schema import Job
from pipeline.store import Store, StoreMark
from pipeline.units import dollars


def check_store(job: Job, store: Store, recorded: dict[str, Any] | None, *, new_store: bool) -> None:
    """Refuse a store that knows less than the mark `recorded` in the output, or with `new_store`, carry that over.

    Call it before `start_run`, so that a refused store stays empty and a backup can be copied into it.
    """
    try:
        mark = convert(recorded, StoreMark)
    except ValidationError:  # there is no output yet, or it is from before marks were kept
        return
    mismatch = store.compare_mark(job.name, mark)
    if mismatch is None:
        return
    if new_store:
        if not store.read_only:
            store.carry_over(job.name, mark)
        return
    if job.budget.day_usd is None and job.budget.month_usd is None:
        return
    if mismatch.is_another_store:
        problem = f"The store {store.location} is not the one that made this job's output"
    else:
        problem = f"The store {store.location} shows less spend than this job's output records, as an old backup does"
    raise JobError(
        f"{problem}, so the budget would start over. The job had spent {dollars(mark.day_usd)} on {mark.day} and "
        f"{dollars(mark.month_usd)} in {mark.month}. Bring that store back: mount its volume, name it in `store` or "
        "JEV_PIPELINE_STORE, or restore its latest backup with `jev-pipeline store copy BACKUP STORE`. Or run once "
        "with --new-store, which carries those figures over and buys again the answers that this store lacks."
    )
