"""Plain text in columns."""

from collections.abc import Iterable, Iterator, Sequence

from pipeline.errors import printable

type Lines = Iterator[tuple[str, str]]


def aligned(lines: Iterable[tuple[str, str]]) -> str:
    """Names and options are users' text, so control characters are taken out."""
    shown = [(printable(name, 24), printable(text, 1000)) for name, text in lines]
    width = max(len(name) for name, _ in shown)
    return "\n".join(f"{name:<{width}}  {text}" for name, text in shown)


def table(header: Sequence[str], rows: Iterable[Sequence[str]], keys: int) -> str:
    """The first `keys` columns are names, and the rest figures.

    Not rich's Table, which cuts figures short to fit a pipe and takes seconds over a year of runs.
    """
    from rich.cells import cell_len

    columns = []
    for place, column in enumerate(zip(header, *rows, strict=True)):
        widths = {text: len(text) if text.isascii() else cell_len(text) for text in set(column)}
        widest, pad = max(widths.values()), str.ljust if place < keys else str.rjust
        padded = {text: pad(text, len(text) + widest - width) for text, width in widths.items()}
        columns.append(map(padded.__getitem__, column))
    return "\n".join(map("  ".join, zip(*columns, strict=True)))
