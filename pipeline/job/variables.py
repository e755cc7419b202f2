"""`${NAME}` in a job file. Values are filled in after parsing, so whatever a variable holds stays one value."""

import os
import re
from typing import Any

from pipeline.errors import JobError
from pipeline.job.problems import Keys, place

_LITERAL = "$${"
_REFERENCE = re.compile(r"\$\$\{|\$\{(?:(?P<name>[A-Za-z_][A-Za-z0-9_]*)(?::-(?P<default>[^{}]*))?\})?")


def has_variable(value: object) -> bool:
    return isinstance(value, str) and any(found["name"] for found in _REFERENCE.finditer(value))


def fill_variables(value: Any, keys: Keys = ()) -> Any:
    """The value with its variables filled in. What is inside `questions` is sent as it was written."""
    if isinstance(value, str):
        return _REFERENCE.sub(lambda found: _look_up(found, keys), value)
    if keys == ("questions",):
        return value
    if isinstance(value, list):
        return [fill_variables(item, (*keys, index)) for index, item in enumerate(value)]
    if isinstance(value, dict):
        filled = {fill_variables(key, (*keys, key)): fill_variables(item, (*keys, key)) for key, item in value.items()}
        if len(filled) < len(value):
            raise JobError(f"{place(keys)} repeats a key once its variables are filled in. Remove or rename one.")
        return filled
    return value


def _look_up(found: re.Match[str], keys: Keys) -> str:
    if found[0] == _LITERAL:
        return "${"
    name, default = found["name"], found["default"]
    if name is None:
        raise JobError(
            f"{place(keys)} has a `${{` that starts no variable. "
            "Write `${NAME}` or `${NAME:-default}`, or `$${` for the characters themselves."
        )
    if value := os.environ.get(name):
        return value
    if default is None:
        raise JobError(
            f"{place(keys)} needs the environment variable {name}, which is "
            f"{'empty' if name in os.environ else 'not set'}. Set it, or give a default with `${{{name}:-default}}`."
        )
    return default
