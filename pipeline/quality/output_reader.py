"""A job's output read back, a batch at a time, as the model's answers."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pipeline.errors import JobError, printable
from pipeline.job.gold import gold_columns
from pipeline.job.input import Input
from pipeline.job.schema import Job
from pipeline.quality.pairing import comparable, side_by_side
from pipeline.questions import Boolean, Choice, Question, Score
from pipeline.tables.files.location import location_of, reading
from pipeline.tables.formats import input_format
from pipeline.tables.labels.cells import is_text, texts
from pipeline.tables.labels.columns import Numbers, chosen_probability, label_indexes, label_schema, probability_columns
from pipeline.tables.names import find_column, loose
from pipeline.tables.sampling import Sample
from pipeline.tables.sources import Source, open_input, open_source
from pipeline.tables.states import encode_states
from pipeline.tables.values import as_text

_BATCH_ROWS = 1 << 15


@dataclass(frozen=True)
class Answers:
    """The model's own answers to one question, whatever a person corrected. NaN is a number that is not known."""

    index: NDArray[np.int64]
    """Into `question.labels`; -1 for no answer."""
    probability: Numbers
    """Of the chosen answer, as `review_below` sees it."""
    certainty: Numbers
    """For ranking: `probability`, or the model's confidence where that is not known."""
    probabilities: Numbers
    """Rows by labels."""
    value: Numbers
    """A score's expected level, a boolean's probability of true, or a choice's index."""
    corrected: NDArray[np.bool_]


@dataclass(frozen=True)
class Batch:
    start: int
    """How many rows come before it."""
    answers: Mapping[str, Answers]
    status: pa.Array
    error: pa.Array
    """Text; blank unless the row failed."""
    gold: Mapping[str, pa.Array]
    """By question, as text; blank for null."""
    rows: pa.RecordBatch
    """The columns of the state and `columns`, if they were asked for."""

    def __len__(self) -> int:
        return len(self.rows)


