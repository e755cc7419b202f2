"""Finds a CSV file's separator and header from its first rows."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

from pipeline.errors import JobError
from pipeline.job.input import Input
from pipeline.tables.formats.csv_cells import LINE_END, MAX_CELLS, NO_DELIMITER, BadQuote, Dialect, filled
from pipeline.tables.formats.headers import SAMPLE_ROWS, column_names, find_header, header_height, names_one_of

_DELIMITERS = ",\t;|"
_SEP_LINE = re.compile(r'"?sep=([ -!#-~\t])"?[,;\t| ]*(?:\r\n|\r|\n)', re.IGNORECASE)


@dataclass(frozen=True)
class Layout:
    dialect: Dialect
    header: tuple[str, ...]
    """The header's cells, with the blank ones at its end."""
    names: tuple[str, ...]
    width: int
    """The cells in a row, with the empty ones after its last column in a file that has trailing separators."""
    start: int
    """The offset of the first row below the header."""
    skipped_lines: int
    has_quoted_names: bool
    padded_left: bool
    padded_right: bool
    """Whether the header shows that spaces after, and before, a separator are not data."""

    def with_columns(self, count: int) -> Layout:
        """With the header's first `count` cells as columns."""
        return replace(self, names=tuple(column_names(self.header[:count], always=count > len(self.names))))


class _Merit(NamedTuple):
    """Greater for the likelier reading."""

    has_expected: bool
    is_table: bool
    has_no_stray_quote: bool
    regular_share: float
    rows_above_negated: int
    width: int


@dataclass(frozen=True)
class _Reading:
    """The first rows as one separator cuts them, and which of them is the header."""

    dialect: Dialect
    rows: list[list[str]]
    offsets: list[int]
    at: int
    height: int
    has_expected: bool

    @property
    def header(self) -> list[str]:
        return self.rows[self.at]

    @property
    def body(self) -> list[list[str]]:
        return [row for row in self.rows[self.at + self.height :] if filled(row)]

    @property
    def padded(self) -> bool:
        after = [cell for cell in self.header[1:] if cell.strip() and not cell.startswith('"')]
        return bool(self.height and after) and all(cell.startswith(" ") for cell in after)

    def merit(self) -> _Merit:
        width, body = len(self.header), self.body
        regular = sum(filled(row) <= width <= len(row) for row in body) / len(body) if body else 1
        stray = [cell for cell in self.header if cell.lstrip().startswith('"') and self.dialect.unquoted(cell) is None]
        # Under a lone column name, prose with commas can pass for a table under a title.
        titled = any(map(filled, self.rows[: self.at]))
        doubtful = titled and not self.has_expected and filled(self.rows[self.at - 1]) and (self.padded or not body)
        is_table = width > 1 and not doubtful and (regular > 0.5 or not titled)
        return _Merit(self.has_expected, is_table, not stray, regular if is_table else width == 1, -self.at, width)


def find_layout(text: str, settings: Input, expected: Collection[str]) -> Layout | None:
    """None if the text ends above the header. Raises BadQuote if no separator makes sense of the first row."""
    skipped = [match.end() for match in islice(LINE_END.finditer(text), settings.skip_rows or 0)]
    start = skipped[-1] if skipped else 0
    given = _given_dialect(settings)
    delimiter = given.delimiter
    if sep_line := _SEP_LINE.match(text, start):
        delimiter, start = delimiter or sep_line[1], sep_line.end()
    if not delimiter and len(settings.columns or ()) == 1:
        delimiter = NO_DELIMITER
    readings, failure = [], None
    for each in [delimiter] if delimiter else [each for each in _DELIMITERS if each in text] + [NO_DELIMITER]:
        for dialect in _dialects(replace(given, delimiter=each), settings):
            try:
                readings.append(_read(text, start, dialect, settings, expected))
                break
            except BadQuote as error:
                failure = failure or error
    best = max(filter(None, readings), key=_Reading.merit, default=None)
    if failure and (best is None or (len(best.header) == 1 and not best.has_expected)):
        raise failure
    return _layout(best, text, settings, given) if best else None


