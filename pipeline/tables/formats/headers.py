"""Which of a sheet's or a text file's first rows is the header. A row is its cells' texts, up to the last filled."""

import re
from collections.abc import Collection, Sequence
from difflib import get_close_matches

from pipeline.job.input import Input
from pipeline.tables.names import loose

SAMPLE_ROWS = 30

_NUMBER = re.compile(r"[-+]?\d[\d.,:/T -]*")
_YEAR = re.compile(r"(19|20)\d\d")
_QUALTRICS_ROWS = 3

type Rows = Sequence[Sequence[str]]


def find_header(rows: Rows, expected: Collection[str]) -> tuple[int, bool]:
    """The header's index, and whether it has one of the `expected` loose names. Some row must be filled."""
    widths = [len(row) for row in rows]
    candidates = [at for at, width in enumerate(widths) if width]
    # A title may be the very word that names a column, so rows of several cells are tried first.
    for at in sorted(candidates, key=lambda at: widths[at] == 1):
        is_set_apart = at == candidates[0] or not widths[at - 1] or max(widths[:at]) < widths[at]
        if names_one_of(rows[at], expected) and (is_set_apart or _is_below_wide_title(rows, at, expected)):
            return at, True
    widest = widths.index(max(widths))
    if widest in candidates[1:] and not widths[widest - 1] and not _NUMBER.fullmatch(rows[widest][0]):
        return widest, False
    at = next((at for at in candidates if widths[at] > 1), candidates[0])
    # Between a title and the names there may be a row with gaps, such as one that numbers some columns.
    below = rows[at + 1] if at + 1 < len(rows) else ()
    if at > candidates[0] and not all(rows[at][1:]) and len(below) == max(widths) and _is_all_words(below):
        return at + 1, False
    return at, False


def names_one_of(row: Sequence[str], expected: Collection[str]) -> bool:
    return any(loose(cell) in expected for cell in row)


def _is_all_words(row: Sequence[str]) -> bool:
    return all(cell and not _NUMBER.fullmatch(cell) for cell in row)


def _is_below_wide_title(rows: Rows, at: int, expected: Collection[str]) -> bool:
    """Otherwise the row is data, in which a cell happens to hold the name that the job has mistyped."""
    above = [loose(cell) for row in rows[:at] for cell in row]
    is_mistyped = any(get_close_matches(name, above, cutoff=0.8) for name in expected)
    recurs = any(names_one_of(row, expected) for row in rows[at + 1 :])
    return at <= 2 and len(rows[at]) > 1 and _is_all_words(rows[at]) and not is_mistyped and not recurs


def header_height(rows: Rows, settings: Input) -> int:
    """How many rows the header takes, of `rows`, which start with it."""
    if settings.header_rows is not None:
        return settings.header_rows
    if settings.columns:
        return 0
    for height, row in enumerate(rows[:_QUALTRICS_ROWS], 1):
        if row and all(cell.startswith(('{"ImportId":', "{'ImportId':")) for cell in row):
            return height
    return 1


def column_names(cells: Sequence[str], *, always: bool = False) -> list[str]:
    """Repeated names are numbered. Blank ones are named by position, `always` or if there are several."""
    if always or cells.count("") > 1:
        cells = [cell or f"column_{number}" for number, cell in enumerate(cells, 1)]
    taken = set(cells)
    last_number: dict[str, int] = {}
    names = []
    for cell in cells:
        name = cell
        while cell in last_number and name in taken:
            last_number[cell] += 1
            name = f"{cell}_{last_number[cell]}"
        last_number.setdefault(cell, 1)
        taken.add(name)
        names.append(name)
    return names


def is_data(header: Sequence[str], rows: Rows) -> bool:
    """Whether a supposed header has numbers just where the rows below it do, and some that are not years."""
    if not rows:
        return False
    numeric = [bool(_NUMBER.fullmatch(cell)) for cell in header]
    below = [all(_NUMBER.fullmatch(row[at]) for row in rows) for at in range(len(header))]
    return numeric == below and any(_NUMBER.fullmatch(cell) and not _YEAR.fullmatch(cell) for cell in header)
