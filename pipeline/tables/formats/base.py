"""What a format provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import ClassVar

import pyarrow as pa

from pipeline.job.input import Input
from pipeline.tables.files.location import Location


class NoTable(Exception):
    """The file holds no table. It is left out among others, and an error alone. `problem` follows its name."""

    def __init__(self, problem: str) -> None:
        self.problem = problem


class Reader(ABC):
    """One input file. Between passes it holds neither a handle nor rows, since an input may have thousands."""

    schema: pa.Schema
    rows_estimate: int
    skipped_lines = 0
    short_rows = 0
    notes: Mapping[str, str] = {}
    """By column, for the summary: the rest of a sentence that starts with its name."""
    format = ""
    """Set where the file turns out to be in another format than its ending says."""
    header_advice: ClassVar[str] = ""
    """What to add to the error for a column that is not there."""
    sparse: ClassVar[bool] = False
    """Whether each row names its own columns, as in JSON, and each cell has its own type."""

    @abstractmethod
    def __init__(self, place: Location, settings: Input, expected: Collection[str]) -> None:
        """Find the schema. `expected` holds the loose names of columns that the caller hopes for."""

    @abstractmethod
    def batches(self, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        """All rows, a few MB at a time, with at least the columns of `schema`. The caller casts them."""


class Writer(ABC):
    """Writes one file to a stream, which the caller closes."""

    @abstractmethod
    def __init__(self, stream: pa.NativeFile, schema: pa.Schema) -> None: ...

    @classmethod
    def check(cls, place: Location, schema: pa.Schema, rows: Callable[[], Iterable[pa.RecordBatch]]) -> None:
        """Refuse, before any call, a table that the format cannot hold. `rows` reads the input."""
        return

    @abstractmethod
    def write(self, rows: pa.RecordBatch) -> None: ...

    @abstractmethod
    def close(self) -> None: ...


@dataclass(frozen=True)
class Format:
    """A text format can be compressed as a whole, and has no metadata to say which columns a job wrote."""

    endings: tuple[str, ...]
    reader: type[Reader]
    writer: type[Writer]
    is_text: bool = True
    must_be_named: bool = False
    """Whether a folder gives such files only with `input.format` or a glob."""
