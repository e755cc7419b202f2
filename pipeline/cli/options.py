"""Arguments that several commands take, and the JSON form of their results."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

JobFile = Annotated[Path, Argument(metavar="JOB", help="The job file.")]
AsJson = Annotated[bool, Option("--json", help="Print the result as one JSON value.")]
StoreFolder = Annotated[
    Path | None, Option("--store", help="The store's folder. Default: JEV_PIPELINE_STORE, else your data folder.")
]


def print_json(value: object) -> None:
    import json

    import msgspec

    print(json.dumps(msgspec.json.decode(msgspec.json.encode(value))))  # ASCII, and NaN as null
