"""Lists the folders that were handed in, whatever their names."""

import functools
import glob
import itertools
import os
import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import TYPE_CHECKING

from ares_kernel.grading.submission.archives import is_junk
from ares_kernel.util.errors import SetupError

if TYPE_CHECKING:
    from nbgrader.converters import Autograde

# A path cannot contain a null, so these placeholders survive the escaping.
_ASSIGNMENT = "\0assignment\0"
_STUDENT = "\0student\0"
_NO_STUDENTS = (".git", ".ipynb_checkpoints")


def submissions(converter: "Autograde", assignment: str = "", student: str = "") -> list[tuple[str, str]]:
    """Lists the assignment and the student of each folder, even one without a notebook, which nbgrader ignores."""
    from ares_kernel.hosts.nbgrader import input_folder  # importing nbgrader takes seconds

    course = converter.coursedir
    place = functools.partial(input_folder, converter)
    return submitted_folders(place, assignment or course.assignment_id, student or course.student_id)


def submitted_folders(place: Callable[[str, str], str], assignment: str, student: str) -> list[tuple[str, str]]:
    """Lists the assignment and the student of each folder. An id is a glob pattern unless a folder has that name."""
    shape = str(Path(place(_ASSIGNMENT, _STUDENT)))
    ids = re.escape(shape).replace(_ASSIGNMENT, "(?P<assignment>[^/]*)").replace(_STUDENT, "(?P<student>[^/]*)")
    for assignments, students in itertools.product(_readings(assignment), _readings(student)):
        pattern = glob.escape(shape).replace(_ASSIGNMENT, assignments).replace(_STUDENT, students)
        folders = sorted(filter(os.path.isdir, glob.glob(pattern, include_hidden=True)))
        matches = filter(None, (re.fullmatch(ids, folder) for folder in folders))
        found = [
            (match["assignment"], match["student"])
            for match in matches
            if match["student"] not in _NO_STUDENTS
            and (assignment.startswith(".") or not match["assignment"].startswith("."))
        ]
        if found:
            return found
    return []


def _readings(name: str) -> list[str]:
    return [name] if name == "*" else list(dict.fromkeys([glob.escape(name), name]))


def overlooked_work(converter: "Autograde", assignment: str, assignments: Collection[str]) -> list[str]:
    """Returns warnings about the entries that no assignment would grade. `assignments` are all of the course's."""
    from ares_kernel.hosts.nbgrader import input_folder

    course = converter.coursedir
    if course.student_id != "*":
        return []
    sources = Path(course.format_path(course.source_directory, ".", assignment)).resolve().parent
    known = {*assignments, *(path.name for path in _visible(sources))}
    strays = stray_entries(functools.partial(input_folder, converter), assignment, known)
    expected = os.path.relpath(input_folder(converter, assignment, "STUDENT"), course.root)
    return [f"{os.path.relpath(path, course.root)} was not graded, because it is not in {expected}/" for path in strays]


def stray_entries(place: Callable[[str, str], str], assignment: str, assignments: Collection[str]) -> list[Path]:
    """Lists the files that are in no assignment's folder, and the unknown folders of students without a submission."""
    shape = Path(place(assignment, _STUDENT))
    level = next((path for path in (shape, shape.parent) if path.name == _STUDENT), None)
    if level is None:  # with another directory_structure, the neighbouring entries need not be submissions
        return []
    # A folder that some student has beside this assignment's is another assignment.
    submitted = filter(os.path.isdir, (Path(place(assignment, entry.name)) for entry in _visible(level.parent)))
    others = {path.name for own in submitted for path in _visible(own.parent)} if level != shape else set()
    strays = []
    for entry in _visible(level.parent):
        if not os.path.isdir(entry):
            strays.append(entry)
            continue
        own = Path(place(assignment, entry.name))
        if own == entry:  # the students' folders are inside the assignment's
            continue
        known = {Path(place(name, entry.name)) for name in {*assignments, *others}}
        for path in _visible(own.parent):
            is_misnamed = not os.path.isdir(own) and path not in known and _visible(path)
            if is_misnamed or not os.path.isdir(path):
                strays.append(path)
    return strays


def _visible(folder: Path) -> list[Path]:
    paths = (Path(folder, name) for name in sorted(glob.glob("*", root_dir=folder)))
    return [path for path in paths if not is_junk(path.name, ["Thumbs.db"])]


def check_student_id(student: str) -> None:
    """Refuses an id that is not text, or that has a line break, at which nbgrader's pattern for paths stops."""
    try:
        student.encode()
    except UnicodeError:
        raise SetupError(
            "the folder's name is not UTF-8, so the gradebook cannot store it; rename the folder"
        ) from None
    if "\n" in student:
        raise SetupError("the folder's name has a line break, which nbgrader cannot read; rename the folder")
