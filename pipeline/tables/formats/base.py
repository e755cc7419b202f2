"""What a format provides."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import ClassVar

import pyarrow as pa

from pipeline.job.input import Input
from pipeline.tables.files.location import Location


class Reader(ABC):
    """One input file. Between passes it holds neither a handle nor rows, since an input may have thousands."""

    schema: pa.Schema
    rows_estimate: int
    skipped_lines = 0
    header_advice: ClassVar[str] = ""
    """What to add to the error for a column that is not there."""
    sparse: ClassVar[bool] = False
    """Whether a column that only other files of the input have is null here, instead of an error."""

    @abstractmethod
    def __init__(self, place: Location, settings: Input, expected: Collection[str]) -> None:
        """Find the schema. `expected` holds the loose names of columns that the caller hopes for."""

    @abstractmethod
    def batches(self, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        """All rows, a few MB at a time, with at least the columns of `schema`. The caller casts them."""

    def common_type(self, one: pa.DataType, other: pa.DataType) -> pa.DataType | None:
        """The type for a column that two files type differently; None if they disagree."""
        if {one, other} <= {pa.string(), pa.large_string(), pa.string_view()}:
            return pa.large_string()
        try:
            return pa.unify_schemas([pa.schema({"": one}), pa.schema({"": other})]).types[0]
        except pa.ArrowException:
            return None


class Writer(ABC):
    """Writes one file to a stream, which the caller closes."""

    @abstractmethod
    def __init__(self, stream: pa.NativeFile, schema: pa.Schema) -> None: ...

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
