"""The grammar of a CSV row. Cells stay as typed, with their quotes and padding, until `unquoted` reads them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from pipeline.tables.formats.text import MAX_ROW_CHARS, TextFile

NO_DELIMITER = "\x1f"
"""Stands in as the separator of a one-column file, whose text may hold any of the usual ones."""
MAX_CELLS = 100_000
LINE_END = re.compile(r"\r\n|\r|\n")

_NEVER = "(?!)"


class BadQuote(Exception):
    """A quote at `offset` does not end at the end of a cell. If it `may_close`, only the text ran out."""

    def __init__(self, offset: int, may_close: bool) -> None:
        self.offset, self.may_close = offset, may_close


@dataclass(frozen=True)
class Dialect:
    """With no `quote`, nothing is quoted. With no `escape`, a quote inside quotes is written twice."""

    delimiter: str
    quote: str = '"'
    escape: str = ""

    @property
    def opening(self) -> str:
        return re.escape(self.quote) or _NEVER

    def quoted(self, *, without: str = "") -> str:
        """The pattern of a quoted cell that has none of these characters."""
        if not self.quote:
            return _NEVER
        quote, escape = self.opening, re.escape(self.escape)
        text = f"[^{quote}{escape}{without}]*+"
        pair = f"{escape}[^{without}]" if without else rf"{escape}[\s\S]"
        return f"{quote}{text}(?:{pair if escape else quote * 2}{text})*+{quote}"

    @cached_property
    def _padded_quoted(self) -> re.Pattern[str]:
        return re.compile(f" *+{self.quoted()} *+")

    @cached_property
    def _cell(self) -> re.Pattern[str]:
        end = rf"{re.escape(self.delimiter)}\r\n"
        pad = "" if self.delimiter == " " else " *+"
        # Text such as `"Late" again` is plain, as long as its first quote is closed before any separator.
        plain = f"(?:(?!{pad}{self.opening})|(?={pad}{self.quoted(without=end)}))[^{end}]*+"
        return re.compile(rf"({pad}{self.quoted()}{pad}|{plain})(\r\n|[{end}])")

    def read_row(self, text: str, start: int) -> tuple[list[str], int]:
        """The cells of the row at `start`, to just past MAX_CELLS, and where they end. `text` ends in a line end."""
        cell, cells = self._cell.match, []
        while match := cell(text, start):
            cells.append(match[1])
            start = match.end()
            if match[2] != self.delimiter or len(cells) > MAX_CELLS:
                return cells, start
        raise BadQuote(start, may_close=not self._padded_quoted.match(text, start))

    def unquoted(self, cell: str) -> str | None:
        """The text of a quoted cell; None if the cell is not quoted."""
        if self.quote not in cell or not self._padded_quoted.fullmatch(cell):
            return None
        text = cell.strip(" ")[1:-1]
        if self.escape:
            return re.sub(f"{re.escape(self.escape)}([{self.opening}{re.escape(self.escape)}])", r"\1", text)
        return text.replace(self.quote * 2, self.quote)


def filled(cells: list[str]) -> int:
    """The number of cells up to the last one that is quoted or has text."""
    count = len(cells)
    while count and not cells[count - 1].strip(" \t"):
        count -= 1
    return count


@dataclass(slots=True)
class Piece:
    """A run of regular rows, or one other row with its `cells`, or the line of a row that has a `bad_quote`."""

    offset: int
    text: str
    cells: list[str] | None = None
    bad_quote: BadQuote | None = None


def pieces(file: TextFile, start: int, dialect: Dialect, regular_rows: re.Pattern[str]) -> Iterator[Piece]:
    """The file from the row at `start` on. Offsets are the file's."""
    text, offset, at = "", 0, start
    blocks = file.blocks()
    has_more = True
    while has_more:
        block = next(blocks, "")
        text, has_more = text + block, bool(block)
        while at < len(text):
            if run := regular_rows.match(text, at):
                yield Piece(offset + at, run[0])
                at = run.end()
                continue
            try:
                cells, end = dialect.read_row(text, at)
                yield Piece(offset + at, text[at:end], cells)
            except BadQuote as error:
                may_close = error.may_close and has_more
                if may_close and len(text) - at <= MAX_ROW_CHARS:
                    break
                line_end = LINE_END.search(text, error.offset)
                end = line_end.end() if line_end else len(text)
                yield Piece(offset + at, text[at:end], bad_quote=BadQuote(offset + error.offset, may_close))
            at = end
        done = min(at, len(text))
        text, offset, at = text[done:], offset + done, at - done
