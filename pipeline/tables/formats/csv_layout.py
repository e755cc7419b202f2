"""Finds a CSV file's separator and header from its first rows."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice

from pipeline.errors import JobError
from pipeline.job.input import Input
from pipeline.tables.formats.csv_cells import NO_DELIMITER, BadQuote, filled, read_row, unquoted
from pipeline.tables.names import loose

_DELIMITERS = ",\t;|"
_SAMPLE_ROWS = 30
_LINE_END = re.compile(r"\r\n|\r|\n")
_SEP_LINE = re.compile(r'"?sep=([ -!#-~\t])"?[,;\t| ]*(?:\r\n|\r|\n)', re.IGNORECASE)


@dataclass(frozen=True)
class Layout:
    delimiter: str
    names: tuple[str, ...]
    start: int
    """The offset of the first row below the header."""
    lines_above: int
    spare_cells: int
    """How many empty cells may follow a row's last column, in a file that has trailing separators."""
    padded_left: bool
    padded_right: bool
    """Whether the header shows that spaces after, and before, a separator are not data."""


@dataclass(frozen=True)
class _Reading:
    """The first rows as one separator cuts them, and which of them is the header."""

    delimiter: str
    rows: list[list[str]]
    offsets: list[int]
    at: int
    has_expected: bool

    @property
    def header(self) -> list[str]:
        return self.rows[self.at]

    @property
    def body(self) -> list[list[str]]:
        return [row for row in self.rows[self.at + 1 :] if filled(row)]

    @property
    def padded(self) -> bool:
        after = [cell for cell in self.header[1:] if cell.strip() and not cell.startswith('"')]
        return bool(after) and all(cell.startswith(" ") for cell in after)

    def merit(self) -> tuple[float, ...]:
        """Greater for the likelier reading."""
        width, body = len(self.header), self.body
        regular = sum(filled(row) <= width <= len(row) for row in body) / len(body) if body else 1
        stray_quotes = any(cell.lstrip().startswith('"') and unquoted(cell) is None for cell in self.header)
        # Under a lone column name, prose with commas can pass for a table under a title.
        titled = any(map(filled, self.rows[: self.at]))
        doubtful = titled and not self.has_expected and filled(self.rows[self.at - 1]) and (self.padded or not body)
        is_table = width > 1 and not doubtful and (regular > 0.5 or not titled)
        return self.has_expected, is_table, not stray_quotes, regular if is_table else width == 1, -self.at, width


def find_layout(text: str, settings: Input, expected: Collection[str]) -> Layout | None:
    """None if the text ends above the header. Raises BadQuote if no separator makes sense of the first row."""
    skipped = [match.end() for match in islice(_LINE_END.finditer(text), settings.skip_rows or 0)]
    start = skipped[-1] if skipped else 0
    delimiter = _given_delimiter(settings.delimiter)
    if sep_line := _SEP_LINE.match(text, start):
        delimiter, start = delimiter or sep_line[1], sep_line.end()
    readings, failure = [], None
    for each in [delimiter] if delimiter else [each for each in _DELIMITERS if each in text] + [NO_DELIMITER]:
        try:
            readings.append(_read(text, start, each, expected, titled=settings.skip_rows is None))
        except BadQuote as error:
            failure = failure or error
    best = max(filter(None, readings), key=_Reading.merit, default=None)
    if failure and (best is None or (len(best.header) == 1 and not best.has_expected)):
        raise failure
    return _layout(best, text) if best else None


def _given_delimiter(given: str | None) -> str | None:
    delimiter = "\t" if given in ("tab", r"\t") else given
    if delimiter and (len(delimiter) > 1 or not delimiter.isascii() or delimiter in '"\r\n\0'):
        raise JobError(f"`input.delimiter` cannot be {given!r}. Use one ASCII character, such as ';', or `tab`.")
    return delimiter


def _read(text: str, start: int, delimiter: str, expected: Collection[str], *, titled: bool) -> _Reading | None:
    rows: list[list[str]] = []
    offsets, seen = [start], 0
    while start < len(text) and seen < _SAMPLE_ROWS:
        try:
            cells, start = read_row(text, start, delimiter)
        except BadQuote:
            if seen:
                break  # it is reported when the rows are read
            raise
        if filled(cells) or not rows or filled(rows[-1]):
            rows.append(cells)
            offsets.append(start)
            seen += bool(filled(cells))
        else:
            offsets[-1] = start
    widths = [filled(row) for row in rows]
    candidates = [at for at, width in enumerate(widths) if width][: None if titled else 1]
    if not candidates:
        return None
    # A title may be the very word that names a column, so rows of several cells are tried first.
    for at in sorted(candidates, key=lambda at: widths[at] == 1) if expected else ():
        set_apart = at == candidates[0] or not widths[at - 1] or max(widths[:at]) < widths[at]
        if set_apart and any(loose(_name(cell)) in expected for cell in rows[at]):
            return _Reading(delimiter, rows, offsets, at, has_expected=True)
    return _Reading(delimiter, rows, offsets, _below_titles(widths, candidates), has_expected=False)


def _below_titles(widths: list[int], candidates: list[int]) -> int:
    """The first row of several cells; or, where narrower rows and a blank one lead to the widest, that one."""
    widest = widths.index(max(widths))
    if widest in candidates[1:] and not widths[widest - 1]:
        return widest
    return next((at for at in candidates if widths[at] > 1), candidates[0])


def _name(cell: str) -> str:
    return cell.strip() if (text := unquoted(cell)) is None else text


def _layout(reading: _Reading, text: str) -> Layout:
    header, body = reading.header, reading.body
    width = min(len(header), max(map(filled, [header, *body])))
    names = [_name(cell) for cell in header[:width]]
    if names.count("") > 1:
        names = [name or f"column_{number}" for number, name in enumerate(names, 1)]
    always_spare = min((len(row) - max(filled(row), width) for row in body), default=0)
    return Layout(
        delimiter=reading.delimiter if len(header) > 1 else NO_DELIMITER,
        names=tuple(names),
        start=reading.offsets[reading.at + 1],
        lines_above=len(_LINE_END.findall(text, 0, reading.offsets[reading.at])),
        spare_cells=max(len(header) - width, always_spare),
        padded_left=reading.padded,
        padded_right=reading.padded and all(cell.endswith(" ") for cell in header[:-1] if cell),
    )
