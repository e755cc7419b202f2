"""What earlier rounds of review left: the rows that people saw, and the work that must not be overwritten."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from pipeline.errors import JobError
from pipeline.job.schema import Job
from pipeline.tables.files.location import Location, reading
from pipeline.tables.labels import sheets
from pipeline.tables.labels.corrections import Corrections
from pipeline.tables.labels.parsing import folded
from pipeline.tables.labels.sheets import Line, Reviewed, Sheet

_OUR_HEADINGS = (sheets.STATE, sheets.WHY, sheets.ROW, sheets.HASH, sheets.SAID)
_OUR_ENDINGS = (sheets.ANSWER, sheets.PROBABILITY, sheets.RUNNER_UP, sheets.GOLD)


def exists(place: Location) -> bool:
    with reading(place):
        return bool(place.info().is_file)


def holds_work(place: Location) -> bool:
    """Whether the file has anything that `review` did not put there."""
    if not exists(place):
        return False
    try:
        book = sheets.read_workbook(place)
    except JobError:  # a file that is no review sheet is someone's work too
        return True
    answers = sheets.hash_answers((cell.heading, cell.text) for row in book.rows for cell in row)
    if book.facts.get(sheets.ANSWERS_HASH, answers) != answers:  # someone typed over them
        return True
    shown = book.facts.get(sheets.SHOWN)
    ours = {*_OUR_HEADINGS, *(shown if isinstance(shown, list) else ())}
    return not all(cell.heading in ours or cell.heading.endswith(_OUR_ENDINGS) for row in book.rows for cell in row)


def worked_rows(sheet: Sheet) -> list[Reviewed]:
    """Those with a label or a note and, once someone has begun on the random sample, all of that.

    Were its blank rows dropped, a sample in which only the mistakes are filled in would pass for a whole one.
    """
    is_sample_begun = sheet.is_sample_begun
    return [
        row
        for row in sheet.rows
        if row.labels
        or (row.is_random and is_sample_begun)
        or any(folded(cell.heading) == sheets.NOTES for cell in row.cells)
    ]


def carried_lines(job: Job, sheet: Sheet) -> dict[bytes, Line]:
    """The worked rows, for the next round's sheet. An accepted answer becomes a label, as the answer may change."""
    lines: dict[bytes, Line] = {}
    for row in worked_rows(sheet):
        line = lines.setdefault(row.digest, {})
        was_random = line.get(sheets.WHY) == sheets.RANDOM
        for cell in row.cells:
            heading = sheets.NOTES if folded(cell.heading) == sheets.NOTES else cell.heading
            line[heading] = cell.text
            if heading == sheets.ROW or heading.endswith(sheets.PROBABILITY):
                with suppress(ValueError):
                    line[heading] = float(cell.text)
        line |= {name + sheets.RIGHT_LABEL: _spelled(job, name, label) for name, label in row.labels.items()}
        for name, label in row.labels.items():
            if sheets.UNSAID in label:
                line[name + sheets.NOT_REVIEWED] = _spelled(job, name, [index == sheets.UNSAID for index in label])
        line |= {sheets.HASH: row.digest.hex(), sheets.ACCEPT: None}
        if row.is_random or was_random:
            line[sheets.WHY] = sheets.RANDOM
    return lines


def what_was_said(job: Job, earlier: Corrections, digest: bytes) -> Line:
    """The cell with each reviewer's label, if the state is disputed."""
    said = "\n".join(
        f"{name}: {_spelled(job, name, label)} ({reviewer})"
        for name, disputes in earlier.disputes.items()
        for reviewer, label in earlier.by_reviewer(disputes.get(digest, {})).items()
    )
    return {sheets.SAID: said} if said else {}


def _spelled(job: Job, name: str, label: Sequence[int]) -> str:
    return job.questions[name].spell(np.array(label, np.float64).clip(min=0))
