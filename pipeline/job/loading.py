"""A checked `Job` from a file or from Python values."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from pipeline.errors import JobError, suggest
from pipeline.job.conditions import when_problems
from pipeline.job.document import read_document
from pipeline.job.includes import include_files
from pipeline.job.problems import explain_errors
from pipeline.job.provider import ProviderSettings
from pipeline.job.schema import Job
from pipeline.job.variables import fill_variables, has_variable

StrPath = str | os.PathLike[str]

_PROBLEMS_SHOWN = 20
# A mistyped database URL must not become the name of a folder. The store refuses it without repeating it.
_CONNECTION = re.compile(r"postgres(ql)?:|password=", re.IGNORECASE)


def load_job(
    file: StrPath,
    *,
    input: StrPath | None = None,
    output: StrPath | None = None,
    provider: str | None = None,
) -> Job:
    """Read and check a job file. Paths in the overrides start at the working directory."""
    path = Path(file).expanduser().absolute()
    written = read_document(path)
    if not isinstance(written, dict):
        raise JobError(f"{path} is not a job file: it has no keys. `jev-pipeline init INPUT` writes one.")
    try:
        document = fill_variables(written)
    except JobError as error:
        raise JobError(f"{path.name}: {error}") from None
    own_input, own_output = (_written_path(document.get(key), path.parent) for key in ("input", "output"))
    for key, given in {"input": input, "output": output}.items():
        if given is not None:
            section = document.get(key)
            document[key] = {**(section if isinstance(section, dict) else {}), "path": locate(given, Path.cwd())}
    job = build_job(document, file=path)
    if has_variable(written.get("name")) and (lasting := sorted(job.budget.caps.keys() - {"run_usd"})):
        raise JobError(
            f"{path.name}: `name` holds a variable, so each new value would start `budget.{lasting[0]}` again "
            "from nothing. Give the job a fixed `name`, and put the variable in `cost_tags`."
        )
    job._own_input = None if _is_same(own_input, job.input.path) else own_input
    job._has_own_output = _is_same(own_output, job.output.path)
    return job if provider is None else _with_provider(job, provider)


def _with_provider(job: Job, name: str) -> Job:
    """The model, URL, key and price belong to the provider that is being replaced, so they are dropped."""
    if name.strip().lower() == job.provider.name:
        return job
    if kept := [f"`provider.{key}`" for key in ("options", "headers") if getattr(job.provider, key)]:
        raise JobError(
            f"`--provider {name}` would drop the job's {' and '.join(kept)} for {job.provider.name}, which may be "
            "what keeps its rows private. Change `provider` in the job file instead."
        )
    return job.model_copy(update={"provider": ProviderSettings(name=name)})


def _written_path(section: object, folder: Path) -> str | None:
    path = section.get("path") if isinstance(section, dict) else section
    return locate(path, folder) if path and isinstance(path, str) else None


def _is_same(written: str | None, used: str) -> bool:
    return written is not None and written.rstrip("/") == used.rstrip("/")


def build_job(document: Mapping[str, Any], *, file: Path | None = None) -> Job:
    """Check a job's keys and make its paths absolute."""
    folder = file.parent if file else Path.cwd()
    # A blank key counts as unset, except where a job file would then run without the budget that it meant to have.
    optional = Job.model_fields.keys() - ({"budget"} if file else set())
    values = {key: _paths_as_text(value) for key, value in document.items() if value is not None or key not in optional}
    if "questions" in values:
        values["questions"] = include_files(values["questions"], folder)
    try:
        job = Job.model_validate({"name": file.stem if file else "python", **values})
        problems = list(_disagreements(job))
    except ValidationError as error:
        problems = list(explain_errors(error.errors(), values))
    if problems:
        prefix = f"{file.name}: " if file else ""
        raise JobError("\n".join(prefix + problem for problem in problems[:_PROBLEMS_SHOWN]))
    model = job.provider.model
    if job.provider.name == "local" and model and os.path.isdir(locate(model, folder)):
        model = locate(model, folder)
    job = job.model_copy(
        update={
            "provider": job.provider.model_copy(update={"model": model}),
            "input": job.input.model_copy(update={"path": locate(job.input.path, folder)}),
            "output": job.output.model_copy(update={"path": locate(job.output.path, folder)}),
            "store": job.store if not job.store or _CONNECTION.search(job.store) else locate(job.store, folder),
            "corrections": [locate(sheet, folder) for sheet in job.corrections],
            "examples": job.examples and locate(job.examples, folder),
        }
    )
    job._file, job._named = file and file.resolve(), "name" in values
    return job


def _paths_as_text(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [os.fspath(item) if isinstance(item, os.PathLike) else item for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def locate(path: StrPath, folder: Path) -> str:
    """An absolute path or URI. A final slash, which marks a folder, is kept."""
    text = os.fspath(path)
    if "://" in text:
        return text
    return os.path.normpath(folder / os.path.expanduser(text)) + ("/" if text.endswith(("/", os.sep)) else "")


def _disagreements(job: Job) -> Iterator[str]:
    """What is wrong between keys that are each right alone."""
    state_columns = {column.strip().casefold() for column in job.state_fields.values()}
    if isinstance(job.state, list) and len(state_columns) < len(job.state):
        yield "`state` lists a column twice. Remove one."
    for name, gold in job.gold.items():
        column = gold.column
        if name not in job.questions:
            yield f"`gold.{name}` is not one of the questions. {suggest(name, job.questions)}"
        if column.strip().casefold() in state_columns:
            yield f"`gold.{name}`: {column!r} is also in `state`, which gives the answer away. Remove it there."
    yield from when_problems(job.questions)
