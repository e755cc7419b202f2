"""The commands that look after the store."""

from math import isnan
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from pipeline.cli.options import AsJson, Stores, one_store, print_json
from pipeline.errors import JobError

app = Typer(help="Look into, check, copy or prune the store of answers.", no_args_is_help=True)


@app.command()
def info(store: Stores = None, as_json: AsJson = False) -> None:
    """Show the store's size and contents."""
    from pipeline.cli.render.store import describe_store
    from pipeline.store import Store

    with Store.open_existing(one_store(store)) as opened:
        contents = opened.describe()
    if as_json:
        print_json(contents)
    else:
        print(describe_store(contents))


@app.command()
def check(
    location: Annotated[str | None, Argument(metavar="[STORE]", help="The same as --store.")] = None,
    store: Stores = None,
    as_json: AsJson = False,
) -> None:
    """Read the whole store and look for damage. Exits 1 if there is any."""
    from pipeline.store import Store, StoreDamaged

    try:
        with Store.open_existing(one_store([location, *(store or ())] if location else store)) as opened:
            opened.check()
    except StoreDamaged as damage:
        if not as_json:
            raise
        print_json({"ok": False, "message": str(damage)})
        raise Exit(damage.exit_code) from None
    message = f"The store {opened.location} is sound."
    if as_json:
        print_json({"ok": True, "message": message})
    else:
        print(message)


@app.command()
def copy(
    source: Annotated[str, Argument(metavar="FROM", help="A store's folder or postgresql:// URL.")],
    target: Annotated[str, Argument(metavar="TO", help="A folder or URL that holds no store, or an empty one.")],
    as_json: AsJson = False,
) -> None:
    """Back a store up, restore it, or move it between SQLite and PostgreSQL. Runs may go on meanwhile."""
    from pipeline.store import Store

    if not source.strip() or not target.strip():  # as an unset variable leaves it; it must not mean the default store
        raise JobError("FROM or TO is empty. Give a folder or a postgresql:// URL for each.")
    with Store.open_existing(source) as original, Store.open(target) as duplicate:
        duplicate.copy_from(original)
        contents = duplicate.describe()
    if as_json:
        print_json(contents)
    else:
        print(f"Copied {contents.answers:,} answers and {contents.runs:,} runs to {contents.path}.")


@app.command()
def prune(
    older_than: Annotated[float, Option(metavar="DAYS", min=0, max=36_500, help="Drop answers bought this long ago.")],
    dry_run: Annotated[bool, Option("--dry-run", help="Say what would be dropped, and change nothing.")] = False,
    store: Stores = None,
    as_json: AsJson = False,
) -> None:
    """Drop old answers. A job that still needs one buys it again. The ledger is never pruned."""
    from pipeline.cli.render.store import describe_pruning
    from pipeline.store import Store

    if isnan(older_than):
        raise JobError("--older-than must be a number of days.")
    with Store.open_existing(one_store(store), read_only=dry_run) as opened:
        pruning = opened.prune(older_than)
    if as_json:
        print_json(pruning)
    else:
        print(describe_pruning(pruning))
