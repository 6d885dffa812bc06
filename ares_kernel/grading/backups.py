"""Keeps earlier results until the new ones are complete, so that a full disk does not lose them.

A backup is made of hard links and lies beside its original. So it takes next to no space, and goes back with a rename.
"""

import contextlib
import hashlib
import logging
import os
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path

from ares_kernel.util.file_writing import CannotWrite, writing_to

log = logging.getLogger(__name__)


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
                with _going_on(backup):
                    remove(backup)

    def drop_all(self) -> None:
        self.drop(*self._kept)

    @contextlib.contextmanager
    def restoring(self, failure: type[Exception] = CannotWrite) -> Iterator[None]:
        """After Ctrl-C, or after such a failure, restores every backup that has not been dropped."""
        try:
            yield
        except (failure, KeyboardInterrupt):
            while self._kept:
                path, backup = self._kept.popitem()
                with _going_on(path):
                    remove(path)
                    if backup:
                        backup.rename(path)
            raise
        finally:
            self.drop_all()


@contextlib.contextmanager
def _going_on(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError:
        log.debug("%s stays as it is", path, exc_info=True)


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
