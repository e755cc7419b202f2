"""A round of review: the rows that most need a person, in one sheet or in one for each reviewer."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, count, cycle

from msgspec import Struct

from pipeline.errors import JobError, printable
from pipeline.job.schema import Job
from pipeline.quality.agreement import Agreement, measure_agreement
from pipeline.quality.output_reader import LabeledOutput
from pipeline.quality.review_sheet import render_sheet
from pipeline.quality.rounds import carried_lines, exists, holds_work, what_was_said, worked_rows
from pipeline.quality.selection import Wanted, pick_rows
from pipeline.tables.files.location import Location, location_of
from pipeline.tables.files.saving import save
from pipeline.tables.labels import sheets
from pipeline.tables.labels.corrections import Corrections
from pipeline.tables.labels.parsing import folded
from pipeline.tables.labels.sheets import DISPUTED, RANDOM, WHY, Line, Sheet
from pipeline.tables.names import find_column

_MOST_ROWS = 100_000
_REVIEWER = re.compile(r"\w[\w -]{0,39}")
_TAKEN_HEADINGS = (sheets.STATE, WHY, sheets.NOTES, sheets.ROW, sheets.HASH, sheets.ACCEPT, sheets.SAID)


class Review(Struct, frozen=True, kw_only=True):
    output: str
    """The first of `outputs`."""
    outputs: list[str]
    rows: int
    """New in this round: `unsure`, `random`, `disagreements` and `disputed`."""
    unsure: int
    random: int
    disagreements: int
    disputed: int
    overlap: int
    """Rows that every reviewer got."""
    carried: int
    """Filled rows that were copied from the earlier sheet."""
    is_in_use: bool
    """Whether the job's `corrections` names these sheets."""
    is_team: bool
    """Whether they go beside the earlier sheets, and not in place of one."""
    reviewers: dict[str, Agreement]
    """Of the earlier sheets, by question."""


def write_review(
    job: Job,
    *,
    rows: int = 200,
    random: int | None = None,
    sample: bool = False,
    path: str | None = None,
    disagreements: bool = False,
    split: Sequence[str] = (),
    overlap: int = 0,
    show: Sequence[str] = (),
) -> Review:
    """`random` of the `rows` are a random sample: when None, a quarter, or none with `disagreements`.

    A lone reviewer's next sheet takes the place of the last and carries its labels. A team's sheets add up.
    """
    if random is None:
        random = 0 if disagreements else rows // 4
    _check_options(job, rows=rows, random=random, disagreements=disagreements, split=split, overlap=overlap)
    is_team = bool(split) or len(job.corrections) > 1
    in_use = list(map(location_of, job.corrections))
    targets = _targets(job, path, split, is_team)
    earlier_places = in_use if in_use or is_team else [_default_sheet(job)]
    earlier = Corrections(job, [sheets.read_sheet(job, place) for place in earlier_places if exists(place)])
    worked = [row for sheet in earlier.sheets for row in worked_rows(sheet)]
    output = LabeledOutput(job, sample=sample)
    wanted = Wanted(rows=rows, random=random, disagreements=disagreements, shown=_shown_columns(output, show))
    sampled = {row.digest for row in worked if row.is_random}
    new = pick_rows(output, wanted, earlier, sampled=sampled, reviewed={row.digest for row in worked})
    carried = carried_lines(job, earlier.sheets[0]) if earlier.sheets and not is_team else {}
    lines = [carried.get(digest, {}) | line | what_was_said(job, earlier, digest) for digest, line in new.items()]
    shares, shared = _deal(lines, len(targets), overlap)
    shares[0] += [line for digest, line in carried.items() if digest not in new]
    replaced = earlier.sheets[0] if carried else None
    contents = [
        render_sheet(job, share, shown=[*wanted.shown], facts=_facts(share, name, earlier, replaced))
        for name, share in zip(split or [""], shares, strict=True)
    ]
    _spare_work(targets, path or targets[0].address, split)  # someone may have saved one meanwhile
    outputs = [save(content, target, output=output.place) for content, target in zip(contents, targets, strict=True)]
    reasons = Counter(line[WHY] for line in lines)
    doubted = len(lines) - reasons[RANDOM] - reasons[DISPUTED]
    return Review(
        output=outputs[0],
        outputs=outputs,
        rows=len(lines),
        unsure=0 if disagreements else doubted,
        random=reasons[RANDOM],
        disagreements=doubted if disagreements else 0,
        disputed=reasons[DISPUTED],
        overlap=shared,
        carried=len(carried),
        is_in_use=all(any(map(target.is_same, in_use)) for target in targets),
        is_team=is_team,
        reviewers=measure_agreement(earlier),
    )


