"""The workbook that a reviewer fills in."""

import re
from collections.abc import Mapping, Sequence
from io import BytesIO
from typing import Any

from openpyxl import Workbook
from openpyxl.cell import WriteOnlyCell
from openpyxl.styles import Alignment, Font, NamedStyle, PatternFill
from openpyxl.styles.fonts import DEFAULT_FONT
from openpyxl.utils import get_column_letter
from openpyxl.worksheet.datavalidation import DataValidation

from pipeline.job.schema import Job
from pipeline.tables.labels.sheets import HASH, RANDOM, RIGHT_LABEL, WHY

STATE, NOTES, ROW = "state", "notes", "row"
ANSWER, PROBABILITY, RUNNER_UP = ": answer", ": probability", ": runner-up"

Line = dict[str, str | float | None]
"""A row's cells, by heading."""

_NOT_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_LOOKS_ESCAPED = re.compile("_(?=x[0-9A-Fa-f]{4}_)")
_CELL_UNITS = 32_000  # of UTF-16; a cell holds 32,767
_HOW_TO = [
    "Pick the right label in the yellow cells. A blank cell keeps the model's answer.",
    f"In rows marked '{RANDOM}', fill in every yellow cell, also where the model is right: they measure its accuracy.",
    "You may sort, filter, delete rows, add columns and write notes.",
    f"Keep the headings and the '{HASH}' column as they are, and save as .xlsx.",
]


def render_sheet(job: Job, lines: Sequence[Line]) -> bytes:
    book = Workbook(write_only=True)
    _add_styles(book)
    sheet, how_to, labels = (book.create_sheet(title) for title in ("Review", "How to", "Labels"))
    columns = {STATE: (70, "text"), WHY: (16, "text")}
    for name in job.questions:
        columns |= {name + ANSWER: (16, "text"), name + PROBABILITY: (13, "share"), name + RUNNER_UP: (16, "text")}
        columns[name + RIGHT_LABEL] = (18, "entry")
    columns |= {NOTES: (30, "text"), ROW: (9, "aside"), HASH: (36, "aside")}
    letters = {heading: get_column_letter(place) for place, heading in enumerate(columns, 1)}
    for heading, (width, _) in columns.items():
        sheet.column_dimensions[letters[heading]].width = width
    sheet.freeze_panes, sheet.auto_filter.ref = "B2", f"A1:{letters[HASH]}{len(lines) + 1}"
    sheet.append([_cell(sheet, heading, "heading") for heading in columns])
    for line in lines:
        sheet.append([_cell(sheet, line.get(heading), style) for heading, (_, style) in columns.items()])
    for sentence in _HOW_TO:
        how_to.append([sentence])
    # A list written into the rule itself could hold neither commas nor more than 255 characters.
    labels.sheet_state = "hidden"
    for row, (name, question) in enumerate(job.questions.items(), 1):
        labels.append([_cell(labels, label, "entry") for label in question.labels])
        letter, options = letters[name + RIGHT_LABEL], f"$A${row}:${get_column_letter(len(question.labels))}${row}"
        rule = DataValidation("list", f"Labels!{options}", allow_blank=True, showErrorMessage=True)
        rule.add(f"{letter}2:{letter}{max(len(lines), 1) + 1}")
        sheet.data_validations.append(rule)
    book.save(content := BytesIO())
    return content.getvalue()


def _add_styles(book: Workbook) -> None:
    styles: Mapping[str, dict[str, Any]] = {
        "heading": {"font": Font("Calibri", 11, bold=True), "fill": PatternFill("solid", "E4E7EB")},
        "text": {},
        "share": {"number_format": "0.00"},
        # As text, so that a label such as 007 or 1/2 is not turned into a number or a date.
        "entry": {"number_format": "@", "fill": PatternFill("solid", "FFF6D0")},
        "aside": {"font": Font("Calibri", 11, color="808080")},
    }
    alignment = Alignment("left", "top", wrap_text=True)
    for name, style in styles.items():
        book.add_named_style(NamedStyle(name, alignment=alignment, **{"font": DEFAULT_FONT, **style}))


def _cell(sheet: Any, value: str | float | None, style: str) -> Any:
    cell = WriteOnlyCell(sheet, _storable(value) if isinstance(value, str) else value)
    cell.style = style
    if isinstance(value, str):
        cell.data_type = "s"  # openpyxl takes "=…" for a formula and "#N/A" for an error
        if value.startswith(("=", "+", "-", "@")):
            cell.quotePrefix = True  # and so would Excel, once the cell is edited
    return cell


def _storable(text: str) -> str:
    text = _LOOKS_ESCAPED.sub("_x005F_", _NOT_XML.sub("\ufffd", text[: _CELL_UNITS + 1]))
    units = text.encode("utf-16-le")
    return text if len(units) <= 2 * _CELL_UNITS else units[: 2 * _CELL_UNITS].decode("utf-16-le", "ignore") + "…"
