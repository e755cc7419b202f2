"""A table in memory as a run's output."""

from collections.abc import Mapping

import pyarrow as pa

from pipeline.tables.labels.tally import Tally
from pipeline.tables.sinks.base import Sink
from pipeline.tables.sinks.target import Part, StoreMark, Target
from pipeline.tables.sources import Chunk, Source


class MemoryTarget(Target):
    def __init__(self, source: Source, sink: Sink) -> None:
        super().__init__("the table")
        self.source, self.parts, self._sink = source, [Part("", [""])], sink

    def write(self, chunk: Chunk, labels: pa.RecordBatch) -> None:
        self._sink.write(chunk, labels)

    def restart(self) -> None:
        self._sink.restart()

    def publish(self, tallies: Mapping[str, Tally], store: StoreMark) -> None:
        self.name, self.is_touched = self._sink.publish(), True

    def publish_partial(self, tallies: Mapping[str, Tally]) -> str:
        return self._sink.publish()
