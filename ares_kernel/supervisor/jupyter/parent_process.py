"""Detects that the Jupyter server which started this kernel has exited.

Jupyter names the server in JPY_PARENT_PID. In a container or on another machine, that id may be unused or belong to
another process, so it counts only if it is an ancestor. Otherwise the direct parent is watched, as in ipykernel.
Wrapper scripts in between are watched too: if one exits, Jupyter assumes that the kernel died and starts another.

Not detected: the exit of a server outside a container that keeps running, and an exit before the first check, unless
the machine's init has adopted this process. On Windows the variable holds a handle, and nothing is watched.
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
_POLL_SECONDS = 1  # where there is no pidfd


def watch_parents() -> list[int]:
    """Returns descriptors, one of which becomes readable when the server or a wrapper script exits."""
    named = os.environ.get("JPY_PARENT_PID", "")
    server = int(named) if named.isdecimal() else 0
    if not server or os.name != "posix":
        return []
    parents = _parents_up_to(server)
    if _is_orphan(server):
        raise SystemExit("Ares: the server that started this kernel has ended")
    try:
        descriptors = [_open_pidfd(pid) for pid in parents]
        if _parents_up_to(server) == parents:  # otherwise an id may have been reused
            return descriptors
    except OSError:
        log.debug("There is no pidfd, so a thread polls for the server", exc_info=True)
    readable, writable = os.pipe()
    threading.Thread(target=_poll_until_changed, args=[server, parents, writable], daemon=True).start()
    return [readable]


def _parents_up_to(server: int) -> list[int]:
    """Returns the ancestors up to the server, or only the direct parent if the server is not an ancestor."""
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
    """A container's init may be the real parent of a kernel, but the machine's init only adopts orphans."""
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


def _poll_until_changed(server: int, parents: list[int], writable: int) -> None:
    """Polls the ancestors. A process gets a new parent as soon as the old one exits."""
    while _parents_up_to(server) == parents:
        time.sleep(_POLL_SECONDS)
    os.write(writable, b".")
