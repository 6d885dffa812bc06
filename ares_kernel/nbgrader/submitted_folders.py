"""Lists the folders that were handed in, whatever their names."""

import functools
import glob
import itertools
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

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
