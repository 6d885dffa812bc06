"""Measures a kernel's process tree from outside: memory, disk, threads and processor time.

Linux can limit these only per process, per user, or through a cgroup, which needs privileges. So the supervisor polls
many times a second. A room cannot gain memory, files or threads without using CPU time, so while its CPU clocks stand
still, the supervisor reads only those clocks, once a second.

What still fails: a room can exceed its limits between two polls, which is up to a second if it was at rest. A deleted
file that only a memory mapping keeps alive is not counted as disk usage. Swap, pipe buffers and socket buffers are not
counted as memory.
"""

import logging
import os
import random
import re
import sys
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import Literal, Protocol, TypeVar

import psutil

from ares_kernel.room.description import RoomDescription, covers
from ares_kernel.room.file_rules import granted_rules
from ares_kernel.room.folder_walk import files_below
from ares_kernel.room.lifecycle.rooms import Process
from ares_kernel.room.suppression import suppress_and_log

log = logging.getLogger(__name__)

T = TypeVar("T")
_ATTEMPTS = 20
_GONE = (FileNotFoundError, ProcessLookupError)
_CPUCLOCK_SCHED = 2
_MIN_FOR_A_FILE = 4096
_SLACK_AFTER_A_STOP = 2**16  # bytes
_WALKING_SHARE = 0.05  # of the time, at most, goes to walking folders
_COUNTS_WRITES = hasattr(psutil.Process, "io_counters")  # not on macOS
_MAPPING = re.compile(rb"^\w+-\w+ \S+ \w+ (\w+):(\w+) (\d+) .*?^Pss: +(\d+) kB", re.MULTILINE | re.DOTALL)

Breach = Literal["memory", "processes", "disk", "unmeasured"]
Clocks = dict[int, int]  # nanoseconds of CPU time, by process id
Sizes = dict[tuple[int, int], int]  # by device and inode, so that a file counts once however many hold it


class Unmeasurable(Exception):
    """A process is running, but its figures cannot be read."""


def threads_of(pid: int) -> list[int]:
    try:
        return [int(name) for name in os.listdir(f"/proc/{pid}/task")]
    except _GONE:
        return []


def _is_live(thread: int) -> bool:
    """A thread that exits gives up its memory before its descriptors."""
    if sys.platform != "linux":
        return psutil.pid_exists(thread)
    try:
        return not Path(f"/proc/{thread}/statm").read_bytes().startswith(b"0 ")
    except _GONE:
        return False


def measured(pid: int, read: Callable[[int], T]) -> T | None:
    """Calls `read` with the id of a live thread. Returns None if the process has ended, or raises Unmeasurable.

    A process can outlive its main thread. Its own entry in /proc then shows no memory and no descriptors, but the entry
    of any other thread still shows those of the whole process.
    """
    thread = pid
    for _ in range(_ATTEMPTS):
        try:
            value = read(thread)
            if _is_live(thread):  # checked afterwards, because a thread that exits meanwhile reports zeros
                return value
        except (psutil.Error, OSError) as error:
            log.debug("Thread %d cannot be measured: %r", thread, error)
        try:
            threads = threads_of(pid)
            random.shuffle(threads)  # a fixed order could follow the order in which they exit
            thread = next(filter(_is_live, threads), 0)
            if not thread and set(threads_of(pid)).issubset(threads):
                return None
        except OSError as error:
            raise Unmeasurable(pid) from error
        thread = thread or pid
    raise Unmeasurable(pid)


class MeterLimits(Protocol):
    """Limits in bytes. They can differ between cells, so they are passed with each poll."""

    @property
    def memory(self) -> int: ...

    @property
    def disk(self) -> int: ...


