"""Arguments that several commands take, and the JSON form of their results."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pipeline.cli.streams import say
from pipeline.errors import JobError, PipelineError

JobFile = Annotated[Path, Argument(metavar="JOB", help="The job file.")]
AsJson = Annotated[bool, Option("--json", help="Print the result as one JSON value.")]
Stores = Annotated[
    list[str] | None,
    Option(
        "--store",
        metavar="STORE",
        help="The store's folder or postgresql:// URL. Default: JEV_PIPELINE_STORE, else your data folder.",
    ),
]
"""A list, because an option that takes one value would silently keep the last of two. See `one_store`."""
JobName = Annotated[str | None, Option("--job", metavar="NAME", help="Only this job.")]


def one_store(stores: list[str] | None) -> str | None:
    if stores and len(set(stores)) > 1:
        raise JobError("--store was given more than once, and a command reads one store. Run it once for each.")
    return stores[0] if stores else None


def print_json(value: object) -> None:
    import json

    import msgspec

    say(json.dumps(msgspec.json.decode(msgspec.json.encode(value))), sys.stdout)  # ASCII, and NaN as null


def print_failure(error: PipelineError) -> None:
    print_json({"outcome": getattr(error, "outcome", "invalid"), "message": str(error)})
