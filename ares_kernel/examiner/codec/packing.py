"""Packs values into bytes, and checks those that the other side has sent.

The student's code can write any bytes to the bridge. They arrive as `Untrusted`, and the codec turns them into values
of type `object`, so the type checker rejects any use before a check. `isinstance` is not a safe check, because it
trusts a proxy's `__class__`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import msgpack

from ares_kernel.language import _
from ares_kernel.trust.attribution import is_a

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Untrusted:
    """The encoded values of a message. They are decoded on the thread that will use them."""

    clock: int  # how many messages the sender says it has sent, this one included
    data: bytes | memoryview


class CannotCross(Exception):
    """A value cannot be sent, or a received value was rejected. The message describes the value."""

    @property
    def what(self) -> str:
        """The description of the value. Unlike `str(error)`, it keeps the English original of a translated message."""
        return self.args[0] if self.args and isinstance(self.args[0], str) else str(self)


def exactly(kind: type[T], value: object) -> T:
    if type(value) is not kind:
        raise CannotCross(
            _("a {type} came where a {kind} belongs").format(type=type(value).__name__, kind=kind.__name__)
        )
    return value


def as_tuple(value: object) -> tuple[object, ...]:
    return exactly(tuple, value)


def as_class(value: object) -> type:
    if not is_a(value, type):
        raise CannotCross(_("a {type} came where a class belongs").format(type=type(value).__name__))
    return value


def as_pairs(value: object) -> list[tuple[object, object]]:
    return [(first, second) for first, second in map(as_tuple, as_tuple(value))]


# Serialises nodes with few copies, because each copy of a large array counts against the process's memory limit.

_HASHED_AT_ONCE = 2**18  # bytes


@dataclass(frozen=True, slots=True)
class Lent:
    """A buffer that is packed directly from its owner's memory, and is decoded as `bytes`."""

    memory: memoryview


class ValueSummary(NamedTuple):
    """The fingerprint and size of a value's parts."""

    fingerprint: int
    packed_bytes: int
    raw_bytes: int  # of arrays, which are read without being packed


def _encode_large_int(value: object) -> msgpack.ExtType:
    number = exactly(int, value)
    return msgpack.ExtType(0, number.to_bytes(number.bit_length() // 8 + 1, signed=True))


def _decode_large_int(code: int, raw: bytes) -> int:
    return int.from_bytes(raw, signed=True)


def _packed(node: object, in_place_of: Callable[[Lent], object]) -> memoryview:
    def encode_other(value: object) -> object:
        return in_place_of(value) if type(value) is Lent else _encode_large_int(value)

    packer = msgpack.Packer(default=encode_other, unicode_errors="surrogatepass", buf_size=1024, autoreset=False)
    packer.pack(node)
    return memoryview(packer.getbuffer())


def pack(node: object) -> memoryview:
    return _packed(node, lambda lent: lent.memory)


def unpack(data: bytes | memoryview) -> object:
    return msgpack.unpackb(data, ext_hook=_decode_large_int, max_map_len=0, timestamp=1, unicode_errors="surrogatepass")


def summarise(node: object) -> ValueSummary:
    """Computes the fingerprint and size of a node. `Lent` buffers are read in place."""
    lent: list[Lent] = []
    memories = [_packed(node, lent.append)]
    memories += [each.memory for each in lent]
    hashes = [
        hash(bytes(memory[start : start + _HASHED_AT_ONCE]))
        for memory in memories
        for start in range(0, len(memory), _HASHED_AT_ONCE)
    ]
    return ValueSummary(hash(tuple(hashes)), len(memories[0]), sum(map(len, memories[1:])))
