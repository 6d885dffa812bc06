"""Finds the policy that applies to a folder, and the secret paths that stay closed under any policy.

A policy has no deny rules, so a secret path stays closed even if a parent folder is granted. Only a grant inside it
opens it. Each is a real path, and a final `*` matches any suffix.
"""

import os
import tempfile
from pathlib import Path

from jupyter_core.paths import jupyter_data_dir, jupyter_runtime_dir

from ares_kernel.course import STEPS, Course, course_of, is_course_source, marked_root, source_of_submission
from ares_kernel.language import _
from ares_kernel.room.lifecycle.scratch_folders import SCRATCH_PREFIX
from ares_kernel.util.errors import SetupError

POLICY_NAMES = ("ares.yaml", "ares.yml")
MAX_POLICY_BYTES = 100_000
SEAL_NAME = "ares.seal"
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


def find_policy(folder: Path, given: Path | None = None) -> Path | None:
    """Returns the given file, or else the one named by ARES_POLICY, or else the nearest one.

    For a submission, the search starts at the assignment's source, so a policy from the student is never used.
    """
    if named := given or os.environ.get("ARES_POLICY"):
        return Path(os.path.abspath(os.path.expanduser(named)))
    return nearest_policy(source_of_submission(folder) or folder)


def instructors_policy(folder: Path, given: Path | None = None) -> Path | None:
    """Like `find_policy`, but in a course's source/ the nearest policy wins over ARES_POLICY."""
    return find_policy(folder, given or (nearest_policy(folder) if is_course_source(folder) else None))


def nearest_policy(folder: Path) -> Path | None:
    for place in searched_folders(folder):
        found = [place / name for name in POLICY_NAMES if os.path.lexists(place / name)]
        if len(found) > 1:
            raise SetupError.at(place, None, _("both ares.yaml and ares.yml are here; remove one, or name one"))
        if found:
            return found[0]
    return None


def searched_folders(folder: Path) -> list[Path]:
    """Returns the folders from this one up to the project or course root. Without a root, only this one."""
    chain = [folder, *folder.parents]
    root = marked_root(folder)
    if root is None and (course := course_of(folder)):
        root = course.root
    return chain[: chain.index(root) + 1] if root and root in chain else [folder]
