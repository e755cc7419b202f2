"""The commands that look after the store."""

from typing import Annotated

from typer import Option, Typer

from pipeline.cli.options import AsJson, StoreFolder, print_json

app = Typer(help="Look into the store of answers, or make it smaller.", no_args_is_help=True)


@app.command()
def info(store: StoreFolder = None, as_json: AsJson = False) -> None:
    """Show the store's size and contents."""
    from pipeline.cli.render.store import describe_store
    from pipeline.store.database import existing_store_file
    from pipeline.store.upkeep import describe

    contents = describe(existing_store_file(store))
    if as_json:
        print_json(contents)
    else:
        print(describe_store(contents))


@app.command()
def prune(
    older_than: Annotated[float, Option(metavar="DAYS", min=0, max=36_500, help="Drop answers bought this long ago.")],
    store: StoreFolder = None,
    as_json: AsJson = False,
) -> None:
    """Drop old answers. A job that still needs one buys it again. The ledger is never pruned."""
    from pipeline.store import upkeep
    from pipeline.store.database import existing_store_file

    file = existing_store_file(store)
    before = upkeep.describe(file)
    upkeep.prune(file, older_than_days=older_than)
    after = upkeep.describe(file)
    dropped, freed = before.answers - after.answers, before.bytes - after.bytes
    if as_json:
        print_json({"dropped": dropped, "freed_bytes": freed, "answers": after.answers})
    else:
        print(f"Dropped {dropped:,} answers and freed {freed / 1e6:,.1f} MB. {after.answers:,} remain.")
