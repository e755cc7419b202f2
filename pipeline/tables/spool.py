"""A temporary file for rows that can be read only once, or only slowly."""

import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from pipeline.errors import RunStopped


class Spool:
    """A list of byte strings on disk, for any thread. The file has no name, so not even a kill leaves it behind."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._ends = [0]
        self._sizes: list[int] = []
        with self._using():
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def __len__(self) -> int:
        return len(self._sizes)

    def append(self, content: bytes | pa.Buffer) -> None:
        packed = pa.compress(content, "lz4")
        with self._using():
            self._file.seek(self._ends[-1])
            self._file.write(packed)
            self._ends.append(self._file.tell())
            self._sizes.append(len(content))

    def __getitem__(self, number: int) -> pa.Buffer:
        with self._using():
            self._file.seek(self._ends[number])
            packed = self._file.read(self._ends[number + 1] - self._ends[number])
        return pa.decompress(packed, self._sizes[number], "lz4")

    @contextmanager
    def _using(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except OSError as error:
            raise RunStopped(f"Cannot keep a copy of the input: {error.strerror}. Make room in TMPDIR.") from error
