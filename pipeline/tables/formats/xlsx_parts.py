"""The XML inside a workbook, as rows of Python values."""

import posixpath
import re
import zipfile
from collections.abc import Callable, Iterator
from datetime import date, datetime, time, timedelta
from functools import cache
from typing import Any
from xml.parsers import expat

from pipeline.errors import JobError
from pipeline.tables.formats.text import MAX_ROW_CHARS
from pipeline.tables.formats.xlsx_cells import DAY_ZERO, FIRST_TRUE_DAY, MAX_COLUMNS, unescaped

MAX_EXPANSION = 200
MAX_HELD_BYTES = 32 << 20
"""A part that is held in memory, such as the shared texts, may pass one of these limits, but not both."""

_READ_BYTES = 1 << 16
_DAY_ZERO_1904 = datetime(1904, 1, 1)
_BUILT_IN_FORMATS = {
    **dict.fromkeys([14, 15, 16, 17, 27, 28, 29, 30, 31, 36, *range(50, 59)], "d"),
    **dict.fromkeys([18, 19, 20, 21, 32, 33, 34, 35, 45, 47], "h"),
    22: "d h",
    46: "[h]",
}
_NOT_A_FORMAT_CODE = re.compile(r'"[^"]*"|[\\_*].|\[(?![hms]+\])[^\]]*\]|general|e[+-]|am/pm')

type Start = Callable[[str, dict[str, str]], None]


class Package:
    """An open workbook. `sheets` has the path of each worksheet by its title, the hidden ones last."""

    def __init__(self, archive: zipfile.ZipFile, shown_as: str) -> None:
        self._archive, self.shown_as = archive, shown_as
        book = dict(self._links("").values())["officeDocument"]
        links = self._links(book)
        self._parts = dict(links.values())
        self.sheets: dict[str, str] = {}
        elements = self._elements(book)
        for tag, attributes in sorted(elements, key=lambda each: each[1].get("state", "visible") != "visible"):
            if tag == "sheet":
                kind, path = links[{local_name(key): value for key, value in attributes.items()}["id"]]
                if kind == "worksheet":
                    self.sheets[unescaped(attributes["name"])] = path
        self._is_1904 = any(attributes.get("date1904") in ("1", "true") for _, attributes in elements)

    def parse(
        self, path: str, start: Start, end: Callable[[str], None] | None, text: list[str] | None
    ) -> Iterator[None]:
        """Calls the handlers and fills `text`, pausing after each piece of the part."""
        parser = expat.ParserCreate()
        parser.buffer_text = True
        parser.StartElementHandler, parser.EndElementHandler = start, end
        parser.CharacterDataHandler = None if text is None else text.append
        parser.StartDoctypeDeclHandler = _refuse_doctype
        with self._archive.open(path) as part:
            while piece := part.read(_READ_BYTES):
                parser.Parse(piece)
                if part.tell() - parser.CurrentByteIndex > MAX_HELD_BYTES // 8:
                    raise ValueError("it has a tag that does not end")
                yield
        parser.Parse(b"", True)
        yield

    def _check_size(self, path: str) -> None:
        info = self._archive.getinfo(path)
        if info.file_size > max(MAX_HELD_BYTES, MAX_EXPANSION * info.compress_size):
            raise JobError(
                f"{self.shown_as}: its {path} has over {MAX_HELD_BYTES >> 20} MB and expands over {MAX_EXPANSION} "
                "times, which is the limit. Save the sheet as CSV."
            )

    def _elements(self, path: str) -> list[tuple[str, dict[str, str]]]:
        self._check_size(path)
        found: list[tuple[str, dict[str, str]]] = []

        def start(tag: str, attributes: dict[str, str]) -> None:
            if local_name(tag) in ("Relationship", "sheet", "workbookPr", "numFmt", "cellXfs", "xf", "dxfs"):
                found.append((local_name(tag), attributes))

        for _ in self.parse(path, start, None, None):
            pass
        return found

    def _links(self, path: str) -> dict[str, tuple[str, str]]:
        """The kind and path of each part that this one refers to, by id."""
        folder, name = posixpath.split(path)
        return {
            link["Id"]: (
                posixpath.basename(link["Type"]),
                posixpath.normpath(posixpath.join("/", folder, link["Target"])).lstrip("/"),
            )
            for _, link in self._elements(posixpath.join(folder, "_rels", f"{name}.rels"))
        }

    def shared_texts(self) -> list[str]:
        if (path := self._parts.get("sharedStrings")) is None:
            return []
        self._check_size(path)
        texts: list[str] = []
        runs: list[str] = []
        characters: list[str] = []

        def end(tag: str) -> None:
            name = local_name(tag)
            if name == "t":
                runs.append("".join(characters))
            elif name == "rPh":  # a reading aid above Japanese text
                runs.pop()
            elif name == "si":
                texts.append(unescaped("".join(runs)))
                runs.clear()

        for _ in self.parse(path, lambda *_: characters.clear(), end, characters):
            pass
        return texts

    def time_styles(self) -> dict[str, Callable[[float], Any]]:
        """For each cell style that shows a number as a date or time, what converts the number."""
        codes, styles, is_for_cells = dict(_BUILT_IN_FORMATS), [], False
        for tag, attributes in self._elements(self._parts["styles"]) if "styles" in self._parts else ():
            if tag == "dxfs":  # conditional formats reuse the numbers
                break
            if tag == "numFmt":
                codes[int(attributes["numFmtId"])] = attributes["formatCode"]
            elif tag == "xf" and is_for_cells:
                styles.append(int(attributes.get("numFmtId", 0)))
            is_for_cells |= tag == "cellXfs"
        converters = (_converter(codes.get(style, ""), self._is_1904) for style in styles)
        return {str(number): convert for number, convert in enumerate(converters) if convert}


