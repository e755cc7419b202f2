"""CSV and TSV, with every cell read as text.

Arrow's parser is fast, but it accepts broken quoting in silence and mishandles its own block boundaries.
So it gets one block at a time, of whole rows that have been checked and, where they needed it, tidied.
"""

import re
from collections import deque
from collections.abc import Collection, Iterator

import pyarrow as pa
from pyarrow import csv, types

from pipeline.errors import JobError
from pipeline.job.input import Input
from pipeline.tables.files.location import Location
from pipeline.tables.formats.base import NoTable, Reader, Writer
from pipeline.tables.formats.csv_cells import MAX_CELLS, BadQuote, Dialect, Piece, filled, pieces
from pipeline.tables.formats.csv_layout import Layout, find_layout
from pipeline.tables.formats.csv_quoting import Quoting
from pipeline.tables.formats.text import BLOCK_CHARS, MAX_ROW_CHARS, TextFile
from pipeline.tables.values import as_text, plain

_HEAD_CHARS = 1 << 18
_UNCLOSED = (
    'a quote opens a cell and is not closed at the end of one. Close it, and write a quote inside it as "". '
    "If the file quotes in another way, set `input.quote: none` or `input.escape`."
)


class CsvReader(Reader):
    header_advice = (
        " If the header was misread, set `input.delimiter` or `input.skip_rows`. If there is none, set `input.columns`."
    )

    def __init__(self, place: Location, settings: Input, expected: Collection[str]) -> None:
        self._file = TextFile(place, settings.encoding)
        self._layout, head = self._find_layout(settings, expected)
        lines = head.count("\n", self._layout.start) or head.count("\r", self._layout.start)
        self.rows_estimate = round(lines / self._file.share_read)
        if self._layout.width > MAX_CELLS:
            raise JobError(f"{place} has over {MAX_CELLS:,} columns, which is the limit. Check `input.delimiter`.")
        self._quoting = Quoting(self._file, self._layout, settings)
        if len(self._layout.header) > len(self._layout.names):
            self._keep_late_notes()
        self.schema = pa.schema([(name, pa.string()) for name in self._layout.names])

    def _find_layout(self, settings: Input, expected: Collection[str]) -> tuple[Layout, str]:
        head, unclosed = "", None
        for block in self._file.blocks(_HEAD_CHARS):
            head += block
            if head[:200].count("\0") > len(head[:200]) / 4:
                raise self._file.wrong_encoding("it is full of NUL characters")
            try:
                if layout := find_layout(head, settings, expected):
                    return layout, head
            except BadQuote as error:
                unclosed = error
            if len(head) > 16 * _HEAD_CHARS:
                break
        if unclosed:
            raise self._file.error_at(unclosed.offset, f"{_UNCLOSED} If this is a title, set `input.skip_rows`.")
        if settings.skip_rows or len(head) > 16 * _HEAD_CHARS:
            raise JobError(f"{self._file.place} has no header where it should be. Check `input.skip_rows`.")
        raise NoTable("is empty: it has no header. Export it again.")

    def _keep_late_notes(self) -> None:
        """Unnamed columns at the header's end are left out only if they are empty all the way down."""
        count = max((filled(piece.cells) for piece in self._pieces() if piece.cells), default=0)
        if count > len(self._layout.names):
            self._layout = self._layout.with_columns(count)

    def _pieces(self) -> Iterator[Piece]:
        """Starts again at the first piece that puts the dialect in doubt, once that is settled."""
        quoting, start = self._quoting, self._layout.start
        while True:
            regular = _regular_rows(self._layout, quoting.dialect, quoting.barred_in_quotes)
            for piece in pieces(self._file, start, quoting.dialect, regular):
                if quoting.is_in_doubt(piece.text):
                    quoting.settle(start := piece.offset)
                    break
                yield piece
            else:
                return

    def batches(self, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        layout, rows = self._layout, 0
        numbers = [str(number) for number in range(layout.width)]
        wanted = [str(self.schema.get_field_index(name)) for name in schema.names] or numbers[:1]
        convert = csv.ConvertOptions(
            column_types=dict.fromkeys(wanted, pa.string()), include_columns=wanted, check_utf8=False
        )
        for block in self._tidy_blocks():
            # The rows before the dialect was settled read the same in all.
            dialect = self._quoting.dialect
            parse = csv.ParseOptions(
                delimiter=dialect.delimiter, quote_char=dialect.quote or False, newlines_in_values=True
            )
            read = csv.ReadOptions(column_names=numbers, block_size=len(block) + 1, use_threads=False)
            table = csv.read_csv(pa.BufferReader(block), read, parse, convert)
            rows += table.num_rows
            self.rows_estimate = round(rows / self._file.share_read)
            yield from table.rename_columns([layout.names[int(number)] for number in wanted]).to_batches()
        self.rows_estimate = rows

    def _tidy_blocks(self) -> Iterator[bytes]:
        """The rows below the header, as strict CSV in which every row has the same number of cells."""
        blank_rows, short_rows = 0, _ShortRows(self._file, len(self._layout.names))
        parts, size = ["\n"], 0  # Arrow would drop a U+FEFF that began the block
        for piece in self._pieces():
            if piece.bad_quote:
                raise self._unclosed(piece.bad_quote)
            if piece.cells is None:
                short_rows.end_run()
                parts.append(piece.text)
            elif filled(piece.cells):
                short_rows.see(piece.offset, len(piece.cells))
                parts.append(self._tidied(piece, piece.cells))
            else:
                blank_rows += 1
                continue
            size += len(parts[-1])
            if size >= BLOCK_CHARS:
                yield "".join(parts).encode()
                parts, size = ["\n"], 0
        self.skipped_lines, self.short_rows = self._layout.skipped_lines + blank_rows, short_rows.count
        yield "".join(parts).encode()

    def _unclosed(self, quote: BadQuote) -> JobError:
        too_long = f"this row has over {MAX_ROW_CHARS:,} characters, or else " if quote.may_close else ""
        return self._file.error_at(quote.offset, too_long + _UNCLOSED)

    def _tidied(self, piece: Piece, cells: list[str]) -> str:
        layout, dialect = self._layout, self._quoting.dialect
        if filled(cells) > len(layout.names) or len(cells) > layout.width:
            raise self._file.error_at(
                piece.offset,
                f"this row has {len(cells):,} cells, but the header has {len(layout.names)}. Quote cells that hold "
                f"{dialect.delimiter!r}, or set `input.delimiter` or `input.skip_rows` if the header was misread.",
            )
        if self._quoting.swallows_rows(piece):
            raise self._file.error_at(
                piece.offset,
                "a quoted cell spans lines that each look like a whole row. Set `input.quote` to `none` if they are "
                "rows, or to '\"' if they are one cell.",
            )
        quote, quoted = dialect.quote, []
        for cell in cells:
            if (text := dialect.unquoted(cell)) is None:
                text = cell.lstrip(" ") if layout.padded_left else cell
                text = text.rstrip(" ") if layout.padded_right else text
            quoted.append(quote + text.replace(quote, quote * 2) + quote)
        return dialect.delimiter.join(quoted) + dialect.delimiter * (layout.width - len(cells)) + "\n"


class _ShortRows:
    """Counts rows with too few cells, and refuses neighbours that add up to one row."""

    def __init__(self, file: TextFile, width: int) -> None:
        self._file, self._whole_row = file, width - 1
        self._run: deque[tuple[int, int]] = deque()
        """The offset and the number of separators of each of the latest short rows."""
        self._separators = self.count = 0

    def end_run(self) -> None:
        self._run.clear()
        self._separators = 0

    def see(self, offset: int, cells: int) -> None:
        separators = cells - 1
        if separators >= self._whole_row:
            self.end_run()
            return
        self.count += 1
        if separators or not self._run:
            self._run.append((offset, separators))
        self._separators += separators
        while self._separators > self._whole_row:
            self._separators -= self._run.popleft()[1]
        if self._separators == self._whole_row:
            raise self._file.error_at(
                self._run[0][0],
                "this row and the next have too few cells, and add up to one row. Quote the cell that holds a line "
                "break, or give each row all of its separators.",
            )


def _regular_rows(layout: Layout, dialect: Dialect, barred_in_quotes: str) -> re.Pattern[str]:
    """Matches a run of rows that Arrow reads rightly as they are."""
    delimiter = re.escape(dialect.delimiter)
    padding_before = " |" if layout.padded_left else ""
    no_padding_after = "(?<! )" if layout.padded_right else ""
    plain = rf"(?!{padding_before} *+{dialect.opening})[^{delimiter}\r\n]*+{no_padding_after}"
    quoted = dialect.quoted(without=barred_in_quotes)
    if dialect.escape:  # Arrow would also take it for an escape outside quotes
        quoted = (
            f"{dialect.opening}[^{dialect.opening}{re.escape(dialect.escape)}{barred_in_quotes}]*+{dialect.opening}"
        )
    cell, columns = f"(?:{plain}|{quoted})", len(layout.names)
    row = rf"{cell}(?:{delimiter}{cell}){{{columns - 1}}}{delimiter}{{{layout.width - columns}}}"
    return re.compile(rf"(?:(?![ \t{delimiter}]*+[\r\n])(?>{row}(?:\r\n?|\n))){{1,256}}")


class CsvWriter(Writer):
    """Quotes all text, so that nothing in it is tidied when it is read back. A null is an unquoted empty cell."""

    delimiter = ","

    def __init__(self, stream: pa.NativeFile, schema: pa.Schema) -> None:
        self._schema = pa.schema([(f.name, f.type if _is_native(f.type) else pa.string()) for f in schema])
        self._writer = csv.CSVWriter(stream, self._schema, write_options=csv.WriteOptions(delimiter=self.delimiter))

    def write(self, rows: pa.RecordBatch) -> None:
        columns = [
            column
            if _is_native(column.type)
            else pa.array([None if value is None else as_text(value) for value in plain(column)], pa.string())
            for column in rows.columns
        ]
        self._writer.write_batch(pa.RecordBatch.from_arrays(columns, schema=self._schema))

    def close(self) -> None:
        self._writer.close()


class TsvWriter(CsvWriter):
    delimiter = "\t"


def _is_native(kind: pa.DataType) -> bool:
    """Whether Arrow writes the type as we would."""
    if types.is_dictionary(kind):
        return _is_native(kind.value_type)
    return kind in (
        pa.string(),
        pa.large_string(),
        pa.bool_(),
        pa.float32(),
        pa.float64(),
        pa.date32(),
    ) or types.is_integer(kind)
