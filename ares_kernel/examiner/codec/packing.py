"""Serialises nodes with few copies, because each copy of a large array counts against the process's memory limit."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import msgpack

from ares_kernel.examiner.codec.untrusted import exactly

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