class Meter:
    """Measures one kernel. Shared memory consists of files in RAM, so it counts as both memory and disk."""

    def __init__(self, process: Process, description: RoomDescription, own_folders: Collection[str]) -> None:
        """Only the kernel writes to `own_folders`, so all their growth counts."""
        self.peak_memory = 0
        self.disk = 0
        self._clocks_at_rest: Clocks | None = None
        self._process = process
        self._description = description
        self._own_folders = own_folders
        self._shared_folders = _writable_outside(own_folders, description)
        self._began = time.time() - 1
        self._size_at_first = sum(map(_size, files_below(own_folders)))
        self._blocks_device = os.stat(process.blocks).st_dev if process.blocks else None
        self._blocks: Sizes = {}  # of shared memory, as of the last walk
        self._next_walk = 0.0
        self._written_at_walk = 0
        self._clocks_at_walk: Clocks | None = None
        self._forgiven_disk = 0
        self._has_missed_a_process = False
        self._members: dict[int, psutil.Process] = {}

    @property
    def processes(self) -> Collection[int]:
        """The ids of the kernel's processes at the last poll."""
        return self._members.keys() or [self._process.pid]

    def breach(self, limits: MeterLimits) -> Breach | None:
        """Measures the processes, and returns the limit that they exceed, if any."""
        may_be_forking = self._process.may_be_forking()  # in this order, no new process is missed
        self._find_members()
        clocks = None if may_be_forking else read_clocks(self._members)
        self._clocks_at_rest = clocks if clocks == self._clocks_at_walk else None
        if self._memory(limits.memory) > limits.memory:
            return "memory"
        if len(self._members) > self._description.max_processes + 1:
            return "processes"
        if self._total(psutil.Process.num_threads) > self._description.max_threads:
            return "processes"
        if time.monotonic() > self._next_walk:
            self._clocks_at_walk = clocks
            if self._is_over_disk(limits.disk):
                return "disk"
        return "unmeasured" if self._has_missed_a_process else None

    def is_at_rest(self) -> bool:
        """Whether the room has used no CPU time since it was fully measured, so the last `breach` is still valid."""
        return self._clocks_at_rest is not None and read_clocks(self._clocks_at_rest) == self._clocks_at_rest

    def breach_at_end(self, limits: MeterLimits) -> Breach | None:
        """A cheap disk check at the end of every cell, since a short cell can finish between two polls."""
        if not _COUNTS_WRITES:
            return None
        if not self._members:
            self._find_members()
        growth = self._written() - self._written_at_walk
        if self._process.blocks:  # shared memory is filled without write calls
            growth += sum(self._find_blocks(self._deleted_but_open()).values()) - sum(self._blocks.values())
        could_be_over = self.disk + growth > max(limits.disk, self._forgiven_disk)
        if could_be_over and self._is_over_disk(limits.disk):
            return "disk"
        return "unmeasured" if self._has_missed_a_process else None

    def processor_seconds(self) -> float:
        return sum(self._each(lambda process: sum(process.cpu_times()[:4])))

    def measure(self) -> None:
        """Brings `disk` and `peak_memory` up to date, with no shortcut."""
        self._find_members()
        self._is_over_disk(0)
        self._memory(0)

    def forgive_disk(self) -> None:
        """Tolerates the current disk usage after a stop, so that cells which add nothing keep working."""
        self.measure()
        self._forgiven_disk = self.disk + _SLACK_AFTER_A_STOP

    def _find_members(self) -> None:
        members = {}
        for pid in self._process.members():
            with suppress_and_log(psutil.Error, "Process %d has ended", pid):
                members[pid] = self._members.get(pid) or psutil.Process(pid)
        self._members = members

    def _each(self, measure: Callable[[psutil.Process], T]) -> Iterator[T]:
        """Measures each process that is still running."""
        for pid in self._members:
            try:
                value = measured(pid, lambda thread: measure(self._members.get(thread) or psutil.Process(thread)))
            except Unmeasurable:
                log.debug("Process %d cannot be measured", pid, exc_info=True)
                # Without a room, a granted program may be set-user-id, which hides it for a legitimate reason.
                self._has_missed_a_process = self._process.is_confined
                continue
            if value is not None:
                yield value

    def _total(self, measure: Callable[[psutil.Process], float]) -> int:
        return int(sum(self._each(measure)))

    def _memory(self, most: int) -> int:
        used = self._total(lambda process: process.memory_info().rss) + sum(self._blocks.values())
        # That is an upper bound: forked workers share most of theirs, and a block that is mapped is in it twice.
        if used > most and self._blocks:
            blocks = self._find_blocks(self._deleted_but_open())
            used = self._total(lambda process: _memory_outside(blocks, process.pid)) + sum(blocks.values())
        elif used > most and len(self._members) > 1 and sys.platform == "linux":
            used = self._total(lambda process: process.memory_full_info().pss)
        self.peak_memory = max(self.peak_memory, used)
        return used

    def _deleted_but_open(self) -> Sizes:
        tables = self._each(lambda process: list(_open_files(process.pid)))
        return _sizes(file for table in tables for file in table if not file.st_nlink and file.st_size)

    def _find_blocks(self, deleted: Sizes) -> Sizes:
        if not self._process.blocks:
            return {}
        nameless = {(device, inode): size for (device, inode), size in deleted.items() if device == self._blocks_device}
        return _sizes(files_below([self._process.blocks])) | nameless

    def _written(self) -> int:
        """Returns an upper bound on the bytes written to files. Writes to pipes are included."""
        return self._total(_written_by) if _COUNTS_WRITES else sys.maxsize

    def _is_over_disk(self, most: int) -> bool:
        began = time.monotonic()
        written = self._written()
        deleted = self._deleted_but_open()
        self._blocks = self._find_blocks(deleted)
        self.disk = sum(map(_size, files_below(self._own_folders))) - self._size_at_first
        self.disk += sum((deleted | self._blocks).values())
        if self.disk + written > most:  # else there is no need to walk a large folder
            files = files_below(self._shared_folders, self._began)
            fresh = sum(_size(file) for file in files if file.st_ctime > self._began)
            self.disk += min(fresh, written)  # a file that someone else saves there is not the kernel's doing
            self._written_at_walk = written
        self._next_walk = began + (time.monotonic() - began) / _WALKING_SHARE
        self._forgiven_disk = min(self._forgiven_disk, self.disk + _SLACK_AFTER_A_STOP)  # it shrinks with the files
        return self.disk > max(most, self._forgiven_disk)


