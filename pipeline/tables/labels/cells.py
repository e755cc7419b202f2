"""A question's columns as Arrow arrays, and back from whatever type a file format made of them."""

from collections.abc import Sequence

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import types

from pipeline.questions.base import Column, Holds, Numbers
from pipeline.tables import arrays
from pipeline.tables.values import as_text, plain

_NUMPY_TYPES = {Holds.NUMBER: np.float64, Holds.INTEGER: np.int64, Holds.FLAG: np.bool_}
_decode_list = msgspec.json.Decoder(list[str]).decode


class UnknownLabel(ValueError):
    """Its text is the label."""


def to_arrow(column: Column, labels: Sequence[str]) -> pa.Array:
    holds, values = column
    if holds is Holds.LABEL:
        return pa.DictionaryArray.from_arrays(arrays.nullable(values, np.int16), arrays.strings(labels))
    if holds is Holds.LABELS:
        is_null = np.asarray(np.isnan(values).any(axis=1))
        is_chosen = (values == 1) & ~is_null[:, None]
        offsets = np.r_[0, is_chosen.sum(axis=1)].cumsum(dtype=np.int32)
        names = arrays.strings(labels).take(arrays.numbers(is_chosen.nonzero()[1]))
        return pa.ListArray.from_arrays(arrays.numbers(offsets), names, mask=arrays.numbers(is_null))
    return arrays.nullable(values, _NUMPY_TYPES[holds])


def from_arrow(column: pa.Array, holds: Holds, labels: Sequence[str]) -> Numbers:
    """The reverse of `to_arrow`. Raises UnknownLabel, or another ValueError for cells of another kind."""
    try:
        if holds is Holds.LABEL:
            return _label_indexes(column, labels)
        if holds is Holds.LABELS:
            return _label_flags(column, labels)
        if is_text(column.type):
            column = _without_blanks(column).cast(pa.bool_() if holds is Holds.FLAG else pa.float64())
        return _floats(column)
    except (pa.ArrowException, msgspec.DecodeError) as error:
        raise ValueError(str(error)) from None


def is_text(kind: pa.DataType) -> bool:
    return (kind.value_type if types.is_dictionary(kind) else kind) in (
        pa.string(),
        pa.large_string(),
        pa.string_view(),
    )


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def is_plain(kind: pa.DataType) -> bool:
    """Whether every format spells its values alike."""
    return bool(is_text(kind) or types.is_integer(kind) or types.is_boolean(kind))


def texts(column: pa.Array) -> pa.Array:
    """Each value as a CSV file spells it, with blank for null."""
    if not (is_plain(column.type) or column.type in (pa.float32(), pa.float64())):
        column = arrays.strings([None if value is None else as_text(value) for value in plain(column)])
    return column.cast(pa.large_string()).fill_null(arrays.strings([""]).cast(pa.large_string())[0])


def _floats(column: pa.Array) -> Numbers:
    """NaN for null. `to_numpy` would import pandas."""
    filled = column.cast(pa.float64()).fill_null(arrays.numbers(np.array([np.nan]))[0])
    return np.frombuffer(filled.buffers()[1] or b"", np.float64, len(filled), filled.offset * 8)


def _without_blanks(column: pa.Array) -> pa.Array:
    import pyarrow.compute as pc

    text = column.cast(pa.large_string())
    return pc.if_else(pc.binary_length(text).cast(pa.bool_()), text, pa.nulls(len(text), text.type))


def coded(column: pa.Array) -> tuple[list[str | None], NDArray[np.intp]]:
    """The distinct texts, of which the last is None, and each row's index into them."""
    encoded = column if types.is_dictionary(column.type) else column.cast(pa.large_string()).dictionary_encode()
    distinct = encoded.dictionary.cast(pa.large_string()).to_pylist()
    return [*distinct, None], np.nan_to_num(_floats(encoded.indices), nan=len(distinct)).astype(np.intp)


def _label_indexes(column: pa.Array, labels: Sequence[str]) -> Numbers:
    distinct, codes = coded(column)
    index_of = {None: np.nan, "": np.nan} | {label: float(index) for index, label in enumerate(labels)}
    indexes = np.full(len(distinct), np.nan)
    for code in np.flatnonzero(np.bincount(codes)).tolist():
        if distinct[code] not in index_of:
            raise UnknownLabel(distinct[code])
        indexes[code] = index_of[distinct[code]]
    return np.asarray(indexes[codes])


def _label_flags(column: pa.Array, labels: Sequence[str]) -> Numbers:
    if not is_list(column.type):
        # A format without lists holds them as JSON.
        distinct, codes = coded(column)
        lists = pa.array([_decode_list(text) if text else None for text in distinct], pa.list_(pa.string()))
        return np.asarray(_label_flags(lists, labels)[codes])
    lengths = _floats(column.value_lengths())
    rows = np.repeat(np.arange(len(column)), np.nan_to_num(lengths).astype(np.intp))
    indexes = _label_indexes(column.flatten(), labels)
    if np.isnan(indexes).any():
        raise UnknownLabel("")
    flags = np.zeros((len(column), len(labels)))
    flags[rows, indexes.astype(np.intp)] = 1
    flags[np.isnan(lengths)] = np.nan
    return flags