class LabeledOutput:
    """The job's output, its sample, or the table at `path`.

    A `foreign` table was made by another job: it may lack questions, and have other thresholds or fewer options.
    """

    def __init__(self, job: Job, *, sample: bool = False, path: str | None = None, foreign: bool = False) -> None:
        self.job, self._sample, self._foreign = job, sample, foreign
        location = path or job.output.path
        self.place = place = location_of(location)
        if sample and not path:
            self.place = place = place.beside("sample")
            # Not str(place), which lacks the credentials and options that a URI may hold.
            location = place.name.join(location.rsplit(location_of(location).name, 1))
        self._rerun = "Run the job with --sample N" if sample else "Run the job"
        with reading(place):
            if (info := place.info()).type == pa.fs.FileType.NotFound:
                raise JobError(f"There is no output at {place}. {'Check the path' if path else self._rerun}.")
        self._format = None if info.is_file else job.input.format
        self._source = open_input(Input(path=location, format=self._format))
        self.schema = self._source.schema
        self._names = set(self.schema.names)
        self.questions = {name: each for name, each in job.questions.items() if not foreign or self._has(name)}
        self._check_columns()

    def _has(self, column: str) -> bool:
        return column in self._names

    def _stale(self, why: str) -> JobError:
        mend = "Name an output of the same questions" if self._foreign else f"{self._rerun} again"
        return JobError(f"{self.place} does not fit the job's questions: {why}. {mend}; stored answers are reused.")

    def _check_columns(self) -> None:
        needed = ["jev_status", "jev_error"]
        for name, question in self.questions.items():
            needed += [name, *(name + ending for ending in _ENDINGS[type(question)])]
            if self.job.output.probabilities and not self._foreign:
                needed += probability_columns(name, question)
        if missing := [column for column in needed if not self._has(column)]:
            raise self._stale(f"it has no column {printable(missing[0])!r}")
        if self.job.output.probabilities and not self._foreign:
            starts, written = tuple(f"{name}_p_" for name in self.questions), label_schema(self.job).names
            for column in self.schema.names[min(map(self.schema.names.index, needed)) :]:
                if column.startswith(starts) and column not in written:
                    raise self._stale(f"its column {printable(column)!r} is for an answer that the job lacks")
        for name, question in self.questions.items():
            # Levels are compared by their index, which means something else on a longer or shorter scale.
            if isinstance(question, Score) and self._has(f"{name}_p_0"):
                levels = len(question.labels)
                if not self._has(f"{name}_p_{levels - 1}") or self._has(f"{name}_p_{levels}"):
                    raise self._stale(f"{printable(name)!r} has another number of levels")

    @property
    def carried(self) -> list[str]:
        """The input's columns that it holds."""
        first_label = min(map(self.schema.names.index, [*self.questions, "jev_status"]))
        return [*self.schema.names[:first_label], *self._source.partition_columns]

    def carries(self, columns: Collection[str]) -> bool:
        return {loose(name) for name in columns} <= {loose(name) for name in self.carried}

    def batches(
        self, *, states: bool = False, exact: bool = False, gold: bool = False, columns: Collection[str] = ()
    ) -> Iterator[Batch]:
        """All rows in order. `states` makes `self.states` work on them; with `exact` they can be hashed, too.

        What the output lacks comes from the input, and JobError is raised if that holds other rows.
        """
        golds = gold_columns(self.job.gold) if gold else {}
        wanted = [*(self.job.state_fields.values() if states else ()), *golds.values()]
        if not self.carries(wanted) or (states and exact and not self._has_exact_states()):
            batches = self._joined_with_input(wanted, columns)
        else:
            names = [find_column(self.schema, name, "state") for name in wanted]
            batches = ((rows, rows) for rows in self.read([*columns, *names]))
        start = 0
        for own, rows in batches:
            labels = {name: texts(rows[find_column(rows.schema, each, f"gold.{name}")]) for name, each in golds.items()}
            yield Batch(start, self.answers(own), texts(own["jev_status"]), texts(own["jev_error"]), labels, rows)
            start += len(rows)

    def states(self, batch: Batch, rows: NDArray[np.integer] | None = None) -> list[bytes | None]:
        """For these rows of the batch or for all. If it is `exact`, the bytes that the run sent and hashed."""
        return encode_states(batch.rows if rows is None else batch.rows.take(rows), self.job)

    def read(self, columns: Collection[str]) -> Iterator[pa.RecordBatch]:
        """The label columns and these, as they are stored."""
        names = {*columns, "jev_status", "jev_error"}
        for name, question in self.questions.items():
            names |= {name + ending for ending in (*_ENDINGS[type(question)], *_OPTIONAL_ENDINGS)}
            names |= {*probability_columns(name, question)}
        return (chunk.rows for chunk in self._source.narrowed(names).chunks(_BATCH_ROWS))

    @cached_property
    def _input(self) -> Source:
        output = self.job.output.model_copy(update={"keep": None})
        return open_source(self.job.model_copy(update={"output": output}))

    def _has_exact_states(self) -> bool:
        """A text format forgets types, and a field that is 5 in the input makes another state than "5"."""
        if not any(input_format(file.place, self._format).is_text for file in self._source.files):
            return True
        for name in self.job.state_fields.values():
            one, other = (
                each.field(find_column(each, name, "state")).type for each in (self.schema, self._input.schema)
            )
            if one != other and not (is_text(one) and is_text(other)):
                return False
        return True

    def _joined_with_input(
        self, wanted: Collection[str], columns: Collection[str]
    ) -> Iterator[tuple[pa.RecordBatch, pa.RecordBatch]]:
        """The output's rows, and apart from them the input's: a gold column may have its question's name."""
        golds = {loose(each) for each in gold_columns(self.job.gold).values()}
        source = self._input
        same = comparable([name for name in self.carried if loose(name) not in golds], self.schema, source.schema)
        trouble = (
            f"{self.place} lacks the state or gold as the input has them, and its rows cannot be matched with the "
            f"input's: {{why}}. {self._rerun} again; stored answers are reused."
        )
        if not same:
            raise JobError(trouble.replace("{why}", "it carries no other column, so add an id to `output.keep`"))
        if not {loose(name) for name in self.job.state_fields.values()} <= {loose(name) for name in same}:
            # Equal ids do not prove equal states.
            changed_ns, written_ns = (max(file.mtime_ns or 0 for file in each.files) for each in (source, self._source))
            if changed_ns > written_ns:
                raise JobError(trouble.replace("{why}", "the input changed after it was written"))
        source = source.narrowed({*same, *(find_column(source.schema, name, "state") for name in wanted)})
        if self._sample:
            source = Sample(source, sum(map(len, self.read(()))))
        inputs = (chunk.rows for chunk in source.chunks(_BATCH_ROWS))
        for own, rows in side_by_side(self.read([*same, *columns]), inputs, same=same, trouble=trouble):
            extra = {name: own[name] for name in columns if self._has(name)}
            yield own, pa.record_batch(extra | {name: rows[name] for name in rows.schema.names})

    def answers(self, rows: pa.RecordBatch) -> dict[str, Answers]:
        """By question, from rows that `read` gave."""
        found = {}
        for name, question in self.questions.items():
            try:
                found[name] = self._answers(rows, name, question)
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
                raise self._stale(f"{printable(name)!r} does not hold the answers of a {question.type}") from None
        return found

    def _answers(self, rows: pa.RecordBatch, name: str, question: Question) -> Answers:
        own = f"{name}_uncorrected" if self._has(f"{name}_uncorrected") else name
        numbers = np.full((len(rows), question.width), np.nan, order="F")
        if isinstance(question, Boolean):
            numbers[:, 0], index = _numbers(rows[f"{name}_probability"]), _numbers(rows[own], pa.bool_())
            if not self._foreign and not np.array_equal(index, label_indexes(question, numbers), equal_nan=True):
                raise self._stale(f"{printable(name)!r} was answered with another `threshold`")
            probabilities, confidence = np.c_[1 - numbers[:, 0], numbers[:, 0]], np.full(len(rows), np.nan)
        else:
            if isinstance(question, Choice):
                numbers[:, 0] = index = self._option_indexes(texts(rows[own]), name, question)
            else:
                numbers[:, 0], level = _numbers(rows[own]), _numbers(rows[f"{own}_level"])
                index = np.where(np.isnan(level), label_indexes(question, numbers), level)
                if (index >= len(question.labels)).any():
                    raise self._stale(f"{printable(name)!r} has more levels")
            for place, column in enumerate(probability_columns(name, question), 2):
                if self._has(column):
                    numbers[:, place] = _numbers(rows[column])
            probabilities, confidence = numbers[:, 2:], _numbers(rows[f"{name}_confidence"])
        probability = chosen_probability(question, numbers, index)
        flag = f"{name}_corrected"
        return Answers(
            index=np.nan_to_num(index, nan=-1).astype(np.int64),
            probability=probability,
            certainty=np.where(np.isnan(probability), confidence, probability),
            probabilities=probabilities,
            value=numbers[:, 0].copy(),
            corrected=_numbers(rows[flag], pa.bool_()) == 1 if self._has(flag) else np.zeros(len(rows), bool),
        )

    def _option_indexes(self, options: pa.Array, name: str, question: Choice) -> Numbers:
        index = _numbers(pc.index_in(options, pa.array([*question.labels, ""], options.type)))
        if np.isnan(index).any():
            unknown = options[int(np.isnan(index).argmax())].as_py()
            raise self._stale(f"{printable(name)!r} holds {printable(unknown, 60)!r}, which is not an option")
        return np.where(index < len(question.labels), index, np.nan)


_ENDINGS = {Boolean: ("_probability",), Choice: ("_confidence",), Score: ("_confidence", "_level")}
_OPTIONAL_ENDINGS = ("", "_corrected", "_uncorrected", "_uncorrected_level")


def _numbers(column: pa.Array, kind: Any = None) -> Numbers:
    """NaN for null. A CSV file gives text, which is read as `kind`."""
    if is_text(column.type):
        column = pc.if_else(pc.equal(column, ""), None, column).cast(kind or pa.float64())
    return np.asarray(column.cast(pa.float64()).to_numpy(zero_copy_only=False))


def state_text(state: bytes | None) -> str:
    """A state as a person reads it: its text, or a line for each field."""
    value = msgspec.json.decode(state) if state else ""
    if isinstance(value, dict):
        return "\n".join(f"{field}: {as_text(item)}" for field, item in value.items() if item is not None)
    return as_text(value)
