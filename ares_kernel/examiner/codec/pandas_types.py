"""Encoders and decoders for the pandas types that are sent by value."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ares_kernel.examiner.codec.numpy_types import decode_array, encode_array
from ares_kernel.examiner.codec.packing import CannotCross, as_tuple, exactly
from ares_kernel.examiner.codec.standard_types import Immutable, Kind, Mutable, Parts, zone_of
from ares_kernel.hosts.pandas import update_in_place
from ares_kernel.language import _
from ares_kernel.trust.attribution import is_a


def _encode_dtype(dtype: object) -> list[object]:
    if isinstance(dtype, pd.CategoricalDtype):
        return ["category", dtype.categories, bool(dtype.ordered)]
    if isinstance(dtype, pd.DatetimeTZDtype):
        return ["zoned", dtype.unit, zone_of(pd.Timestamp(0, tz=dtype.tz))]
    return [str(dtype)]


def _decode_dtype(name: object, *details: object) -> object:
    if details:
        return (pd.CategoricalDtype if name == "category" else pd.DatetimeTZDtype)(*details)
    return pd.api.types.pandas_dtype(exactly(str, name))


def _encode_column(column: pd.Series | pd.Index | pd.api.extensions.ExtensionArray) -> Parts:
    dtype = column.dtype
    if isinstance(dtype, np.dtype):
        return None, encode_array(np.asarray(column))
    values = getattr(column, "array", column)
    if isinstance(dtype, pd.CategoricalDtype):
        return dtype, encode_array(values.codes)
    if isinstance(dtype, pd.DatetimeTZDtype):
        return dtype, encode_array(np.asarray(values.tz_convert(None)))
    return dtype, encode_array(values.to_numpy(object))


def _decode_column(dtype: object, parts: object) -> np.ndarray | pd.api.extensions.ExtensionArray:
    values = decode_array(*as_tuple(parts))
    if dtype is None:
        return values
    if isinstance(dtype, pd.CategoricalDtype):
        return pd.Categorical.from_codes(values, dtype=dtype)
    if isinstance(dtype, pd.DatetimeTZDtype):
        return pd.array(values).tz_localize("UTC").tz_convert(dtype.tz)
    return pd.array(values, dtype=dtype)


def _encode_index(index: pd.Index) -> Parts:
    if isinstance(index, pd.MultiIndex):
        return "levels", tuple(index.names), tuple(index.levels), tuple(map(encode_array, index.codes))
    if isinstance(index, pd.RangeIndex):
        return "range", index.name, range(index.start, index.stop, index.step), None
    frequency = index.freqstr if isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex) else None
    return "values", index.name, _encode_column(index), frequency


def _decode_index(shape: object, name: object, data: object, more: object) -> pd.Index:
    if shape == "levels":
        codes = [decode_array(*as_tuple(parts)) for parts in as_tuple(more)]
        return pd.MultiIndex(list(as_tuple(data)), codes, names=list(as_tuple(name)))
    if shape == "range":
        return pd.RangeIndex.from_range(exactly(range, data), name=name)
    values = _decode_column(*as_tuple(data))
    index = pd.Index(values, dtype=values.dtype, name=name, tupleize_cols=False)
    return type(index)(index, freq=exactly(str, more)) if more else index


def _decode_series(index: object, name: object, column: object) -> pd.Series:
    values = _decode_column(*as_tuple(column))
    return pd.Series(values, index, values.dtype, name)


def _encode_frame(frame: pd.DataFrame) -> list[object]:
    return [frame.index, frame.columns, *(_encode_column(column) for _, column in frame.items())]


def _decode_frame(index: object, names: object, *columns: object) -> pd.DataFrame:
    if not is_a(index, pd.Index):
        raise CannotCross(_("a data frame with no index"))
    rows = pd.RangeIndex(len(index))
    frame = pd.DataFrame({number: _decode_series(rows, None, column) for number, column in enumerate(columns)}, rows)
    frame.index = index
    frame.columns = names
    return frame


def _decode_into_series(series: pd.Series, parts: Sequence[object]) -> None:
    update_in_place(series, _decode_series(*parts))
    series.name = parts[1]


def _size(table: pd.Series | pd.DataFrame) -> int:
    """Returns the size in bytes of a large table, and 0 for a small one, because `memory_usage` is slow."""
    return int(np.sum(table.memory_usage())) if table.size > 10**6 else 0


def _decode_timestamp(naive: object, zone: object) -> pd.Timestamp:
    stamp = pd.Timestamp(exactly(np.datetime64, naive))
    return stamp.tz_localize("UTC").tz_convert(zone) if zone else stamp


_IMMUTABLE: dict[type, Immutable] = {
    pd.Index: Immutable("pandas.Index", _encode_index, _decode_index),
    pd.api.extensions.ExtensionDtype: Immutable("pandas.dtype", _encode_dtype, _decode_dtype),
    pd.api.extensions.ExtensionArray: Immutable("pandas.array", _encode_column, _decode_column),
    pd.Timestamp: Immutable("pandas.Timestamp", lambda stamp: [stamp.asm8, zone_of(stamp)], _decode_timestamp),
    pd.Timedelta: Immutable("pandas.Timedelta", lambda delta: [delta.asm8], pd.Timedelta),
    pd.Period: Immutable(
        "pandas.Period", lambda p: [p.ordinal, p.freqstr], lambda n, freq: pd.Period(ordinal=n, freq=freq)
    ),
    pd.Interval: Immutable("pandas.Interval", lambda span: [span.left, span.right, span.closed], pd.Interval),
    type(pd.NA): Immutable("pandas.NA", lambda _: (), lambda: pd.NA),
    type(pd.NaT): Immutable("pandas.NaT", lambda _: (), lambda: pd.NaT),
}
_MUTABLE: dict[type, Mutable] = {
    pd.Series: Mutable(
        "pandas.Series",
        encode=lambda series: [series.index, series.name, _encode_column(series)],
        decode_into=_decode_into_series,
        decode_whole=_decode_series,
        size=_size,
    ),
    pd.DataFrame: Mutable(
        "pandas.DataFrame",
        encode=_encode_frame,
        decode_into=lambda frame, parts: update_in_place(frame, _decode_frame(*parts)),
        decode_whole=_decode_frame,
        size=_size,
    ),
}
KINDS: list[Kind] = [*_IMMUTABLE.values(), *_MUTABLE.values()]


def kind_of(cls: type) -> Kind | None:
    return _MUTABLE.get(cls) or next((kind for base, kind in _IMMUTABLE.items() if issubclass(cls, base)), None)
