"""One sheet of an .xlsx workbook. A first pass over it finds each column's type."""

import pickle
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any
from xml.parsers import expat

import pyarrow as pa

from pipeline.errors import JobError, printable, suggest
from pipeline.job.input import Input
from pipeline.tables.batches import CHUNK_BYTES
from pipeline.tables.files.location import Location
from pipeline.tables.formats.base import NoTable, Reader
from pipeline.tables.formats.headers import SAMPLE_ROWS, column_names, find_header, header_height
from pipeline.tables.formats.xlsx_cells import cell_array, cell_text, column_type
from pipeline.tables.formats.xlsx_parts import Package, SheetRows
from pipeline.tables.names import loose
from pipeline.tables.spool import Spool

_CELLS_PER_BATCH = 1 << 16
_DAMAGE = (zipfile.BadZipFile, zlib.error, expat.ExpatError, LookupError, ValueError, EOFError, RuntimeError)
_Row = tuple[int, dict[int, Any]]


class WorkbookReader(Reader):
    header_advice = " If the header was misread, set `input.sheet`, `input.skip_rows` or `input.columns`."

    def __init__(self, place: Location, settings: Input, expected: Collection[str]) -> None:
        self._place, self._title = place, settings.sheet
        kinds: dict[int, set[type]] = defaultdict(set)
        self.rows_estimate = self._last_row = 0
        # Parsing is slow, so it is done once. Not in a folder, where each copy would hold a file open.
        self._spool = Spool() if settings.path.endswith(place.name) else None
        with self._open() as package:
            sheet = SheetRows(package, self._sheet_path(package))
            rows = (row for row in sheet if row[1] and row[0] > (settings.skip_rows or 0))
            head = list(islice(rows, SAMPLE_ROWS))
            header, self._first_row = _header(head, settings, expected)
            for group in self._groups(chain(head, rows)):
                self.rows_estimate += len(group)
                for column, kind in {(column, type(value)) for cells in group for column, value in cells.items()}:
                    kinds[column].add(kind)
                if self._spool is not None:
                    self._spool.append(pickle.dumps(group))
        self.skipped_lines = max(self._last_row - self.rows_estimate - (0 if settings.columns else 1), 0)
        if settings.columns and (spare := kinds.keys() - header.keys()):
            raise JobError(f"{place} has cells in column {max(spare) + 1}, past those that `input.columns` names.")
        names = column_names([header.get(column, "") for column in range(max([*header, *kinds]) + 1)], always=True)
        self._columns = {names[column]: column for column in sorted({*header, *kinds})}
        self.schema = pa.schema([(name, column_type(kinds[column])) for name, column in self._columns.items()])
        note = "has formulas with no saved result, which were read as empty. Open the workbook and save it again."
        self.notes = {name: note for name, column in self._columns.items() if column in sheet.uncomputed}

    @contextmanager
    def _open(self) -> Iterator[Package]:
        with self._place.system.open_input_file(self._place.path) as raw:
            # zipfile reads a few kilobytes at a time, and on S3 each read is a request.
            content = raw if self._place.is_local else pa.BufferReader(raw.read_buffer())
            try:
                with zipfile.ZipFile(content) as archive:
                    yield Package(archive, str(self._place))
            except _DAMAGE as error:
                raise JobError(
                    f"Cannot read {self._place} as a workbook: {printable(str(error)).rstrip('.')}. "
                    "Save it as .xlsx, with no password, or set `input.format` if it is something else."
                ) from error

    def _sheet_path(self, package: Package) -> str:
        if _is_review_sheet(package):
            raise NoTable("is a review sheet. Name it in `corrections`, and the labeled table's source in `input`.")
        titles = {loose(title): title for title in package.sheets}
        if self._title is None:
            return list(package.sheets.values())[0]  # noqa: RUF015
        if loose(self._title) not in titles:
            advice = suggest(self._title, package.sheets)
            raise JobError(f"`input.sheet`: {self._place} has no sheet {self._title!r}. {advice}")
        return package.sheets[titles[loose(self._title)]]

    def _groups(self, rows: Iterable[_Row]) -> Iterator[list[dict[int, Any]]]:
        """The filled rows below the header, a few MB at a time."""
        group: list[dict[int, Any]] = []
        widest = characters = 0
        for number, cells in rows:
            if cells and number >= self._first_row:
                group.append(cells)
                self._last_row, widest = number, max(widest, *cells)
                characters += sum([len(value) for value in cells.values() if type(value) is str])
            if len(group) * (widest + 1) >= _CELLS_PER_BATCH or characters >= CHUNK_BYTES:
                yield group
                group, characters = [], 0
        yield group

    def batches(self, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        if self._spool is not None:
            for number in range(len(self._spool)):
                yield self._batch(pickle.loads(self._spool[number]), schema)
            return
        with self._open() as package:
            for group in self._groups(SheetRows(package, self._sheet_path(package))):
                yield self._batch(group, schema)

    def _batch(self, rows: list[dict[int, Any]], schema: pa.Schema) -> pa.RecordBatch:
        columns = {}
        for field in schema or [self.schema.field(0)]:  # a batch needs a column
            column = self._columns[field.name]
            holds_any = field.type in (pa.string(), pa.json_())
            kind = field.type if holds_any else self.schema.field(field.name).type
            columns[field.name] = cell_array([cells.get(column) for cells in rows], kind)
        return pa.RecordBatch.from_arrays(list(columns.values()), names=list(columns))


def _header(head: list[_Row], settings: Input, expected: Collection[str]) -> tuple[dict[int, str], int]:
    """The names by column, and the number of the first row below them."""
    if not head:
        raise NoTable("is empty: its sheet has no header. Check `input.sheet` and `input.skip_rows`.")
    numbers: list[int] = []
    texts: list[list[str]] = []
    left = min(min(cells) for _, cells in head)
    for number, cells in head:
        if numbers and number > numbers[-1] + 1:
            numbers.append(number - 1)
            texts.append([])
        numbers.append(number)
        texts.append([cell_text(cells.get(column, "")).strip() for column in range(left, max(cells) + 1)])
    is_given = settings.skip_rows is not None or settings.columns or settings.header_rows == 0
    at = 0 if is_given else find_header(texts, expected)[0]
    height = header_height(texts[at:], settings)
    names = settings.columns or (texts[at] if height else [])
    return {column: name for column, name in enumerate(names, left) if name}, numbers[at] + height


def _is_review_sheet(package: Package) -> bool:
    if not {"Review", "How to"} <= package.sheets.keys():
        return False
    head = islice(SheetRows(package, package.sheets["Review"]), SAMPLE_ROWS)
    return any("state hash" in cells.values() for _, cells in head)
