"""A workbook of one sheet, written as the rows come. Text is stored as text, so no cell is ever a formula."""

import math
import zipfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import count
from typing import Any

import msgspec
import pyarrow as pa
from pyarrow import types

from pipeline.errors import JobError, printable
from pipeline.tables.batches import split
from pipeline.tables.files.location import Location
from pipeline.tables.formats.base import Writer
from pipeline.tables.formats.xlsx_cells import (
    DAY_ZERO,
    FIRST_TRUE_DAY,
    MAX_CELL_UNITS,
    MAX_COLUMNS,
    MAX_ROWS,
    TIME_MARK,
    escaped,
)
from pipeline.tables.values import as_text, plain

_SCHEMAS = "http://schemas.openxmlformats.org"
_MAIN = f'xmlns="{_SCHEMAS}/spreadsheetml/2006/main"'
_LINKS = f"{_SCHEMAS}/officeDocument/2006/relationships"
_CONTENT = "application/vnd.openxmlformats-officedocument.spreadsheetml"
_DECLARATION = '<?xml version="1.0" encoding="UTF-8" standalone="yes"?>\n'
_STYLES = {
    "general": 'numFmtId="0" fontId="0"',
    "heading": 'numFmtId="49" fontId="1" applyFont="1"',
    # With the text format, a cell that starts with = stays text even after it is edited.
    "text": 'numFmtId="49" fontId="0"',
    "date": 'numFmtId="164" fontId="0"',
    "datetime": 'numFmtId="165" fontId="0"',
    "time": 'numFmtId="21" fontId="0"',
    "timedelta": 'numFmtId="46" fontId="0"',
}
_STYLE = {name: number for number, name in enumerate(_STYLES)}
_DIGITS = 15
"""Of a number that Excel keeps."""
_ROWS_AT_ONCE = 2048
_DAY = timedelta(days=1)


def _links(*targets: tuple[str, str]) -> str:
    links = (f'<Relationship Id="{kind}" Type="{_LINKS}/{kind}" Target="{path}"/>' for kind, path in targets)
    return f'<Relationships xmlns="{_SCHEMAS}/package/2006/relationships">{"".join(links)}</Relationships>'


_PARTS = {
    "[Content_Types].xml": f'<Types xmlns="{_SCHEMAS}/package/2006/content-types">'
    '<Default Extension="rels" ContentType="application/vnd.openxmlformats-package.relationships+xml"/>'
    '<Default Extension="xml" ContentType="application/xml"/>'
    f'<Override PartName="/xl/workbook.xml" ContentType="{_CONTENT}.sheet.main+xml"/>'
    f'<Override PartName="/xl/worksheets/sheet1.xml" ContentType="{_CONTENT}.worksheet+xml"/>'
    f'<Override PartName="/xl/styles.xml" ContentType="{_CONTENT}.styles+xml"/></Types>',
    "_rels/.rels": _links(("officeDocument", "xl/workbook.xml")),
    "xl/_rels/workbook.xml.rels": _links(("worksheet", "worksheets/sheet1.xml"), ("styles", "styles.xml")),
    "xl/workbook.xml": f'<workbook {_MAIN} xmlns:r="{_LINKS}"><bookViews><workbookView/></bookViews>'
    '<sheets><sheet name="Labeled" sheetId="1" r:id="worksheet"/></sheets></workbook>',
    "xl/styles.xml": f'<styleSheet {_MAIN}><numFmts count="2"><numFmt numFmtId="164" formatCode="yyyy-mm-dd"/>'
    '<numFmt numFmtId="165" formatCode="yyyy-mm-dd hh:mm:ss"/></numFmts>'
    '<fonts count="2"><font><sz val="11"/><name val="Calibri"/></font>'
    '<font><b/><sz val="11"/><name val="Calibri"/></font></fonts>'
    '<fills count="2"><fill><patternFill patternType="none"/></fill>'
    '<fill><patternFill patternType="gray125"/></fill></fills><borders count="1"><border/></borders>'
    '<cellStyleXfs count="1"><xf numFmtId="0" fontId="0" fillId="0" borderId="0"/></cellStyleXfs>'
    f'<cellXfs count="{len(_STYLES)}">'
    + "".join(f'<xf {style} fillId="0" borderId="0" xfId="0" applyNumberFormat="1"/>' for style in _STYLES.values())
    + '</cellXfs><cellStyles count="1"><cellStyle name="Normal" xfId="0" builtinId="0"/></cellStyles></styleSheet>',
}