def _refuse_doctype(*_: object) -> None:
    raise ValueError("it has a DOCTYPE")


@cache
def local_name(tag: str) -> str:
    return tag.rpartition(":")[2]


def _converter(code: str, is_1904: bool) -> Callable[[float], Any] | None:
    letters = set(_NOT_A_FORMAT_CODE.sub("", code.lower().split(";")[0]))
    has_time = bool(letters & set("hs"))
    has_date = bool(letters & set("dy")) or ("m" in letters and not has_time)

    def convert(days: float) -> Any:
        span = timedelta(milliseconds=round(days * 86_400_000))
        if "[" in letters or (not has_date and not 0 <= days < 1):
            return span
        if not has_date:
            return (datetime.min + span).time()
        moment = (_DAY_ZERO_1904 if is_1904 else DAY_ZERO) + span
        if not is_1904 and 0 < days < FIRST_TRUE_DAY - 1:
            moment += timedelta(days=1)
        return moment if has_time or moment.time() != time() else moment.date()

    return convert if has_date or has_time else None


@cache
def _column_index(letters: str) -> int:
    number = 0
    for letter in letters:
        number = 26 * number + ord(letter) - ord("A") + 1
    if not 0 < number <= MAX_COLUMNS:
        raise ValueError("a cell is outside the sheet")
    return number - 1


class SheetRows:
    """One pass over a sheet: each row's number, and the values of its filled cells by the index of their column."""

    def __init__(self, package: Package, path: str) -> None:
        self._package, self._path = package, path
        self._shared, self._time_styles = package.shared_texts(), package.time_styles()
        self._rows: list[tuple[int, dict[int, Any]]] = []
        self._number, self._column, self._row_chars = 0, -1, 0
        self._cells: dict[int, Any] = {}
        self._cell: dict[str, str] = {}
        self._characters: list[str] = []
        self._runs: list[str] = []
        self._is_formula = False
        self.uncomputed: set[int] = set()
        """The columns that have a formula with no saved result."""

    def __iter__(self) -> Iterator[tuple[int, dict[int, Any]]]:
        for _ in self._package.parse(self._path, self._start, self._end, self._characters):
            if self._row_chars + sum(map(len, self._characters)) > MAX_ROW_CHARS:
                where = f"{self._package.shown_as}, row {self._number}"
                raise JobError(f"{where}: this row has over {MAX_ROW_CHARS:,} characters. Shorten it.")
            rows, self._rows = self._rows, []
            yield from rows

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        self._characters.clear()
        name = local_name(tag)
        if name == "c":
            address = attributes.get("r")
            self._column = _column_index(address.rstrip("0123456789")) if address else self._column + 1
            self._cell, self._runs, self._is_formula = attributes, [], False
        elif name == "row":
            self._number = int(attributes.get("r", self._number + 1))
            self._cells, self._column, self._row_chars = {}, -1, 0

    def _end(self, tag: str) -> None:
        name = local_name(tag)
        if name in ("v", "t"):
            self._runs.append(text := "".join(self._characters))
            self._row_chars += len(text) + 1
        elif name == "c":
            if text := "".join(self._runs):
                self._cells[self._column] = self._value(text)
            elif self._is_formula and self._cell.get("t") != "str":
                self.uncomputed.add(self._column)
        elif name == "row":
            self._rows.append((self._number, self._cells))
        elif name == "f":
            self._is_formula = True
        elif name == "rPh":
            self._runs.pop()

    def _value(self, text: str) -> Any:
        kind = self._cell.get("t", "n")
        if kind == "s":
            return self._shared[int(text)]
        if kind == "b":
            return text in ("1", "true")
        if kind == "d":
            return _from_iso(text)
        if kind != "n":
            return unescaped(text)
        number = float(text)
        if convert := self._time_styles.get(self._cell.get("s", "0")):
            try:
                return convert(number)
            except OverflowError:  # Excel shows ##### for it
                pass
        if number.is_integer() and abs(number) <= 2**53:
            return int(text) if text.isdigit() else int(number)
        return int(text) if text.lstrip("-").isdigit() and abs(number) < 2**63 else number


def _from_iso(text: str) -> date | time:
    if ":" not in text:
        return date.fromisoformat(text)
    return (datetime if "T" in text else time).fromisoformat(text).replace(tzinfo=None)
