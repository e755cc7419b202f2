"""Which published rows a partition's new ones should resemble."""

from collections import defaultdict
from collections.abc import Mapping

from pipeline.tables.labels.tally import Tally, total

_LEAST_ROWS = 30


class History:
    """`whole` counts all the published rows, and `partitions` those of each partition."""

    def __init__(self, whole: Tally, partitions: Mapping[str, Tally]) -> None:
        self.whole, self._partitions = whole, partitions
        self._in_folder: defaultdict[str, set[str]] = defaultdict(set)
        for partition in filter(None, partitions):
            for folder in partition.split("/"):
                self._in_folder[folder].add(partition)
        self._totals: dict[tuple[str, ...], Tally] = {(): whole}

    def like(self, partition: str) -> Tally:
        """The rows that share most of its folders: for a new `dt=9/lang=de`, every day's `lang=de`."""
        known = [folder for folder in partition.split("/") if folder in self._in_folder]
        shared: tuple[str, ...] = ()
        for folder in sorted(known, key=lambda folder: len(self._in_folder[folder]), reverse=True):
            if self._total((*shared, folder)).rows >= _LEAST_ROWS:
                shared = (*shared, folder)
        return self._total(shared)

    def _total(self, folders: tuple[str, ...]) -> Tally:
        if folders not in self._totals:
            partitions = set.intersection(*(self._in_folder[folder] for folder in folders))
            self._totals[folders] = total(self._partitions[name] for name in sorted(partitions))
        return self._totals[folders]
