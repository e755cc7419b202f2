"""The commands that report on what runs have done."""

import sys
from collections.abc import Callable
from typing import Annotated

from typer import Option

from pipeline.cli.options import AsJson, JobFile, StoreFolder, print_json


def costs(
    by: Annotated[
        list[str] | None,
        Option(metavar="GROUP", help="day (default), month, job, run, model or question. Repeat it, or use commas."),
    ] = None,
    job: Annotated[str | None, Option(metavar="NAME", help="Only this job.")] = None,
    since: Annotated[
        str | None, Option(metavar="DATE", help="From this UTC day or month: 2027-01-31, 2027-01.")
    ] = None,
    until: Annotated[str | None, Option(metavar="DATE", help="Up to and including this day or month.")] = None,
    store: StoreFolder = None,
    output: Annotated[str | None, Option("--output", "-o", help="Write a .csv, .parquet or .html file.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show what was spent, from the ledger, and what is left of each budget."""
    from pipeline.cli.spend import describe_costs
    from pipeline.reports.costs import open_statement, parse_groups

    groups = parse_groups(by or "day")
    with open_statement(job=job, since=since, until=until, store=store) as statement:
        if output is not None:
            from pipeline.reports.cost_files import write_costs

            print(f"Wrote {write_costs(statement, groups, output)}", file=sys.stderr)
        if as_json:
            print_json(statement.lines(groups))
        elif output is None:
            print(describe_costs(statement, groups))


def report(
    job: JobFile,
    output: Annotated[
        str | None, Option("--output", "-o", help="The .html file to write. Default: beside the job's output.")
    ] = None,
    no_text: Annotated[bool, Option("--no-text", help="Leave the rows' text out of the page.")] = False,
    as_json: AsJson = False,
) -> None:
    """Write one self-contained HTML page about a job's output, its last run and its spend."""
    from pipeline.job.loading import load_job
    from pipeline.reports.saving import require_page_tools

    require_page_tools()
    from pipeline.reports.job_page import write_report

    written = write_report(load_job(job), output, with_text=not no_text)
    if as_json:
        print_json({"output": written})
    print(f"Wrote {written}", file=sys.stderr)


COMMANDS: list[Callable[..., None]] = [costs, report]
