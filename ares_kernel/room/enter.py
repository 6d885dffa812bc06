"""Confines the calling process permanently."""

import _multiprocessing
import ctypes
import mmap
import os
import resource
import socket
import struct

from ares_kernel.room import file_rules, landlock, seccomp
from ares_kernel.room.description import RoomDescription
from ares_kernel.room.seccomp import libc

_MAX_DESCRIPTORS = 4096  # each can keep memory in a pipe buffer, which is not counted for any process
TRACE = 1 << 19  # CAP_SYS_PTRACE
_VERSION_3 = 0x20080522
_SETS = struct.Struct("6I")  # effective, permitted and inheritable, for the low and then the high 32 capabilities


def drop(keep: int = 0) -> None:
    """Drops the capabilities of the calling thread and of all that it starts later, except those in the mask `keep`."""
    header = struct.pack("Ii", _VERSION_3, 0)
    current = ctypes.create_string_buffer(_SETS.size)
    if keep and libc.capget(header, current):
        raise OSError(ctypes.get_errno(), "capabilities cannot be read; in a container, permit the call capget")
    kept = _SETS.unpack(current.raw)[0] & keep
    if libc.capset(header, _SETS.pack(kept, kept, 0, 0, 0, 0)):
        raise OSError(ctypes.get_errno(), "capabilities cannot be dropped; in a container, permit the call capset")


# A room without /dev/shm still needs semaphores: joblib, tqdm and thread pools create one even when they start no
# process.

_sem_init = libc.sem_init


class _UnnamedSemaphore(_multiprocessing.SemLock):  # type: ignore[misc]
    """Replaces SemLock in a kernel. The semaphore is in memory that only the kernel and its forks share."""

    name: str | None = None
    memory: mmap.mmap

    def __new__(cls, kind: int, value: int, maxvalue: int, name: str, unlink: bool) -> "_UnnamedSemaphore":
        memory = mmap.mmap(-1, mmap.PAGESIZE)
        address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        _sem_init(ctypes.c_void_p(address), 1, value)
        self: _UnnamedSemaphore = cls._rebuild(address, kind, maxvalue, None)
        self.memory = memory
        self.name = None if unlink else name
        return self


def enter(description: RoomDescription, scratch: str, abi: int, link: socket.socket) -> None:
    """Enters the room. If any step fails, the supervisor receives no listener over `link` and ends the process."""
    if len(os.listdir("/proc/self/task")) > 1:
        raise OSError("a thread is already running, and it would stay outside the OS sandbox")
    code = seccomp.program(abi, description.has_workers)
    rules = file_rules.all_rules(description, [scratch])
    _lower(resource.RLIMIT_CORE, 0)
    _lower(resource.RLIMIT_FSIZE, description.largest_file)
    _lower(resource.RLIMIT_NOFILE, _MAX_DESCRIPTORS)
    if not description.has_workers:
        vars(_multiprocessing).update(SemLock=_UnnamedSemaphore, sem_unlink=lambda name: None)
    os.environ["RES_OPTIONS"] = "use-vc"  # see broker/sockets.py
    landlock.restrict(rules, abi)
    drop()
    listener = seccomp.load(code)
    socket.send_fds(link, [b"."], [listener])
    os.close(listener)  # otherwise the room could answer its own system calls


def _lower(kind: int, limit: int) -> None:
    _, hard = resource.getrlimit(kind)
    if hard != resource.RLIM_INFINITY:
        limit = min(limit, hard)
    resource.setrlimit(kind, (limit, limit))
