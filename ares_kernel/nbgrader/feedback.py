"""Extends `generate_feedback`. While tests are hidden, all output and files come from the run without them."""

import contextlib
import copy
import math
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from nbconvert.exporters.exporter import ResourcesDict
from nbformat import NotebookNode
from nbformat.v4 import new_output
from nbgrader.api import Gradebook

from ares_kernel.assignment.cells import cell_id, spec_of
from ares_kernel.assignment.notebook_file import read_notebook
from ares_kernel.grading.backups import Backups, remove
from ares_kernel.grading.files import EXCHANGE_FILES, regular_files, write_files
from ares_kernel.grading.records import Records, StudentView, TestResult
from ares_kernel.hosts import nbgrader as host
from ares_kernel.language import _, speaking
from ares_kernel.nbgrader.converters import CourseConverter
from ares_kernel.nbgrader.gradebook.report import students_without_grade
from ares_kernel.nbgrader.gradebook.scoring import EARLIER_ID, is_placeholder
from ares_kernel.nbgrader.preprocessors import no_other_kernels
from ares_kernel.nbgrader.settings import Ares, course_from, source_folder
from ares_kernel.nbgrader.source import feedback_notebook, remove_hidden_tests, remove_private, source_policy
from ares_kernel.policy.model import Policy
from ares_kernel.policy.reading import language_in, read_policy
from ares_kernel.report.rows import Column, Mark, TestMark
from ares_kernel.report.student_results import result_word
from ares_kernel.util.file_writing import CannotWrite, require_writable, writing_to


class _Stop(BaseException):
    """Escapes from nbgrader's loop, which logs a traceback for any Exception and continues with the next student."""


@contextlib.contextmanager
def _stopping_if_unwritable(place: Path) -> Iterator[None]:
    try:
        with writing_to(place):
            yield
    except CannotWrite as error:
        raise _Stop(*error.args) from None


