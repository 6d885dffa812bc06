"""What changes in all three converters: a course that a group shares, and what the Formgrader's dialog says."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from nbgrader.converters.base import BaseConverter, NbGraderException

from ares_kernel.grading.records import Record
from ares_kernel.hosts import nbgrader as host
from ares_kernel.nbgrader.places import course_from
from ares_kernel.policy.group_sharing import is_own, share
from ares_kernel.util.errors import SetupError
from ares_kernel.violations.render import visible


class CourseConverter(BaseConverter):  # type: ignore[misc]
    """The base of each mixin that goes in front of a converter."""

    ares_summary = ""  # the first lines of the Formgrader's dialog
    ares_has_refused = False

    def refusal(self, message: str) -> Exception:
        """Logs the message, and returns the exception that ends a command with no traceback."""
        self.log.error("%s", message)
        self.ares_summary = "\n".join(filter(None, [self.ares_summary, message]))
        self.ares_has_refused = True
        error: Exception = NbGraderException(message)
        return error

    @contextlib.contextmanager
    def checking_first(self) -> Iterator[None]:
        """For checks before nbgrader begins. It removes the earlier result first, and again after any error."""
        try:
            yield
        except SetupError as error:
            raise self.refusal(f"{error}\nNothing was changed.") from None

    def assignment_of(self, notebook: str) -> str:
        return str(self.init_single_notebook_resources(notebook)["nbgrader"]["assignment"])

    def tell_of(self, records: list[Record]) -> None:
        """Of each submission that did not simply run."""
        lines = [_finding(record) for record in records if record.status != "graded" or record.review]
        for line in lines:
            self.log.warning("%s", line)
        if lines:
            self.ares_summary = "\n".join([*lines, "The class report has the details."])

    def set_permissions(self, assignment_id: str, student_id: str) -> None:
        """In a shared course nbgrader's own fails on a colleague's file, and misses the student's folder."""
        if not self.coursedir.groupshared:
            super().set_permissions(assignment_id, student_id)
            return
        course = course_from(self.coursedir)
        dest = Path(host.output_folder(self, assignment_id, student_id))
        share(course, dest)
        for path in (Path(top, name) for top, _, files in os.walk(dest) for name in files):
            if is_own(path) and not path.is_symlink():
                path.chmod(int(str(self.permissions), 8))
        if course.gradebook:
            share(course, course.gradebook)  # SQLite makes it writable for its owner alone


def _finding(record: Record) -> str:
    status = f"{record.status}, and needs a look" if record.review else record.status
    details = [
        *(f"{incident.cause} ({incident.cell})" for incident in record.violations),
        *record.notes,
        *record.doubts,
    ]
    return "\n  ".join(visible(line, 500) for line in [f"{record.student}: {status}", *details])


def for_the_dialog(converter: object, answer: host.ApiResponse) -> host.ApiResponse:
    """The dialog's title knows only success and error, so the summary leads its log. A refusal has no traceback."""
    if not isinstance(converter, CourseConverter) or not converter.ares_summary:
        return answer
    if converter.ares_has_refused:
        return {"success": False, "log": converter.ares_summary, "error": ""}
    return answer | {"log": f"{converter.ares_summary}\n\n{answer.get('log', '')}"}
