"""Lets the unconfined supervisor access the files that cells may change, without ever following a link."""

import contextlib
import hashlib
import logging
import os
import shutil
import stat
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import BinaryIO, Literal

from ares_kernel.room.description import covers, is_closed
from ares_kernel.room.suppression import suppress_and_log

log = logging.getLogger(__name__)

MAX_ENTRIES = 2000  # of one scan
_PIECE = 2**20
_SKIPPED = {".git", ".venv", ".ipynb_checkpoints", "__pycache__"}


@dataclass(frozen=True)
class Version:
    """The state of a path at one time. Links, devices and inaccessible entries are `unknown`."""

    kind: Literal["file", "folder", "absent", "unknown"]
    mode: int = 0
    size: int = 0
    modified: int = 0  # nanoseconds
    changed: int = 0  # ctime in nanoseconds, which no program can set
    digest: str | None = field(default=None, compare=False)  # set if a copy of the file exists

    @property
    def can_be_made(self) -> bool:
        return self.kind in ("folder", "absent") or self.digest is not None


ABSENT = Version("absent")
UNKNOWN = Version("unknown")


def _version_of(status: os.stat_result) -> Version:
    mode = status.st_mode & 0o777
    if stat.S_ISDIR(status.st_mode):
        return Version("folder", mode)
    if stat.S_ISREG(status.st_mode) and status.st_nlink == 1:  # another hard link could be anywhere
        return Version("file", mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return UNKNOWN


@dataclass
class Scan:
    """The versions of all scanned paths at one time."""

    versions: dict[str, Version] = field(default_factory=dict)
    listed: set[str] = field(default_factory=set)  # folders that were listed completely

    def at(self, path: str) -> Version:
        if path in self.versions:
            return self.versions[path]
        parent = os.path.dirname(path)
        while parent not in self.versions and parent not in self.listed and parent != os.path.dirname(parent):
            parent = os.path.dirname(parent)
        return ABSENT if parent in self.listed or self.versions.get(parent) == ABSENT else UNKNOWN


@dataclass(frozen=True)
class FileAccessor:
    """Every method checks its path against the grants, so paths from a kernel are safe to pass."""

    roots: tuple[str, ...]
    secret: tuple[str, ...] = ()
    protected: frozenset[str] = frozenset()

    def includes(self, path: str) -> bool:
        if "\0" in path or path != os.path.abspath(path) or path in self.protected:
            return False
        roots = (root for root in self.roots if covers(root, path) and not is_closed(path, root, self.secret))
        return any(_SKIPPED.isdisjoint(path.removeprefix(root).split(os.sep)) for root in roots)

    def look(self, path: str) -> Version:
        try:
            with self._entry(path) as (folder, name):
                return _version_of(os.stat(name, dir_fd=folder, follow_symlinks=False))
        except FileNotFoundError:
            return ABSENT
        except OSError:
            log.debug("%r cannot be inspected", path, exc_info=True)
            return UNKNOWN

    def scan(self) -> Scan:
        """Scans the roots breadth-first, up to MAX_ENTRIES entries."""
        scan = Scan({root: self.look(root) for root in self.roots})
        folders = deque(root for root in self.roots if scan.versions[root].kind == "folder")
        while folders and len(scan.versions) < MAX_ENTRIES:
            with suppress_and_log(OSError, "A folder cannot be listed"):
                folders += self._list(folders.popleft(), scan)
        return scan

    def _list(self, path: str, scan: Scan) -> list[str]:
        """Adds a folder's entries to the scan, and returns its subfolders."""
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
        """Overwrites the file in place, so that the kernel's open descriptors stay valid."""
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
        """Removes a file or an empty folder."""
        with self._entry(path) as (folder, name):
            if version.kind == "folder":
                os.rmdir(name, dir_fd=folder)
            else:
                os.unlink(name, dir_fd=folder)

    @contextlib.contextmanager
    def _file(self, path: str, flags: int) -> Iterator[int]:
        with self._opened(path, flags) as descriptor:
            if _version_of(os.fstat(descriptor)).kind != "file":
                raise OSError(f"{path} is not a regular file")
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
        """Yields a descriptor of the parent folder, opened one component at a time, and the base name."""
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


class Copies:
    """A store of file copies, named by their digest, in a folder that no kernel can open."""

    def __init__(self, access: FileAccessor, folder: Path) -> None:
        self.size = 0
        self._access = access
        self._folder = folder

    def keep(self, path: str, version: Version) -> Version:
        """Copies the file, and returns the version with its digest filled in."""
        if version.kind != "file":
            return version
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        digest = hashlib.sha256()
        partial = self._folder / "partial"
        try:
            with self._access.reading(path) as file, partial.open("wb") as copy:
                for start in range(0, version.size, _PIECE):  # stop at the recorded size, even if the file is growing
                    piece = file.read(min(_PIECE, version.size - start))
                    digest.update(piece)
                    copy.write(piece)
            whole = self._folder / digest.hexdigest()
            if not whole.exists():
                self.size += version.size
            partial.replace(whole)
        finally:
            partial.unlink(missing_ok=True)
        return replace(version, digest=digest.hexdigest())

    def keep_small(self, versions: Mapping[str, Version], largest: int, most: int) -> dict[str, Version]:
        """Copies the files, smallest first, until the store contains `most` bytes."""
        kept = dict(versions)
        for path, version in sorted(versions.items(), key=lambda item: item[1].size):
            if version.size <= min(largest, most - self.size):
                with suppress_and_log(OSError, "%r cannot be copied", path):
                    kept[path] = self.keep(path, version)
        return kept

    def place_of(self, version: Version) -> Path:
        if not version.digest or not version.digest.isalnum():
            raise FileNotFoundError("there is no copy of that version")
        return self._folder / version.digest

    def put(self, wanted: Mapping[str, Version]) -> list[str]:
        """Restores each path to the given version. Returns the paths that failed."""
        failed = set()
        for step, paths in ((self._clear, sorted(wanted, reverse=True)), (self._make, sorted(wanted))):
            for path in paths:
                try:
                    step(path, wanted[path])
                except OSError:
                    log.debug("%r cannot be given its version", path, exc_info=True)
                    failed.add(path)
        return sorted(failed)

    def _clear(self, path: str, wanted: Version) -> None:
        present = self._access.look(path)
        if not wanted.can_be_made or (present.kind == "unknown" and wanted != ABSENT):
            raise OSError("one of the two versions is not known")
        if present.kind not in (wanted.kind, "absent", "unknown"):
            self._access.remove(path, present)

    def _make(self, path: str, wanted: Version) -> None:
        present = self._access.look(path)
        if wanted.kind == "folder" and present.kind != "folder":
            self._access.make_folder(path, wanted)
        elif wanted.kind == "file" and present != wanted:
            with self.place_of(wanted).open("rb") as content:
                self._access.write(path, content, wanted)
