"""A job's `examples`: a table with the state's and the gold columns, or a review sheet."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pipeline.errors import JobError
from pipeline.job.examples import MAX_EXAMPLE_BYTES, MAX_EXAMPLES, Examples
from pipeline.job.input import Input
from pipeline.job.schema import Job
from pipeline.questions.score import nearest_level
from pipeline.tables.files.location import Location, location_of
from pipeline.tables.labels.gold import GoldColumn
from pipeline.tables.labels.parsing import folded
from pipeline.tables.labels.sheets import HASH, STATE, UNSAID, Label, read_sheet
from pipeline.tables.names import find_column, loose
from pipeline.tables.sources import Source, open_input
from pipeline.tables.states import digest_state, encode_states, whole_states

_CHUNK_ROWS = 8192


class _Example(NamedTuple):
    state: bytes
    """As the model reads it, which `max_state_chars` may have cut."""
    digest: bytes
    """Of the whole state."""
    labels: Mapping[str, Label]


def read_examples(job: Job) -> Examples:
    if not job.examples:
        return Examples()
    place = location_of(job.examples)
    try:
        return _gathered(
            job, _from_sheet(job, place) if _is_review_sheet(job.examples) else _from_table(job, job.examples)
        )
    except JobError as error:
        raise JobError(f"`examples`: {str(error).removeprefix('`corrections`: ')}") from error


def _is_review_sheet(path: str) -> bool:
    if not path.lower().endswith(".xlsx"):
        return False
    try:
        return HASH in map(folded, open_input(Input(path=path)).schema.names)
    except JobError:  # The table reader turns review sheets down, and the sheet reader explains any other fault.
        return True


def _gathered(job: Job, examples: Iterator[_Example]) -> Examples:
    votes: defaultdict[str, defaultdict[bytes, Counter[Label]]] = defaultdict(lambda: defaultdict(Counter))
    digests: defaultdict[str, set[bytes]] = defaultdict(set)
    seen: set[bytes] = set()
    size = 0
    for state, digest, labels in examples:
        if digest not in seen:
            seen.add(digest)
            size += len(state)
        if len(seen) > MAX_EXAMPLES or size > MAX_EXAMPLE_BYTES:
            raise JobError(
                f"{job.examples} has more than {MAX_EXAMPLES:,} labeled rows, or {MAX_EXAMPLE_BYTES >> 20} "
                "MB of states. Give a random sample of it; more adds little."
            )
        for name, label in labels.items():
            votes[name][state][label] += 1
            digests[name].add(digest)
    by_part: dict[str, dict[bytes, int]] = {}
    for name, by_state in votes.items():
        # A state that is labeled more than once gets its commonest label. `sorted` makes a tie ignore the rows' order.
        settled = {state: max(sorted(counts), key=counts.__getitem__) for state, counts in by_state.items()}
        for index, part in enumerate(job.questions[name].parts(name)):
            if said := {state: label[index] for state, label in settled.items() if label[index] != UNSAID}:
                by_part[part] = said
    return Examples(by_part, {name: frozenset(each) for name, each in digests.items()})


def _from_table(job: Job, path: str) -> Iterator[_Example]:
    if not job.gold:
        raise JobError(
            f"{path} is no review sheet, so `gold` must name its columns of labels, "
            f"as in `gold: {{{next(iter(job.questions))}: label}}`."
        )
    named = [gold.column for gold in job.gold.values()]
    settings = job.input if path == job.input.path else Input(path=path)
    table = open_input(settings, columns=[*job.state_fields.values(), *named])
    try:
        yield from _labeled_rows(job, table)
    except JobError as error:
        raise JobError(f"in {path}, {error}") from error


def _labeled_rows(job: Job, table: Source) -> Iterator[_Example]:
    present = set(map(loose, table.schema.names))
    columns = {
        name: find_column(table.schema, gold.column, f"gold.{name}")
        for name, gold in job.gold.items()
        if loose(gold.column) in present
    }
    readers = {name: GoldColumn(name, job.questions[name], job.gold[name], table.schema) for name in columns}
    for name, reader in readers.items():
        reader.survey(chunk.rows.column(columns[name]) for chunk in table.chunks(_CHUNK_ROWS))
    has_any = False
    for chunk in table.chunks(_CHUNK_ROWS) if readers else ():
        indexes = {
            name: nearest_level(reader.read(chunk.rows.column(columns[name]))) for name, reader in readers.items()
        }
        states = zip(encode_states(chunk.rows, job), whole_states(chunk.rows, job), strict=True)
        for row, (state, whole) in enumerate(states):
            labels = {
                name: tuple(map(int, each[row])) for name, each in indexes.items() if not np.isnan(each[row]).any()
            }
            if state and whole and labels:
                has_any = True
                yield _Example(state, digest_state(whole), labels)
    for reader in readers.values():
        reader.check()
    if not has_any:
        named = ", ".join(repr(gold.column) for gold in job.gold.values())
        raise JobError(f"no row has both a state and a label in a column that `gold` names: {named}. Add labels there.")


def _from_sheet(job: Job, place: Location) -> Iterator[_Example]:
    """The states are the sheet's own, so the examples outlive the input that they were drawn from."""
    rows = read_sheet(job, place).rows
    measuring = {row.digest for row in rows if row.is_random}
    for row in rows:
        if not row.labels or row.digest in measuring:
            continue
        text = next((cell.text for cell in row.cells if folded(cell.heading) == STATE), None)
        if text is None:
            raise JobError(f"{place}, cell {row.cells[0].address}: this row has lost its {STATE!r}. Put it back.")
        if state := encode_states(_as_row(text, job), job)[0]:
            yield _Example(state, row.digest, row.labels)


def _as_row(text: str, job: Job) -> pa.RecordBatch:
    """A sheet shows a state of several fields as `field: value` lines."""
    if isinstance(job.state, str):
        return pa.record_batch({job.state: [text]})
    fields = "|".join(map(re.escape, job.state_fields))
    _, *parts = re.split(f"(?:^|\n)({fields}): ", text, flags=re.IGNORECASE)
    values: defaultdict[str, list[str]] = defaultdict(list)
    for field, value in zip(parts[::2], parts[1::2], strict=True):
        values[field.lower()].append(value)
    return pa.record_batch({column: ["\n".join(values[field.lower()])] for field, column in job.state_fields.items()})
