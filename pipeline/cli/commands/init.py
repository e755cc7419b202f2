"""The command that writes a first job file."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pipeline.cli.options import AsJson, print_json
from pipeline.cli.render.text import table
from pipeline.cli.streams import say
from pipeline.errors import printable

_SHOWN_COLUMNS = 12


def init(
    input: Annotated[str, Argument(metavar="INPUT", help="A file, folder, glob or s3:// URI.")],
    output: Annotated[Path, Option("--output", "-o", help="The job file to write.")] = Path("job.yaml"),
    provider: Annotated[str, Option(help="The provider that the job names.")] = "local",
    encoding: Annotated[str | None, Option(help="The input's encoding, if it is not UTF-8.")] = None,
    format: Annotated[str | None, Option(help="The input's format, if its ending does not tell.")] = None,
    sheet: Annotated[str | None, Option(help="A workbook's sheet, if it is not the first.")] = None,
    as_json: AsJson = False,
) -> None:
    """Write a commented, runnable job file from an input's columns, and show its first rows."""
    from pipeline.cli.commands.starter import write_starter

    given = {"format": format, "encoding": encoding, "sheet": sheet}
    settings = {key: value for key, value in given.items() if value}
    preview = write_starter(input, output, provider=provider, settings=settings)
    if as_json:
        print_json({"job": str(output.absolute()), "columns": preview.columns, "rows": preview.rows})
    else:
        header, *rows = (
            [printable(cell, 40) for cell in row[:_SHOWN_COLUMNS]] for row in [preview.columns, *preview.rows]
        )
        say("\n".join(line.rstrip() for line in table(header, rows, keys=len(header)).splitlines()), sys.stdout)
    for note in preview.notes:
        say(note, sys.stderr)
    say(f"Wrote {output}. Edit its questions, then: jev-pipeline run {output}", sys.stderr)