class WorkbookWriter(Writer):
    @classmethod
    def check(cls, place: Location, schema: pa.Schema, rows: Callable[[], Iterable[pa.RecordBatch]]) -> None:
        _check_shape(str(place), 0, len(schema))
        seen = 0
        for batch in rows():
            _check_shape(str(place), seen + len(batch), len(schema))
            for name, column in zip(batch.schema.names, batch.columns, strict=True):
                if name in schema.names and not types.is_primitive(column.type):
                    _check_lengths(str(place), name, plain(column), seen)
            seen += len(batch)

    def __init__(self, stream: pa.NativeFile, schema: pa.Schema) -> None:
        self._archive = zipfile.ZipFile(_Unseekable(stream), "w", zipfile.ZIP_DEFLATED, compresslevel=3)  # type: ignore[call-overload]
        for name, content in _PARTS.items():
            with self._archive.open(name, "w") as part:
                part.write((_DECLARATION + content).encode())
        self._sheet = self._archive.open("xl/worksheets/sheet1.xml", "w")
        self._names, self._rows, self._bytes = schema.names, 0, 0
        self._letters = [_letters(number) for number in range(1, len(schema) + 1)]
        self._sheet.write(
            f'{_DECLARATION}<worksheet {_MAIN}><sheetViews><sheetView workbookViewId="0">'
            '<pane ySplit="1" topLeftCell="A2" activePane="bottomLeft" state="frozen"/></sheetView></sheetViews>'
            f'<cols><col min="1" max="{len(schema)}" width="20" customWidth="1"/></cols><sheetData>'.encode()
        )
        self._append([[_text(name, "heading")] for name in self._names])

    def write(self, rows: pa.RecordBatch) -> None:
        for some in split(rows, _ROWS_AT_ONCE):
            self._write(some)

    def _write(self, rows: pa.RecordBatch) -> None:
        written = self._rows - 1
        _check_shape("The workbook", written + len(rows), len(self._names))
        columns = []
        for name, column in zip(self._names, rows.columns, strict=True):
            values = _values(column)
            cells = _cells(values, column.type)
            if max(map(len, cells)) > MAX_CELL_UNITS // 2:  # a character takes at most two units
                _check_lengths("The workbook", name, values, written)
            columns.append(cells)
        self._append(columns)

    def _append(self, columns: list[list[str]]) -> None:
        """Each cell is its XML from the address on, or blank."""
        parts = []
        for number, cells in zip(map(str, count(self._rows + 1)), zip(*columns, strict=True), strict=False):
            filled = [f'<c r="{at}{number}"{cell}</c>' for at, cell in zip(self._letters, cells, strict=True) if cell]
            parts.append(f'<row r="{number}">{"".join(filled)}</row>')
        content = "".join(parts).encode()
        self._rows, self._bytes = self._rows + len(parts), self._bytes + len(content)
        if self._bytes > zipfile.ZIP64_LIMIT - (1 << 20):
            raise JobError(f"The workbook's sheet would take over 2 GB of XML. {_MEND}")
        self._sheet.write(content)

    def close(self) -> None:
        with self._archive, self._sheet:
            self._sheet.write(b"</sheetData></worksheet>")


class _Unseekable:
    """zipfile would take Arrow's stream for one that it can seek in."""

    def __init__(self, stream: pa.NativeFile) -> None:
        self.write, self.flush = stream.write, stream.flush


_MEND = "Write .parquet or .csv instead, or carry fewer columns with `output.keep`."


