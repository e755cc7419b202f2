"""What, apart from the input's rows, goes into an output's files."""

from hashlib import sha256
from typing import Any

import pyarrow as pa
from msgspec import json

from pipeline.job.schema import Job
from pipeline.tables.files.manifest import Entry

# Any other key counts, so a new one is safe until it is listed here.
_ALTERS_NO_CELL: dict[str, Any] = {
    **dict.fromkeys(["name", "limits", "budget", "store", "cluster", "cost_tags", "gold"], True),
    **dict.fromkeys(["max_failed_share", "on_drift"], True),
    **dict.fromkeys(["corrections", "examples"], True),  # paths; the engine digests what they hold
    "input": {"path"},
    "output": {"path", "allow_empty", "when_input_gone", "publish"},
    "provider": {"model", "url", "api_key_env", "headers", "usd_per_million_input_tokens"},
}


def entry_for(job: Job, source: pa.Schema, output: pa.Schema, *, recipe: str, provider: dict[str, Any]) -> Entry:
    """`recipe` is the engine's digest of the provider, the examples and the corrections."""
    columns = [[(field.name, str(field.type)) for field in schema] for schema in (source, output)]
    settings = job.model_dump_json(exclude=_ALTERS_NO_CELL)
    digest = sha256(json.encode([recipe, settings, columns])).hexdigest()[:32]
    questions = {name: question.digest() for name, question in job.questions.items()}
    return Entry(job=job.name, recipe=digest, questions=questions, provider=provider)
