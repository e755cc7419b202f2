"""A seeded random sample of a source, in the source's order."""

from collections.abc import Iterator

import numpy as np

from pipeline.tables import arrays
from pipeline.tables.batches import without_views
from pipeline.tables.sources import Chunk, Source

_SEED = 0


class Sample(Source):
    """Every row draws a number and the lowest are kept, so a smaller sample is part of a larger one."""

    def __init__(self, source: Source, rows: int) -> None:
        self._source = source
        self.schema, self.files, self.partition_columns = source.schema, source.files, source.partition_columns
        self.root, self.listed = source.root, source.listed
        source.will_reread()
        draws, lowest = np.random.default_rng(_SEED), np.empty(0)
        for chunk in source.chunks(1 << 16):
            lowest = np.sort(np.r_[lowest, draws.random(chunk.rows.num_rows)])[:rows]
        self._cut, self.rows_estimate = lowest.max(initial=0), len(lowest)

    @property
    def skipped_lines(self) -> int:
        return self._source.skipped_lines

    @property
    def short_rows(self) -> int:
        return self._source.short_rows

    @property
    def files_ignored(self) -> int:
        return self._source.files_ignored

    @property
    def notes(self) -> list[str]:
        return self._source.notes

    def chunks(self, max_rows: int) -> Iterator[Chunk]:
        draws = np.random.default_rng(_SEED)
        for chunk in self._source.chunks(max_rows):
            if (kept := draws.random(chunk.rows.num_rows) <= self._cut).any():
                rows = without_views(chunk.rows).filter(arrays.numbers(kept))
                yield Chunk(rows if rows.schema == chunk.rows.schema else rows.cast(chunk.rows.schema), chunk.file)
