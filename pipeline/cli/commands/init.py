"""The command that writes a first job file."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pipeline.cli.options import AsJson, print_json


def init(
    input: Annotated[str, Argument(metavar="INPUT", help="A file, folder, glob or s3:// URI.")],
    output: Annotated[Path, Option("--output", "-o", help="The job file to write.")] = Path("job.yaml"),
    provider: Annotated[str, Option(help="The provider that the job names.")] = "local",
    encoding: Annotated[str | None, Option(help="The input's encoding, if it is not UTF-8.")] = None,
    as_json: AsJson = False,
) -> None:
    """Write a commented, runnable job file from an input's columns."""
    from pipeline.cli.commands.starter import write_starter

    write_starter(input, output, provider=provider, encoding=encoding)
    if as_json:
        print_json({"job": str(output.absolute())})
    print(f"Wrote {output}. Edit its questions, then: jev-pipeline run {output}", file=sys.stderr)
