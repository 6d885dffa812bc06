"""Lists the folders that were handed in, whatever their names."""

import glob
import itertools
import os
import re
from collections.abc import Callable
from pathlib import Path

from ares_kernel.util.errors import SetupError

# No path holds a null, so these stand for the ids while all else is escaped.
_ASSIGNMENT = "\0assignment\0"
_STUDENT = "\0student\0"
_NO_STUDENTS = (".git", ".ipynb_checkpoints")


def submitted_folders(place: Callable[[str, str], str], assignment: str, student: str) -> list[tuple[str, str]]:
    """The assignment and the student of each. An id is a pattern only if no folder has that name; `*` always is one."""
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
    """The gradebook holds only text, and nbgrader reads ids from paths with a pattern that ends at a line break."""
    try:
        student.encode()
    except UnicodeError:
        raise SetupError("the folder's name is not UTF-8, so the gradebook cannot hold it; rename the folder") from None
    if "\n" in student:
        raise SetupError("the folder's name has a line break, which nbgrader cannot read; rename the folder")
