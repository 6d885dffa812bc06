"""The files that a policy lets cells change, as an unconfined process may touch them: never through a link."""

import contextlib
import logging
import os
import shutil
import stat
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import BinaryIO, Literal

from ares_kernel.room.matching import covers, is_closed

log = logging.getLogger(__name__)

IS_SUPPORTED = os.name == "posix"
MAX_ENTRIES = 2000  # of one scan
_PASSED_OVER = {".git", ".venv", ".ipynb_checkpoints", "__pycache__"}


@dataclass(frozen=True)
class Version:
    """What is at a path at one time. Links, devices and all that cannot be seen are `unknown`."""

    kind: Literal["file", "folder", "absent", "unknown"]
    mode: int = 0
    size: int = 0
    modified: int = 0  # nanoseconds
    changed: int = 0  # likewise, and no program can set it
    digest: str | None = field(default=None, compare=False)  # of a file of which there is a copy

    @property
    def can_be_made(self) -> bool:
        return self.kind in ("folder", "absent") or self.digest is not None


ABSENT = Version("absent")
UNKNOWN = Version("unknown")


def _version_of(status: os.stat_result) -> Version:
    mode = status.st_mode & 0o777
    if stat.S_ISDIR(status.st_mode):
        return Version("folder", mode)
    if stat.S_ISREG(status.st_mode) and status.st_nlink == 1:  # a second name may lie anywhere
        return Version("file", mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return UNKNOWN


@dataclass
class Scan:
    """The versions at one time, as far as they were looked at."""

    versions: dict[str, Version] = field(default_factory=dict)
    listed: set[str] = field(default_factory=set)  # folders, to their end

    def at(self, path: str) -> Version:
        if path in self.versions:
            return self.versions[path]
        parent = os.path.dirname(path)
        while parent not in self.versions and parent not in self.listed and parent != os.path.dirname(parent):
            parent = os.path.dirname(parent)
        return ABSENT if parent in self.listed or self.versions.get(parent) == ABSENT else UNKNOWN


@dataclass(frozen=True)
class FileAccessor:
    """Every method holds its path against the grants, so a path may come from a kernel."""

    roots: tuple[str, ...]
    secret: tuple[str, ...] = ()
    protected: frozenset[str] = frozenset()

    def includes(self, path: str) -> bool:
        if "\0" in path or path != os.path.abspath(path) or path in self.protected:
            return False
        roots = (root for root in self.roots if covers(root, path) and not is_closed(path, root, self.secret))
        return any(_PASSED_OVER.isdisjoint(path.removeprefix(root).split(os.sep)) for root in roots)

    def look(self, path: str) -> Version:
        try:
            with self._entry(path) as (folder, name):
                return _version_of(os.stat(name, dir_fd=folder, follow_symlinks=False))
        except FileNotFoundError:
            return ABSENT
        except OSError:
            log.debug("%r cannot be looked at", path, exc_info=True)
            return UNKNOWN

    def scan(self) -> Scan:
        """The nearest entries first."""
        scan = Scan({root: self.look(root) for root in self.roots})
        folders = deque(root for root in self.roots if scan.versions[root].kind == "folder")
        while folders and len(scan.versions) < MAX_ENTRIES:
            try:
                folders += self._list(folders.popleft(), scan)
            except OSError:
                log.debug("A folder cannot be listed", exc_info=True)
        return scan

    def _list(self, path: str, scan: Scan) -> list[str]:
        """Returns the folders in it."""
        folders = []
        with self._opened(path, os.O_RDONLY | os.O_DIRECTORY) as folder, os.scandir(folder) as entries:
            for entry in entries:
                if len(scan.versions) >= MAX_ENTRIES:
                    return []
                inner = os.path.join(path, entry.name)
                if inner not in scan.versions:
                    version = _version_of(entry.stat(follow_symlinks=False)) if self.includes(inner) else UNKNOWN
                    scan.versions[inner] = version
                    if version.kind == "folder":
                        folders.append(inner)
        scan.listed.add(path)
        return folders

    @contextlib.contextmanager
    def reading(self, path: str) -> Iterator[BinaryIO]:
        with self._file(path, os.O_RDONLY) as descriptor, open(descriptor, "rb", closefd=False) as file:
            yield file

    def write(self, path: str, content: BinaryIO, version: Version) -> None:
        """In place, so that a file which the kernel holds open stays the same file."""
        present = self.look(path)
        if present.kind == "file" and not present.mode & stat.S_IWUSR:
            with self._file(path, os.O_RDONLY) as descriptor:
                os.fchmod(descriptor, present.mode | stat.S_IWUSR)
        with self._file(path, os.O_WRONLY | os.O_CREAT) as descriptor:
            with open(descriptor, "wb", closefd=False) as file:
                shutil.copyfileobj(content, file)
                file.truncate()
            with contextlib.suppress(PermissionError):  # another user's file
                os.fchmod(descriptor, version.mode & 0o777)
                os.utime(descriptor, ns=(version.modified, version.modified))

    def make_folder(self, path: str, version: Version) -> None:
        with self._entry(path) as (folder, name):
            os.mkdir(name, version.mode & 0o777, dir_fd=folder)

    def remove(self, path: str, version: Version) -> None:
        """A folder goes only if it is empty."""
        with self._entry(path) as (folder, name):
            if version.kind == "folder":
                os.rmdir(name, dir_fd=folder)
            else:
                os.unlink(name, dir_fd=folder)

    @contextlib.contextmanager
    def _file(self, path: str, flags: int) -> Iterator[int]:
        with self._opened(path, flags) as descriptor:
            if _version_of(os.fstat(descriptor)).kind != "file":
                raise OSError(f"{path} is no plain file")
            yield descriptor

    @contextlib.contextmanager
    def _opened(self, path: str, flags: int) -> Iterator[int]:
        with self._entry(path) as (folder, name):
            descriptor = os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600, dir_fd=folder)
        try:
            yield descriptor
        finally:
            os.close(descriptor)

    @contextlib.contextmanager
    def _entry(self, path: str) -> Iterator[tuple[int, str]]:
        """A descriptor of the path's folder, reached one name at a time, and the last name."""
        if not self.includes(path):
            raise PermissionError(f"no grant lets a cell change {path}")
        flags = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
        *names, last = path.split(os.sep)[1:]
        folder = os.open(os.sep, flags)
        try:
            for name in names:
                outer = folder
                folder = os.open(name, flags, dir_fd=outer)
                os.close(outer)
            yield folder, last
        finally:
            os.close(folder)
