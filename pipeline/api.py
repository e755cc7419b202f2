"""The Python interface. The command line is built on it.

Where the command would exit 2, these raise JobError; 1, RunStopped; 4, BudgetReached.
"""

import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from numbers import Integral
from pathlib import Path
from typing import Any, TypeIs, cast

from pipeline.display import Evaluations
from pipeline.engine.plan import Plan, plan_job
from pipeline.engine.prepare import Options
from pipeline.engine.run import run_job, run_job_async
from pipeline.engine.summary import Progress, Summary
from pipeline.errors import JobError
from pipeline.job.input import Input
from pipeline.job.loading import StrPath, build_job, load_job, locate
from pipeline.job.schema import Job
from pipeline.job.slips import slips
from pipeline.progress import table_progress
from pipeline.questions import Boolean, Choice, Question, Score, Tags
from pipeline.tables.frames import Frame, labeled_source, sample_of, with_examples
from pipeline.tables.sources import open_input

__all__ = ["Boolean", "Choice", "Plan", "Score", "Summary", "Tags", "alabel", "evaluate", "label", "plan", "run"]

type State = str | Sequence[str] | Mapping[str, str]
type Questions = Mapping[str, Question | Mapping[str, Any]] | StrPath
type Provider = str | Mapping[str, Any]
type OnProgress = Callable[[Progress], None]

_IN_MEMORY = "memory://"
_ONLY_FOR_RUNNING = {"cluster", "offline", "on_progress", "progress"}


def run(
    job: StrPath,
    *,
    input: Any = None,
    output: StrPath | None = None,
    provider: str | None = None,
    cluster: Any = None,
    sample: int | None = None,
    refresh: bool = False,
    offline: bool = False,
    new_store: bool = False,
    accept_drift: bool = False,
    on_progress: OnProgress | None = None,
) -> Summary:
    """Run a job file. `input` is a path or an Arrow stream; `cluster`, an address or a `distributed.Client`."""
    _check_sample(sample)
    loaded, stream = _open_job(job, input=input, output=output, provider=provider)
    options = Options(
        sample=sample,
        refresh=refresh,
        offline=offline,
        new_store=new_store,
        accept_drift=accept_drift,
        cluster=cluster,
        stream=stream,
        on_progress=on_progress,
    )
    return run_job(loaded, options)


def plan(job: Any, *, sample: int | None = None, refresh: bool = False, new_store: bool = False, **keys: Any) -> Plan:
    """Say what a run would ask, cost and take. Sends nothing and needs no key.

    Give a job file with `run`'s `input`, `output` and `provider`, or a table with `label`'s keys.
    """
    _check_sample(sample)
    if not _is_path(job):
        loaded, frame = _open_table(job, sample, {key: keys[key] for key in keys if key not in _ONLY_FOR_RUNNING})
        return plan_job(loaded, Options(refresh=refresh, frame=frame))
    loaded, stream = _open_job(job, **keys)
    return plan_job(loaded, Options(sample=sample, refresh=refresh, new_store=new_store, stream=stream))


def label[Table](
    table: Table,
    *,
    state: State,
    questions: Questions,
    provider: Provider,
    sample: int | None = None,
    **keys: Any,
) -> Table:
    """A new table of the kind given (pandas, Polars, Arrow or Hugging Face), with the label columns added.

    With `sample`, it holds only that many random rows. `keys` are the job file's other keys, and `run`'s `refresh`,
    `offline`, `cluster` and `on_progress`. `progress=False` hides the bar. It works inside Jupyter's loop too.
    """
    with _labeling(table, sample, state=state, questions=questions, provider=provider, **keys) as (job, frame, options):
        run_job(job, options)
    return cast(Table, frame.labeled())


async def alabel[Table](
    table: Table,
    *,
    state: State,
    questions: Questions,
    provider: Provider,
    sample: int | None = None,
    **keys: Any,
) -> Table:
    """`label` for async code."""
    with _labeling(table, sample, state=state, questions=questions, provider=provider, **keys) as (job, frame, options):
        await run_job_async(job, options)
    return cast(Table, frame.labeled())


