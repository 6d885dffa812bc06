"""Encoders and decoders for the NumPy types that are sent by value."""

import json
import re
from collections.abc import Sequence
from typing import Literal

import numpy as np

from ares_kernel.examiner.codec.packing import CannotCross, Lent, as_tuple, exactly
from ares_kernel.examiner.codec.standard_types import Immutable, Kind, Mutable, Parts
from ares_kernel.language import _

_PLAIN_DTYPE = re.compile(r"[<>|]([biufcSU]\d{1,7}|[mM]8(\[\w{1,8}\])?|O)")
_MAX_COPIED = 2**10  # bytes; a larger array is packed directly from its own memory
_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")


def _encode_dtype(dtype: np.dtype) -> object:
    if dtype.names:
        return tuple((name, _encode_dtype(dtype[name].base), dtype[name].shape) for name in dtype.names)
    if not _PLAIN_DTYPE.fullmatch(dtype.str):
        raise CannotCross(_("an array of dtype {dtype}").format(dtype=dtype))
    return dtype.str


def _decode_dtype(parts: object) -> np.dtype:
    if type(parts) is tuple:
        return np.dtype(
            [(exactly(str, name), _decode_dtype(inner), exactly(tuple, shape)) for name, inner, shape in parts]
        )
    if not _PLAIN_DTYPE.fullmatch(exactly(str, parts)):
        raise CannotCross(_("an array of an unknown dtype"))
    return np.dtype(parts)


def _order_of(array: np.ndarray) -> Literal["C", "F"]:
    return "F" if array.ndim > 1 and array.flags.f_contiguous and not array.flags.c_contiguous else "C"


def encode_array(array: np.ndarray) -> Parts:
    order = _order_of(array)
    if array.dtype.hasobject and array.dtype.names:
        raise CannotCross(_("a structured array that holds objects"))
    return _encode_dtype(array.dtype), array.shape, order, _encode_items(array, order)


def _encode_items(array: np.ndarray, order: Literal["C", "F"]) -> object:
    if array.dtype.hasobject:
        return tuple(array.ravel(order).tolist())
    if array.nbytes <= _MAX_COPIED:
        return array.tobytes(order)
    return Lent(array.ravel(order).view(np.uint8).data)


def decode_array(*parts: object) -> np.ndarray:
    """Returns an array that owns its memory, so that every view of it keeps a reference to it."""
    return _read_array(*parts).copy("K")


def _decode_replica(is_writeable: object, *parts: object) -> np.ndarray:
    array = decode_array(*parts)
    array.flags.writeable = exactly(bool, is_writeable)
    return array


def _read_array(dtype: object, shape: object, order: object, data: object) -> np.ndarray:
    """Reads an array. Its size comes from the data, so a short message cannot cause a large allocation."""
    dtype = _decode_dtype(dtype)
    if dtype == np.dtype(object):
        items = as_tuple(data)
        flat = np.fromiter(items, object, len(items))
    else:
        flat = np.frombuffer(exactly(bytes, data), dtype)  # NumPy rejects a dtype that contains objects
    return flat.reshape([exactly(int, length) for length in exactly(tuple, shape)], order=exactly(str, order))


def _decode_into_array(array: np.ndarray, parts: Sequence[object]) -> None:
    new = _read_array(*parts[1:])
    if array.size != new.size:
        raise CannotCross(_("an array whose size was changed in place"))
    if array.shape != new.shape:
        array.resize(new.shape, refcheck=False)
    if array.flags.writeable:
        array[...] = new


def _memory_owner(array: np.ndarray) -> object:
    owner: object = array
    while (base := getattr(owner, "base", None)) is not None:
        owner = base
    return owner


def _lies_within(size: int, offset: int, shape: Sequence[int], strides: Sequence[int], itemsize: int) -> bool:
    """Checks a view's bounds with Python's integers, which cannot overflow, unlike those in NumPy's own check."""
    spans = [(length - 1) * stride for length, stride in zip(shape, strides, strict=True)]
    lowest = offset + sum(span for span in spans if span < 0)
    highest = offset + sum(span for span in spans if span > 0) + itemsize
    return lowest >= 0 and highest <= size