def read_clocks(processes: Iterable[int]) -> Clocks | None:
    """Returns None if a process has ended, or if the system does not provide these clocks."""
    try:  # the clock id is computed as in clock_getcpuclockid(3)
        return {pid: time.clock_gettime_ns(~pid << 3 | _CPUCLOCK_SCHED) for pid in processes}
    except OSError:
        return None


def _writable_outside(own_folders: Collection[str], description: RoomDescription) -> list[str]:
    writable = {rule.path for rule in granted_rules(description) if {"create", "overwrite"}.intersection(rule.access)}
    return [path for path in writable if not any(covers(own, path) for own in own_folders)]


def _size(file: os.stat_result) -> int:
    """Returns the space used. An empty file takes some, and the holes of a sparse file take none."""
    return max(_MIN_FOR_A_FILE, min(file.st_size, getattr(file, "st_blocks", file.st_size) * 512))


def _sizes(files: Iterable[os.stat_result]) -> Sizes:
    return {(file.st_dev, file.st_ino): _size(file) for file in files}


def _written_by(process: psutil.Process) -> int:
    counters = process.io_counters()
    return max(counters.write_bytes, getattr(counters, "write_chars", 0))


def _open_files(pid: int) -> Iterator[os.stat_result]:
    if sys.platform != "linux":
        return
    for name in os.listdir(f"/proc/{pid}/fd"):
        try:
            yield os.stat(f"/proc/{pid}/fd/{name}")
        except FileNotFoundError:  # one that is closed just now must not hide the others
            log.debug("Process %d has closed descriptor %s", pid, name, exc_info=True)


def _memory_outside(blocks: Sizes, pid: int) -> int:
    """Returns the process's proportional set size, excluding its mappings of `blocks`."""
    used = 0
    for major, minor, inode, kilobytes in _MAPPING.findall(Path(f"/proc/{pid}/smaps").read_bytes()):
        if (os.makedev(int(major, 16), int(minor, 16)), int(inode)) not in blocks:
            used += 1024 * int(kilobytes)
    return used
