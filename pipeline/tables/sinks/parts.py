"""Reading an input one part of the output at a time, so that each can be published when its last row is written."""

from collections.abc import Iterator, Sequence

from pipeline.tables.sinks.target import Part
from pipeline.tables.sources import Chunk, Source


class LastChunk(Chunk):
    """Ends a part. It should not wait in one batch with the next part's rows."""


class ByPart(Source):
    def __init__(self, source: Source, parts: Sequence[Part]) -> None:
        self.schema, self.files, self.rows_estimate = source.schema, source.files, source.rows_estimate
        files = {file.name: file for file in source.files}
        self._sources = [source.only([files[name] for name in part.files]) for part in parts]

    def chunks(self, max_rows: int) -> Iterator[Chunk]:
        for source in self._sources:
            held = None
            for chunk in source.chunks(max_rows):
                if held is not None:
                    yield held
                held = chunk
            if held is not None:
                yield LastChunk(held.rows, held.file)
