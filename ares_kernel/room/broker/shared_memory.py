"""A /dev/shm of the room's own, which it shares only with its examiner's room.

Pools need /dev/shm for their semaphores, and libc has that path built in. But all programs of the machine share the
folder, and nothing tells who has made a file there, so what a kernel leaves could be neither counted nor removed.
A mount would need a namespace, which most containers refuse. So Landlock keeps the room out of /dev/shm, and the
broker answers the few calls that `shm_open`, `sem_open` and `mkstemp` make, from a folder that only it can reach.

What still fails: a block cannot be found by its path in any other way, as with `stat` or a plain `open`.
"""

import errno
import logging
import os
import stat

from ares_kernel.room.broker.calls import AT_CURRENT_FOLDER, Syscall
from ares_kernel.room.description import RoomDescription
from ares_kernel.room.lifecycle.scratch_folders import SHARED_MEMORY

log = logging.getLogger(__name__)

_PASSED_ON = os.O_ACCMODE | os.O_CREAT | os.O_EXCL | os.O_TRUNC | os.O_APPEND
_OF_POOLS = ("sem.", "psm_", "pym-")  # how libc and multiprocessing name theirs; no grant is meant for these


class SharedMemoryCalls:
    """The broker's part for /dev/shm, on its main thread.

    Each other path is left to Landlock, so a caller gains nothing by changing it.
    """

    def __init__(self, description: RoomDescription, folder: str) -> None:
        self._description = description
        self._folder = os.open(folder, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW)

    def open(self, call: Syscall) -> int | None:
        address, flags, mode, *_ = call.arguments[1:] if call.name == "openat" else call.arguments
        name = self._name(call, address)
        if name is None:
            return None
        block = os.open(name, flags & _PASSED_ON | os.O_NOFOLLOW | os.O_NONBLOCK, mode & 0o777, dir_fd=self._folder)
        try:
            if not stat.S_ISREG(os.fstat(block).st_mode):
                return errno.EACCES
            call.give(block, flags)
        finally:
            os.close(block)
        return 0

    def link(self, call: Syscall) -> int | None:
        addresses = call.arguments[1:4:2] if call.name == "linkat" else call.arguments[:2]
        old, new = (self._name(call, address) for address in addresses)
        if old is None or new is None:
            return None
        os.link(old, new, src_dir_fd=self._folder, dst_dir_fd=self._folder, follow_symlinks=False)
        return 0

    def unlink(self, call: Syscall) -> int | None:
        name = self._name(call, call.arguments[1] if call.name == "unlinkat" else call.arguments[0])
        if name is None:
            return None
        os.unlink(name, dir_fd=self._folder)
        return 0

    def close(self) -> None:
        os.close(self._folder)

    def _name(self, call: Syscall, address: int) -> str | None:
        """Of the room's own block that a path names. What the policy grants in /dev/shm is the machine's."""
        try:
            path = call.path(AT_CURRENT_FOLDER, address)
        except (OSError, OverflowError):  # the call itself will say what is wrong
            log.debug("The path of %s cannot be read", call.name, exc_info=True)
            return None
        folder, name = os.path.split(path)
        if folder != SHARED_MEMORY or name in ("", ".", ".."):
            return None
        if name.startswith(_OF_POOLS):
            return name
        access = "read" if os.path.lexists(path) else "create"
        return None if self._description.may_file(path, access) else name
