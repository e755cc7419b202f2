"""The command that lists runs."""

from typing import Annotated

from typer import Option

from pipeline.cli.options import AsJson, JobName, Stores, one_store, print_json


def runs(
    job: JobName = None,
    limit: Annotated[int | None, Option(metavar="N", min=1, max=10**9, help="Only the newest N.")] = None,
    store: Stores = None,
    as_json: AsJson = False,
) -> None:
    """List every run, newest first: how it ended, why, and what it cost."""
    from pipeline.cli.render.spend import describe_runs
    from pipeline.spend.history import read_history

    history = read_history(one_store(store), job, limit)
    if as_json:
        print_json(history)
    else:
        print(describe_runs(history))
