"""An output's columns: which of the input's are carried, and which give way to the labels."""

import re
from collections.abc import Sequence

import pyarrow as pa

from pipeline.errors import JobError, printable
from pipeline.job.schema import Job
from pipeline.tables.labels.columns import usage_column
from pipeline.tables.labels.metadata import output_metadata, written_columns
from pipeline.tables.names import find_column, loose
from pipeline.tables.sources import Chunk

_USAGE = "status|error|model|request_id|input_tokens|output_tokens|cost_usd|saved_usd|packing|truncated"
_DETAIL = "_(probability|confidence|level|level_name|needs_review|corrected|disputed|uncorrected(_level)?|p_.+)"
_TELLS_AN_ANSWER = ("_probability", "_confidence", "_p_")


def output_schema(job: Job, source: pa.Schema, labels: pa.Schema, *, spare_statuses: bool = True) -> pa.Schema:
    """The carried input columns, in the input's order, and then the labels.

    A table that is already labeled gives up its usage columns and its answers to the job's questions. That is refused
    where the statuses also speak for other answers, unless `spare_statuses` is off.
    """
    carried = list(source)
    if job.output.keep is not None:
        kept = {find_column(source, name, "output.keep") for name in job.output.keep}
        carried = [field for field in carried if field.name in kept]
    if usage_column(job, "status") in source.names:
        replaced = _replaced_columns(job, source, [field.name for field in carried], spare_statuses)
        carried = [field for field in carried if field.name not in replaced]
    added = {loose(name): name for name in labels.names}
    for field in carried:
        if name := added.get(loose(field.name)):
            raise JobError(_collision(job, source, field.name, name))
    return pa.schema([*carried, *labels], output_metadata(source, job.name, labels))


def joined(chunk: Chunk, labels: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """The chunk's columns that `schema` carries, and the labels."""
    carried = schema.names[: len(schema) - labels.num_columns]
    rows = chunk.rows if chunk.rows.schema.names == carried else chunk.rows.select(carried)
    return pa.RecordBatch.from_arrays([*rows.columns, *labels.columns], schema=schema)


def _replaced_columns(job: Job, source: pa.Schema, carried: Sequence[str], spare_statuses: bool) -> set[str]:
    status = usage_column(job, "status")
    answers, columns = _earlier_answers(job, source)
    others = [name for name in answers if name not in job.questions and name in carried]
    if others and spare_statuses and status in carried:
        raise JobError(
            f"The input's {status!r} and its other usage columns also speak for another job's answers, such as "
            f"{printable(others[0])!r}, and this run would replace them. "
            "Set `output.prefix` to give this job its own, such as `prefix: second_`."
        )
    own = re.compile(f"({'|'.join(map(re.escape, job.questions))})({_DETAIL})?", re.DOTALL)
    usage = re.compile(f"{re.escape(job.output.prefix)}({_USAGE})")
    replaced = {name for name in columns if own.fullmatch(name)} | set(filter(usage.fullmatch, source.names))
    return {name for name in replaced if not _use_of(job, name)}


def _earlier_answers(job: Job, source: pa.Schema) -> tuple[list[str], list[str]]:
    """The questions that the table's status column speaks for, and the columns among which their answers are.

    A run adds its answers and then its usage columns, so these lie between the input's own columns and that status.
    """
    names: list[str] = source.names
    present = set(names)
    prefixes = {at: name.removesuffix("status") for at, name in enumerate(names) if name.endswith("status")}
    statuses = [at for at, prefix in prefixes.items() if {f"{prefix}error", f"{prefix}request_id"} <= present]
    own_status = names.index(usage_column(job, "status"))
    start = max((at + 1 for at in statuses if at < own_status), default=0)
    is_last = all(at <= own_status for at in statuses)
    columns = names[start:] if is_last else names[start:own_status]  # a table in memory may have been reordered
    claimed = {name for each in written_columns(source).values() for name in each}
    answers = [name for name in columns if _is_answer(job, name, columns)]
    if first := next((name for name in columns if name in answers or name in claimed), None):
        columns = columns[columns.index(first) :]
    return answers, columns


def _is_answer(job: Job, name: str, columns: Sequence[str]) -> bool:
    if name in job.questions and job.questions[name].takes_several:  # without probabilities, tags stand alone
        return True
    starts = tuple(name + ending for ending in _TELLS_AN_ANSWER)
    return any(column.startswith(starts) for column in columns)


def _use_of(job: Job, column: str) -> str | None:
    """The key of the job that reads this column."""
    uses = {loose(name): "`state`" for name in job.state_fields.values()}
    uses |= {loose(gold.column): f"`gold.{question}`" for question, gold in job.gold.items()}
    return uses.get(loose(column))


def _collision(job: Job, source: pa.Schema, column: str, label: str) -> str:
    owners = [name for name in job.questions if label == name or label.startswith(f"{name}_")]
    authors = [name for name, columns in written_columns(source).items() if column in columns]
    who, mend = "The run", "Set `output.prefix`"
    if owners:
        who, mend = f"`questions.{max(owners, key=len)}`", "Rename the question"
    if use := _use_of(job, column):
        return f"{who} writes the column {label!r}, which would replace {column!r}, the column of {use}. {mend}."
    written = f", written by the job {authors[0]!r}" if authors else ""
    if job.output.path != job.input.path:
        mend += ", or list the columns to carry in `output.keep` without that one"
    return f"{who} writes the column {label!r}, which would collide with the input's {column!r}{written}. {mend}."
