"""What takes labeled rows."""

from abc import ABC, abstractmethod

import pyarrow as pa

from pipeline.tables.sources import Chunk


class Sink(ABC):
    """A table in memory that takes the rows in order."""

    @abstractmethod
    def write(self, chunk: Chunk, labels: pa.RecordBatch) -> None: ...

    @abstractmethod
    def restart(self) -> None:
        """Drop what was written. The same rows come again."""

    @abstractmethod
    def publish(self) -> str:
        """All rows are in. Returns what to call the result."""
