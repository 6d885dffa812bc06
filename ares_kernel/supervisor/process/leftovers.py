"""Scratch folders that stay behind when a supervisor is killed together with the process that cleans up after it."""

import logging
import os
import socket
import sys
import tempfile
from pathlib import Path

from ares_kernel.room.lifecycle import scratch_folders
from ares_kernel.room.lifecycle.scratch_folders import SCRATCH_PREFIX

log = logging.getLogger(__name__)

_OWNER = "owner"  # a file in the root


def _process_table() -> str:
    """Machines and containers can share a temp folder, and a process id means something in only one of them."""
    namespace = Path("/proc/self/ns/pid")
    return f"{socket.gethostname()} {namespace.stat().st_ino if namespace.exists() else 0}"


def claim(root: str) -> None:
    Path(root, _OWNER).write_text(f"{os.getpid()}\n{_process_table()}")


def remove_abandoned() -> None:
    """Only this user's roots, and only those whose owner is known to have ended."""
    for root in Path(tempfile.gettempdir()).glob(f"{SCRATCH_PREFIX}*"):
        try:
            if _is_abandoned(root):
                scratch_folders.remove_root(str(root))
        except (OSError, ValueError):
            log.debug("The owner of %s is not known, so it stays", root, exc_info=True)


def _is_abandoned(root: Path) -> bool:
    import psutil  # not on the way to a kernel's start

    if root.is_symlink() or (sys.platform != "win32" and root.stat().st_uid != os.getuid()):
        return False
    pid, _, table = (root / _OWNER).read_text().partition("\n")
    return table == _process_table() and not psutil.pid_exists(int(pid))
