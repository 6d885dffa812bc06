"""Supports nbgrader's `groupshared`, which lets instructors in a group read and replace each other's files.

Only the group ever gains a right. A file of another owner is left as it is, since only its owner can change its mode.
"""

import contextlib
import logging
import os
import stat
import sys
from collections.abc import Iterator
from pathlib import Path

from ares_kernel.policy.course import Course, course_of

log = logging.getLogger(__name__)


def is_own(path: Path) -> bool:
    return sys.platform == "win32" or os.geteuid() in (0, path.lstat().st_uid)


@contextlib.contextmanager
def writing_for_group(course: Course, *places: Path) -> Iterator[None]:
    """Sets the umask so that new files are shared even if the run is killed, and calls `share` at the end."""
    if not course.is_group_shared:
        yield
        return
    umask = os.umask(0o077)
    os.umask(umask & ~stat.S_IRWXG)
    try:
        yield
    finally:
        os.umask(umask)
        for place in places:
            share(course, place)


def share(course: Course, place: Path) -> None:
    """Gives the group access to a file or a folder tree, and to the folders between it and the course root."""
    if not course.is_group_shared:
        return
    above = [folder for folder in place.parents if course.root in folder.parents]
    below = [Path(top, name) for top, folders, files in os.walk(place) for name in (*folders, *files)]
    for path in (*above, place, *below):
        try:
            _add_group_rights(path)
        except OSError:
            log.debug("%s cannot be shared with the group", path, exc_info=True)


def share_if_in_course(file: Path) -> None:
    real = file.resolve()
    if course := course_of(real.parent):
        share(course, real)


def _add_group_rights(path: Path) -> None:
    mode = path.lstat().st_mode
    rights = stat.S_ISGID | stat.S_IRWXG if stat.S_ISDIR(mode) else stat.S_IRGRP | stat.S_IWGRP
    if not stat.S_ISLNK(mode) and mode & rights != rights and is_own(path):
        path.chmod(stat.S_IMODE(mode) | rights)
