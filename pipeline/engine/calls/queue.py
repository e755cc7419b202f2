"""Work that waits to be sent, one row a call. `packing.packer` has the queue that gathers rows into packs."""

from collections import deque
from collections.abc import Iterable

from pipeline.engine.calls.request_size import RequestSizes
from pipeline.engine.calls.work import Call, Work, lone_calls


class WorkQueue:
    def __init__(self, sizes: RequestSizes) -> None:
        self._sizes = sizes
        self._lone: deque[Work] = deque()

    def __bool__(self) -> bool:
        return bool(self._lone)

    def add(self, work: Iterable[Work]) -> None:
        self._lone.extend(work)

    def take(self, most: int) -> list[Call]:
        """The next calls. They are made only now, so that they follow the latest rules."""
        return lone_calls([self._lone.popleft() for _ in range(min(most, len(self._lone)))], self._sizes)

    def pack_timed_out(self, call: Call) -> None:
        """A pack timed out while the service was answering."""

    def rows_after_split(self, pack: Call) -> int:
        return (len(pack.work) + 1) // 2
