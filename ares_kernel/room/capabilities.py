"""Drops the capabilities of the calling thread. Threads and processes that it starts later inherit the result."""

import ctypes
import struct

from ares_kernel.room.seccomp import libc

TRACE = 1 << 19  # CAP_SYS_PTRACE
_VERSION_3 = 0x20080522
_SETS = struct.Struct("6I")  # effective, permitted and inheritable, for the low and then the high 32 capabilities


def drop(keep: int = 0) -> None:
    """`keep` is a mask of the capabilities that remain, if the thread has them."""
    header = struct.pack("Ii", _VERSION_3, 0)
    current = ctypes.create_string_buffer(_SETS.size)
    if keep and libc.capget(header, current):
        raise OSError(ctypes.get_errno(), "capabilities cannot be read; in a container, permit the call capget")
    kept = _SETS.unpack(current.raw)[0] & keep
    if libc.capset(header, _SETS.pack(kept, kept, 0, 0, 0, 0)):
        raise OSError(ctypes.get_errno(), "capabilities cannot be dropped; in a container, permit the call capset")
