"""A seeded random sample of a source, in the source's order."""

from collections.abc import Iterator

import numpy as np

from pipeline.tables import arrays
from pipeline.tables.sources import Chunk, Source

_SEED = 0


class Sample(Source):
    """Every row draws a number and the lowest are kept, so a smaller sample is part of a larger one."""

    def __init__(self, source: Source, rows: int) -> None:
        self._source = source
        self.schema, self.files, self.partition_columns = source.schema, source.files, source.partition_columns
        draws, lowest = np.random.default_rng(_SEED), np.empty(0)
        for chunk in source.chunks(1 << 16):
            lowest = np.sort(np.r_[lowest, draws.random(chunk.rows.num_rows)])[:rows]
        self._cut, self.rows_estimate = lowest.max(initial=0), len(lowest)

    def chunks(self, max_rows: int) -> Iterator[Chunk]:
        draws = np.random.default_rng(_SEED)
        for chunk in self._source.chunks(max_rows):
            if (kept := draws.random(chunk.rows.num_rows) <= self._cut).any():
                yield Chunk(chunk.rows.filter(arrays.numbers(kept)), chunk.file)
        self.skipped_lines = self._source.skipped_lines
