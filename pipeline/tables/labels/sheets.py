"""One review sheet, read back.

Columns are found by their headings and rows by their state's hash, so sorting and moving either does no harm.
"""

import re
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from io import BytesIO

import msgspec

from pipeline.errors import JobError, printable, require_extra
from pipeline.job.schema import Job
from pipeline.tables.files.location import Location, reading
from pipeline.tables.labels.parsing import LabelReader, Names, as_truth, folded
from pipeline.tables.names import loose
from pipeline.tables.states import digest_state
from pipeline.tables.values import to_json

# Headings, and the endings of each question's.
STATE, WHY, NOTES, ROW, HASH = "state", "why", "notes", "row", "state hash"
ACCEPT, SAID = "accept answers", "reviewers said"
ANSWER, PROBABILITY, RUNNER_UP, RIGHT_LABEL, GOLD = (
    ": answer",
    ": probability",
    ": runner-up",
    ": right label",
    ": gold",
)
NOT_REVIEWED = ": tags not reviewed"
# Why a row is there.
RANDOM, DISPUTED = "random", "disputed"
# What a sheet records about itself, each as JSON in the cell to the right of these words.
MADE_FOR, REVIEWER, SHOWN = "Made for the state", "Reviewer", "Columns of the input"
ROUND, SAMPLE_SIZE, CUT_TO, ANSWERS_HASH = "Round", "Random rows", "Has hashes of states cut to", "Hash of the answers"
TAGS = "Tags reviewed"
_FACTS = (MADE_FOR, TAGS, REVIEWER, SHOWN, ROUND, SAMPLE_SIZE, CUT_TO, ANSWERS_HASH)

_HASH = re.compile("[0-9a-f]{32}")
_TICKS = ("x", "ok", "✓", "✔", "accept")
_PROBLEMS_SHOWN = 10
_ROWS_TRIED = 50
_SHORTEST_LIMIT = 20

type Line = dict[str, str | float | None]
"""A row's cells, by heading."""
type Label = tuple[int, ...]
"""A label index for each part of a question."""
UNSAID = -1
"""In place of the index for a tag that the job gained after the row was reviewed."""


@dataclass(frozen=True)
class Cell:
    heading: str
    text: str
    address: str


@dataclass(frozen=True)
class Workbook:
    rows: list[list[Cell]]
    """The filled cells of each row below the headings, from every tab that has the headings."""
    facts: dict[str, object]

    def number(self, fact: str) -> int:
        """0 if the sheet does not record it."""
        return value if isinstance(value := self.facts.get(fact), int) else 0


@dataclass(frozen=True)
class Reviewed:
    """One row of a review sheet."""

    digest: bytes
    why: str
    labels: Mapping[str, Label]
    """By question, where a person gave one or accepted the model's."""
    accepted: Collection[str]
    """The questions whose label is the model's, by a mark under ACCEPT."""
    cells: Sequence[Cell]

    @property
    def is_random(self) -> bool:
        return self.why == RANDOM

    @property
    def state(self) -> str:
        """As the sheet shows it."""
        return next((cell.text for cell in self.cells if folded(cell.heading) == STATE), "")


@dataclass(frozen=True)
class Sheet:
    place: Location
    rows: list[Reviewed]
    reviewer: str
    """The name that it was made for, or else the name of the first sheet of its line of rounds."""
    round: int
    """How many sheets it has taken the place of."""
    deleted_random_rows: int
    cut_to: frozenset[int]
    """Sheets of version 0.1 know a row by its state as `max_state_chars` cut it. The limits that may have done so."""

    @property
    def is_sample_begun(self) -> bool:
        return any(row.is_random and row.labels for row in self.rows)


