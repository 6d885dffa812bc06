"""`autograde`: what changes in nbgrader's converter. The work itself begins in `class_run.py`."""

import contextlib
import os
from pathlib import Path

from nbgrader.api import Gradebook
from nbgrader.converters.base import BaseConverter

from ares_kernel.grading.adapter import GradingOptions
from ares_kernel.grading.run.pools import InProcessPool
from ares_kernel.nbgrader.class_run import grade_class
from ares_kernel.nbgrader.converters import CourseConverter
from ares_kernel.nbgrader.tasks import submissions
from ares_kernel.util.errors import SetupError


class SandboxedGrading(CourseConverter):
    """Mixed into Autograde, in front of it."""

    def convert_notebooks(self) -> None:
        try:
            with contextlib.closing(InProcessPool()) as pool:
                graded = grade_class(self, pool, submissions(self), GradingOptions(is_nbgraders=True))
        except SetupError as error:
            raise self.refusal(str(error)) from None
        if refusals := "\n".join(each.refusal for each in graded if each.refusal):
            raise self.refusal(refusals)
        for warning in (warning for each in graded for warning in each.warnings):
            self.log.warning("%s", warning)
        records = [result.record for each in graded for result in each.results]
        self.tell_of(records)
        if any(record.status in ("unreadable", "grader fault") for record in records):
            raise self.refusal("Some submissions need a person; see the class report.")

    def init_assignment(self, assignment_id: str, student_id: str) -> None:
        """nbgrader gives 0 for all of a notebook that Ares found elsewhere. Scoring mends its tests, but not tasks."""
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
    """Mixed into Autograde, between it and its base class."""

    def init_assignment(self, assignment_id: str, student_id: str) -> None:
        """nbgrader's own copy follows a submission's links."""
