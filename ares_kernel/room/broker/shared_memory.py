"""A private /dev/shm for a room, shared only with its examiner's room.

Process pools need /dev/shm for their semaphores, and that path is built into libc. But all programs on the machine
share the folder, and nothing records which process created a file there, so a kernel's leftover files could be neither
counted nor removed. A mount would need a namespace, which most containers refuse. Landlock therefore keeps the room out
of /dev/shm. The broker answers the few calls that `shm_open`, `sem_open` and `mkstemp` make, using a folder that only
the broker can access.

Known limit: other ways to reach a shared memory block by its path, such as `stat` or a plain `open`, fail.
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
_POOL_PREFIXES = ("sem.", "psm_", "pym-")  # names that libc and multiprocessing use; grants never apply to them


class SharedMemoryCalls:
    """The broker's handlers for /dev/shm, which run on its main thread.

    All other paths are left to Landlock, so a caller gains nothing by changing the path after the check.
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
        """Returns the name of the private block that a path refers to, or None for any other path.

        A path in /dev/shm that the policy grants refers to the machine's real /dev/shm.
        """
        try:
            path = call.path(AT_CURRENT_FOLDER, address)
        except (OSError, OverflowError):  # Linux will report the error when the call continues
            log.debug("The path of %s cannot be read", call.name, exc_info=True)
            return None
        folder, name = os.path.split(path)
        if folder != SHARED_MEMORY or name in ("", ".", ".."):
            return None
        if name.startswith(_POOL_PREFIXES):
            return name
        access = "read" if os.path.lexists(path) else "create"
        return None if self._description.may_file(path, access) else name
