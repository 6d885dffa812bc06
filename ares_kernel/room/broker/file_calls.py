"""The broker's handlers for file modes, file times, and removing or recreating a granted folder."""

import contextlib
import ctypes
import errno
import logging
import os
import secrets
from collections.abc import Collection, Iterator

from ares_kernel.room.broker.calls import AT_CURRENT_FOLDER, Syscall, as_int
from ares_kernel.room.description import RoomDescription
from ares_kernel.room.limits.folder_walk import MODES
from ares_kernel.room.matching import covers
from ares_kernel.room.seccomp import libc

log = logging.getLogger(__name__)

_DO_NOT_FOLLOW = 0x100  # AT_SYMLINK_NOFOLLOW
_TWO_TIMESPECS = 32  # bytes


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
            try:
                os.rmdir(aside, dir_fd=parent)
            except OSError:
                log.debug("%s cannot be removed", aside, exc_info=True)
            os.close(parent)
