"""Notices the end of the Jupyter server that started this kernel, as a descriptor that becomes readable.

Jupyter names the server in JPY_PARENT_PID. In a container or on another machine, that number is nobody's or a
stranger's, so it counts only if it is an ancestor's. Otherwise the direct parent stands in, much as in ipykernel.
Wrapper scripts in between are watched too: Jupyter takes the end of one for the kernel's, and starts another kernel.

Not noticed: a server outside of a container that goes on running, and one that has ended before this process looks,
unless the machine's init has adopted this process. On Windows the variable holds a handle, and nothing is watched.
"""

import logging
import os
import sys
import threading
import time

import psutil

log = logging.getLogger(__name__)

_INIT = 1
_MACHINES_PID_NAMESPACE = 0xEFFFFFFC  # Linux's PROC_PID_INIT_INO
_SECONDS_BETWEEN_LOOKS = 1  # where there is no pidfd


def watch_parents() -> list[int]:
    """Descriptors, one of which can be read once nobody is left to end this kernel."""
    named = os.environ.get("JPY_PARENT_PID", "")
    server = int(named) if named.isdecimal() else 0
    if not server or os.name != "posix":
        return []
    parents = _parents_up_to(server)
    if _is_orphan(server):
        raise SystemExit("Ares: the server that started this kernel has ended")
    try:
        descriptors = [_open_pidfd(pid) for pid in parents]
        if _parents_up_to(server) == parents:  # or an id may be another's by now
            return descriptors
    except OSError:
        log.debug("There is no pidfd, so a thread looks for the server", exc_info=True)
    readable, writable = os.pipe()
    threading.Thread(target=_look_until_changed, args=[server, parents, writable], daemon=True).start()
    return [readable]


def _parents_up_to(server: int) -> list[int]:
    """From the direct parent to the server. Only the direct parent if the server is no ancestor."""
    parent = os.getppid()
    if not parent:  # it is outside of this container
        return []
    line = [parent]
    try:
        while line[-1] not in (server, _INIT, 0):
            line.append(psutil.Process(line[-1]).ppid())
    except psutil.Error:
        log.debug("Process %d is hidden, or has ended", line[-1], exc_info=True)
    return line if line[-1] == server else [parent]


def _is_orphan(server: int) -> bool:
    """A container's init starts kernels. The machine's only adopts them."""
    return os.getppid() == _INIT and not psutil.pid_exists(server) and not _may_be_in_container()


def _may_be_in_container() -> bool:
    try:
        return os.stat("/proc/self/ns/pid").st_ino != _MACHINES_PID_NAMESPACE
    except OSError:
        return sys.platform == "linux"


def _open_pidfd(pid: int) -> int:
    if not hasattr(os, "pidfd_open"):
        raise OSError("this Python has no pidfd_open")
    return os.pidfd_open(pid)


def _look_until_changed(server: int, parents: list[int], writable: int) -> None:
    """A process gets a new parent as soon as the old one ends."""
    while _parents_up_to(server) == parents:
        time.sleep(_SECONDS_BETWEEN_LOOKS)
    os.write(writable, b".")
