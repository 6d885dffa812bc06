"""The private socket between the supervisor and a kernel, and the frames that cross it."""

import _socket
import os
import socket
import struct
import threading
from collections.abc import Iterator

_MARK = b"ares"
_HEAD = struct.Struct("!4sQ")  # the mark, which detects stray writes, and the size of the body


class Malformed(Exception):
    """The bytes received are not a valid message."""


def pack(body: bytes) -> bytes:
    return _HEAD.pack(_MARK, len(body)) + body


class Unpacker:
    """Splits a byte stream into the bodies of its length-prefixed frames."""

    def __init__(self, max_size: int) -> None:
        self._max_size = max_size
        self._data = bytearray()
        self._to_skip = 0

    def feed(self, chunk: bytes) -> Iterator[bytes | None]:
        """Yields each complete body. A body larger than `max_size` is discarded unbuffered, and yields None."""
        data = self._data
        data += chunk
        while True:
            skipped = min(self._to_skip, len(data))
            del data[:skipped]
            self._to_skip -= skipped
            if len(data) < _HEAD.size:
                return
            mark, size = _HEAD.unpack_from(data)
            if mark != _MARK:
                raise Malformed
            end = _HEAD.size + size
            if size > self._max_size:
                self._to_skip = end
                yield None
            elif len(data) < end:
                return
            else:
                body = bytes(data[_HEAD.size : end])
                del data[:end]
                yield body


class Link:
    """The kernel's end of the link. It is thread-safe, and calls `_socket` to bypass the guard's wrappers."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self.frames = self._frames()
        self._pid = os.getpid()
        self._sending = threading.RLock()

    @property
    def is_inherited(self) -> bool:
        """True in a forked worker, which must not write into the middle of its parent's frames."""
        return os.getpid() != self._pid

    def send(self, body: bytes) -> None:
        if not self.is_inherited:
            data = pack(body)
            with self._sending:
                _socket.socket.sendall(self.connection, data)

    def _frames(self) -> Iterator[bytes]:
        unpacker = Unpacker(2**60)
        while chunk := _socket.socket.recv(self.connection, 2**16):
            yield from filter(None, unpacker.feed(chunk))
