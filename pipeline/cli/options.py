"""Arguments that several commands take, and the JSON form of their results."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pipeline.cli.streams import say
from pipeline.errors import PipelineError

JobFile = Annotated[Path, Argument(metavar="JOB", help="The job file.")]
AsJson = Annotated[bool, Option("--json", help="Print the result as one JSON value.")]
StoreFolder = Annotated[
    Path | None, Option("--store", help="The store's folder. Default: JEV_PIPELINE_STORE, else your data folder.")
]


def print_json(value: object) -> None:
    import json

    import msgspec

    say(json.dumps(msgspec.json.decode(msgspec.json.encode(value))), sys.stdout)  # ASCII, and NaN as null


def print_failure(error: PipelineError) -> None:
    print_json({"outcome": getattr(error, "outcome", "invalid"), "message": str(error)})
