"""Semaphores for a room without /dev/shm. joblib, tqdm and thread pools make one even when they start no process."""

import _multiprocessing
import ctypes
import mmap
from typing import Any

from ares_kernel.room.seccomp import libc

_sem_init = libc.sem_init
_Named: Any = _multiprocessing.SemLock


class _Unnamed(_Named):  # type: ignore[misc]
    name = None

    def __new__(cls, kind: int, value: int, maxvalue: int, name: str, unlink: bool) -> Any:
        memory = mmap.mmap(-1, mmap.PAGESIZE)
        address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        _sem_init(ctypes.c_void_p(address), 1, value)
        self = cls._rebuild(address, kind, maxvalue, None)
        self.memory, self.name = memory, None if unlink else name
        return self


def make_private() -> None:
    vars(_multiprocessing).update(SemLock=_Unnamed, sem_unlink=lambda name: None)
