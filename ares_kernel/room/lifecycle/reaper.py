"""Ends kernels and all their descendants. It also handles kernels without a room, on any platform."""

import os
import signal
import socket
import sys
from collections.abc import Iterable

from ares_kernel.room.lifecycle import scratch_folders
from ares_kernel.room.suppression import suppress_and_log


class SignalPipe:
    """A descriptor that a signal makes readable, to end a `select` or `poll` that Python would otherwise resume."""

    def __init__(self, signals: Iterable[int]) -> None:
        """It reacts to `signals`, and to every other signal that has a handler. Call it on the main thread."""
        self._reader, self._writer = socket.socketpair()
        self._writer.setblocking(False)
        self._descriptor_before = signal.set_wakeup_fd(self._writer.fileno(), warn_on_full_buffer=False)
        self._handlers_before = {number: signal.signal(number, lambda *_args: None) for number in signals}

    def fileno(self) -> int:
        return self._reader.fileno()

    def drain(self) -> None:
        """Call this only when the descriptor is readable."""
        self._reader.recv(4096)

    def close(self) -> None:
        for number, handler in self._handlers_before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        signal.set_wakeup_fd(self._descriptor_before)
        self._reader.close()
        self._writer.close()


def tree(pid: int) -> list[int]:
    """A process and its descendants."""
    import psutil  # not in a fork server, which stays small

    with suppress_and_log(psutil.Error, "Process %d has ended", pid):
        return [pid, *(child.pid for child in psutil.Process(pid).children(recursive=True))]
    return []


def kill_tree(pid: int, in_room: bool) -> None:
    """Kills the process group. Without a room, processes can leave the group, so each is also killed by id."""
    if not in_room:
        import psutil

        for member in tree(pid):
            with suppress_and_log(psutil.Error, "Process %d cannot be killed", member):
                psutil.Process(member).kill()
    if os.name == "posix":  # the group also contains orphaned processes
        with suppress_and_log(OSError, "Process group %d cannot be killed", pid):
            os.killpg(pid, signal.SIGKILL)


class Reaper:
    """Tracks one supervisor's kernels, in a process that outlives it: the fork server or the janitor."""

    def __init__(self, root: str, in_rooms: bool) -> None:
        """`root` contains the scratch folders. Kernels in rooms are children of this process, which reaps them."""
        self._root = root
        self._in_rooms = in_rooms
        self._statuses: dict[int, int] = {}  # each kernel's wait status, which is 0 until it has ended

    def watch(self, pid: int) -> None:
        self._statuses[pid] = 0

    def forget(self, pid: int) -> None:
        del self._statuses[pid]

    def collect(self) -> None:
        """Reaps the children that have exited, so that they no longer count against their room's limit."""
        self._wait(-1, os.WNOHANG)

    def end(self, pid: int) -> int:
        """Kills a kernel and its descendants, and returns its exit status."""
        if pid not in self._statuses:
            raise ValueError(f"process {pid} is not a kernel of this supervisor")
        kill_tree(pid, self._in_rooms)
        if self._in_rooms:
            self._wait(-pid, 0)
        return os.waitstatus_to_exitcode(self._statuses.pop(pid))

    def close(self) -> None:
        """Ends all kernels, and removes their folders."""
        for pid in list(self._statuses):
            self.end(pid)
        scratch_folders.remove_root(self._root)

    def _wait(self, which: int, options: int) -> None:
        while True:
            try:
                pid, status = os.waitpid(which, options)
            except ChildProcessError:  # none is left
                return
            if not pid:
                return
            if pid in self._statuses:
                self._statuses[pid] = status


def start(root: str) -> None:
    """The entry point of the janitor. It reads `+ID` when a kernel has started, and `-ID` when it has ended."""
    reaper = Reaper(root, in_rooms=False)
    for line in sys.stdin:
        if line.startswith("+"):
            reaper.watch(int(line[1:]))
        else:
            reaper.forget(int(line[1:]))
    reaper.close()
