"""Finds every file below a folder that a kernel can write to.

A walk by path misses two kinds of files. Only root can see into a folder that its owner may not list or enter, so this
walk briefly adds the owner's permissions to such a folder. And a path cannot be longer than 4096 bytes, so this walk
uses folder descriptors.
"""

import contextlib
import logging
import os
import stat
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from ares_kernel.room.suppression import suppress_and_log

log = logging.getLogger(__name__)

T = TypeVar("T")

MODES = threading.Lock()  # held during any chmod, or resetting a mode here could undo the kernel's own chmod
_MAX_OPEN = 32  # open folders; below this depth, the walk returns through `..`


@dataclass
class _Level:
    """A folder on the current path, and its subfolders that are still to be visited."""

    handle: int | None
    status: os.stat_result
    pending: list[str]

    def close(self) -> None:
        if self.handle is not None:
            os.close(self.handle)
            self.handle = None


def files_below(roots: Iterable[str], changed_since: float = 0) -> Iterator[os.stat_result]:
    """Includes the roots. Permissions are added only to folders that changed after `changed_since`."""
    for root in roots:
        with suppress_and_log(OSError, "%s has gone, or is not a folder", root):
            yield os.lstat(root)
            if sys.platform == "linux":
                yield from _Walk(changed_since).below(root)
            else:
                yield from _by_path(root)


def _by_path(root: str) -> Iterator[os.stat_result]:
    for folder, folders, files in os.walk(root):
        for name in [*folders, *files]:
            with suppress_and_log(OSError, "%r has gone", name):
                yield os.lstat(os.path.join(folder, name))


def _open(path: str) -> int:
    return os.open(path, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW)


def _entries(folder: str) -> dict[str, os.stat_result]:
    found = {}
    with os.scandir(folder) as entries:
        for entry in entries:
            try:
                found[entry.name] = entry.stat(follow_symlinks=False)
            except FileNotFoundError:
                log.debug("%r has gone", entry.name, exc_info=True)
    return found


class _Walk:
    """One walk of one tree, on the meter's thread. The tree may change meanwhile."""

    def __init__(self, changed_since: float) -> None:
        self._changed_since = changed_since
        self._trail: list[_Level] = []

    def below(self, root: str) -> Iterator[os.stat_result]:
        try:
            yield from self._enter(_open(root))
            while self._trail:
                level = self._trail[-1]
                with suppress_and_log(OSError, "A folder below %s has gone, or is another user's", root):
                    if level.pending and level.handle is not None:
                        yield from self._enter(self._open_in(level.handle, level.pending.pop()))
                    else:
                        self._leave()
        finally:
            for level in self._trail:
                level.close()

    def _enter(self, handle: int) -> Iterable[os.stat_result]:
        level = _Level(handle, os.fstat(handle), [])
        self._trail.append(level)
        if len(self._trail) > _MAX_OPEN:
            self._trail[-2].close()
        entries = self._with_rights(handle, _entries)
        level.pending = [name for name, status in entries.items() if stat.S_ISDIR(status.st_mode)]
        return entries.values()

    def _leave(self) -> None:
        with contextlib.closing(self._trail.pop()) as level:
            if not self._trail or self._trail[-1].handle is not None or level.handle is None:
                return
            above = self._trail[-1]
            above.handle = self._open_in(level.handle, "..")
            if not os.path.samestat(os.fstat(above.handle), above.status):  # the folder was moved
                above.close()

    def _open_in(self, handle: int, name: str) -> int:
        return self._with_rights(handle, lambda folder: _open(f"{folder}/{name}"))

    def _with_rights(self, handle: int, look: Callable[[str], T]) -> T:
        folder = f"/proc/self/fd/{handle}"
        try:
            return look(folder)
        except PermissionError:
            if os.fstat(handle).st_ctime < self._changed_since:
                raise
        with MODES:
            mode = stat.S_IMODE(os.fstat(handle).st_mode)
            os.chmod(folder, mode | stat.S_IRUSR | stat.S_IXUSR)
            try:
                return look(folder)
            finally:
                os.chmod(folder, mode)
