"""Compiles the rules of syscalls.py into a seccomp filter, and loads it."""

import ctypes
import errno
import functools
import os
import struct
import tempfile
from concurrent.futures import ThreadPoolExecutor

import pyseccomp

from ares_kernel.room import syscalls

_PR_SET_NO_NEW_PRIVS = 38
_SET_MODE_FILTER = 1
_NEW_LISTENER = 8
_WAIT_KILLABLE = 32
_BPF_RETURN = 6
libc = ctypes.CDLL(None, use_errno=True)


def number_of(name: str) -> int:
    """Returns the number of a system call. It is negative if this architecture has no such call."""
    return int(pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, name))


def name_of(number: int) -> str:
    return os.fsdecode(pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, number))


@functools.cache
def program(abi: int, has_workers: bool) -> bytes:
    compiled = pyseccomp.SyscallFilter(pyseccomp.ERRNO(errno.ENOSYS))
    compiled.set_attr(pyseccomp.Attr.ACT_BADARCH, pyseccomp.KILL_PROCESS)  # 32-bit calls are numbered differently
    for rule in syscalls.rules(abi, has_workers):
        conditions = [pyseccomp.Arg(each.index, pyseccomp.MASKED_EQ, each.mask, each.value) for each in rule.conditions]
        for number in map(number_of, rule.names.split()):
            if number >= 0:
                compiled.add_rule(rule.action, number, *conditions)
    with tempfile.TemporaryFile() as file:
        compiled.export_bpf(file)
        file.seek(0)
        return file.read()


def load(code: bytes) -> int:
    """Loads the filter and returns the listener descriptor for the broker.

    The library's own `load` is not used, because it cannot prevent a signal from interrupting a waiting call.
    """
    buffer = ctypes.create_string_buffer(code, len(code))
    head = struct.pack("HP", len(code) // 8, ctypes.addressof(buffer))
    libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    for flags in (_NEW_LISTENER | _WAIT_KILLABLE, _NEW_LISTENER):  # the first needs Linux 5.19
        listener = int(libc.syscall(number_of("seccomp"), _SET_MODE_FILTER, flags, head))
        if listener >= 0:
            return listener
    raise OSError(ctypes.get_errno(), f"seccomp: {os.strerror(ctypes.get_errno())}")


def try_listener() -> None:
    """Loads an allow-all filter with a listener on a temporary thread. Raises OSError if Linux refuses it."""
    allow_all = struct.pack("HBBI", _BPF_RETURN, 0, 0, pyseccomp.ALLOW)
    with ThreadPoolExecutor(1) as thread:
        os.close(thread.submit(load, allow_all).result())
