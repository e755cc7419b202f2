"""The grammar of a CSV row. Cells stay as typed, with their quotes and padding, until `unquoted` reads them."""

import re
from functools import cache

QUOTED = r'"[^"]*+(?:""[^"]*+)*+"'
NO_DELIMITER = "\x1f"
"""Stands in as the separator of a one-column file, whose text may hold any of the usual ones."""

_PADDED_QUOTED = re.compile(f" *+{QUOTED} *+")


class BadQuote(Exception):
    """A quote at `offset` does not end at the end of a cell. If it `may_close`, only the text ran out."""

    def __init__(self, offset: int, may_close: bool) -> None:
        self.offset, self.may_close = offset, may_close


@cache
def _cell(delimiter: str) -> re.Pattern[str]:
    end = rf"{re.escape(delimiter)}\r\n"
    pad = "" if delimiter == " " else " *+"
    # Text such as `"Late" again` is plain, as long as its first quote is closed before any separator.
    plain = rf'(?:(?!{pad}")|(?={pad}"[^"{end}]*+(?:""[^"{end}]*+)*+"))[^{end}]*+'
    return re.compile(rf"({pad}{QUOTED}{pad}|{plain})(\r\n|[{end}])")


def read_row(text: str, start: int, delimiter: str) -> tuple[list[str], int]:
    """The cells of the row at `start`, and where the next row starts. `text` ends in a line end."""
    cell, cells = _cell(delimiter).match, []
    while match := cell(text, start):
        cells.append(match[1])
        start = match.end()
        if match[2] != delimiter:
            return cells, start
    raise BadQuote(start, may_close=not _PADDED_QUOTED.match(text, start))


def unquoted(cell: str) -> str | None:
    """The text of a quoted cell; None if the cell is not quoted."""
    return cell.strip(" ")[1:-1].replace('""', '"') if '"' in cell and _PADDED_QUOTED.fullmatch(cell) else None


def filled(cells: list[str]) -> int:
    """The number of cells up to the last one that is quoted or has text."""
    count = len(cells)
    while count and not cells[count - 1].strip(" \t"):
        count -= 1
    return count
