"""One grader on a course at a time. The system lets go of the lock when its holder ends, in whatever way."""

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
    """A dry run leaves no trace: it heeds the lock file, but neither makes nor signs it."""
    path = Path(root, ".ares", ".lock")
    if is_dry and not path.exists():
        yield
        return
    with _open(path) as file:
        if not _take(file):
            file.seek(0)
            raise SetupError(
                f"another grader is at work on this course ({file.read(200) or 'a dry run'});"
                " run this again when it has ended"
            )
        if is_dry:
            yield
            return
        file.truncate(0)
        with writing_to(path.parent):  # with no buffer, which would fail again when the file is closed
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
            f"you may not write {path}. To share the course, set c.CourseDirectory.groupshared = True,"
            " and have its owner run `chmod -R g+rwX` on its folder"
        ) from None


def _take(file: IO[str]) -> bool:
    """False if another holds it. Where there are no such locks, grading goes on without."""
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        except OSError:
            log.debug("The course's file system has no locks", exc_info=True)
    return True
