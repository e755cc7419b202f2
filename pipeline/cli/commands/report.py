"""The command that writes a job's page."""

import sys
from typing import Annotated

from typer import Option

from pipeline.cli.options import AsJson, JobFile, print_json


def report(
    job: JobFile,
    output: Annotated[
        str | None, Option("--output", "-o", help="The .html file to write. Default: beside the job's output.")
    ] = None,
    sample: Annotated[bool, Option("--sample", help="Report on the output of `run --sample`.")] = False,
    no_text: Annotated[bool, Option("--no-text", help="Leave the rows' text out of the page.")] = False,
    as_json: AsJson = False,
) -> None:
    """Write one self-contained HTML page about a job's latest run, its output and its spend."""
    from pipeline.job.loading import load_job
    from pipeline.tables.files.saving import require_page_tools

    require_page_tools()
    from pipeline.reports.job_page import write_report

    written = write_report(load_job(job), output, with_text=not no_text, sample=sample)
    if as_json:
        print_json({"output": written})
    print(f"Wrote {written}", file=sys.stderr)
