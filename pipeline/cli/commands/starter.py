"""A first job file for an input."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import pyarrow as pa

from pipeline.errors import JobError, printable, suggest
from pipeline.job.input import Input
from pipeline.job.loading import locate
from pipeline.providers.local.files import DEFAULT_MODEL
from pipeline.providers.registry import PROVIDERS
from pipeline.tables.formats.headers import SAMPLE_ROWS, is_data
from pipeline.tables.names import loose
from pipeline.tables.sources import Source, open_input
from pipeline.tables.values import as_text, plain

_TEMPLATE = """\
# `jev-pipeline plan` says what this job would cost, and `jev-pipeline run` labels.
# Paths start at this file's folder.
input: {input}

# What the model sees of each row: one column, or a list of them. Only these leave the machine.
# The input has: {columns}
state: {state}

# Replace these with your own. Each name becomes a column.
questions:
  {prefix}is_question:
    type: boolean
    instructions: Is this a question?
  {prefix}topic:
    type: choice
    instructions: What is this mainly about?
    criteria:               # each option, with a description or null
      money: Prices, payments and refunds
      technology: Software, devices and faults
      other: null
  {prefix}sentiment:
    type: score
    instructions: How does the writer feel?
    criteria: [negative, neutral, positive]   # lowest first

# `local` is free and needs no key. `typesafe`, `openrouter` and `bazaarlink` read theirs from
# TYPESAFE_API_KEY, OPENROUTER_API_KEY or BAZAARLINK_API_KEY.
# Stored answers belong to a model, so it is named here and changes only when you change it.
provider:
  name: {provider}
  model: {model}

output: {output}
{cut}
# budget: {{run_usd: 1, month_usd: 20}}
# limits: {{requests_per_minute: 1200}}
{packing}"""
_PACKING = "# packing: auto   # several rows a request; unsure answers are asked again alone\n"
_LOCAL_CHARS = 1000
_CUT = f"\n# The local model reads 512 tokens, so longer texts are cut.\nmax_state_chars: {_LOCAL_CHARS}\n"
_SHOWN_ROWS = 3


@dataclass(frozen=True)
class Preview:
    """The input's first rows as the job will read them, each cell as text."""

    columns: list[str]
    rows: list[list[str]]
    notes: list[str]


def write_starter(input: str, file: Path, *, provider: str, settings: dict[str, Any]) -> Preview:
    """`settings` are more keys of the job's `input`."""
    if provider not in PROVIDERS:
        raise JobError(f"--provider {provider!r} is unknown. {suggest(provider, PROVIDERS)}")
    path = locate(input, Path.cwd())
    source = open_input(Input(path=path, **settings))
    head = _first_rows(source)
    notes = []
    if _lacks_header(source, head):
        stored = len(source.schema) - len(source.partition_columns)
        settings = settings | {"columns": [f"column_{number + 1}" for number in range(stored)]}
        source = open_input(Input(path=path, **settings))
        head = _first_rows(source)
        notes.append(
            "The first row looks like data. Name the columns in `input.columns`, or remove it if that is wrong."
        )
    _save(file, _job_text(_from_job_folder(path, file), settings, head, file.stem, provider))
    rows = [list(row) for row in zip(*_texts(head.slice(0, _SHOWN_ROWS)), strict=True)]
    return Preview(head.schema.names, rows, notes + source.notes)


def _job_text(path: str, settings: dict[str, Any], head: pa.RecordBatch, name: str, provider: str) -> str:
    columns = head.schema.names
    state, longest = _wordiest_column(head)
    taken = [loose(column) for column in columns]
    clashes = any(column.startswith(("is_question", "topic", "sentiment")) for column in taken)
    output = f"out/{name}.parquet"
    keep = [column for column in columns if not loose(column).startswith("jev_")]
    is_local = provider == "local"
    return _TEMPLATE.format(
        input=_quoted({"path": path, **settings} if settings else path),
        columns=printable(", ".join(columns), 500),
        state=_quoted(state),
        prefix=f"label{sum(column.startswith('label') for column in taken) or ''}_" if clashes else "",
        provider=provider,
        model=_quoted(DEFAULT_MODEL if is_local else resolve_name(PROVIDERS[provider]).default_model),
        output=_quoted(output if keep == columns else {"path": output, "keep": keep}),
        cut=_CUT if is_local and longest > _LOCAL_CHARS else "",
        packing="" if is_local else _PACKING,
    )


def _from_job_folder(path: str, file: Path) -> str:
    if "://" in path:
        return path
    try:
        return Path(os.path.relpath(path, file.absolute().parent)).as_posix()
    except ValueError:  # on Windows, no relative path leads to another drive
        return Path(path).as_posix()


def _first_rows(source: Source) -> pa.RecordBatch:
    if not source.schema.names:
        raise JobError("The input has no columns.")
    chunk = next(source.chunks(1000), None)
    return chunk.rows if chunk else pa.RecordBatch.from_pylist([], source.schema)


def _texts(rows: pa.RecordBatch) -> list[list[str]]:
    return [["" if value is None else as_text(value) for value in plain(column)] for column in rows.columns]


def _lacks_header(source: Source, head: pa.RecordBatch) -> bool:
    if not source.files or source.files[0].format not in ("csv", "tsv", "xlsx"):
        return False
    stored = head.drop_columns(list(source.partition_columns)).slice(0, SAMPLE_ROWS)
    return is_data(stored.schema.names, list(zip(*_texts(stored), strict=True)))


def _save(file: Path, text: str) -> None:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("x", encoding="utf-8") as stream:
            stream.write(text)
    except OSError as error:
        raise JobError(f"Cannot write {file}: {error.strerror}. Name another job file with --output.") from None


def _quoted(value: object) -> str:
    """JSON is YAML, and keeps any name as text."""
    text = json.dumps(value, ensure_ascii=False)
    return (text if text.isprintable() else json.dumps(value)).replace("${", "$${")


def _wordiest_column(head: pa.RecordBatch) -> tuple[str, int]:
    """The column whose first rows read most like prose, and the length of its longest text."""
    texts: dict[str, list[str]] = {}
    for field in head.schema:
        kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
        is_text = kind in (pa.string(), pa.large_string(), pa.string_view())
        texts[field.name] = list(filter(None, plain(head[field.name]))) if is_text else []
    if len(texts) > 1:
        texts.pop("", None)  # a job cannot name it
    best = max(texts, key=lambda name: sum(len(text.encode()) + 10 * text.count(" ") for text in set(texts[name])))
    return best, max(map(len, texts[best]), default=0)
