"""The columns of its input that a job reads."""

import pyarrow as pa

from pipeline.errors import JobError
from pipeline.job.gold import gold_columns
from pipeline.job.schema import Job
from pipeline.tables.names import find_column, loose


def wanted_names(job: Job) -> list[str] | None:
    """As the job spells them; None for all."""
    if job.output.keep is None:
        return None
    return [*job.state_fields.values(), *job.output.keep, *job.condition_columns]


def needed_columns(job: Job, header: pa.Schema, advice: str = "") -> set[str]:
    """As the input spells them. Refuses a job that names a column which is not there, adding `advice`."""
    named = [("state", name) for name in job.state_fields.values()]
    named += [("output.keep", name) for name in job.output.keep or ()]
    golds = {} if job.examples else gold_columns(job.gold)  # with examples, gold may name their columns alone
    try:
        needed = {find_column(header, name, key) for key, name in named}
        for question, name in golds.items():
            find_column(header, name, f"gold.{question}")
    except JobError as error:
        raise JobError(f"{error}{advice}") from None
    if job.output.keep is None:
        return set(header.names)
    conditions = {loose(name) for name in job.condition_columns}
    return needed | {name for name in header.names if loose(name) in conditions}