def evaluate(job: Any, **keys: Any) -> Evaluations:
    """Each question's `accuracy` and other figures, as `evaluate --json` prints them. Makes no call.

    Give a job file with the command's options, or a labeled table with its `questions` and `gold`.
    `against` is another output, or table, for the same rows.
    """
    from pipeline.quality import evaluation  # late: a plain run needs none of it

    if _is_path(job):
        return Evaluations(evaluation.evaluate(job, **keys))
    settings = {key: keys[key] for key in keys.keys() & Job.model_fields.keys() - _ONLY_FOR_RUNNING}
    options = {key: keys[key] for key in keys.keys() - settings.keys() - _ONLY_FOR_RUNNING}
    has_state = settings.get("state") is not None
    # A job needs a provider and a state, and the figures need neither.
    stand_ins = {"provider": "local"} if has_state else {"provider": "local", "state": _IN_MEMORY}
    loaded = _table_job(settings | stand_ins)
    other = options.pop("against", None)
    if _is_path(other):
        options["against"] = open_input(Input(path=locate(other, Path.cwd())))
    elif other is not None:
        options["against"] = labeled_source(other, loaded, is_compared=True)
    table = labeled_source(job, loaded, is_compared=other is not None, is_copied="mistakes" in options)
    return Evaluations(evaluation.evaluate_table(loaded, table, has_state=has_state, **options))


@contextmanager
def _labeling(
    table: Any,
    sample: int | None,
    *,
    refresh: bool = False,
    offline: bool = False,
    cluster: Any = None,
    progress: bool = True,
    on_progress: OnProgress | None = None,
    **keys: Any,
) -> Iterator[tuple[Job, Frame, Options]]:
    """Checks and warns on the caller's own thread, and shows the bar while the block runs."""
    _check_sample(sample)
    job, frame = _open_table(table, sample, keys)
    for slip in slips(job, frame.schema):
        warnings.warn(slip, stacklevel=4)
    with closing(table_progress(frame.rows_estimate or 0, is_wanted=progress)) as bar:

        def report(latest: Progress) -> None:
            bar.show(latest)
            if on_progress:
                on_progress(latest)

        yield job, frame, Options(frame=frame, offline=offline, refresh=refresh, cluster=cluster, on_progress=report)


def _open_job(file: object, *, input: Any = None, **overrides: Any) -> tuple[Job, Any]:
    """The job, and its input if that is an Arrow stream."""
    if not _is_path(file):
        raise JobError("`run` takes the path of a job file. Give a table as its `input`, or to `label`.")
    if input is None or _is_path(input):
        return load_job(file, input=input, **overrides), None
    return load_job(file, input=_IN_MEMORY, **overrides), input


def _open_table(table: Any, sample: int | None, keys: Mapping[str, Any]) -> tuple[Job, Frame]:
    if _is_path(table):
        raise JobError("`label` takes a table. Read the file first, or label it with `run` and a job file.")
    job = _table_job(keys)
    return job, Frame(sample_of(table, sample) if sample else table, job)


def _table_job(keys: Mapping[str, Any]) -> Job:
    output = keys.get("output") or {}
    if "input" in keys or not isinstance(output, dict) or "path" in output:
        raise JobError("A table takes no `input` or `output` path. For files, use `run` with a job file.")
    keys = {**keys, "input": _IN_MEMORY, "output": {**output, "path": _IN_MEMORY}}
    examples = keys.get("examples")
    if examples is None or _is_path(examples):
        return build_job(keys)
    return with_examples(build_job(keys | {"examples": None}), examples)


def _is_path(value: object) -> TypeIs[StrPath]:
    return isinstance(value, str | os.PathLike)


def _check_sample(sample: object) -> None:
    if sample is not None and not (isinstance(sample, Integral) and int(sample) >= 1):
        raise JobError(f"`sample` must be 1 or more, as a whole number of rows, not {sample!r}.")
