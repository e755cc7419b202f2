"""The Python interface. The command line is built on it.

Where the command would exit 2, these raise JobError; 1, RunStopped; 4, BudgetReached.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from pipeline.engine.blocking import wait_for
from pipeline.engine.planner import Plan, plan_job
from pipeline.engine.runner import Options, label_rows
from pipeline.engine.summary import Progress, Summary
from pipeline.errors import JobError
from pipeline.job.loading import StrPath, build_job, load_job
from pipeline.questions import Boolean, Choice, Question, Score
from pipeline.tables.labels.columns import label_schema
from pipeline.tables.sampling import Sample
from pipeline.tables.sinks import open_sink
from pipeline.tables.sources import open_source

__all__ = ["Boolean", "Choice", "Plan", "Score", "Summary", "alabel", "label", "plan", "run"]

Table = TypeVar("Table")
State = str | Sequence[str] | Mapping[str, str]
Questions = Mapping[str, Question | Mapping[str, Any]]


def run(
    job: StrPath,
    *,
    input: StrPath | None = None,
    output: StrPath | None = None,
    provider: str | None = None,
    cluster: Any = None,
    sample: int | None = None,
    refresh: bool = False,
    offline: bool = False,
    on_progress: Callable[[Progress], None] | None = None,
) -> Summary:
    """Run a job file. `cluster` is a scheduler's address or a `distributed.Client`."""
    if sample is not None and sample < 1:
        raise JobError("`sample` must be 1 or more.")
    loaded = load_job(job, input=input, output=output, provider=provider)
    labels, source = label_schema(loaded), open_source(loaded)
    options = Options(
        kind="sample" if sample else "run", offline=offline, refresh=refresh, on_progress=on_progress, cluster=cluster
    )
    with open_sink(loaded, source, labels, beside="sample" if sample else None) as sink:
        return wait_for(label_rows(loaded, Sample(source, sample) if sample else source, sink, options))


def plan(job: StrPath, *, input: StrPath | None = None, provider: str | None = None, refresh: bool = False) -> Plan:
    """Say what running a job file would ask, cost and take. Sends nothing and needs no key."""
    loaded = load_job(job, input=input, provider=provider)
    return plan_job(loaded, open_source(loaded), refresh=refresh)


async def alabel(
    table: Table,
    *,
    state: State,
    questions: Questions,
    provider: str | Mapping[str, Any],
    refresh: bool = False,
    offline: bool = False,
    cluster: Any = None,
    **keys: Any,
) -> Table:
    """A new pandas or Arrow table: this one with the label columns added. `keys` are the job file's other keys."""
    from pipeline.tables.frames import Frame

    output = keys.get("output") or {}
    if "input" in keys or not isinstance(output, dict) or "path" in output:
        raise JobError("`label` takes a table and returns one. To read or write files, use `run` with a job file.")
    given = {"state": state, "questions": questions, "provider": provider}
    job = build_job(keys | given | {"input": "memory://", "output": {**output, "path": "memory://"}})
    frame = Frame(table, job)
    table_id = frame.digest() if refresh else ""
    options = Options(kind="label", offline=offline, refresh=refresh, table=table_id, cluster=cluster)
    await label_rows(job, frame, frame, options)
    labeled: Table = frame.labeled()
    return labeled


def label(table: Table, *, state: State, questions: Questions, provider: str | Mapping[str, Any], **keys: Any) -> Table:
    """`alabel` for code that is not async. It also works where a loop is running, as in Jupyter."""
    return wait_for(alabel(table, state=state, questions=questions, provider=provider, **keys))
