"""A first job file for an input."""

import json
import os
from pathlib import Path

import pyarrow as pa

from pipeline.errors import JobError, printable, suggest
from pipeline.job.input import Input
from pipeline.job.loading import locate
from pipeline.providers.registry import PROVIDERS
from pipeline.tables.names import loose
from pipeline.tables.sources import Source, open_input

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
provider: {provider}

output: {output}
{cut}
# budget: {{run_usd: 1, month_usd: 20}}
# limits: {{requests_per_minute: 1200}}
"""
_LOCAL_CHARS = 1000


def write_starter(input: str, file: Path, *, provider: str, encoding: str | None) -> None:
    if provider not in PROVIDERS:
        raise JobError(f"--provider {provider!r} is unknown. {suggest(provider, PROVIDERS)}")
    path = locate(input, Path.cwd())
    source = open_input(Input(path=path, encoding=encoding))
    state, longest = _wordiest_column(source)
    taken = [loose(name) for name in source.schema.names]
    clashes = any(name.startswith(("is_question", "topic", "sentiment")) for name in taken)
    if "://" not in path:
        path = Path(os.path.relpath(path, file.absolute().parent)).as_posix()
    output = f"out/{file.stem}.parquet"
    keep = [name for name in source.schema.names if not loose(name).startswith("jev_")]
    text = _TEMPLATE.format(
        input=_quoted({"path": path, "encoding": encoding} if encoding else path),
        columns=printable(", ".join(source.schema.names), 500),
        state=_quoted(state),
        prefix=f"label{sum(name.startswith('label') for name in taken) or ''}_" if clashes else "",
        provider=provider,
        output=_quoted(output if len(keep) == len(taken) else {"path": output, "keep": keep}),
        cut=f"\n# The local model reads 512 tokens, so longer texts are cut.\nmax_state_chars: {_LOCAL_CHARS}\n"
        if provider == "local" and longest > _LOCAL_CHARS
        else "",
    )
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("x", encoding="utf-8") as stream:
            stream.write(text)
    except OSError as error:
        raise JobError(f"Cannot write {file}: {error.strerror}. Name another job file with --output.") from None


def _quoted(value: object) -> str:
    """JSON is YAML, and keeps any name as text."""
    text = json.dumps(value, ensure_ascii=False)
    return text if text.isprintable() else json.dumps(value)


def _wordiest_column(source: Source) -> tuple[str, int]:
    """The column whose first rows read most like prose, and the length of its longest text."""
    if not source.schema.names:
        raise JobError("The input has no columns.")
    chunk = next(source.chunks(1000), None)
    texts: dict[str, list[str]] = {}
    for field in source.schema:
        kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
        is_text = kind in (pa.string(), pa.large_string(), pa.string_view())
        texts[field.name] = chunk.rows[field.name].drop_null().to_pylist() if chunk and is_text else []
    best = max(texts, key=lambda name: sum(len(text.encode()) + 10 * text.count(" ") for text in set(texts[name])))
    return best, max(map(len, texts[best]), default=0)
