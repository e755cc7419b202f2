"""What every source of rows provides."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, Self

import pyarrow as pa

from pipeline.tables.files.listing import InputFile
from pipeline.tables.files.location import Location


@dataclass(frozen=True)
class Chunk:
    """`file` is the path of the rows' file below the input's root."""

    rows: pa.RecordBatch
    file: str = ""


class Source(ABC):
    """A table that can be read from its start any number of times."""

    schema: pa.Schema
    rows_estimate: int | None = None
    """Refined while reading."""
    files: Sequence[InputFile] = ()
    root: Location | None = None
    """The folder that the files' names start from."""
    listed: Sequence[str] = ()
    """The name of every file in the job's own input, whether this source reads it or not."""
    tableless: Collection[str] = ()
    """The names of the files that were asked for and hold no table, such as those of 0 bytes."""
    is_narrowed = False
    """Whether the caller asked for a part of the job's own input."""
    is_snapshot = False
    """Whether the files are a table's current version, so that a file which is gone was deleted or rewritten."""
    partition_columns: Collection[str] = ()
    """The columns that only the files' paths hold."""

    @abstractmethod
    def chunks(self, max_rows: int) -> Iterator[Chunk]:
        """The rows in order, in chunks of at most `max_rows` rows and about 4 MB, each with `schema`."""

    @property
    def skipped_lines(self) -> int:
        """Blank and title lines in the files that have been read."""
        return 0

    @property
    def short_rows(self) -> int:
        """Rows with fewer cells than their header, in the files that have been read."""
        return 0

    @property
    def files_ignored(self) -> int:
        return 0

    @property
    def notes(self) -> list[str]:
        """Sentences for the summary."""
        return []

    def would_list(self, name: str) -> bool:
        """Whether a file of this name below `root` would belong to the job's own input."""
        return True

    def memo(self) -> Any:
        """A JSON value that spares a later `open_source` from opening the files that have not changed."""
        return None

    def will_reread(self) -> None:
        """Call before the first pass, if there may be a second."""
        return

    def narrowed(self, names: Collection[str]) -> Self:
        """The same table, of which only these columns are read."""
        narrow = copy(self)
        narrow.schema = pa.schema([field for field in self.schema if field.name in names], self.schema.metadata)
        return narrow

    def only(self, files: Sequence[InputFile]) -> Self:
        """The rows of these files, in this order, with the same schema."""
        part = copy(self)
        part.files, part.rows_estimate = files, sum(file.rows for file in files)
        return part
