"""Counts a room's processes, with those that are still being made.

The broker lets a fork through and never hears how it ends. On a busy machine the child may show in /proc much later,
and meanwhile others fork. So a fork holds a place until its thread is seen to be past it, however long that takes.
"""

import errno
import logging
import os
from dataclasses import dataclass
from pathlib import Path

from ares_kernel.room import seccomp
from ares_kernel.room.broker.calls import Syscall

log = logging.getLogger(__name__)

FORKS = ("fork", "vfork", "clone")
_NUMBERS = {str(number) for number in map(seccomp.number_of, FORKS) if number >= 0}
_MAX_FORK_LENGTH = 0.5  # seconds of processor time, which a busy machine does not stretch


def _read(thread: int, name: str) -> str:
    """Empty where this Linux does not tell."""
    try:
        return Path(f"/proc/{thread}/task/{thread}/{name}").read_text(errors="replace")
    except OSError:
        log.debug("The %s of thread %d cannot be read", name, thread, exc_info=True)
        return ""


def _processor_seconds(thread: int) -> float | None:
    """None for a thread that has ended."""
    fields = _read(thread, "stat").rpartition(")")[2].split()
    if not fields or fields[0] in "ZX":
        return None
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


@dataclass(frozen=True)
class _Fork:
    """One that was let through, and how things stood then."""

    thread: int
    members: frozenset[int]
    processor_seconds: float

    def is_over(self) -> bool:
        seconds = _processor_seconds(self.thread)
        if seconds is None or seconds - self.processor_seconds > _MAX_FORK_LENGTH:
            return True
        if not self.members.issuperset(map(int, _read(self.thread, "children").split())):
            return True
        waits_in = _read(self.thread, "syscall").partition(" ")[0].strip()
        return waits_in not in ("", "running", *_NUMBERS)


class Forks:
    """The broker's part for new processes. `fork` runs on the broker's main thread, and the rest on any."""

    def __init__(self, group: int, most: int) -> None:
        self._has_refused = False
        self._group = group
        self._most = most
        self._under_way: list[_Fork] = []
        self._has_forked = False

    def take_refusal(self) -> bool:
        """Whether a fork was refused since the last call."""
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
        # In this order, a child that shows between the two looks is counted twice, and never missed.
        self._under_way = [fork for fork in self._under_way if fork.thread != call.thread and not fork.is_over()]
        members = frozenset(self.members())
        if len(members) + len(self._under_way) > self._most:
            self._has_refused = True
            return errno.EAGAIN
        self._under_way.append(_Fork(call.thread, members, _processor_seconds(call.thread) or 0))
        self._has_forked = True
        return None
