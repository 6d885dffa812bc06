"""Reads a download's submissions, and stores their results in the output folder."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import nbformat
from nbformat import NotebookNode

from ares_kernel.assignment.cells import USED_NAMES
from ares_kernel.grading import scores
from ares_kernel.grading.adapter import FinishedRun, GradeStore, GradingContext, PointChange, Submissions
from ares_kernel.grading.backups import remove
from ares_kernel.grading.diagnosis.cell_names import CellNames
from ares_kernel.grading.files import regular_files, write_files
from ares_kernel.grading.records import Record
from ares_kernel.grading.run.jobs import GradingJob, JobOutcome
from ares_kernel.grading.selection import submission_digest
from ares_kernel.grading.submission.reading import Submission
from ares_kernel.language import speaking
from ares_kernel.lms.downloads import Upload
from ares_kernel.policy.discovery import POLICY_NAMES
from ares_kernel.report.output_folder import STUDENTS
from ares_kernel.report.rows import Row, judged_points
from ares_kernel.report.student_files import write_student_files
from ares_kernel.standalone.results import GRADED, OutputResults
from ares_kernel.standalone.source import code_of, files_used_by
from ares_kernel.standalone.suite import IGNORED, Suite
from ares_kernel.util.errors import SetupError
from ares_kernel.util.file_writing import save

# A graded notebook names the sandboxed kernel, so that opening it does not run a student's code unconfined.
_KERNEL = {"name": "ares", "display_name": "Ares sandboxed", "language": "python"}
_HAS_MESSAGE = re.compile(r"""success_message['"]?\s*[:=](?!\s*None)""")
_LAST_FILE = "results.xml"
_MAX_KEPT_BYTES = 200 * 10**6  # of a file that is kept for `ares review`


@dataclass(kw_only=True)
class DownloadContext(GradingContext):
    """Its `root` is the output folder."""

    suite: Suite
    uploads: dict[str, Upload] = field(default_factory=dict)


class DownloadSubmissions(Submissions):
    """Combines each upload with the suite's tests."""

    def __init__(self, context: DownloadContext) -> None:
        self._context = context
        self._suite = context.suite

    def digests(self, student: str) -> dict[str, str]:
        return {"submission": submission_digest(self._context.uploads[student].folder, IGNORED)}

    def read(self, student: str) -> Submission:
        upload, assignment = self._context.uploads[student], self._context.assignment
        try:
            if upload.refusal:
                raise SetupError(upload.refusal)
            submission = self._suite.read(upload.folder, assignment.shared, self._context.choices.get(student))
        except (SetupError, PermissionError) as error:
            submission = Submission(unreadable={"": str(error)})
        submission.remarks += upload.remarks
        code = [text for notebook in submission.notebooks.values() for text in code_of(notebook)]
        withheld = set(assignment.withheld) - submission.files.keys()
        for name in sorted(files_used_by(code, withheld) if withheld else ()):
            submission.notes.append(f"it uses your file {name}, which students do not get")
        return submission

    def make_job(self, student: str, submission: Submission) -> GradingJob:
        assignment = self._context.assignment
        job = assignment.new_job(self._suite.folder, submission, submission.files, self._context.room)
        # Otter shows a message of the instructor's for a case that passes, so such a case has to run.
        job.may_show_saved_outputs = not any(map(_HAS_MESSAGE.search, self._suite.visible_test_files.values()))
        job.visible_test_files = self._suite.visible_test_files
        for name, submitted in submission.notebooks.items():
            self._suite.mark_questions(submitted)
            notebook = self._suite.combine(name, submitted)
            notebook.metadata["kernelspec"] = _KERNEL
            submission.notebooks[name] = NotebookNode()  # its old outputs can be large
            assignment.add_notebook(job, name, notebook, self._suite.visible_texts(name, notebook))
        return job

    def solution_file(self, notebook: str) -> str:
        path = self._suite.solution_file
        return path.name if path else super().solution_file(notebook)

    def solution_job(self) -> GradingJob | None:
        solutions = self._suite.solutions
        return self.make_job("", Submission(dict(solutions))) if solutions else None


class OutputStore(GradeStore):
    """Writes students/STUDENT/, and the notebooks with hidden tests to graded/STUDENT/. The records have the points."""

    def __init__(self, context: DownloadContext, results: OutputResults) -> None:
        self._results = results
        self._output = results.output
        self._context = context
        self._suite = context.suite
        self._columns = context.suite.columns

    def paths_of(self, student: str) -> list[Path]:
        results = self._results
        folders = (self._output.path / name / student for name in (STUDENTS, GRADED, ".ares/graded"))
        return [*folders, results.submitted(student), results.records.folder_for(student)]

    def reason_to_grade(self, student: str) -> str | None:
        is_there = (self.paths_of(student)[0] / _LAST_FILE).exists() and self._context.records.read(student)
        return None if is_there else "not in the output folder"

    def clear(self, student: str, submission: Submission) -> None:
        for_student, for_instructor, *private = self.paths_of(student)
        self._output.clear(for_student)
        self._output.clear(for_instructor)
        for path in private:
            remove(path)

    def row(self, record: Record) -> Row:
        return self._results.rows({record.student: record})[0]

    def save(self, runs: list[FinishedRun]) -> Iterator[tuple[FinishedRun, PointChange | Exception]]:
        for run in runs:
            try:
                yield run, self._save(run)
            except Exception as error:
                yield run, error

    def _save(self, run: FinishedRun) -> PointChange:
        record, earlier, outcome = run.pending.record, run.pending.earlier, run.outcome
        record.notes += outcome.notes
        record.layers = outcome.layers
        for name, executed in outcome.notebooks.items():
            scores.score(executed, name, record)
        most = {(column.notebook, column.cell): column.max_points for column in self._columns}
        grades = [
            scores.Grade(test.notebook, test.cell, most[test.notebook, test.cell], test.points) for test in record.tests
        ]
        scores.after_scoring(grades, record, outcome, run.submission.unreadable)
        row = self.row(record)
        self._write(record, row, outcome)
        return PointChange(self._earlier_points(earlier) if earlier else None, judged_points(row))

    def _earlier_points(self, earlier: Record) -> float | None:
        """Counts tests that have been removed since, which have no column."""
        columns = {(column.notebook, column.cell) for column in self._columns if not column.by_hand}
        if {(test.notebook, test.cell) for test in earlier.tests} == columns:
            return judged_points(self.row(earlier))
        return sum(test.points or 0 for test in earlier.tests) if earlier.tests else None

    def save_ungraded(self, record: Record) -> None:
        """Earlier points are not kept, because nobody could tell them from current ones in an upload."""
        self._write(record, self.row(record), JobOutcome())

    def _write(self, record: Record, row: Row, outcome: JobOutcome) -> None:
        student, config = record.student, self._context.assignment.config
        if not outcome.notebooks:
            self.clear(student, Submission())
        graded = self._output.path / GRADED / student
        for name, executed in outcome.notebooks.items():
            self._output.save(graded / f"{name}.ipynb", nbformat.v4.writes(executed.notebook))
            if config.policy_file:  # so that the notebook opens under it
                self._output.save(graded / POLICY_NAMES[0], Path(config.policy_file).read_bytes())
        if record.review:
            with contextlib.suppress(SetupError, PermissionError):  # the record has the reason
                files = regular_files(self._context.uploads[student].folder, [".git", "__pycache__"])[0]
                kept = {name: path for name, path in files.items() if path.stat().st_size < _MAX_KEPT_BYTES}
                write_files(kept, self._results.submitted(student))
        with speaking(config.language):
            gradescope = self._suite.gradescope_results(row.automatic_part(), outcome)
            notebooks = _students_notebooks(outcome, self._context.hides_tests)
            for name, notebook in notebooks.items():
                save(self._context.records.folder_for(student) / f"{name}.ipynb", nbformat.v4.writes(notebook))
            write_student_files(self._output, student, self._suite.name, row, notebooks, self._suite.hidden, gradescope)


class DryOutputStore(OutputStore):
    """Only scores."""

    def _write(self, record: Record, row: Row, outcome: JobOutcome) -> None:
        pass


def _students_notebooks(outcome: JobOutcome, hides_tests: bool) -> Mapping[str, NotebookNode]:
    shown = outcome.for_student if hides_tests else outcome
    notebooks = {name: executed.notebook for name, executed in shown.notebooks.items()} if shown else {}
    for notebook in notebooks.values() if hides_tests else ():
        names = CellNames(notebook)
        notebook.cells = [cell for cell in notebook.cells if cell.source or USED_NAMES not in cell.metadata]
        for cell in notebook.cells:
            names.put_into_cards(cell)
            if USED_NAMES in cell.metadata:
                cell.metadata[USED_NAMES] = []  # they include the words of code that hidden tests share
    return notebooks