class FeedbackWithoutHiddenTests(CourseConverter):
    """A mixin that goes before GenerateFeedback in the method resolution order."""

    def convert_notebooks(self) -> None:
        self.check_first(self._policy)
        self._hiding: dict[str, bool] = {}  # by assignment
        self._ungraded: dict[str, set[str]] = {}  # the students, by assignment
        steps = [self._as_the_student_sees_it, *host.preprocessors_of(self.exporter), self._without_false_zeros]
        host.set_preprocessors(self.exporter, steps)
        self._backups = Backups()
        try:
            for folder in course_from(self.coursedir).folders("feedback"):
                require_writable(folder)
            with no_other_kernels(), self._backups.restoring(_Stop):
                super().convert_notebooks()
        except (CannotWrite, _Stop) as error:
            raise self.refusal(str(error)) from None

    def init_destination(self, assignment_id: str, student_id: str) -> bool:
        self._backups.drop_all()  # the previous student is done
        self._dest = host.output_folder(self, assignment_id, student_id)
        with _stopping_if_unwritable(self._dest):
            self._backups.keep(self._dest)
            return bool(super().init_destination(assignment_id, student_id))

    def write_single_notebook(self, output: str, resources: ResourcesDict) -> None:
        with _stopping_if_unwritable(self._dest):
            # The backup is a link to the same file.
            remove(self._dest / f"{resources['unique_key']}{resources['output_extension']}")
            with speaking(self._language(resources["nbgrader"]["assignment"])):
                output = output.replace("Score: nan /", f"Score: {_('not graded')} /")
            super().write_single_notebook(output, resources)

    def _without_false_zeros(self, notebook: NotebookNode, resources: ResourcesDict) -> host.Processed:
        """nbgrader's template turns a missing score into 0. It keeps NaN, which is then replaced by words."""
        names = resources["nbgrader"]
        assignment, student = names["assignment"], names["student"]
        with Gradebook(self.coursedir.db_url, self.coursedir.course_id) as book:
            if assignment not in self._ungraded:
                self._ungraded[assignment] = students_without_grade(self, book, assignment)
            if student in self._ungraded[assignment]:
                names["score"] = math.nan
                for cell in (cell for cell in notebook.cells if spec_of(cell).points is not None):
                    grade = book.find_grade(cell_id(cell), names["notebook"], assignment, student)
                    if grade.auto_score is None and grade.manual_score is None:
                        cell.metadata.nbgrader["score"] = math.nan
        return notebook, resources

    def _policy(self, assignment: str) -> Policy | None:
        file = source_policy(source_folder(self.coursedir, assignment), self.log)
        return read_policy(file).policy if file else None

    def _language(self, assignment: str) -> str:
        source = source_folder(self.coursedir, assignment)
        return language_in(source, source_policy(source, self.log))

    def _hides_tests(self, assignment: str, student: str) -> bool:
        """Work that had no hidden tests when it was graded has no feedback run, and needs none."""
        if not self._is_hiding_on(assignment):
            return False
        graded = host.input_folder(self, assignment, student).glob("*.ipynb")
        has_hidden_tests = (remove_hidden_tests(read_notebook(path), self) for path in graded)
        return StudentView(self.coursedir.root, assignment, student).folder.exists() or any(has_hidden_tests)

    def _is_hiding_on(self, assignment: str) -> bool:
        if assignment not in self._hiding:
            setting = Ares(parent=self).hide_hidden_tests
            self._hiding[assignment] = not self._is_past_due(assignment) if setting == "until_due" else bool(setting)
        return self._hiding[assignment]

    def _is_past_due(self, assignment: str) -> bool:
        """Returns whether every student's due date has passed, since a classmate may still have an extension."""
        with Gradebook(self.coursedir.db_url, self.coursedir.course_id) as book:
            stored = book.find_assignment(assignment)
            if stored.duedate is None:
                self.log.warning("%s has no due date, so its hidden tests stay hidden", assignment)
                return False
            last: datetime = max([stored.duedate, *(submission.duedate for submission in stored.submissions)])
        return datetime.now(UTC) > last.replace(tzinfo=UTC)

    def init_assignment(self, assignment_id: str, student_id: str) -> None:
        view = StudentView(self.coursedir.root, assignment_id, student_id)
        with _stopping_if_unwritable(self._dest):
            if not self._hides_tests(assignment_id, student_id):
                super().init_assignment(assignment_id, student_id)
            elif view.folder.exists():
                write_files(regular_files(view.folder, [*self.coursedir.ignore, "*.ipynb"])[0], self._dest)
            else:
                message = "%s has no run without hidden tests, so the page has no output; grade again with --force"
                self.log.warning(message, student_id)
                graded = regular_files(host.input_folder(self, assignment_id, student_id))[0]
                write_files({name: path for name, path in graded.items() if name in EXCHANGE_FILES}, self._dest)
            # Private files are present if the submission was graded before they were made private.
            if policy := self._policy(assignment_id):
                remove_private(self._dest, policy)

    def _as_the_student_sees_it(self, graded: NotebookNode, resources: ResourcesDict) -> host.Processed:
        names = resources["nbgrader"]
        if not self._hides_tests(names["assignment"], names["student"]):
            return graded, resources
        bare = copy.deepcopy(graded)
        hidden = remove_hidden_tests(bare, self)
        view = StudentView(self.coursedir.root, names["assignment"], names["student"])
        if (feedback_run := view.read(names["notebook"])) is not None:
            feedback_run.cells[:0] = [cell for cell in bare.cells[:1] if cell.get("id") == EARLIER_ID]
        shown = feedback_notebook(bare, feedback_run)
        if is_placeholder(graded):  # its tests have not run
            return shown, resources
        tests = {index: graded.cells[index] for index in hidden if spec_of(graded.cells[index]).role == "test"}
        with speaking(self._language(names["assignment"])):
            for index, test in self._test_marks(names["assignment"], names["student"], names["notebook"], tests):
                cell = shown.cells[index]
                word = result_word(test, test.mark.points, is_skipped=_has_error(cell))
                line = _("Hidden tests: {outcome}").format(outcome=word)
                cell.source = cell.source or "# " + _("Hidden tests")
                cell.outputs.append(new_output("stream", name="stdout", text=f"{line}\n"))
        return shown, resources

    def _test_marks(
        self, assignment: str, student: str, notebook: str, tests: dict[int, NotebookNode]
    ) -> Iterator[tuple[int, TestMark]]:
        """Combines each test's points in the gradebook with the record of how it ended."""
        record = Records(self.coursedir.root, assignment).read(student)
        record = record and record.last_finished
        results = {(test.notebook, test.cell): test for test in record.tests} if record else {}
        with Gradebook(self.coursedir.db_url, self.coursedir.course_id) as book:
            for index, cell in tests.items():
                name = cell.metadata.nbgrader.grade_id
                grade = book.find_grade(name, notebook, assignment, student)
                mark = Mark(grade.auto_score, grade.manual_score, grade.extra_credit)
                # Work that nbgrader alone has graded has no results in its record.
                stored = TestResult(notebook=notebook, cell=name, outcome="failed" if _has_error(cell) else "passed")
                result = results.get((notebook, name), stored)
                yield index, TestMark(Column(notebook, name, grade.max_score), mark, result)


def _has_error(cell: NotebookNode) -> bool:
    return any(output.output_type == "error" for output in cell.outputs)
