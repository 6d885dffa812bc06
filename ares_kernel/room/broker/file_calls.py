"""The broker's handlers for /dev/shm, file modes, file times, and removing or recreating a granted folder."""

import contextlib
import ctypes
import errno
import logging
import os
import secrets
import stat
from collections.abc import Collection, Iterator

from ares_kernel.room.broker.calls import AT_CURRENT_FOLDER, Syscall, as_int
from ares_kernel.room.description import RoomDescription, covers
from ares_kernel.room.folder_walk import MODES
from ares_kernel.room.lifecycle.scratch_folders import SHARED_MEMORY
from ares_kernel.room.seccomp import libc
from ares_kernel.room.suppression import suppress_and_log

log = logging.getLogger(__name__)

_DO_NOT_FOLLOW = 0x100  # AT_SYMLINK_NOFOLLOW
_TWO_TIMESPECS = 32  # bytes

# A private /dev/shm for a room, shared only with its examiner's room.
#
# Process pools need /dev/shm for their semaphores, and that path is built into libc. But all programs on the machine
# share the folder, and nothing records which process created a file there, so a kernel's leftover files could be
# neither counted nor removed. A mount would need a namespace, which most containers refuse. Landlock therefore keeps
# the room out of /dev/shm. The broker answers the few calls that `shm_open`, `sem_open` and `mkstemp` make, using a
# folder that only the broker can access.
#
# Known limit: other ways to reach a shared memory block by its path, such as `stat` or a plain `open`, fail.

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


@contextlib.contextmanager
def pinned(path: str, flags: int = 0) -> Iterator[tuple[str, str]]:
    """Opens a file and yields a path that refers to it even if symlinks change, together with its real path."""
    descriptor = os.open(path, os.O_PATH | flags)
    try:
        yield f"/proc/self/fd/{descriptor}", os.readlink(f"/proc/self/fd/{descriptor}")
    finally:
        os.close(descriptor)


def _folder_and_path(call: Syscall) -> tuple[str, list[int]]:
    """Returns the path that a call names, and its remaining arguments."""
    first, *rest = call.arguments
    if call.name == "fchmod":
        return call.path(as_int(first), 0), rest
    if call.name.endswith("at"):
        return call.path(as_int(first), rest[0]), rest[1:]
    return call.path(AT_CURRENT_FOLDER, first), rest


@contextlib.contextmanager
def _entry_among(paths: Collection[str], call: Syscall) -> Iterator[tuple[str, str]]:
    """Yields the one of `paths` that a call names, or "", and a path to that entry through its pinned parent."""
    folder, name = os.path.split(_folder_and_path(call)[0].rstrip("/")) if paths else ("", "")
    if name not in map(os.path.basename, paths):
        yield "", ""
        return
    with pinned(folder or "/") as (handle, real):
        path = os.path.join(real, name)
        yield path if path in paths else "", os.path.join(handle, name)


def _removable_roots(description: RoomDescription) -> set[str]:
    """Returns the outermost folders that may be deleted, except the working folder and its parents."""
    deletable = {grant.path for grant in description.grants if "delete" in grant.access and os.path.isdir(grant.path)}
    outermost = {path for path in deletable if not any(covers(other, path) for other in deletable - {path})}
    return {path for path in outermost if not covers(path, description.folder)}


class FileCalls:
    """Answers the file calls of one room, on the broker's main thread."""

    def __init__(self, description: RoomDescription, scratch: str) -> None:
        self._description = description
        self._scratch = scratch
        self._roots = _removable_roots(description)
        self._set_aside: dict[str, tuple[int, str]] = {}  # for each removed root, its parent and its temporary name

    def change(self, call: Syscall) -> int:
        """Changes the mode or the times of a file that the room may write."""
        path, (value, flags, *_) = _folder_and_path(call)
        is_time = call.name == "utimensat"
        with pinned(path, os.O_NOFOLLOW if is_time and flags & _DO_NOT_FOLLOW else 0) as (handle, real):
            if not self._is_writable(real):
                return errno.EACCES
            if is_time:
                times = call.read(value, _TWO_TIMESPECS).ljust(_TWO_TIMESPECS, b"\0") if value else None
                has_failed = libc.utimensat(AT_CURRENT_FOLDER, os.fsencode(handle), times, 0)
                return ctypes.get_errno() if has_failed else 0
            with MODES:
                os.chmod(handle, value & 0o1777)  # never set-user-id
            return 0

    def _is_writable(self, path: str) -> bool:
        may_file = self._description.may_file
        return covers(self._scratch, path) or may_file(path, "overwrite") or may_file(path, "create")

    # A Landlock rule is attached to a folder's inode. To make `rmtree("out"); mkdir("out")` work under a grant on
    # `out`, the broker only renames the folder, and `mkdir` renames it back.

    def remove_folder(self, call: Syscall) -> int | None:
        with _entry_among(self._roots, call) as (path, entry):
            if not path or path in self._set_aside or os.path.islink(entry):
                return None
            if os.listdir(entry):
                return errno.ENOTEMPTY
            aside = f".ares-{secrets.token_hex(4)}"
            parent = os.open(os.path.dirname(entry), os.O_PATH)
            try:
                os.rename(entry, aside, dst_dir_fd=parent)
            except OSError:
                os.close(parent)
                raise
            self._set_aside[path] = parent, aside
            return 0

    def make_folder(self, call: Syscall) -> int | None:
        with _entry_among(self._set_aside, call) as (path, entry):
            if not path or os.path.lexists(entry) or not self._description.may_file(path, "create"):
                return None
            parent, aside = self._set_aside.pop(path)
            try:
                os.rename(aside, entry, src_dir_fd=parent)
            finally:
                os.close(parent)
            return 0

    def close(self) -> None:
        for parent, aside in self._set_aside.values():
            with suppress_and_log(OSError, "%s cannot be removed", aside):
                os.rmdir(aside, dir_fd=parent)
            os.close(parent)
