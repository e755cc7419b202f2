"""What an output offers a run, whether it is a file, a folder or a table in memory."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from pipeline.errors import JobError, RunStopped
from pipeline.job.input import Input
from pipeline.job.schema import Job
from pipeline.tables.files.location import Location
from pipeline.tables.files.staging import Staging
from pipeline.tables.labels.columns import usage_column
from pipeline.tables.labels.tally import Tally
from pipeline.tables.sinks.staged import StagedTables
from pipeline.tables.sources import Chunk, Source, open_input

type StoreMark = dict[str, Any] | None


@dataclass(eq=False)
class Part:
    """Files that are judged and published together: a partition, or a file outside any."""

    name: str
    files: list[str] = field(default_factory=list)
    """Those to write."""
    leaving: list[str] = field(default_factory=list)
    """Those to remove once the others are in place."""
    before: Tally | None = None
    """The published rows that it replaces. None if there are none, or they were not counted."""
    has_new_input: bool = True


@dataclass
class FileCounts:
    labeled: int = 0
    unchanged: int = 0
    removed: int = 0


class Target(ABC):
    """Making one refuses what cannot be published, and writes nothing until `hold`."""

    source: Source
    """The rows left to label, in the order of `parts`."""
    parts: Sequence[Part]
    recorded_store: StoreMark = None
    has_uncounted_rows = False
    """Whether version 0.1 published here last."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.unchanged = Tally()
        """The rows of the input's files that are left alone."""
        self.staying = Tally()
        """All of the job's published rows that this run neither replaces nor removes."""
        self.partitions: dict[str, Tally] = {}
        """The job's published rows when the run began, by partition."""
        self.planned, self.done = FileCounts(), FileCounts()
        self.notes: list[str] = []
        self.is_touched = False

    def hold(self, tables: StagedTables) -> None:
        """Start to take rows."""
        self._tables = tables

    @property
    def staging(self) -> Staging:
        return self._tables.staging

    def file_of(self, chunk: Chunk) -> str:
        """The name by which `parts` knows the file that takes these rows."""
        return ""

    @abstractmethod
    def write(self, chunk: Chunk, labels: pa.RecordBatch) -> None: ...

    @abstractmethod
    def restart(self) -> None:
        """Drop what was written."""

    def loses_rows(self, part: Part) -> bool:
        """Whether the files that the part replaces hold any row."""
        return False

    def publish_early(self, part: Part, tallies: Mapping[str, Tally], store: StoreMark) -> None:
        """Publish one part ahead of the rest. Only a folder has several."""
        raise NotImplementedError

    @abstractmethod
    def publish(self, tallies: Mapping[str, Tally], store: StoreMark) -> None:
        """Put all that is not yet published in place. `tallies` has each written file that got rows."""

    @abstractmethod
    def publish_partial(self, tallies: Mapping[str, Tally]) -> str:
        """Put the table beside the output instead, and return where it is."""

    def stop(self, store: StoreMark) -> None:
        """Record how far a publish got that will not be finished. Only a folder is published in steps."""
        return


def spare_inputs(source: Source, targets: Collection[Location]) -> None:
    if not targets:  # resolving every path of a large lake is much of a quiet night
        return
    inputs = {file.place.identity for file in source.files}
    if clash := next((target for target in targets if target.identity in inputs), None):
        raise JobError(f"The run would overwrite its input {clash}. Choose another `output`.")


def is_labeled(job: Job, place: Location) -> bool:
    """Whether a table with no manifest is a run's work."""
    return usage_column(job, "status") in columns_of(place)


def columns_of(place: Location) -> list[str]:
    """Empty for a table that cannot be read."""
    try:
        return list(open_input(Input(path=place.address)).schema.names)
    except JobError, RunStopped:
        return []


def has_rows(place: Location) -> bool:
    """For a table that no manifest counted. One that cannot be read may have some."""
    try:
        return any(open_input(Input(path=place.address)).chunks(1))
    except JobError:
        return True
