"""Without a fork server, this process ends the kernels and removes their folders when the supervisor exits."""

import sys

from ares_kernel.room.lifecycle.reaper import Reaper


def start(root: str) -> None:
    """Reads `+ID` when a kernel has started, and `-ID` when it has ended."""
    reaper = Reaper(root, in_rooms=False)
    for line in sys.stdin:
        if line.startswith("+"):
            reaper.watch(int(line[1:]))
        else:
            reaper.forget(int(line[1:]))
    reaper.close()