def as_view(array: np.ndarray, outer: np.ndarray) -> Parts | None:
    """Describes `array` as a view of `outer`. Returns None unless it lies entirely within `outer`."""
    is_contiguous = outer.flags.c_contiguous or outer.flags.f_contiguous
    if not is_contiguous or array.dtype.hasobject or not np.may_share_memory(array, outer):
        return None
    offset = array.ctypes.data - outer.ctypes.data
    if not _lies_within(outer.nbytes, offset, array.shape, array.strides, array.itemsize):
        return None
    geometry = (array.shape, array.strides, offset)
    return outer, _order_of(outer), _encode_dtype(array.dtype), *geometry, bool(array.flags.writeable)


def _decode_view(
    outer: object, order: object, dtype: object, shape: object, strides: object, offset: object, is_writeable: object
) -> np.ndarray:
    """If the local outer array has another layout, this returns a view of a copy, which the codec detects."""
    memory = np.asarray(exactly(np.ndarray, outer), order="F" if order == "F" else "C")
    kind = _decode_dtype(dtype)
    lengths, steps = ([exactly(int, number) for number in as_tuple(part)] for part in (shape, strides))
    start = exactly(int, offset)
    is_inside = _lies_within(memory.nbytes, start, lengths, steps, kind.itemsize) and min(lengths, default=1) > 0
    if kind.hasobject or memory.dtype.hasobject or not is_inside:
        raise CannotCross(_("an invalid view of an array"))
    view = np.ndarray(lengths, kind, memory, start, steps)
    view.flags.writeable = view.flags.writeable and exactly(bool, is_writeable)
    return view


def _decode_bit_generator(name: object) -> np.random.BitGenerator:
    if name not in _BIT_GENERATORS:
        raise CannotCross(_("a random generator of kind {name!s:.40}").format(name=name))
    return getattr(np.random, exactly(str, name))(0)


def _encode_state(state: object) -> list[str]:
    return [json.dumps(state, default=np.ndarray.tolist)]


def _decode_state(text: object) -> object:
    state = json.loads(exactly(str, text))
    # NumPy uses these as indices without checking them.
    if not 0 <= state["state"].get("pos", 0) <= 624 or not 0 <= state.get("buffer_pos", 0) <= 4:
        raise CannotCross(_("a random generator in an impossible state"))
    return state


_SCALAR = Immutable(
    "numpy.scalar",
    encode=lambda value: encode_array(np.asarray(value)),
    decode=lambda *parts: decode_array(*parts)[()],
)
_DTYPE = Immutable("numpy.dtype", lambda dtype: [_encode_dtype(dtype)], _decode_dtype)
_MUTABLE: dict[type, Mutable] = {
    np.ndarray: Mutable(
        "numpy.array",
        encode=lambda array: (bool(array.flags.writeable), *encode_array(array)),
        decode_into=_decode_into_array,
        decode_whole=_decode_replica,
        size=lambda array: array.nbytes,
        memory_owner=_memory_owner,
    ),
    np.random.Generator: Mutable(
        "numpy.Generator",
        encode=lambda generator: _encode_state(generator.bit_generator.state),
        decode_into=lambda generator, parts: setattr(generator.bit_generator, "state", _decode_state(parts[0])),
        encode_head=lambda generator: type(generator.bit_generator).__name__,
        decode_head=lambda name: np.random.Generator(_decode_bit_generator(name)),
    ),
    np.random.RandomState: Mutable(
        "numpy.RandomState",
        encode=lambda generator: _encode_state(generator.get_state(legacy=False)),
        decode_into=lambda generator, parts: generator.set_state(_decode_state(parts[0])),
        decode_head=lambda head: np.random.RandomState(0),
    ),
}
# A view shares the items of its outer array, so only that array is checked for changes.
VIEW = Mutable("numpy.view", list, lambda view, parts: None, decode_whole=_decode_view, memory_owner=_memory_owner)
KINDS: list[Kind] = [_SCALAR, _DTYPE, VIEW, *_MUTABLE.values()]


def kind_of(cls: type) -> Kind | None:
    if issubclass(cls, np.generic):
        return _SCALAR
    if issubclass(cls, np.dtype):
        return _DTYPE
    return _MUTABLE.get(np.ndarray if cls is np.memmap else cls)
