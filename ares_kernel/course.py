"""Finds the nbgrader course that contains a folder, and the locations of that course's files.

A course's config is a program, and a student can put one beside a notebook. So it is parsed here and never run, which
finds only the settings that are plain values. The grader runs it, and makes its `Course` from the result.
`ares check` says where the two differ.
"""

import ast
import contextlib
import glob
import json
import os
import re
import stat
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from jupyter_core.paths import jupyter_config_path

from ares_kernel.room.suppression import suppress_and_log

CONFIG_NAME = "nbgrader_config.py"
ROOT_MARKS = (CONFIG_NAME, "pyproject.toml", ".git")
STEPS = ("source", "source_with_tests", "release", "solution", "submitted", "autograded", "feedback")
STUDENTS_STEPS = ("submitted", "autograded", "feedback", "release")
_STRUCTURE = "{nbgrader_step}/{student_id}/{assignment_id}"
_SECTION = "CourseDirectory"


@dataclass(frozen=True)
class Course:
    """The settings of nbgrader's `CourseDirectory` that say where things are."""

    root: Path
    settings: Mapping[str, object]

    def _text(self, name: str, default: str) -> str:
        value = self.settings.get(name)
        return value if isinstance(value, str) and "\0" not in value else default

    @property
    def is_group_shared(self) -> bool:
        return bool(self.settings.get("groupshared"))

    @property
    def gradebook(self) -> Path | None:
        """The gradebook's file, or None if the database is not an SQLite file."""
        scheme, _, name = self._text("db_url", "sqlite:///gradebook.db").partition(":///")
        return self.root / name.partition("?")[0] if scheme.startswith("sqlite") and name else None

    def assignments(self) -> list[Path]:
        """Returns the source folders of all assignments."""
        found = glob.glob(self._path(self._structure, "source", ".", glob.escape))
        return [Path(path) for path in sorted(found) if os.path.isdir(path)]

    def folders(self, step: str) -> list[Path]:
        """Returns a step's folders. Usually there is one, but `directory_structure` can nest steps in other folders."""
        parts = self._structure
        last = max((index for index, part in enumerate(parts) if "{nbgrader_step}" in part), default=len(parts))
        parts = parts[: last + 1]
        if any("{student_id}" in part or "{assignment_id}" in part for part in parts):
            students = (".",) if step == "source" else ("*", ".")
            found = [path for each in students for path in glob.glob(self._path(parts, step, each, glob.escape))]
        else:
            found = [self._path(parts, step, ".", str)]
        return [Path(os.path.realpath(path)) for path in found]

    def students_folders(self) -> list[Path]:
        return [folder for step in STUDENTS_STEPS for folder in self.folders(step)]

    def step_of(self, path: Path) -> str | None:
        """Returns the step that contains a real path. If step folders are nested, the innermost one wins."""
        containing = [(folder, step) for step in STEPS for folder in self.folders(step) if path.is_relative_to(folder)]
        return max(containing)[1] if containing else None

    def source_for(self, folder: Path) -> Path | None:
        """Returns the assignment's source for a real path in `submitted/` or `autograded/`, and None for any other."""
        step = self.step_of(folder)
        sources = [place for place in self.folders("source") if os.path.isdir(place)]
        if step not in ("submitted", "autograded") or not sources:
            return None
        shape = re.escape(os.path.realpath(self._path(self._structure, step, "<student>", str, "<assignment>")))
        pattern = shape.replace("<student>", r"[^/\\]+").replace("<assignment>", r"([^/\\]+)")
        found = re.match(pattern + r"(?:[/\\]|$)", str(folder))
        if not found or not found.groups():
            return sources[0]
        return Path(os.path.realpath(self._path(self._structure, "source", ".", str, found[1])))

    @property
    def _structure(self) -> tuple[str, ...]:
        return Path(self._text("directory_structure", _STRUCTURE)).parts

    def _path(
        self, parts: tuple[str, ...], step: str, student: str, escape: Callable[[str], str], assignment: str = "*"
    ) -> str:
        """Works like nbgrader's `format_path`. By default, the assignment is a wildcard."""
        shape = escape(str(Path(*parts))).replace("{student_id}", student).replace("{assignment_id}", assignment)
        shape = shape.replace("{nbgrader_step}", escape(self._text(f"{step}_directory", step)))
        return os.path.normpath(os.path.join(escape(str(self.root)), shape))