def _check_shape(where: str, rows: int, columns: int) -> None:
    if rows >= MAX_ROWS:
        raise JobError(f"{where} cannot hold the input: Excel's limit is {MAX_ROWS:,} rows, with the header. {_MEND}")
    if columns > MAX_COLUMNS:
        raise JobError(f"{where} cannot hold {columns:,} columns: Excel's limit is {MAX_COLUMNS:,}. {_MEND}")


def _check_lengths(where: str, name: str, values: list[Any], rows_before: int) -> None:
    for row, value in enumerate(values, rows_before + 1):
        text = as_text(value) if isinstance(value, str | list | dict) else ""
        if 2 * len(text) > MAX_CELL_UNITS and len(text.encode("utf-16-le")) > 2 * MAX_CELL_UNITS:
            raise JobError(
                f"{where} cannot hold row {row:,} of {printable(name)!r}: Excel's limit is {MAX_CELL_UNITS:,} "
                f"characters in a cell. {_MEND}"
            )


def _letters(number: int) -> str:
    rest, last = divmod(number - 1, 26)
    return (_letters(rest) if rest else "") + chr(ord("A") + last)


def _values(column: pa.Array) -> list[Any]:
    """Dates and times where a workbook holds them exactly, which is to the millisecond and with no zone."""
    kind, values = column.type, plain(column)
    if isinstance(kind, pa.JsonType):
        marked = (text is not None and text.startswith(f'{TIME_MARK}"') for text in column.storage.to_pylist())
        return [_as_time(value) if is_time else value for value, is_time in zip(values, marked, strict=True)]
    if types.is_temporal(kind) and not getattr(kind, "tz", None):
        return [_as_time(value) if isinstance(value, str) else value for value in values]
    return values


def _cells(values: list[Any], kind: pa.DataType) -> list[str]:
    kind = kind.value_type if types.is_dictionary(kind) else kind
    if types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType):  # lists have no hash, and True equals 1
        return list(map(_cell, values))
    # Labels and probabilities repeat, so each is spelled once.
    distinct = {value: _cell(value) for value in set(values)}
    return list(map(distinct.__getitem__, values))


def _cell(value: Any) -> str:
    return "" if value is None else _CELLS.get(type(value), _text)(value)


def _as_time(text: str) -> Any:
    if len(text.partition(".")[2].rstrip("0S")) > 3:
        return text
    kind = timedelta if "P" in text else datetime if "T" in text else time if ":" in text else date
    with suppress(msgspec.ValidationError):
        value = msgspec.convert(text, kind)
        if not isinstance(value, date) or _days(value) >= FIRST_TRUE_DAY:
            return value
    return text


def _days(value: date) -> float:
    moment = value if isinstance(value, datetime) else datetime.combine(value, time())
    return (moment.replace(tzinfo=None) - DAY_ZERO) / _DAY


def _text(value: Any, style: str = "text") -> str:
    return f' s="{_STYLE[style]}" t="inlineStr"><is><t xml:space="preserve">{escaped(as_text(value))}</t></is>'


def _exact_number(value: int | Decimal) -> str:
    """Excel would round a longer number, such as an id, so that is text."""
    return f"><v>{value}</v>" if len(str(abs(value)).replace(".", "").strip("0")) <= _DIGITS else _text(value)


def _float(value: float) -> str:
    if math.isnan(value):
        return ""
    return f"><v>{value!r}</v>" if math.isfinite(value) else _text(str(value))


def _serial(days: float, style: str) -> str:
    return f' s="{_STYLE[style]}"><v>{days!r}</v>'


_CELLS: dict[type, Callable[[Any], str]] = {
    bool: lambda value: f' t="b"><v>{value:d}</v>',
    int: _exact_number,
    Decimal: _exact_number,
    float: _float,
    date: lambda value: _serial(_days(value), "date"),
    datetime: lambda value: _serial(_days(value), "datetime"),
    time: lambda value: _serial(_days(datetime.combine(DAY_ZERO, value)), "time"),
    timedelta: lambda value: _serial(value / _DAY, "timedelta"),
}
