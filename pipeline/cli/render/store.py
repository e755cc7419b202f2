"""A store's contents as text."""

from pipeline.cli.render.text import aligned
from pipeline.store.upkeep import Pruning, StoreInfo


def describe_store(store: StoreInfo) -> str:
    lines = [
        ("Store", f"{store.path}, format {store.format}, {store.bytes / 1e6:,.1f} MB"),
        ("Answers", f"{store.answers:,}"),
        *(("", f"{count:,} by {model}") for model, count in store.answers_by_model.items()),
        ("Runs", f"{store.runs:,}" + (f", from {store.first_run} to {store.last_run}" if store.runs else "")),
        ("Jobs", ", ".join(store.jobs) or "none"),
    ]
    return aligned(lines)


def describe_pruning(pruning: Pruning) -> str:
    if pruning.dry_run:
        return f"Would drop {pruning.dropped:,} answers and leave {pruning.answers:,}. Nothing was changed."
    freed_mb = pruning.freed_bytes / 1e6
    text = f"Dropped {pruning.dropped:,} answers and freed {freed_mb:,.1f} MB. {pruning.answers:,} remain."
    return f"{text} New answers will use their space." if pruning.dropped and not pruning.freed_bytes else text
