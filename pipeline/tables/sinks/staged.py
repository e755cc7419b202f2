"""Writing tables into an output's staging folder, one at a time."""

import gzip
from contextlib import ExitStack, suppress
from pathlib import Path

import pyarrow as pa

from pipeline.tables.files.location import Location
from pipeline.tables.files.staging import Staging
from pipeline.tables.formats.base import Writer
from pipeline.tables.sinks.schema import joined
from pipeline.tables.sources import Chunk


class StagedTables:
    """Holds the output until it is closed, which discards the tables that were not moved away."""

    writer: Writer

    def __init__(self, output: Location) -> None:
        self.paths: dict[str, Path] = {}
        self.staging = Staging(output)
        self._open_table = ExitStack()

    def begin(self, name: str, writer: type[Writer], schema: pa.Schema, compression: str | None) -> None:
        self.end()
        enter = self._open_table.enter_context
        self.paths[name] = self.staging.new_file()
        stream = enter(pa.OSFile(str(self.paths[name]), "wb"))
        if compression == "gzip":  # Arrow's own is fixed at the slowest level
            stream, compression = enter(gzip.GzipFile("", "wb", 3, stream, mtime=0)), None
        stream = enter(pa.output_stream(stream, compression=compression, buffer_size=1 << 18))
        self.writer, self._schema = writer(stream, schema), schema
        self._open_table.callback(self.writer.close)

    def write(self, chunk: Chunk, labels: pa.RecordBatch) -> None:
        self.writer.write(joined(chunk, labels, self._schema))

    def end(self) -> None:
        """Finish the table that was begun last."""
        self._open_table.close()

    def discard(self) -> None:
        with suppress(OSError, ValueError, pa.ArrowException):  # the file is about to be deleted
            self.end()
        while self.paths:
            self.paths.popitem()[1].unlink(missing_ok=True)

    def close(self) -> None:
        try:
            self.discard()
        finally:
            self.staging.close()
