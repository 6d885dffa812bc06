"""The private socket between the supervisor and a kernel, and the frames that cross it."""

import _socket
import os
import socket
import struct
import threading
from collections.abc import Iterator
from typing import NamedTuple

_MARK = b"ares"
_HEAD = struct.Struct("!4sHQ")  # the mark, the number of parts, and the size of all that follows
OVERSIZED = "oversized"


class Frame(NamedTuple):
    """One message, as bytes."""

    kind: str
    parts: list[bytes]


class Malformed(Exception):
    """The bytes are no message."""


def pack(kind: str, *parts: bytes) -> bytes:
    sizes = [len(kind), *map(len, parts)]
    head = _HEAD.pack(_MARK, len(sizes), 8 * len(sizes) + sum(sizes))
    return b"".join([head, struct.pack(f"!{len(sizes)}Q", *sizes), kind.encode(), *parts])


class Unpacker:
    """Cuts a stream of bytes into frames."""

    def __init__(self, most: int) -> None:
        """A frame larger than `most` is passed over without being kept, and an OVERSIZED one stands for it."""
        self._most = most
        self._data = bytearray()
        self._to_skip = 0

    def feed(self, chunk: bytes) -> Iterator[Frame]:
        data = self._data
        data += chunk
        while True:
            skipped = min(self._to_skip, len(data))
            del data[:skipped]
            self._to_skip -= skipped
            if len(data) < _HEAD.size:
                return
            mark, count, size = _HEAD.unpack_from(data)
            if mark != _MARK or not 0 < 8 * count <= size:
                raise Malformed
            if size > self._most:
                self._to_skip = _HEAD.size + size
                yield Frame(OVERSIZED, [])
            elif len(data) < _HEAD.size + size:
                return
            else:
                yield self._take(count, _HEAD.size + size)

    def _take(self, count: int, end: int) -> Frame:
        at = _HEAD.size + 8 * count
        parts = []
        for size in struct.unpack_from(f"!{count}Q", self._data, _HEAD.size):
            parts.append(bytes(self._data[at : min(at + size, end)]))
            at += size
        if at != end:
            raise Malformed
        del self._data[:end]
        return Frame(parts[0].decode("latin-1"), parts[1:])


class Link:
    """The kernel's end, for any thread. It calls `_socket` directly, past the guard's wrappers."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self.frames = self._frames()
        self._pid = os.getpid()
        self._sending = threading.RLock()

    @property
    def is_inherited(self) -> bool:
        """A forked worker must not write into the middle of its parent's frames."""
        return os.getpid() != self._pid

    def send(self, frame: Frame) -> None:
        if not self.is_inherited:
            data = pack(frame.kind, *frame.parts)
            with self._sending:
                _socket.socket.sendall(self.connection, data)

    def _frames(self) -> Iterator[Frame]:
        unpacker = Unpacker(2**60)
        while chunk := _socket.socket.recv(self.connection, 2**16):
            yield from unpacker.feed(chunk)
