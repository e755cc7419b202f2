"""A checked `Job` from a file or from Python values."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from pipeline.errors import JobError, printable, suggest
from pipeline.job.calls import Budget, Limits, Packing
from pipeline.job.document import read_document
from pipeline.job.input import Input
from pipeline.job.output import Output
from pipeline.job.provider import ProviderSettings
from pipeline.job.schema import Job
from pipeline.questions import Boolean, Choice, Score, Settings

StrPath = str | os.PathLike[str]

_QUESTIONS: dict[str, type[Settings]] = {"boolean": Boolean, "choice": Choice, "score": Score}
_SECTIONS: dict[str, type[Settings]] = {
    "input": Input,
    "output": Output,
    "provider": ProviderSettings,
    "limits": Limits,
    "budget": Budget,
    "packing": Packing,
}


def load_job(
    file: StrPath,
    *,
    input: StrPath | None = None,
    output: StrPath | None = None,
    provider: str | None = None,
) -> Job:
    """Read and check a job file. Paths in the overrides start at the working directory."""
    path = Path(file).expanduser().absolute()
    document = read_document(path)
    if not isinstance(document, dict):
        raise JobError(f"{path} is not a job file: it has no keys. `jev-pipeline init INPUT` writes one.")
    own_input, own_output = (_written_path(document.get(key), path.parent) for key in ("input", "output"))
    for key, given in {"input": input, "output": output}.items():
        if given is not None:
            section = document.get(key)
            document[key] = {**(section if isinstance(section, dict) else {}), "path": locate(given, Path.cwd())}
    job = build_job(document, file=path)
    job._own_input = None if _is_same(own_input, job.input.path) else own_input
    job._has_own_output = _is_same(own_output, job.output.path)
    if provider is not None and provider.lower() != job.provider.name:
        # The model, URL, key and price belong to the provider that is being replaced.
        job = job.model_copy(update={"provider": ProviderSettings(name=provider)})
    return job


def _written_path(section: object, folder: Path) -> str | None:
    path = section.get("path") if isinstance(section, dict) else section
    return locate(path, folder) if path and isinstance(path, str) else None


def _is_same(written: str | None, used: str) -> bool:
    return written is not None and written.rstrip("/") == used.rstrip("/")


def build_job(document: Mapping[str, Any], *, file: Path | None = None) -> Job:
    """Check a job's keys and make its paths absolute."""
    values = {key: os.fspath(value) if isinstance(value, os.PathLike) else value for key, value in document.items()}
    # A blank key counts as unset, except where a job file would then run without the budget that it meant to have.
    optional = Job.model_fields.keys() - ({"budget"} if file else set())
    values = {key: value for key, value in values.items() if value is not None or key not in optional}
    try:
        job = Job.model_validate({"name": file.stem if file else "python", **values})
        problems = list(_disagreements(job))
    except ValidationError as error:
        problems = list(_problems(error.errors(), values))
    if problems:
        raise JobError("\n".join(f"{file.name}: {problem}" if file else problem for problem in problems[:20]))
    folder = file.parent if file else Path.cwd()
    model = job.provider.model
    if job.provider.name == "local" and model and os.path.isdir(locate(model, folder)):
        model = locate(model, folder)
    job = job.model_copy(
        update={
            "provider": job.provider.model_copy(update={"model": model}),
            "input": job.input.model_copy(update={"path": locate(job.input.path, folder)}),
            "output": job.output.model_copy(update={"path": locate(job.output.path, folder)}),
            "store": job.store and locate(job.store, folder),
            "corrections": [locate(sheet, folder) for sheet in job.corrections],
            "examples": job.examples and locate(job.examples, folder),
        }
    )
    job._file, job._named = file and file.resolve(), "name" in values
    return job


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
    for name, column in job.gold.items():
        if name not in job.questions:
            yield f"`gold.{name}` is not one of the questions. {suggest(name, job.questions)}"
        if column.strip().casefold() in state_columns:
            yield f"`gold.{name}`: {column!r} is also in `state`, which gives the answer away. Remove it there."


def _problems(errors: list[ErrorDetails], document: object) -> Iterator[str]:
    """One sentence for each wrong key. A value that fits no form of a key has an error for each form."""
    located = [(_written_keys(error, document), error) for error in errors]
    said: set[tuple[str, ...]] = set()
    for keys, error in sorted(located, key=lambda pair: (-len(pair[0]), pair[1]["type"].endswith("_type"))):
        if not any(other[: len(keys)] == keys for other in said):
            forms = [other["msg"] for other_keys, other in located if other_keys == keys]
            yield f"`{printable('.'.join(keys))}` {_explain(error, keys, forms)}"
        said.add(keys)


def _written_keys(error: ErrorDetails, value: Any) -> tuple[str, ...]:
    """The error's place in the user's terms, without the names that pydantic gives the members of a union."""
    keys = []
    for step in error["loc"]:
        if (isinstance(value, dict) and step in value) or (isinstance(value, list) and isinstance(step, int)):
            keys.append(str(step))
            value = value[step]  # type: ignore[index]
    return (*keys, str(error["loc"][-1])) if error["type"] == "missing" else tuple(keys)


def _explain(error: ErrorDetails, keys: tuple[str, ...], forms: list[str]) -> str:
    match error["type"]:
        case "missing":
            return "is missing. Add it."
        case "extra_forbidden" if keys[-1].lower() in {"api_key", "key", "token"}:
            return "is not allowed. Put the key in an environment variable, and name that in `provider.api_key_env`."
        case "extra_forbidden":
            section = _QUESTIONS[str(error["loc"][2])] if keys[0] == "questions" else _SECTIONS.get(keys[0], Job)
            return f"is not a known key. {suggest(keys[-1], section.model_fields)}"
        case "union_tag_not_found":
            return "has no `type`. Add `type: boolean`, `choice` or `score`."
        case "union_tag_invalid":
            return f"has the unknown `type` {error['ctx']['tag']!r}. {suggest(error['ctx']['tag'], _QUESTIONS)}"
        case "value_error":
            return f"{error['ctx']['error']}."
        case "too_short" | "string_too_short":
            return "is empty. Fill it in."
    wanted = " or ".join(dict.fromkeys(form.removeprefix("Input should be ") for form in forms))
    wanted = wanted.partition(", unable")[0].partition(" or instance of")[0].replace("dictionary", "map of keys")
    return f"should be {wanted}, not {'empty' if error['input'] is None else printable(repr(error['input']), 60)}."
