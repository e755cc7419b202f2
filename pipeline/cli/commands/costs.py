"""The commands that say what runs have spent."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

from typer import Option

from pipeline.cli.commands.runs import runs
from pipeline.cli.options import AsJson, JobName, Stores, one_store, print_json

if TYPE_CHECKING:
    from pipeline.spend.statement import Statement


def costs(
    by: Annotated[
        list[str] | None,
        Option(
            metavar="GROUP",
            help="day (default), month, job, run, model, question, provider or tag:NAME. Repeat it, or use commas.",
        ),
    ] = None,
    job: JobName = None,
    since: Annotated[
        str | None, Option(metavar="DATE", help="From this UTC day or month: 2027-01-31, 2027-01.")
    ] = None,
    until: Annotated[str | None, Option(metavar="DATE", help="Up to and including this day or month.")] = None,
    store: Stores = None,
    output: Annotated[str | None, Option("--output", "-o", help="Write a .csv, .parquet or .html file.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show what was spent, from the ledger, and what is left of each budget."""
    from pipeline.cli.render.spend import describe_costs
    from pipeline.spend.statement import open_statement, parse_groups

    groups = parse_groups(by or "day")
    with open_statement(job=job, since=since, until=until, store=one_store(store)) as statement:
        if output is not None:
            print(f"Wrote {_write(statement, groups, output)}", file=sys.stderr)
        if as_json:
            print_json(statement.lines(groups))
        elif output is None:
            print(describe_costs(statement, groups))


def _write(statement: Statement, groups: list[str], output: str) -> str:
    from pipeline.spend.exports import write_costs
    from pipeline.tables.files.location import location_of
    from pipeline.tables.files.saving import PAGE_ENDINGS, require_page_tools, save

    location = location_of(output)
    if location.ending not in PAGE_ENDINGS:
        return write_costs(statement, groups, output)
    require_page_tools()
    from pipeline.reports.cost_page import cost_page

    return save(cost_page(statement, groups).encode(), location)


COMMANDS: list[Callable[..., None]] = [costs, runs]
