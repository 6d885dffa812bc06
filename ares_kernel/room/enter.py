"""Confines the calling process for good."""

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

# Semaphores for a room without /dev/shm. joblib, tqdm and thread pools make one even when they start no process.

_sem_init = libc.sem_init


class _Unnamed(_multiprocessing.SemLock):  # type: ignore[misc]
    """Stands in for SemLock in a kernel. It lies in memory that only the kernel and its forks share."""

    name: str | None = None
    memory: mmap.mmap

    def __new__(cls, kind: int, value: int, maxvalue: int, name: str, unlink: bool) -> "_Unnamed":
        memory = mmap.mmap(-1, mmap.PAGESIZE)
        address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        _sem_init(ctypes.c_void_p(address), 1, value)
        self: _Unnamed = cls._rebuild(address, kind, maxvalue, None)
        self.memory = memory
        self.name = None if unlink else name
        return self


def make_private() -> None:
    vars(_multiprocessing).update(SemLock=_Unnamed, sem_unlink=lambda name: None)


_CAPABILITIES_VERSION_3 = 0x20080522
_MAX_DESCRIPTORS = 4096  # each can hold memory in a pipe's buffer, which no process is charged for


def enter(description: RoomDescription, scratch: str, abi: int, link: socket.socket) -> None:
    """If any step fails, the supervisor gets no listener over `link`, and ends the process."""
    if len(os.listdir("/proc/self/task")) > 1:
        raise OSError("a thread has started already, and would stay outside the room")
    code = seccomp.program(abi, description.has_workers)
    rules = file_rules.all_rules(description, [scratch])
    _lower(resource.RLIMIT_CORE, 0)
    _lower(resource.RLIMIT_FSIZE, description.largest_file)
    _lower(resource.RLIMIT_NOFILE, _MAX_DESCRIPTORS)
    if not description.has_workers:
        make_private()
    os.environ["RES_OPTIONS"] = "use-vc"  # see resolver.py
    landlock.restrict(rules, abi)
    _drop_capabilities()
    listener = seccomp.load(code)
    socket.send_fds(link, [b"."], [listener])
    os.close(listener)  # or the room could answer its own calls


def _lower(kind: int, most: int) -> None:
    _, hard = resource.getrlimit(kind)
    if hard != resource.RLIM_INFINITY:
        most = min(most, hard)
    resource.setrlimit(kind, (most, most))


def _drop_capabilities() -> None:
    header = struct.pack("Ii", _CAPABILITIES_VERSION_3, 0)
    if seccomp.libc.capset(header, bytes(24)):
        raise OSError(ctypes.get_errno(), "capabilities cannot be dropped; in a container, permit the call capset")
