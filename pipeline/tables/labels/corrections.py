"""Labels that people gave in a review sheet.

Columns are found by their headings and rows by their state's hash, so sorting and moving either does no harm.
"""

import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from io import BytesIO
from math import isnan

from pipeline.errors import JobError, printable, require_extra, suggest
from pipeline.job.schema import Job
from pipeline.tables.files.location import Location, location_of, reading
from pipeline.tables.labels.parsing import LabelReader, Names, folded

HASH, WHY, RANDOM, RIGHT_LABEL = "state hash", "why", "random", ": right label"
_HASH = re.compile("[0-9a-f]{32}")


@dataclass(frozen=True)
class Cell:
    heading: str
    text: str
    address: str


@dataclass(frozen=True)
class Reviewed:
    """One row of a review sheet."""

    digest: bytes
    is_random: bool
    labels: Mapping[str, int]
    """By question, where a person gave one."""
    cells: Sequence[Cell]


def read_corrections(job: Job) -> dict[str, dict[bytes, int]]:
    """By question, then by the hash of a state: the index of the label that a person gave."""
    if not job.corrections:
        return {}
    rows = read_review(job, location_of(job.corrections))
    return {name: {row.digest: row.labels[name] for row in rows if name in row.labels} for name in job.questions}


def read_review(job: Job, place: Location) -> list[Reviewed]:
    """The sheet's rows. Raises JobError, naming the cells, for labels that cannot be used."""
    names = list(job.questions)
    headings = Names([name + RIGHT_LABEL for name in names])
    readers = {name: LabelReader(question) for name, question in job.questions.items()}
    first: dict[tuple[str, str], tuple[int, Cell]] = {}
    rows, problems = [], []
    for cells in read_cells(place):
        texts = {folded(cell.heading): folded(cell.text) for cell in cells if folded(cell.heading) in (HASH, WHY)}
        digest, labels = texts.get(HASH, ""), {}
        for cell in (cell for cell in cells if folded(cell.heading).endswith(RIGHT_LABEL)):
            problem = None
            if (column := headings.find(cell.heading)) is None:
                problem = f"the job has no question for {printable(cell.heading)!r}. Rename or delete that column."
            elif not _HASH.fullmatch(digest):
                problem = f"this row's {HASH!r} is missing or changed. Put it back, or delete the row."
            elif (label := readers[name := names[column]].read(cell.text)) is None or isnan(label) or label % 1:
                advice = suggest(cell.text[:200], job.questions[name].labels)
                problem = f"{printable(cell.text, 60)!r} is not a label of {printable(name)!r}. {advice}"
            elif (earlier := first.setdefault((digest, name), (int(label), cell)))[0] != label:
                problem = f"{earlier[1].address} gives the same row another label. Clear one of them."
            else:
                labels[name] = int(label)
            if problem:
                problems.append(f"{place}, cell {cell.address}: {problem}")
        if _HASH.fullmatch(digest):
            rows.append(Reviewed(bytes.fromhex(digest), texts.get(WHY) == RANDOM, labels, cells))
    if problems:
        raise JobError(
            "\n".join(problems[:10] + [f"{len(problems) - 10:,} more cells are wrong."] * (len(problems) > 10))
        )
    return rows


def read_cells(place: Location) -> Iterator[list[Cell]]:
    """The filled cells of each row below the headings, from every tab that has the headings."""
    require_extra("report", "openpyxl")
    from openpyxl.utils import get_column_letter

    has_headings = False
    for title, rows in _read_tabs(place).items():
        headings: dict[int, str] = {}
        for number, row in enumerate(rows, 1):
            texts = ("" if value is None else str(value).replace("_x005F_", "_") for value in row)  # an escaped _
            filled = {at: text for at, text in enumerate(texts, 1) if text.strip()}
            if headings:
                yield [
                    Cell(headings.get(at, ""), text, f"{printable(title)}!{get_column_letter(at)}{number}")
                    for at, text in filled.items()
                ]
            elif HASH in (words := [folded(text) for text in filled.values()]):
                headings = filled
                has_headings |= any(word.endswith(RIGHT_LABEL) for word in words)
    if not has_headings:
        raise JobError(
            f"{place} is not a review sheet: no row has the headings {HASH!r} and 'QUESTION{RIGHT_LABEL}'. "
            "Put them back, or name a sheet that `jev-pipeline review` wrote."
        )


def _read_tabs(place: Location) -> dict[str, list[tuple[object, ...]]]:
    from openpyxl import load_workbook

    with reading(place):
        if not place.info().is_file:
            raise JobError(
                f"`corrections`: there is no sheet at {place}. Check the path, or write the sheet with "
                "`jev-pipeline review`. A job that has no output to review yet needs one run without `corrections`."
            )
        with place.system.open_input_file(place.path) as stream:
            content = BytesIO(stream.read())
    try:
        with warnings.catch_warnings(action="ignore"):  # about features that openpyxl would lose on saving
            tabs = load_workbook(content, read_only=True, data_only=True).worksheets
            for tab in tabs:
                tab.reset_dimensions()  # some programs state a wrong size
            return {tab.title: list(tab.iter_rows(values_only=True)) for tab in tabs}
    except Exception as error:  # a damaged workbook raises whatever its zip, XML or cell parser does
        reason = printable(str(error)).rstrip(".")
        raise JobError(f"Cannot read {place} as a workbook: {reason}. Save it as .xlsx, with no password.") from error
