"""A round of review: the rows that most need a person, in a sheet that keeps the labels of earlier rounds."""

from contextlib import suppress
from dataclasses import replace
from itertools import count

from msgspec import Struct

from pipeline.errors import JobError
from pipeline.job.schema import Job
from pipeline.quality.output_reader import LabeledOutput
from pipeline.quality.review_sheet import ANSWER, NOTES, PROBABILITY, ROW, RUNNER_UP, STATE, Line, render_sheet
from pipeline.quality.selection import pick_rows
from pipeline.tables.files.location import Location, location_of, reading
from pipeline.tables.files.saving import save
from pipeline.tables.labels.parsing import folded
from pipeline.tables.labels.sheets import HASH, RANDOM, RIGHT_LABEL, WHY, Reviewed, read_review, read_workbook

_MOST_ROWS = 100_000


class Review(Struct, frozen=True):
    output: str
    rows: int
    """New in this round: `unsure` and `random`."""
    unsure: int
    random: int
    carried: int
    """Filled rows that were copied from the earlier sheet."""
    is_in_use: bool
    """Whether the job's `corrections` names this sheet."""


def write_review(
    job: Job, *, rows: int = 200, random: int | None = None, sample: bool = False, path: str | None = None
) -> Review:
    """`random` of the `rows` are a random sample; a quarter when None. `path` defaults to the job's own sheet."""
    random = rows // 4 if random is None else random
    if not 1 <= rows <= _MOST_ROWS or not 0 <= random <= rows:
        raise JobError(f"--rows must be from 1 to {_MOST_ROWS:,}, and --random from 0 to --rows.")
    own = _own_sheet(job)
    target = location_of(path) if path else own
    if not target.path.lower().endswith(".xlsx"):
        raise JobError(f"A review sheet is a workbook, and {target} is not. Give it a name that ends in .xlsx.")
    _spare_work(target)
    earlier = _earlier_lines(job, own)
    sampled = {digest for digest, line in earlier.items() if line.get(WHY) == RANDOM}
    new = pick_rows(LabeledOutput(job, sample=sample), rows=rows, random=random, sampled=sampled, reviewed=earlier)
    lines = [earlier.get(digest, {}) | line for digest, line in new.items()]
    content = render_sheet(job, lines + [line for digest, line in earlier.items() if digest not in new])
    _spare_work(target)  # someone may have saved it meanwhile
    drawn = sum(line[WHY] == RANDOM for line in lines)
    is_in_use = bool(job.corrections) and target.is_same(own)
    return Review(save(content, target), len(new), len(new) - drawn, drawn, len(earlier), is_in_use)


def _own_sheet(job: Job) -> Location:
    """The job's `corrections`, or else `out.review.xlsx` for the output `out.parquet`."""
    if job.corrections:
        return location_of(job.corrections[0])
    beside = location_of(job.output.path).beside("review")
    return replace(beside, path=beside.path.rpartition(".review")[0] + ".review.xlsx")


def _exists(place: Location) -> bool:
    with reading(place):
        return bool(place.info().is_file)


def _is_ours(heading: str) -> bool:
    """Whether `review` fills the cells under this heading, and not a person."""
    return heading in (STATE, WHY, ROW, HASH) or heading.endswith((ANSWER, PROBABILITY, RUNNER_UP))


def _spare_work(target: Location) -> None:
    if not _exists(target):
        return
    with suppress(JobError):  # a file that is no review sheet is someone's work too
        if all(_is_ours(cell.heading) for cells in read_workbook(target).rows for cell in cells):
            return
    others = (target.beside(str(number)) for number in count(2))
    raise JobError(
        f"{target} holds someone's work, so it was left as it is. For another round, which keeps the labels "
        f"of the job's sheet, add: --output {next(place for place in others if not _exists(place))}"
    )


def _earlier_lines(job: Job, sheet: Location) -> dict[bytes, Line]:
    """The rows in which someone gave a label or a note."""
    lines: dict[bytes, Line] = {}
    for row in read_review(job, sheet) if _exists(sheet) else ():
        if row.labels or any(folded(cell.heading) == NOTES for cell in row.cells):
            lines[row.digest] = lines.get(row.digest, {}) | _as_line(job, row)
    return lines


def _as_line(job: Job, row: Reviewed) -> Line:
    line: Line = {}
    for cell in row.cells:
        heading = NOTES if folded(cell.heading) == NOTES else cell.heading
        line[heading] = cell.text
        if heading == ROW or heading.endswith(PROBABILITY):
            with suppress(ValueError):
                line[heading] = float(cell.text)
    labels = {name + RIGHT_LABEL: job.questions[name].labels[index[0]] for name, index in row.labels.items()}
    return line | labels | {HASH: row.digest.hex()} | ({WHY: RANDOM} if row.is_random else {})