def read_sheet(job: Job, place: Location) -> Sheet:
    """Raises JobError for a sheet of another `state` and, naming the cells, for labels that cannot be used."""
    book = read_workbook(place)
    reader = _RowReader(job, book.facts.get(TAGS))
    rows = [row for cells in book.rows if (row := reader.read(cells))]
    if problems := [f"{place}, cell {problem}" for problem in reader.problems]:
        more = len(problems) - _PROBLEMS_SHOWN
        raise JobError("\n".join(problems if more <= 0 else [*problems[:-more], f"{more:,} more cells are wrong."]))
    made_for = book.facts.get(MADE_FOR) or _state_proved_by(rows, job)
    if made_for and _shape(made_for) != _shape(job.state) and any(row.labels for row in rows):
        renamed = f" If a column was only renamed, edit {MADE_FOR!r} in the sheet." if MADE_FOR in book.facts else ""
        raise JobError(
            f"{place} was made for `state: {printable(to_json(made_for).decode())}`, and the job has "
            f"`state: {printable(to_json(job.state).decode())}`, so its labels would match no row. "
            f"Put `state` back, or take the sheet out of the job.{renamed}"
        )
    sampled = {row.digest for row in rows if row.is_random}
    return Sheet(
        place,
        rows,
        reviewer=str(book.facts.get(REVIEWER, place.name)),
        round=book.number(ROUND),
        deleted_random_rows=max(book.number(SAMPLE_SIZE) - len(sampled), 0),
        cut_to=_cut_to(book, rows, job),
    )


def _cut_to(book: Workbook, rows: Sequence[Reviewed], job: Job) -> frozenset[int]:
    if MADE_FOR in book.facts:
        recorded = book.facts.get(CUT_TO)
        return (
            frozenset(each for each in recorded if isinstance(each, int)) if isinstance(recorded, list) else frozenset()
        )
    limits = {job.max_state_chars} if job.max_state_chars else set()
    # The limit may have changed since. Texts that end differently at the very same length give the old one away.
    length = max((len(row.state) for row in rows), default=0)
    endings = {row.state[-_SHORTEST_LIMIT:] for row in rows if len(row.state) == length}
    if isinstance(job.state, str) and length >= _SHORTEST_LIMIT and len(endings) > 1:
        limits.add(length)
    return frozenset(limits)


class _RowReader:
    def __init__(self, job: Job, reviewed_tags: object) -> None:
        self._questions = job.questions
        self._reviewed_tags = reviewed_tags if isinstance(reviewed_tags, dict) else {}
        self.problems: list[str] = []
        self._names = list(job.questions)
        self._right_labels = Names([name + RIGHT_LABEL for name in self._names])
        self._answers = Names([name + ANSWER for name in self._names])
        self._readers = {name: LabelReader(question) for name, question in job.questions.items()}
        self._first: dict[tuple[str, str], tuple[Label, Cell]] = {}
        self._folded, self._label = cache(folded), cache(self._read_label)

    def read(self, cells: list[Cell]) -> Reviewed | None:
        """None for a row without a hash."""
        by_heading = {self._folded(cell.heading): cell for cell in cells}
        digest, why = (folded(by_heading[heading].text) if heading in by_heading else "" for heading in (HASH, WHY))
        accepted = self._accepted(cells, by_heading.get(ACCEPT))
        given = []
        for cell in cells:
            if not self._folded(cell.heading).endswith(RIGHT_LABEL):
                continue
            if (column := self._right_labels.find(cell.heading)) is None:
                self._report(
                    cell, f"the job has no question for {printable(cell.heading)!r}. Rename or delete that column."
                )
            else:
                accepted.pop(self._names[column], None)
                given.append((self._names[column], cell))
        labels = {
            name: self._without_later_tags(name, label, by_heading.get(self._folded(name + NOT_REVIEWED)))
            for name, cell in [*given, *accepted.items()]
            if (label := self._checked(digest, name, cell))
        }
        return Reviewed(bytes.fromhex(digest), why, labels, accepted.keys(), cells) if _HASH.fullmatch(digest) else None

    def _without_later_tags(self, name: str, label: Label, not_reviewed: Cell | None) -> Label:
        """To leave a tag out says nothing of it, if the reviewer did not know of it."""
        if not isinstance(known := self._reviewed_tags.get(name), list) or not self._questions[name].takes_several:
            return label
        unknown = (not_reviewed and self._readers[name].split(not_reviewed.text)) or []
        reviewed = set(map(str, known)).difference(unknown)
        tags = zip(self._questions[name].labels, label, strict=True)
        return tuple(index if index or tag in reviewed else UNSAID for tag, index in tags)

    def _accepted(self, cells: list[Cell], mark: Cell | None) -> dict[str, Cell]:
        """The cells with the model's answers, by question, if the row has a mark under ACCEPT."""
        if mark is None or as_truth(mark.text) is False:
            return {}
        if not as_truth(mark.text) and folded(mark.text) not in _TICKS:
            self._report(mark, f"{printable(mark.text, 60)!r} is neither yes nor no. Type x to accept the answers.")
            return {}
        columns = ((self._answers.find(cell.heading), cell) for cell in cells)
        return {self._names[column]: cell for column, cell in columns if column is not None}

    def _checked(self, digest: str, name: str, cell: Cell) -> Label | None:
        if not _HASH.fullmatch(digest):
            self._report(cell, f"this row's {HASH!r} is missing or changed. Put it back, or delete the row.")
        elif (label := self._label(name, cell.text)) is None:
            self._report(cell, self._readers[name].complaint(cell.text, name))
        elif (earlier := self._first.setdefault((digest, name), (label, cell)))[0] != label:
            self._report(cell, f"{earlier[1].address} gives the same row another label. Clear one of them.")
        else:
            return label
        return None

    def _read_label(self, name: str, text: str) -> Label | None:
        reader = self._readers[name]
        indexes = reader.read_parts(reader.split(text))
        if indexes is None or not all(float(index).is_integer() for index in indexes):
            return None
        return tuple(map(int, indexes))

    def _report(self, cell: Cell, problem: str) -> None:
        self.problems.append(f"{cell.address}: {problem}")


