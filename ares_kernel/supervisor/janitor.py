"""Where there is no keeper, this ends the kernels and removes their folders once the supervisor is gone."""

import contextlib
import os
import signal
import sys

import psutil

from ares_kernel.room import private


def tree(pid: int) -> list[int]:
    try:
        return [pid, *(child.pid for child in psutil.Process(pid).children(recursive=True))]
    except psutil.Error:
        return []


def end_tree(pid: int) -> None:
    for member in tree(pid):
        with contextlib.suppress(psutil.Error):
            psutil.Process(member).kill()
    if os.name == "posix":  # the group also holds those whose parent has ended
        with contextlib.suppress(OSError):
            os.killpg(pid, signal.SIGKILL)


def start(root: str) -> None:
    living: set[int] = set()
    for line in sys.stdin:  # an id comes once when its kernel starts, and once when it has ended
        living ^= {int(line)}
    list(map(end_tree, living))
    private.remove(root)
