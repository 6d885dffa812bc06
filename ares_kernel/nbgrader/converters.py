"""Changes that all three converters share: file permissions in a group's course, and the Formgrader's dialog."""

import os
from collections.abc import Callable
from pathlib import Path

from nbgrader.converters.base import BaseConverter, NbGraderException

from ares_kernel.course import is_own, share
from ares_kernel.hosts import nbgrader as host
from ares_kernel.nbgrader.settings import course_from
from ares_kernel.util.errors import SetupError


class CourseConverter(BaseConverter):  # type: ignore[misc]
    """The base class of the mixins that extend nbgrader's converters."""

    ares_summary = ""  # the first lines of the Formgrader's dialog
    ares_has_refused = False

    def refusal(self, message: str) -> Exception:
        """Logs the message, and returns the exception that ends a command with no traceback."""
        self.log.error("%s", message)
        self.ares_summary = "\n".join(filter(None, [self.ares_summary, message]))
        self.ares_has_refused = True
        error: Exception = NbGraderException(message)
        return error

    def check_first(self, check: Callable[[str], object]) -> None:
        """Calls `check` with each assignment's name, because nbgrader removes the earlier result before it converts."""
        resources = (self.init_single_notebook_resources(notebooks[0]) for notebooks in self.assignments.values())
        try:
            for assignment in dict.fromkeys(each["nbgrader"]["assignment"] for each in resources):
                check(assignment)
        except SetupError as error:
            raise self.refusal(f"{error}\nNothing was changed.") from None

    def set_permissions(self, assignment_id: str, student_id: str) -> None:
        """In a shared course, nbgrader's method fails on a colleague's file, and misses the student's folder."""
        if not self.coursedir.groupshared:
            super().set_permissions(assignment_id, student_id)
            return
        course = course_from(self.coursedir)
        dest = host.output_folder(self, assignment_id, student_id)
        share(course, dest)
        for path in (Path(top, name) for top, _, files in os.walk(dest) for name in files):
            if is_own(path) and not path.is_symlink():
                path.chmod(int(str(self.permissions), 8))
        if course.gradebook:
            share(course, course.gradebook)  # SQLite makes it writable for its owner alone


def for_the_dialog(converter: object, answer: host.ApiResponse) -> host.ApiResponse:
    """Puts the summary at the top of the dialog's log, because its title can only say success or error."""
    if not isinstance(converter, CourseConverter) or not converter.ares_summary:
        return answer
    if converter.ares_has_refused:
        return {"success": False, "log": converter.ares_summary, "error": ""}
    return answer | {"log": f"{converter.ares_summary}\n\n{answer.get('log', '')}"}