def _shape(state: object) -> object:
    """Equal for values of `state` that make the same states."""
    if isinstance(state, dict):
        return [(field, loose(str(column))) for field, column in state.items()]
    if isinstance(state, list):
        return [(column, loose(str(column))) for column in state]
    return loose(str(state))


def _state_proved_by(rows: Sequence[Reviewed], job: Job) -> object:
    """For a sheet that does not record its `state`: one other than the job's, if a row's text and hash prove it."""
    for row in rows[:_ROWS_TRIED]:
        text = row.state
        fields = dict(line.partition(": ")[::2] for line in text.split("\n"))
        if isinstance(job.state, str):
            # A column of objects makes fields too, but hardly one that is named after the column.
            if loose(job.state) in map(loose, fields) and digest_state(to_json(fields)) == row.digest:
                return list(fields)
        elif digest_state(to_json(text)) == row.digest and not text.startswith("{"):  # an object that was cut
            return next(iter(job.state_fields.values()))
        elif digest_state(to_json(fields)) == row.digest and list(fields) != list(job.state_fields):
            return list(fields)
    return None


def read_workbook(place: Location) -> Workbook:
    require_extra("report", "openpyxl")
    from openpyxl.utils import get_column_letter

    book, has_headings = Workbook([], {}), False
    for title, rows in _read_tabs(place).items():
        headings: dict[int, str] = {}
        tab = printable(title)
        for number, row in enumerate(rows, 1):
            texts = ("" if value is None else str(value).replace("_x005F_", "_") for value in row)  # an escaped _
            filled = {at: text for at, text in enumerate(texts, 1) if text.strip()}
            if headings:
                addresses = {at: f"{tab}!{get_column_letter(at)}{number}" for at in filled}
                book.rows.append([Cell(headings.get(at, ""), text, addresses[at]) for at, text in filled.items()])
            elif filled.get(1) in _FACTS and 2 in filled:
                book.facts[filled[1]] = _fact(filled[2])
            elif HASH in (words := [folded(text) for text in filled.values()]):
                headings = filled
                has_headings |= any(word.endswith(RIGHT_LABEL) for word in words)
    if not has_headings:
        raise JobError(
            f"{place} is not a review sheet: no row has the headings {HASH!r} and 'QUESTION{RIGHT_LABEL}'. "
            "Put them back, or name a sheet that `jev-pipeline review` wrote."
        )
    return book


def hash_answers(cells: Iterable[tuple[str, object]]) -> str:
    """Of the model's answers and the gold among these headings and values, in whatever order they stand."""
    ours = (f"{heading} {value}" for heading, value in cells if value and heading.endswith((ANSWER, GOLD)))
    return digest_state(to_json(sorted(map(folded, ours)))).hex()


def _fact(text: str) -> object:
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError:
        return text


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
