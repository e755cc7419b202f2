"""What is wrong with a job's keys, in the user's terms and without its secrets."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, get_args

from pydantic import BaseModel
from pydantic_core import ErrorDetails

from pipeline.errors import printable, suggest
from pipeline.job.schema import Job

Keys = tuple[str | int, ...]

_SECRET_VALUES = [("store",), ("provider", "headers"), ("provider", "options"), ("provider", "url")]
_AFTER_NAME = re.compile(r"[\s:=].*", re.DOTALL)


def place(keys: Keys) -> str:
    """A key's dotted path, between backticks."""
    names = [str(key) for key in keys]
    if names[:1] in (["provider"], ["headers"]) or "://" in "".join(names):
        # `{X-Key:secret}`, typed without its space, is one key that holds the value too.
        names = [_AFTER_NAME.sub("…", name) for name in names]
    return f"`{printable('.'.join(names))}`" if names else "The job"


def explain_errors(errors: list[ErrorDetails], document: object) -> Iterator[str]:
    """One sentence for each wrong key. A value that fits no form of a key has an error for each form."""
    located = [(_written_keys(error, document), error) for error in errors]
    said: set[tuple[str, ...]] = set()
    for keys, error in sorted(located, key=lambda pair: (-len(pair[0]), pair[1]["type"].endswith("_type"))):
        if not any(other[: len(keys)] == keys for other in said):
            forms = [other["msg"] for other_keys, other in located if other_keys == keys]
            yield f"{place(keys)} {_explain(error, keys, forms)}"
        said.add(keys)


def _written_keys(error: ErrorDetails, value: Any) -> tuple[str, ...]:
    """The error's place, without the names that pydantic gives the members of a union."""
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
            return f"is not a known key. {suggest(keys[-1], _section(error).model_fields)}"
        case "union_tag_not_found":
            return f"has no `type`. {suggest('', _question_types())}"
        case "union_tag_invalid":
            return f"has the unknown `type` {error['ctx']['tag']!r}. {suggest(error['ctx']['tag'], _question_types())}"
        case "value_error":
            return f"{error['ctx']['error']}."
        case "too_short" | "string_too_short" if not error["input"]:
            return "is empty. Fill it in."
        case "too_short" | "too_long":
            return f"has the wrong length. {error['msg'].replace(' after validation', '')}."
    wanted = " or ".join(dict.fromkeys(form.removeprefix("Input should be ") for form in forms))
    wanted = wanted.partition(", unable")[0].partition(" or instance of")[0].replace("dictionary", "map of keys")
    return f"should be {wanted}{_instead_of(error['input'], keys)}."


def _instead_of(given: object, keys: tuple[str, ...]) -> str:
    """Lists and maps are never quoted, since a misplaced one may hold a header or a password."""
    if given is None:
        return ", not empty"
    if isinstance(given, Mapping):
        return ", not a map"
    if isinstance(given, list | tuple | set):
        return ", not a list"
    if "://" in str(given) or any(keys[: len(secret)] == secret for secret in _SECRET_VALUES):
        return ""
    return f", not {printable(repr(given), 60)}"


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if arguments := get_args(annotation):
        for argument in arguments:
            yield from _models_in(argument)
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation


def _question_types() -> dict[str, type[BaseModel]]:
    return {model.model_fields["type"].default: model for model in _models_in(Job.model_fields["questions"].annotation)}


def _section(error: ErrorDetails) -> type[BaseModel]:
    """The part of a job whose keys the unknown one stands among."""
    steps = [str(step) for step in error["loc"][:-1]]
    if steps[:1] == ["questions"]:
        return _question_types()[steps[2]]
    section: type[BaseModel] = Job
    for step in steps:
        if field := section.model_fields.get(step):
            section = next(_models_in(field.annotation), section)
    return section
