"""Secret paths, which stay closed even if a parent folder is granted. Only a grant inside such a path opens it.

They are needed because a policy has no deny rules. Each is a real path, and a final `*` matches any suffix.
"""

import os
import tempfile
from pathlib import Path

from jupyter_core.paths import jupyter_data_dir, jupyter_runtime_dir

from ares_kernel.course import STEPS, Course, course_of
from ares_kernel.room.description import closed_below as closed_below
from ares_kernel.room.description import is_closed as is_closed
from ares_kernel.room.description import lies_in as lies_in
from ares_kernel.room.lifecycle.scratch_folders import SCRATCH_PREFIX

DEFAULT_EXCHANGES = ("/usr/local/share/nbgrader/exchange", "/srv/nbgrader/exchange")  # since nbgrader 0.7, and before


def real_place(path: str | Path) -> str:
    text = os.fspath(path)
    return os.path.realpath(text[:-1]) + "*" if text.endswith("*") else os.path.realpath(text)


def machine_places() -> list[str]:
    cache = os.path.join(jupyter_data_dir(), "nbgrader_cache")
    scratch = os.path.join(tempfile.gettempdir(), f"{SCRATCH_PREFIX}*")
    return [real_place(path) for path in (*DEFAULT_EXCHANGES, cache, jupyter_runtime_dir(), scratch)]


def own_places(course: Course) -> list[str]:
    places = [course.root / ".ares", course.root / "ares-report"]
    places += [folder for step in STEPS for folder in course.folders(step)]
    books = {course.root / "gradebook.db", course.gradebook} - {None}
    with_journals = sorted(f"{book}*" for book in books)
    return [*map(real_place, places), *map(real_place, with_journals)]


def usual_places(folder: Path) -> list[str]:
    """Returns the secret paths that are known without running the course's config, which only the grader does."""
    course = course_of(folder)
    return [*machine_places(), *(own_places(course) if course else ())]
