"""CSV and TSV, with every cell read as text.

Arrow's parser is fast, but it accepts broken quoting in silence and mishandles its own block boundaries.
So it gets one block at a time, of whole rows that have been checked and, where they needed it, tidied.
"""

import re
from collections.abc import Collection, Iterator

import pyarrow as pa
from pyarrow import csv, types

from pipeline.errors import JobError
from pipeline.job.input import Input
from pipeline.tables.files.location import Location
from pipeline.tables.formats.base import Reader, Writer
from pipeline.tables.formats.csv_cells import QUOTED, BadQuote, filled, read_row, unquoted
from pipeline.tables.formats.csv_layout import Layout, find_layout
from pipeline.tables.formats.text import MAX_ROW_CHARS, TextFile
from pipeline.tables.values import as_text, plain

_HEAD_CHARS = 1 << 18
_UNCLOSED = 'a quote opens a cell and is not closed at the end of one. Close it, and write a quote inside it as "".'


class CsvReader(Reader):
    header_advice = " If the header was misread, set `input.delimiter` or `input.skip_rows`."

    def __init__(self, place: Location, settings: Input, expected: Collection[str]) -> None:
        self._file = TextFile(place, settings.encoding)
        self._layout, head = self._find_layout(settings, expected)
        self.schema = pa.schema([(name, pa.string()) for name in self._layout.names])
        lines = head.count("\n", self._layout.start) or head.count("\r", self._layout.start)
        self.rows_estimate = round(lines / self._file.share_read)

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
        mend = "Lower `input.skip_rows`." if settings.skip_rows else "Export it again."
        raise JobError(f"{self._file.place} is empty: it has no header. {mend}")

    def batches(self, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        layout, rows = self._layout, 0
        numbers = [str(number) for number in range(len(layout.names) + layout.spare_cells)]
        wanted = [str(self.schema.get_field_index(name)) for name in schema.names] or numbers[:1]
        parse = csv.ParseOptions(delimiter=layout.delimiter, newlines_in_values=True)
        convert = csv.ConvertOptions(
            column_types=dict.fromkeys(wanted, pa.string()), include_columns=wanted, check_utf8=False
        )
        for block in self._tidy_blocks():
            read = csv.ReadOptions(column_names=numbers, block_size=len(block) + 1, use_threads=False)
            table = csv.read_csv(pa.BufferReader(block), read, parse, convert)
            rows += table.num_rows
            self.rows_estimate = round(rows / self._file.share_read)
            yield from table.rename_columns([layout.names[int(number)] for number in wanted]).to_batches()
        self.rows_estimate = rows

    def _tidy_blocks(self) -> Iterator[bytes]:
        """The rows below the header, as strict CSV in which every row has the same number of cells."""
        layout = self._layout
        tidy_rows = _tidy_rows(layout).match
        self.skipped_lines = layout.lines_above
        text, offset, at = "", 0, layout.start
        for block in self._file.blocks():
            text += block
            parts = ["\n"]  # Arrow would drop a U+FEFF that began the block
            try:
                while at < len(text):
                    if match := tidy_rows(text, at):
                        parts.append(match[0])
                        at = match.end()
                    else:
                        cells, end = read_row(text, at, layout.delimiter)
                        parts.append(self._tidied(cells, offset + at))
                        at = end
            except BadQuote as error:
                if not error.may_close:
                    raise self._file.error_at(offset + error.offset, _UNCLOSED) from None
                if len(text) - at > MAX_ROW_CHARS:
                    problem = f"this row has over {MAX_ROW_CHARS:,} characters, or else {_UNCLOSED}"
                    raise self._file.error_at(offset + at, problem) from None
            yield "".join(parts).encode()
            done = min(at, len(text))
            text, offset, at = text[done:], offset + done, at - done
        if text:
            raise self._file.error_at(offset, _UNCLOSED)

    def _tidied(self, cells: list[str], offset: int) -> str:
        layout, width = self._layout, len(self._layout.names)
        if not (count := filled(cells)):
            self.skipped_lines += 1
            return ""
        if count > width or len(cells) > width + layout.spare_cells:
            raise self._file.error_at(
                offset,
                f"this row has {len(cells)} cells, but the header has {width}. Quote cells that hold "
                f"{layout.delimiter!r}, or set `input.delimiter` or `input.skip_rows` if the header was misread.",
            )
        quoted = []
        for cell in cells:
            if (text := unquoted(cell)) is None:
                text = cell.lstrip(" ") if layout.padded_left else cell
                text = text.rstrip(" ") if layout.padded_right else text
            quoted.append('"' + text.replace('"', '""') + '"')
        return layout.delimiter.join(quoted) + layout.delimiter * (width + layout.spare_cells - len(cells)) + "\n"


def _tidy_rows(layout: Layout) -> re.Pattern[str]:
    """Matches a run of rows that Arrow reads rightly as they are."""
    delimiter = re.escape(layout.delimiter)
    plain = rf'(?!{" |" * layout.padded_left} *+")[^{delimiter}\r\n]*+{"(?<! )" * layout.padded_right}'
    cell = f"(?:{plain}|{QUOTED})"
    row = rf"{cell}(?:{delimiter}{cell}){{{len(layout.names) - 1}}}{delimiter}{{{layout.spare_cells}}}"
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