def marked_root(folder: Path) -> Path | None:
    """Returns the nearest project root at or above this folder."""
    chain = (folder, *folder.parents)
    return next((place for place in chain if any(os.path.exists(place / mark) for mark in ROOT_MARKS)), None)


def user_configs() -> list[Path]:
    """Returns nbgrader's config files in Jupyter's folders, which apply everywhere. The last one wins."""
    return _files(jupyter_config_path()[::-1])


def starting_folder(folder: Path) -> Path:
    """Returns the folder in which a user would start nbgrader to work on this folder."""
    marked = marked_root(folder)
    if marked and _files([marked]):
        return marked
    if user_configs():
        for place in (folder, *folder.parents):
            if os.path.isfile(place / "gradebook.db"):
                return place
    return folder


def course_of(folder: Path) -> Course | None:
    """Reads the files in nbgrader's order: Jupyter's folders, the starting folder, and last the course's root."""
    start = starting_folder(folder)
    own = _files([start])
    settings = _settings([*_files(jupyter_config_path()[::-1], "jupyter_config"), *user_configs(), *own])
    if not own and "root" not in settings and not (user_configs() and os.path.isfile(start / "gradebook.db")):
        return None
    settings |= _settings(_files([_root(start, settings)]))
    course = Course(_root(start, settings), settings)
    return course if folder.is_relative_to(course.root) or course.step_of(folder) else None


def is_course_source(folder: Path) -> bool:
    course = course_of(folder)
    return course is not None and course.step_of(folder) == "source"


def source_of_submission(folder: Path) -> Path | None:
    """Returns the source of the assignment if this real path contains a student's submitted or graded work.

    The outermost course decides, because a submission can contain files that make it look like a course or a project.
    """
    courses = filter(None, map(course_of, (*reversed(folder.parents), folder)))
    return next(filter(None, (course.source_for(folder) for course in courses)), None)


def _root(start: Path, settings: Mapping[str, object]) -> Path:
    root = settings.get("root")
    return Path(os.path.realpath(start / root)) if isinstance(root, str) and "\0" not in root else start


def _files(folders: list[str] | list[Path], name: str = "nbgrader_config") -> list[Path]:
    paths = (Path(folder, name + ending) for folder in folders for ending in (".py", ".json"))
    return [path for path in paths if os.path.isfile(path)]


def _settings(files: list[Path]) -> dict[str, object]:
    settings: dict[str, object] = {}
    for file in files:
        with suppress_and_log(Exception, "%s cannot be read, which nbgrader will report", file):
            if file.suffix == ".json":
                settings.update(json.loads(file.read_bytes()).get(_SECTION, {}))
            else:
                settings.update(_plain_values(ast.parse(file.read_bytes())))
    return settings


def _plain_values(module: ast.Module) -> Iterator[tuple[str, object]]:
    for statement in module.body:
        match statement:
            case ast.Assign([ast.Attribute(ast.Attribute(_, section), name)], ast.Constant(value)):
                if section == _SECTION:
                    yield name, value


# nbgrader's `groupshared` lets the instructors in a group read and replace each other's files. Only the group ever
# gains a right. A file of another owner is left as it is, since only its owner can change its mode.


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
        with suppress_and_log(OSError, "%s cannot be shared with the group", path):
            mode = path.lstat().st_mode
            rights = stat.S_ISGID | stat.S_IRWXG if stat.S_ISDIR(mode) else stat.S_IRGRP | stat.S_IWGRP
            if not stat.S_ISLNK(mode) and mode & rights != rights and is_own(path):
                path.chmod(stat.S_IMODE(mode) | rights)


def share_if_in_course(file: Path) -> None:
    real = file.resolve()
    if course := course_of(real.parent):
        share(course, real)
