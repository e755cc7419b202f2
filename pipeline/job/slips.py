"""Wording that is legal, but probably does not ask what its author meant."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from pipeline.errors import printable
from pipeline.job.schema import Job

if TYPE_CHECKING:
    import pyarrow as pa

# As format strings and template languages write them: {text}, {{ text }} or {{ row.text }}.
_PLACEHOLDER = re.compile(r"\{\{? ?(?:\w+\.)?([^{}\n]{1,100}?) ?\}\}?")
_BACKTICKED = re.compile(r"(?<!`)`([^`\n]{1,100})`(?!`)")
_PATH = re.compile(r"[^\W\d]\w*(?:\.\w+|\[\d*\])*")
_ALWAYS_KNOWN = {"state", "true", "false", "null"}


def slips(job: Job, source_schema: pa.Schema) -> list[str]:
    """A warning for each placeholder that nothing fills in, and each backticked name that the model will not find."""
    return list(dict.fromkeys([*_placeholders(job, source_schema), *_unknown_names(job, source_schema)]))


def _placeholders(job: Job, schema: pa.Schema) -> Iterator[str]:
    columns = {_loose(name) for name in (*schema.names, *job.state_fields)}
    knows_all_columns = job.output.keep is None
    for name, question in job.questions.items():
        for text in _texts([question.instructions, question.criteria]):
            for found in _PLACEHOLDER.finditer(text):
                if _loose(found[1]) in columns or (found[1].isidentifier() and not knows_all_columns):
                    yield (
                        f"`questions.{name}` has {printable(found[0])}, which nothing fills in: it is sent as written. "
                        "The model sees the row's `state`, so list the column there and name it between backticks."
                    )


def _unknown_names(job: Job, schema: pa.Schema) -> Iterator[str]:
    in_state = _names_in_state(job, schema)
    if in_state is None:
        return
    columns = {_loose(name) for name in schema.names}
    for name, question in job.questions.items():
        wording = [question.instructions, question.criteria]
        known = _ALWAYS_KNOWN | in_state | set(map(_loose, [*_keys(wording), *question.labels]))
        for text in _texts(wording):
            for quoted in _BACKTICKED.findall(text):
                is_column = _loose(quoted) in columns
                if _loose(quoted) in known or not (is_column or _PATH.fullmatch(quoted)):
                    continue
                if not known.issuperset(_loose(step) for step in re.findall(r"[^\W\d]\w*", quoted)):
                    mend = "Add that column to `state`" if is_column else "Mend the name"
                    yield (
                        f"`questions.{name}` names `{printable(quoted)}`, which is in neither the state nor the "
                        f"instructions. {mend}, or take the backticks off."
                    )


def _names_in_state(job: Job, schema: pa.Schema) -> set[str] | None:
    """The state's fields at any depth. None if a column's keys vary from row to row."""
    import pyarrow as pa

    columns = set(map(_loose, job.state_fields.values()))
    names = set(map(_loose, job.state_fields))
    unvisited = [field.type for field in schema if _loose(field.name) in columns]
    while unvisited:
        kind = unvisited.pop()
        if pa.types.is_map(kind) or isinstance(kind, pa.JsonType):
            return None
        if pa.types.is_struct(kind):
            names.update(map(_loose, kind.names))
        unvisited.extend(kind.field(index).type for index in range(kind.num_fields))
    return names


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def _keys(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        yield from value
        yield from _keys(list(value.values()))
    elif isinstance(value, list):
        for item in value:
            yield from _keys(item)


def _loose(name: str) -> str:
    return name.strip().casefold()