def _check_options(
    job: Job, *, rows: int, random: int, disagreements: bool, split: Sequence[str], overlap: int
) -> None:
    if not 1 <= rows <= _MOST_ROWS or not 0 <= random <= rows:
        raise JobError(f"--rows must be from 1 to {_MOST_ROWS:,}, and --random from 0 to --rows.")
    if disagreements and not job.gold:
        raise JobError("--disagreements finds the rows whose answer differs from gold. Set the job's `gold` first.")
    if odd := [name for name in split if not _REVIEWER.fullmatch(name)]:
        raise JobError(
            f"--split: {printable(odd[0], 60)!r} cannot name a file. Use up to 40 letters, digits and dashes."
        )
    if len({name.casefold() for name in split}) < len(split):
        raise JobError("--split names a reviewer twice. Give each their own name.")
    if overlap and len(split) < 2:
        raise JobError("--overlap is how many rows every reviewer gets, and needs at least two names in --split.")
    if not 0 <= overlap <= rows:
        raise JobError(f"--overlap must be from 0 to --rows, which is {rows:,}.")


def _facts(lines: Sequence[Line], reviewer: str, earlier: Corrections, replaced: Sheet | None) -> dict[str, object]:
    """What a sheet records about itself. Its rows keep the hashes by which the earlier sheets know them."""
    sample_size = [line.get(WHY) for line in lines].count(RANDOM)
    facts = {sheets.REVIEWER: reviewer, sheets.SAMPLE_SIZE: sample_size, sheets.CUT_TO: earlier.cut_to}
    if replaced:
        facts |= {sheets.REVIEWER: replaced.reviewer, sheets.ROUND: replaced.round + 1}
        if replaced.is_sample_begun:
            facts[sheets.SAMPLE_SIZE] = sample_size + replaced.deleted_random_rows
    return facts


def _default_sheet(job: Job) -> Location:
    """`out.review.xlsx` for the output `out.parquet`."""
    beside = location_of(job.output.path).beside("review")
    return replace(beside, path=beside.path.rpartition(".review")[0] + ".review.xlsx")


def _targets(job: Job, path: str | None, split: Sequence[str], is_team: bool) -> list[Location]:
    """Where the sheets go. Without `path`, a team's round takes the first names that are free."""
    in_use = list(map(location_of, job.corrections))
    if path is None and is_team:
        for base in chain([_default_sheet(job)], _numbered(_default_sheet(job))):
            targets = _named(base, split)
            if not any(holds_work(each) or (exists(each) and any(map(each.is_same, in_use))) for each in targets):
                return targets
    base = location_of(path) if path else next(iter(in_use), _default_sheet(job))
    if not base.path.lower().endswith(".xlsx"):
        raise JobError(f"A review sheet is a workbook, and {base} is not. Give it a name that ends in .xlsx.")
    _spare_work(_named(base, split), base.address, split)
    return _named(base, split)


def _named(base: Location, split: Sequence[str]) -> list[Location]:
    return [base.beside(name) for name in split] or [base]


def _numbered(base: Location) -> Iterator[Location]:
    return (base.beside(str(number)) for number in count(2))


def _spare_work(targets: Sequence[Location], path: str, split: Sequence[str]) -> None:
    for target in filter(holds_work, targets):
        free = next(base for base in _numbered(location_of(path)) if not any(map(exists, _named(base, split))))
        raise JobError(
            f"{target} holds someone's work, so it was left as it is. For another round, which keeps the labels "
            f"of the job's sheet, add: --output {free}"
        )


def _shown_columns(output: LabeledOutput, names: Sequence[str]) -> dict[str, str]:
    """By heading, which is the column's name unless the sheet could take that for one of its own."""
    columns = [find_column(output.input_schema(name, "--show"), name, "--show") for name in names]
    return {f"{name} (input)" if folded(name) in _TAKEN_HEADINGS or ": " in name else name: name for name in columns}


def _deal(lines: Sequence[Line], reviewers: int, overlap: int) -> tuple[list[list[Line]], int]:
    """Each reviewer's rows, and how many all of them got. Those are evenly spread over the unsure and random rows.

    A disputed row goes to one person only, whose label settles it.
    """
    open_rows = [place for place, line in enumerate(lines) if line[WHY] != DISPUTED]
    overlap = min(overlap, len(open_rows))
    shared = {open_rows[number * len(open_rows) // overlap] for number in range(overlap)}
    shares: list[list[Line]] = [[] for _ in range(reviewers)]
    turns = cycle(shares)
    for place, line in enumerate(lines):
        for share in shares if place in shared else [next(turns)]:
            share.append(line)
    return shares, overlap
