"""The workbook that a reviewer fills in."""

import re
from collections.abc import Collection, Mapping, Sequence
from io import BytesIO
from typing import Any

from openpyxl import Workbook
from openpyxl.cell import WriteOnlyCell
from openpyxl.styles import Alignment, Font, NamedStyle, PatternFill
from openpyxl.styles.fonts import DEFAULT_FONT
from openpyxl.utils import get_column_letter
from openpyxl.worksheet.datavalidation import DataValidation

from pipeline.job.schema import Job
from pipeline.tables.labels.sheets import (
    ACCEPT,
    ANSWER,
    ANSWERS_HASH,
    DISPUTED,
    GOLD,
    HASH,
    MADE_FOR,
    NOT_REVIEWED,
    NOTES,
    PROBABILITY,
    RANDOM,
    RIGHT_LABEL,
    ROW,
    RUNNER_UP,
    SAID,
    SHOWN,
    STATE,
    TAGS,
    WHY,
    Line,
    hash_answers,
)
from pipeline.tables.values import to_json

_NOT_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_LOOKS_ESCAPED = re.compile("_(?=x[0-9A-Fa-f]{4}_)")
_CELL_UNITS = 32_000  # of UTF-16; a cell holds 32,767
_HOW_TO = [
    "Pick the right label in the yellow cells. A blank cell keeps the model's answer.",
    f"Type x under '{ACCEPT}' to say that the model is right in all the cells of that row that you left blank.",
    f"Rows marked '{RANDOM}' measure the model's accuracy, once every one of them is filled in or accepted.",
    f"In rows marked '{DISPUTED}', reviewers disagreed. Your label there wins.",
    f"You may sort, filter, add columns, write notes, and delete rows that are not marked '{RANDOM}'.",
    f"Keep the headings and the '{HASH}' column as they are, and save as .xlsx.",
]


def render_sheet(job: Job, lines: Sequence[Line], *, shown: Sequence[str], facts: Mapping[str, object]) -> bytes:
    """`shown` are the headings of the input's columns. `facts` are recorded beside the job's `state`."""
    book = Workbook(write_only=True)
    _add_styles(book)
    sheet, how_to, labels = (book.create_sheet(title) for title in ("Review", "How to", "Labels"))
    columns = _columns(job, {heading for line in lines for heading in line}, shown)
    letters = {heading: get_column_letter(place) for place, heading in enumerate(columns, 1)}
    for heading, (width, _) in columns.items():
        sheet.column_dimensions[letters[heading]].width = width
    sheet.freeze_panes, sheet.auto_filter.ref = "B2", f"A1:{letters[ACCEPT]}{len(lines) + 1}"
    sheet.append([_cell(sheet, heading, "heading") for heading in columns])
    for line in lines:
        sheet.append([_cell(sheet, line.get(heading), style) for heading, (_, style) in columns.items()])
    answers = hash_answers(cell for line in lines for cell in line.items() if cell[0] in columns)
    tags = {name: question.labels for name, question in job.questions.items() if question.takes_several}
    _write_how_to(how_to, job, {MADE_FOR: job.state, SHOWN: shown, TAGS: tags, **facts, ANSWERS_HASH: answers})
    last_row = max(len(lines), 1) + 1
    no_typing = DataValidation("custom", "FALSE", showErrorMessage=True, error="Type the label in the yellow cell.")
    for letter in (letter for heading, letter in letters.items() if heading.endswith((ANSWER, GOLD))):
        no_typing.add(f"{letter}2:{letter}{last_row}")
    # A list written into the rule itself could hold neither commas nor more than 255 characters.
    labels.sheet_state = "hidden"
    for row, (name, question) in enumerate(job.questions.items(), 1):
        labels.append([_cell(labels, label, "entry") for label in question.labels])
        letter, options = letters[name + RIGHT_LABEL], f"$A${row}:${get_column_letter(len(question.labels))}${row}"
        rule = DataValidation(
            "list", f"Labels!{options}", allow_blank=True, showErrorMessage=not question.takes_several
        )
        rule.add(f"{letter}2:{letter}{last_row}")
        sheet.data_validations.append(rule)
    sheet.data_validations.append(no_typing)
    book.save(content := BytesIO())
    return content.getvalue()


def _columns(job: Job, filled: Collection[str], shown: Sequence[str]) -> dict[str, tuple[int, str]]:
    """Each column's width and style, by heading."""
    columns = {STATE: (70, "text"), **dict.fromkeys(shown, (20, "text")), WHY: (16, "text")}
    if SAID in filled:
        columns[SAID] = (30, "text")
    for name, question in job.questions.items():
        width = 32 if question.takes_several else 16
        if name + GOLD in filled:
            columns[name + GOLD] = (width, "text")
        columns[name + ANSWER] = (width, "text")
        columns[name + PROBABILITY] = (13, "share")
        columns[name + RUNNER_UP] = (width, "text")
        columns[name + RIGHT_LABEL] = (width + 2, "entry")
        if name + NOT_REVIEWED in filled:
            columns[name + NOT_REVIEWED] = (width, "text")
    return columns | {NOTES: (30, "text"), ROW: (9, "aside"), HASH: (11, "aside"), ACCEPT: (11, "entry")}


def _write_how_to(tab: Any, job: Job, facts: Mapping[str, object]) -> None:
    tab.column_dimensions["A"].width = 26
    for sentence in _HOW_TO:
        tab.append([sentence])
    for name, question in job.questions.items():
        if question.takes_several:
            sentence = f"For '{name}', type every tag that applies, with ; between them, or type none. The tags: "
            tab.append([_storable(sentence + "; ".join(question.labels))])
    tab.append([])
    for key, value in facts.items():
        if value:
            tab.append([_cell(tab, key, "aside"), _cell(tab, to_json(value).decode(), "aside")])


def _add_styles(book: Workbook) -> None:
    styles: Mapping[str, dict[str, Any]] = {
        "heading": {"font": Font("Calibri", 11, bold=True), "fill": PatternFill("solid", "E4E7EB")},
        "text": {},
        "share": {"number_format": "0.00"},
        # As text, so that a label such as 007 or 1/2 is not turned into a number or a date.
        "entry": {"number_format": "@", "fill": PatternFill("solid", "FFF6D0")},
        "aside": {"font": Font("Calibri", 11, color="808080"), "alignment": Alignment("left", "top")},
    }
    usual: dict[str, Any] = {"font": DEFAULT_FONT, "alignment": Alignment("left", "top", wrap_text=True)}
    for name, style in styles.items():
        book.add_named_style(NamedStyle(name, **(usual | style)))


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
