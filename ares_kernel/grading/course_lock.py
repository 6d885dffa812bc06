"""Allows only one grader per course at a time. The OS releases the lock however the process ends."""

import contextlib
import logging
import os
import socket
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from ares_kernel.util.errors import SetupError
from ares_kernel.util.file_writing import writing_to

log = logging.getLogger(__name__)


@contextlib.contextmanager
def sole_grader(root: str, is_dry: bool = False) -> Iterator[None]:
    """Locks the course. A dry run respects an existing lock file, but does not create it or write to it."""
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
