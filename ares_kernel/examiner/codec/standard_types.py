"""The tag, encoder and decoder (together, the "kind") of each standard type that is sent by value.

An encoder splits a value into parts, and a decoder rebuilds it from untrusted parts. numpy_types.py and pandas_types.py
are imported when first needed. For objects that are not sent by value, see proxies/references.py.
"""

import datetime as dt
import functools
import importlib
import pathlib
import random
import uuid
import zoneinfo
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, MutableMapping, MutableSequence, Sequence
from decimal import Decimal
from fractions import Fraction
from itertools import chain
from types import SimpleNamespace
from typing import Any, NamedTuple

from ares_kernel.examiner.codec.packing import CannotCross, exactly
from ares_kernel.language import _

ATOMS = frozenset({type(None), bool, int, float, str, bytes})  # these are sent without an encoder
LIBRARIES = {"numpy": "ares_kernel.examiner.codec.numpy_types", "pandas": "ares_kernel.examiner.codec.pandas_types"}
Parts = tuple[object, ...]


class Immutable(NamedTuple):
    """The encoder and decoder of an immutable type."""

    tag: str
    encode: Callable[[Any], Iterable[object]]
    decode: Callable[..., object]  # takes the parts


class Mutable(NamedTuple):
    """The encoder and decoders of a mutable type. A value is created empty from its head, and is filled later."""

    tag: str
    encode: Callable[[Any], Iterable[object]]
    decode_into: Callable[[Any, Sequence[object]], None]
    encode_head: Callable[[Any], object] = lambda value: None
    decode_head: Callable[[Any], object] | None = None
    decode_whole: Callable[..., object] | None = None  # replaces `decode_head` if a value cannot be created empty
    fill_order: int = 1  # an object must be filled before a container hashes it as a key
    size: Callable[[Any], int] = lambda value: 0  # approximate bytes, if known without encoding the value
    memory_owner: Callable[[Any], object] | None = None  # for arrays, which can share their memory


Kind = Immutable | Mutable


def _fields(tag: str, build: Callable[..., object], names: str, *kinds: type) -> Immutable:
    def encode(value: object) -> list[object]:
        return [getattr(value, name) for name in names.split()]

    def decode(*parts: object) -> object:
        return build(*map(exactly, kinds, parts), *parts[len(kinds) :])

    return Immutable(tag, encode, decode)


def _text(tag: str, build: Callable[[str], object]) -> Immutable:
    return Immutable(tag, lambda value: [str(value)], lambda text: build(exactly(str, text)))


def zone_of(value: dt.datetime | dt.time) -> dt.tzinfo | None:
    """Returns the value's time zone by name if it has one, and otherwise as its offset at that moment."""
    zone = value.tzinfo
    if zone is None or type(zone) is dt.timezone:
        return zone
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None):
        return zoneinfo.ZoneInfo(name)
    offset = value.utcoffset()
    if offset is None:
        raise TypeError("a time zone with no offset")
    return dt.timezone(offset)


def _moment(tag: str, kind: type[dt.datetime | dt.time]) -> Immutable:
    return Immutable(
        tag,
        encode=lambda value: [value.replace(tzinfo=None).isoformat(), value.fold, zone_of(value)],
        decode=lambda text, fold, zone: kind.fromisoformat(text).replace(fold=fold, tzinfo=zone),
    )


def _encode_mapping(mapping: Mapping[object, object]) -> Iterable[object]:
    return chain.from_iterable(mapping.items())


def _decode_mapping(mapping: MutableMapping[object, object], parts: Sequence[object]) -> None:
    mapping.clear()
    for key, value in zip(parts[::2], parts[1::2], strict=True):
        mapping[key] = value


def _mapping(tag: str, kind: type) -> Mutable:
    return Mutable(tag, _encode_mapping, _decode_mapping, decode_head=lambda head: kind(), fill_order=2)


def encode_attributes(instance: object) -> Iterable[object]:
    state: Any = object.__getstate__(instance)
    own, slots = state if type(state) is tuple else (state, None)
    attributes = dict(own or {}) | (slots or {})
    attributes.pop("__orig_class__", None)
    return _encode_mapping(attributes)


def decode_attributes(instance: object, parts: Sequence[object]) -> None:
    """Sets the attributes. Special names are rejected, since `__array_interface__` makes NumPy read any address."""
    names = [exactly(str, name) for name in parts[::2]]
    if any(name.startswith("__") and name.endswith("__") for name in names):
        raise CannotCross(_("an object has a special attribute of its own"))
    getattr(instance, "__dict__", {}).clear()
    for name, value in zip(names, parts[1::2], strict=True):
        object.__setattr__(instance, name, value)


