"""A store's contents as text."""

from pipeline.cli.render.text import aligned
from pipeline.store.upkeep import StoreInfo


def describe_store(store: StoreInfo) -> str:
    lines = [
        ("Store", f"{store.path}, format {store.format}, {store.bytes / 1e6:,.1f} MB"),
        ("Answers", f"{store.answers:,}"),
        *(("", f"{count:,} by {model}") for model, count in store.answers_by_model.items()),
        ("Runs", f"{store.runs:,}" + (f", from {store.first_run} to {store.last_run}" if store.runs else "")),
        ("Jobs", ", ".join(store.jobs) or "none"),
    ]
    return aligned(lines)
