"""Protects earlier results from a second grader, and from a run that fails, for example on a full disk.

A backup is made of hard links and lies beside its original. So it takes next to no space, and goes back with a rename.
"""

import contextlib
import hashlib
import logging
import os
import shutil
import socket
import stat
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from ares_kernel.room.suppression import suppress_and_log
from ares_kernel.util.errors import SetupError
from ares_kernel.util.file_writing import CannotWrite, writing_to

log = logging.getLogger(__name__)


@contextlib.contextmanager
def sole_grader(root: str, is_dry: bool = False) -> Iterator[None]:
    """Locks the course. The OS releases the lock however the process ends.

    A dry run respects an existing lock file, but does not create it or write to it.
    """
    path = Path(root, ".ares", ".lock")
    if is_dry and not path.exists():
        yield
        return
    with _open(path) as file:
        if not _take(file):
            file.seek(0)
            raise SetupError(
                f"another grader is running on this course ({file.read(200) or 'a dry run'});"
                " try again when it has finished"
            )
        if is_dry:
            yield
            return
        file.truncate(0)
        with writing_to(path.parent):  # unbuffered, because a buffered write would fail again on close
            os.write(file.fileno(), f"process {os.getpid()} on {socket.gethostname()}".encode())
        try:
            yield
        finally:
            file.truncate(0)


def _open(path: Path) -> IO[str]:
    try:
        with writing_to(path.parent):
            path.parent.mkdir(exist_ok=True)
            return path.open("a+", errors="replace")
    except PermissionError:
        raise SetupError(
            f"you do not have permission to write {path}."
            " To share the course, set c.CourseDirectory.groupshared = True,"
            " and have its owner run `chmod -R g+rwX` on its folder"
        ) from None


def _take(file: IO[str]) -> bool:
    """Returns False if another process has the lock. If locks are not supported, grading continues without one."""
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        except OSError:
            log.debug("The course's file system does not support locks", exc_info=True)
    return True


class Backups:
    """Backs up files and folders that are being replaced. Such a file may be removed, but not written in place."""

    def __init__(self) -> None:
        self._kept: dict[Path, Path | None] = {}  # None where there was nothing

    def keep(self, *paths: Path) -> None:
        for path in paths:
            if path not in self._kept:
                with writing_to(path):
                    self._kept[path] = _back_up(path)

    def drop(self, *paths: Path) -> None:
        for path in paths:
            if backup := self._kept.pop(path, None):
                with suppress_and_log(OSError, "%s cannot be removed", backup):
                    remove(backup)

    def drop_all(self) -> None:
        self.drop(*self._kept)

    @contextlib.contextmanager
    def restoring(self, failure: type[BaseException] = CannotWrite) -> Iterator[None]:
        """After Ctrl-C, or after such a failure, restores every backup that has not been dropped."""
        try:
            yield
        except (failure, KeyboardInterrupt):
            while self._kept:
                path, backup = self._kept.popitem()
                with suppress_and_log(OSError, "%s cannot be restored", path):
                    remove(path)
                    if backup:
                        backup.rename(path)
            raise
        finally:
            self.drop_all()


def _back_up(path: Path) -> Path | None:
    backup = path.with_name(f".earlier-{hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16]}")
    remove(backup)  # of a run that was killed
    if not os.path.lexists(path):
        return None
    try:
        _link(path, backup)
    except OSError:
        remove(backup)
        raise
    return backup


def _link(path: Path, backup: Path) -> None:
    if path.is_symlink():
        backup.symlink_to(path.readlink())
    elif path.is_dir():
        backup.mkdir()
        for inner in path.iterdir():
            _link(inner, backup / inner.name)
        shutil.copymode(path, backup)
    else:
        try:
            backup.hardlink_to(path)
        except OSError:
            log.debug("%s cannot have a hard link, so it is copied", path, exc_info=True)
            shutil.copy2(path, backup)


def remove(path: Path) -> None:
    """Removes a file, a link or a folder, even a read-only one."""
    if path.is_dir() and not path.is_symlink():
        for folder, _, _ in os.walk(path):
            with contextlib.suppress(PermissionError):  # another user's folder may be writable already
                os.chmod(folder, os.stat(folder).st_mode | stat.S_IRWXU)
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
