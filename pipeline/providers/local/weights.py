"""A saved model's settings and tensors."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.providers.local.vectors import Floats

_TYPES = {"F16": "<f2", "F32": "<f4"}


class Weights:
    """Raises ValueError for files that hold no usable model.

    Each tensor is mapped by itself. The safetensors library maps the whole file, or copies a whole tensor, and either
    keeps hundreds of megabytes in memory of which a run reads a few rows.
    """

    def __init__(self, folder: Path) -> None:
        self.config: dict[str, Any] = json.loads((folder / "config.json").read_bytes())
        self._file = folder / "model.safetensors"
        with self._file.open("rb") as stream:
            header_bytes = int.from_bytes(stream.read(8), "little")
            if header_bytes > self._file.stat().st_size:
                raise ValueError("its model.safetensors is damaged")
            header = json.loads(stream.read(header_bytes))
        self._start = 8 + header_bytes
        self._entries = {name.removeprefix("deberta."): entry for name, entry in header.items()}

    def mapped(self, name: str) -> NDArray[np.floating]:
        """In its stored precision, and read from disk only where it is used."""
        if name not in self._entries:
            raise ValueError(f"it has no {name!r}")
        entry = self._entries[name]
        if entry["dtype"] not in _TYPES:
            raise ValueError(f"its {name!r} is {entry['dtype']}")
        offset = self._start + entry["data_offsets"][0]
        return np.asarray(np.memmap(self._file, _TYPES[entry["dtype"]], "r", offset, tuple(entry["shape"])))

    def __getitem__(self, name: str) -> Floats:
        return self.mapped(name).astype(np.float32)
