"""Arrow arrays built from buffers, because `pyarrow.array` imports pandas, which doubles a run's start-up."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


def numbers(values: NDArray[Any], *, missing: NDArray[np.bool_] | None = None) -> pa.Array:
    data = _bits(values) if values.dtype == bool else pa.py_buffer(np.ascontiguousarray(values))
    valid = _bits(~missing) if missing is not None and missing.any() else None
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [valid, data])


def nullable(values: NDArray[np.float64], dtype: type[np.generic] = np.float64) -> pa.Array:
    """With nulls for NaN."""
    missing = np.isnan(values)
    return numbers(np.where(missing, 0, values).astype(dtype), missing=missing)


def strings(texts: Sequence[str | None]) -> pa.Array:
    """With nulls for None."""
    encoded = [text.encode() if text else b"" for text in texts]
    lengths = np.fromiter(map(len, encoded), np.int32, len(encoded))
    offsets = np.r_[0, lengths].cumsum(dtype=np.int32)
    valid = _bits(np.array([text is not None for text in texts], bool)) if None in texts else None
    return pa.Array.from_buffers(pa.string(), len(texts), [valid, *map(pa.py_buffer, (offsets, b"".join(encoded)))])


def repeated(text: str | None, count: int) -> pa.Array:
    return pa.repeat(strings([text])[0], count)


def stored_numbers(array: pa.Array) -> NDArray[Any]:
    """The numbers of a fixed-width array, with no copy. Where it has a null, they are arbitrary."""
    kind = "f" if pa.types.is_floating(array.type) else "u" if pa.types.is_unsigned_integer(array.type) else "i"
    width = array.type.byte_width
    return np.frombuffer(array.buffers()[1] or b"", f"{kind}{width}", len(array), width * array.offset)


def leaves(array: pa.Array) -> list[pa.Array]:
    if isinstance(array, pa.ExtensionArray):
        return leaves(array.storage)
    if isinstance(array, pa.StructArray):
        return [leaf for field in array.flatten() for leaf in leaves(field)]
    return leaves(array.values) if pa.types.is_nested(array.type) else [array]


def _bits(flags: NDArray[np.bool_]) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))
