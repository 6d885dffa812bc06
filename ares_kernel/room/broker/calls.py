"""Low-level access to seccomp user notifications: system calls that are waiting for the broker's answer."""

import contextlib
import fcntl
import os
import socket
import struct
from collections.abc import Iterator

from ares_kernel.room import seccomp
from ares_kernel.room.suppression import suppress_and_log

# SECCOMP_IOCTL_NOTIF_*, and their flags.
_RECEIVE = 0xC0502100
_SEND = 0xC0182101
_STILL_WAITING = 0x40082102
_ADD_DESCRIPTOR = 0x40182103
_CONTINUE = 1
_AT_THIS_NUMBER = 1
_NOTIFICATION = struct.Struct("QIIiIQ6Q")  # id, thread, flags, call, architecture, instruction, arguments
AT_CURRENT_FOLDER = -100


def as_int(argument: int) -> int:
    """Converts a register value to a C `int`, as Linux does."""
    return (argument + 2**31) % 2**32 - 2**31


class Syscall:
    """Receives the next waiting system call. Its arguments, and the memory that they point to, are untrusted."""

    def __init__(self, listener: int) -> None:
        raw = bytearray(_NOTIFICATION.size)
        fcntl.ioctl(listener, _RECEIVE, raw)
        self._listener = os.dup(listener)  # the answer may be sent after the room has closed
        identifier, thread, _, number, _, _, *arguments = _NOTIFICATION.unpack(raw)
        self._id: int = identifier
        self.thread: int = thread
        self.arguments: list[int] = arguments
        self.name = seccomp.name_of(number)
        self._value = 0

    @contextlib.contextmanager
    def _memory(self, mode: str) -> Iterator[int]:
        with open(f"/proc/{self.thread}/mem", mode, buffering=0) as memory:
            fcntl.ioctl(self._listener, _STILL_WAITING, struct.pack("Q", self._id))  # detects a reused thread id
            yield memory.fileno()

    def read(self, address: int, size: int) -> bytes:
        with self._memory("rb") as memory:
            return os.pread(memory, size, address)

    def write(self, address: int, data: bytes) -> None:
        """Changes the caller's memory. Linux never writes through a read-only mapping to the file behind it."""
        with self._memory("r+b") as memory:
            os.pwrite(memory, data, address)

    def path(self, folder: int, address: int) -> str:
        """Reads a path argument and rewrites it so that it names the same file in this process."""
        text = os.fsdecode(self.read(address, 4096).partition(b"\0")[0]) if address else ""
        start = f"/proc/{self.thread}/" + ("cwd" if folder == AT_CURRENT_FOLDER else f"fd/{folder}")
        if text.startswith("/proc/self/"):
            return text.replace("self", str(self.thread), 1)
        return os.path.join(start, text) if text else start

    def inode_of(self, descriptor: int) -> int:
        """Returns the inode, which identifies a socket across descriptors and processes."""
        return os.stat(f"/proc/{self.thread}/fd/{descriptor}").st_ino

    def flags_of(self, descriptor: int) -> int:
        with open(f"/proc/{self.thread}/fdinfo/{descriptor}") as info:
            return next(int(line.split()[1], 8) for line in info if line.startswith("flags:"))

    def replace(self, descriptor: int, by: socket.socket) -> None:
        """Replaces the caller's descriptor with a socket of this process."""
        flags = self.flags_of(descriptor)
        by.setblocking(not flags & os.O_NONBLOCK)
        request = struct.pack("QIIII", self._id, _AT_THIS_NUMBER, by.fileno(), descriptor, flags & os.O_CLOEXEC)
        fcntl.ioctl(self._listener, _ADD_DESCRIPTOR, request)

    def give(self, descriptor: int, flags: int) -> None:
        """Makes the call return a copy of one of this process's descriptors."""
        request = bytearray(struct.pack("QIIII", self._id, 0, descriptor, 0, flags & os.O_CLOEXEC))
        self._value = fcntl.ioctl(self._listener, _ADD_DESCRIPTOR, request)

    def answer(self, error: int | None) -> None:
        """Answers with an error number, or 0 for success. None lets Linux continue the call, subject to Landlock."""
        flags = _CONTINUE if error is None else 0
        with suppress_and_log(OSError, "The caller of %s has been killed", self.name):
            fcntl.ioctl(self._listener, _SEND, struct.pack("QqiI", self._id, self._value, -(error or 0), flags))
        os.close(self._listener)
