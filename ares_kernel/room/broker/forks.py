"""Counts a room's processes and threads, including those that are still being created.

The broker allows a fork but never learns its result. On a busy machine the child may appear in /proc much later, while
other threads fork. So each fork reserves a slot until its thread is seen to have left the call, however long it takes.
"""

import errno
import os
import struct
from dataclasses import dataclass
from pathlib import Path

from ares_kernel.room import seccomp
from ares_kernel.room.broker.calls import Syscall
from ares_kernel.room.meter import threads_of
from ares_kernel.room.seccomp import NEW_THREAD
from ares_kernel.room.suppression import suppress_and_log

FORKS = ("fork", "vfork", "clone")
_NUMBERS = {str(number) for number in map(seccomp.number_of, FORKS) if number >= 0}
_MAX_FORK_LENGTH = 0.5  # seconds of processor time, which a busy machine does not stretch
_HANDLER_AND_FLAGS = struct.Struct("PL")  # the start of Linux's `struct sigaction`
_SA_RESTART = 0x10000000


def _read(thread: int, name: str) -> str:
    """Reads a thread's file in /proc. Returns an empty string if it is unavailable."""
    with suppress_and_log(OSError, "The %s of thread %d cannot be read", name, thread):
        return Path(f"/proc/{thread}/task/{thread}/{name}").read_text(errors="replace")
    return ""


def _processor_seconds(thread: int) -> float | None:
    """Returns a thread's CPU time, or None if it has ended."""
    fields = _read(thread, "stat").rpartition(")")[2].split()
    if not fields or fields[0] in "ZX":
        return None
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def _may_be_in_a_fork(thread: int) -> bool:
    return _read(thread, "syscall").partition(" ")[0].strip() in ("", "running", *_NUMBERS)


@dataclass(frozen=True)
class _Fork:
    """A fork that was allowed, and the state of the room at that time."""

    thread: int
    members: frozenset[int]
    processor_seconds: float

    def is_over(self) -> bool:
        seconds = _processor_seconds(self.thread)
        if seconds is None or seconds - self.processor_seconds > _MAX_FORK_LENGTH:
            return True
        if not self.members.issuperset(map(int, _read(self.thread, "children").split())):
            return True
        return not _may_be_in_a_fork(self.thread)


class Forks:
    """Enforces the process and thread limits. `fork` runs on the broker's main thread; the other methods run on any."""

    def __init__(self, group: int, most: int, most_threads: int) -> None:
        self._has_refused = False
        self._group = group
        self._most = most
        self._under_way: list[_Fork] = []
        self._has_forked = False
        self._most_threads = most_threads
        self._threads_at_most = 1  # the last count, plus all that were allowed since
        self._starters: set[int] = set()  # threads whose new thread may not be in /proc yet

    def take_refusal(self) -> bool:
        """Whether a process or thread was refused since the last call."""
        if not self._has_refused:
            return False
        self._has_refused = False
        return True

    def members(self) -> list[int]:
        if not self._has_forked:
            return [self._group]
        return [pid for pid in map(int, filter(str.isdigit, os.listdir("/proc"))) if self.is_inside(pid)]

    def is_one_under_way(self) -> bool:
        return not all(fork.is_over() for fork in self._under_way)

    def is_inside(self, pid: int) -> bool:
        try:
            return os.getpgid(pid) == self._group
        except OSError:  # it has ended
            return False

    def fork(self, call: Syscall) -> int | None:
        if call.name == "clone" and call.arguments[0] & NEW_THREAD:
            return self._start_thread(call.thread)
        # In this order, a child that appears between the two checks is counted twice, but never missed.
        self._under_way = [fork for fork in self._under_way if fork.thread != call.thread and not fork.is_over()]
        members = frozenset(self.members())
        if len(members) + len(self._under_way) > self._most:
            self._has_refused = True
            return errno.EAGAIN
        self._under_way.append(_Fork(call.thread, members, _processor_seconds(call.thread) or 0))
        self._has_forked = True
        self._threads_at_most += 1
        return None

    def _start_thread(self, starter: int) -> int | None:
        """Allows one thread above the limit, so that the meter ends a kernel that has no threads left to work with."""
        if self._threads_at_most > self._most_threads:  # counting is slow, so it waits until it can matter
            unfinished = set(filter(_may_be_in_a_fork, self._starters - {starter}))
            threads = {thread for pid in self.members() for thread in threads_of(pid)}
            self._starters = unfinished & threads
            self._threads_at_most = len(threads) + len(self._starters)
        if self._threads_at_most > self._most_threads:
            self._has_refused = True
            return errno.EAGAIN
        self._threads_at_most += 1
        self._starters.add(starter)
        return None


def restart_after_sigchld(call: Syscall) -> None:
    """Adds SA_RESTART to a new handler for SIGCHLD, and lets the call continue.

    A signal can interrupt a call that the broker has not received yet, although a fork never fails with EINTR outside a
    room. Without the flag, dash reports "Cannot fork" when one program of a pipeline ends while it starts the next.
    """
    if address := call.arguments[1]:
        with suppress_and_log((OSError, struct.error), "The handler of thread %d stays as it is", call.thread):
            handler, flags = _HANDLER_AND_FLAGS.unpack(call.read(address, _HANDLER_AND_FLAGS.size))
            call.write(address, _HANDLER_AND_FLAGS.pack(handler, flags | _SA_RESTART))