def _decode_sequence(sequence: MutableSequence[object], parts: Sequence[object]) -> None:
    sequence.clear()
    sequence.extend(parts)


def _decode_set(members: set[object], parts: Sequence[object]) -> None:
    members.clear()
    members.update(parts)


STANDARD: dict[type, Kind] = {
    tuple: Immutable("tuple", tuple, lambda *parts: parts),
    frozenset: Immutable("frozenset", tuple, lambda *parts: frozenset(parts)),
    complex: _fields("complex", complex, "real imag", float, float),
    range: _fields("range", range, "start stop step", int, int, int),
    slice: _fields("slice", slice, "start stop step"),
    Fraction: _fields("Fraction", Fraction, "numerator denominator", int, int),
    Decimal: _text("Decimal", Decimal),
    dt.date: _text("date", dt.date.fromisoformat),
    dt.time: _moment("time", dt.time),
    dt.datetime: _moment("datetime", dt.datetime),
    dt.timedelta: _fields("timedelta", dt.timedelta, "days seconds microseconds", int, int, int),
    dt.timezone: Immutable("timezone", lambda zone: zone.__getinitargs__(), dt.timezone),
    zoneinfo.ZoneInfo: _text("ZoneInfo", zoneinfo.ZoneInfo),
    uuid.UUID: _text("UUID", uuid.UUID),
    type(pathlib.Path()): _text("Path", pathlib.Path),
    pathlib.PurePosixPath: _text("PurePosixPath", pathlib.PurePosixPath),
    type({}.keys()): Immutable("keys", tuple, lambda *parts: dict.fromkeys(parts).keys()),
    type({}.values()): Immutable("values", tuple, lambda *parts: dict(enumerate(parts)).values()),
    type({}.items()): Immutable("items", tuple, lambda *parts: dict(exactly(tuple, pair) for pair in parts).items()),
    type(...): Immutable("Ellipsis", lambda _: (), lambda: ...),
    type(NotImplemented): Immutable("NotImplemented", lambda _: (), lambda: NotImplemented),
    list: Mutable("list", iter, _decode_sequence, decode_head=lambda head: []),
    set: Mutable("set", iter, _decode_set, decode_head=lambda head: set(), fill_order=2),
    deque: Mutable(
        "deque",
        encode=iter,
        decode_into=_decode_sequence,
        encode_head=lambda value: value.maxlen,
        decode_head=lambda most: deque(maxlen=most),
    ),
    dict: _mapping("dict", dict),
    OrderedDict: _mapping("OrderedDict", OrderedDict),
    Counter: _mapping("Counter", Counter),
    defaultdict: _mapping("defaultdict", defaultdict)._replace(
        encode_head=lambda value: value.default_factory, decode_head=defaultdict
    ),
    bytearray: Mutable(
        "bytearray",
        encode=lambda value: [bytes(value)],
        decode_into=lambda array, parts: _decode_sequence(array, exactly(bytes, parts[0])),
        decode_head=lambda head: bytearray(),
    ),
    SimpleNamespace: Mutable(
        "namespace",
        encode=lambda value: _encode_mapping(vars(value)),
        decode_into=decode_attributes,
        decode_head=lambda head: SimpleNamespace(),
    ),
    random.Random: Mutable(
        "Random",
        encode=random.Random.getstate,
        decode_into=lambda generator, parts: generator.setstate(tuple(parts)),
        decode_head=lambda head: random.Random(0),
    ),
}
_STANDARD_BY_TAG = {kind.tag: kind for kind in STANDARD.values()}


def _kind_of(cls: type) -> Kind | None:
    library = LIBRARIES.get(str(cls.__module__).partition(".")[0])
    if not library or hasattr(type(cls), "is_remote"):
        return STANDARD.get(cls)
    kind: Kind | None = importlib.import_module(library).kind_of(cls)
    return kind


kind_of: Callable[[type], Kind | None] = functools.lru_cache(4096)(_kind_of)


def kind_with(tag: str) -> Kind | None:
    if library := LIBRARIES.get(tag.partition(".")[0]):
        return next((kind for kind in importlib.import_module(library).KINDS if kind.tag == tag), None)
    return _STANDARD_BY_TAG.get(tag)
