"""Removes scratch folders that remain when a supervisor is killed together with its cleanup process."""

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
    """Identifies the host and PID namespace. Several can share a temp folder, but not their process ids."""
    namespace = Path("/proc/self/ns/pid")
    return f"{socket.gethostname()} {namespace.stat().st_ino if namespace.exists() else 0}"


def claim(root: str) -> None:
    Path(root, _OWNER).write_text(f"{os.getpid()}\n{_process_table()}")


def remove_abandoned() -> None:
    """Removes this user's scratch roots whose owner is known to have exited."""
    for root in Path(tempfile.gettempdir()).glob(f"{SCRATCH_PREFIX}*"):
        try:
            if _is_abandoned(root):
                scratch_folders.remove_root(str(root))
        except (OSError, ValueError):
            log.debug("The owner of %s is not known, so it stays", root, exc_info=True)


def _is_abandoned(root: Path) -> bool:
    import psutil  # imported late, to keep kernel start-up fast

    if root.is_symlink() or (sys.platform != "win32" and root.stat().st_uid != os.getuid()):
        return False
    pid, _, table = (root / _OWNER).read_text().partition("\n")
    return table == _process_table() and not psutil.pid_exists(int(pid))
