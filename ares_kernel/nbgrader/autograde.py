"""Changes nbgrader's Autograde converter to grade with `class_run.py`."""

import contextlib
import os
from pathlib import Path

from nbgrader.api import Gradebook
from nbgrader.converters.base import BaseConverter

from ares_kernel.grading.options import GradingOptions
from ares_kernel.grading.run.pools import InProcessPool
from ares_kernel.nbgrader.class_run import grade_class
from ares_kernel.nbgrader.converters import CourseConverter
from ares_kernel.nbgrader.submitted_folders import submissions
from ares_kernel.util.errors import SetupError


class SandboxedGrading(CourseConverter):
    """A mixin that comes before Autograde in the method resolution options."""

    def convert_notebooks(self) -> None:
        try:
            with contextlib.closing(InProcessPool()) as pool:
                graded = grade_class(self, pool, submissions(self), GradingOptions(is_embedded=True))
        except SetupError as error:
            raise self.refusal(str(error)) from None
        if refusals := "\n".join(each.refusal for each in graded if each.refusal):
            raise self.refusal(refusals)
        for warning in (warning for each in graded for warning in each.warnings):
            self.log.warning("%s", warning)
        records = [result.record for each in graded for result in each.results]
        self.tell_of(records, [line for each in graded for line in each.manual_grade_warnings])
        if any(record.status in ("unreadable", "grader fault") for record in records):
            raise self.refusal("Some submissions could not be graded; grade them by hand under Manual Grading.")

    def init_assignment(self, assignment_id: str, student_id: str) -> None:
        """nbgrader gives 0 for a notebook that Ares found under another name. This resets its grades."""
        super().init_assignment(assignment_id, student_id)
        for path in self.notebooks:
            if os.path.exists(path):
                continue
            with Gradebook(self.coursedir.db_url, self.coursedir.course_id) as book:
                for grade in book.find_submission_notebook(Path(path).stem, assignment_id, student_id).grades:
                    grade.auto_score = None
                    grade.needs_manual_grade = grade.manual_score is None
                book.db.commit()


class NoCopying(BaseConverter):  # type: ignore[misc]
    """A mixin that comes between Autograde and its base class."""

    def init_assignment(self, assignment_id: str, student_id: str) -> None:
        """Does nothing, because nbgrader's own copy would follow the links in a submission."""