def _dialects(given: Dialect, settings: Input) -> list[Dialect]:
    """Those to try on the first row. Without a header it is data, which may be quoted in any way."""
    if header_height([], settings) or settings.quote or settings.escape:
        return [given]
    unquoted = [replace(given, quote="")] if given.delimiter == "\t" else []
    return [given, replace(given, escape="\\"), *unquoted]


def _given_dialect(settings: Input) -> Dialect:
    """Its delimiter is blank if the job sets none."""
    delimiter = "\t" if settings.delimiter in ("tab", r"\t") else settings.delimiter or ""
    quote, escape = ("" if each.lower() == "none" else each for each in (settings.quote or '"', settings.escape or ""))
    for key, character, taken, example in [
        ("quote", quote, " ", '"\'", or `none`'),
        ("delimiter", delimiter, quote, "';', or `tab`"),
        ("escape", escape, f" {delimiter}", "'\\', or `none`"),
    ]:
        if character and (len(character) > 1 or not character.isascii() or character in f"{taken}\r\n\0"):
            given = getattr(settings, key)
            raise JobError(f"`input.{key}` cannot be {given!r}. Use one ASCII character, such as {example}.")
    return Dialect(delimiter, quote, escape if quote and escape != quote else "")


def _read(text: str, start: int, dialect: Dialect, settings: Input, expected: Collection[str]) -> _Reading | None:
    rows: list[list[str]] = []
    offsets, seen = [start], 0
    while start < len(text) and seen < SAMPLE_ROWS + (settings.header_rows or 0):
        try:
            cells, start = dialect.read_row(text, start)
        except BadQuote:
            if seen:
                break  # it is reported when the rows are read
            raise
        # A run of blank rows counts as one, except where the job has counted the header's rows.
        if filled(cells) or not rows or filled(rows[-1]) or (seen and len(rows) <= (settings.header_rows or 0)):
            rows.append(cells)
            offsets.append(start)
            seen += bool(filled(cells))
        else:
            offsets[-1] = start
        if len(cells) > MAX_CELLS:
            break
    texts = [[_name(cell, dialect) for cell in row[: filled(row)]] for row in rows]
    if not any(texts):
        return None
    at = next(at for at, row in enumerate(texts) if row)
    if settings.columns:
        has_expected = filled(rows[at]) <= len(settings.columns) <= len(rows[at])
    elif settings.skip_rows is not None or settings.header_rows == 0:
        has_expected = names_one_of(texts[at], expected)
    else:
        at, has_expected = find_header(texts, expected)
    return _Reading(dialect, rows, offsets, at, min(header_height(texts[at:], settings), len(rows) - at), has_expected)


def _name(cell: str, dialect: Dialect) -> str:
    return cell.strip() if (text := dialect.unquoted(cell)) is None else text


def _layout(reading: _Reading, text: str, settings: Input, given: Dialect) -> Layout:
    cells, body = reading.header, reading.body
    if settings.columns:
        header, count = settings.columns, len(settings.columns)
    elif not reading.height:
        header, count = [f"column_{number + 1}" for number in range(len(cells))], len(cells)
    else:
        header = [_name(cell, reading.dialect) for cell in cells]
        count = min(len(cells), max(map(filled, [cells, *body])))
    always_spare = min((len(row) - max(filled(row), count) for row in body), default=0)
    lines_above = len(LINE_END.findall(text, 0, reading.offsets[reading.at]))
    return Layout(
        dialect=replace(given, delimiter=reading.dialect.delimiter if len(header) > 1 else NO_DELIMITER),
        header=tuple(header),
        names=tuple(column_names(header[:count])),
        width=max(len(header), count + always_spare),
        start=reading.offsets[reading.at + reading.height],
        skipped_lines=lines_above + max(reading.height - 1, 0),
        has_quoted_names=bool(reading.height) and any(reading.dialect.unquoted(cell) is not None for cell in cells),
        padded_left=reading.padded,
        padded_right=reading.padded and all(cell.endswith(" ") for cell in cells[:-1] if cell),
    )
