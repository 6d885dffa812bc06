"""The grade store without a course: the points are in the records, and each student has a folder of files."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import nbformat
from nbformat import NotebookNode

from ares_kernel.assignment.cells import USED_NAMES
from ares_kernel.grading import scores
from ares_kernel.grading.adapter import FinishedRun, GradeStore, PointChange
from ares_kernel.grading.backups import remove
from ares_kernel.grading.diagnosis.cell_names import CellNames
from ares_kernel.grading.records import Record
from ares_kernel.grading.run.jobs import JobOutcome
from ares_kernel.grading.submission.reading import Submission
from ares_kernel.language import speaking
from ares_kernel.report.grades import judged_points
from ares_kernel.report.marks import Links, Mark, StudentMarks
from ares_kernel.report.output_folder import STUDENTS, OutputFolder
from ares_kernel.report.rows import Row, row_of
from ares_kernel.report.student_files import write_student_files
from ares_kernel.standalone.submissions import DownloadContext
from ares_kernel.util.file_writing import CannotWrite, save

_LAST_FILE = "results.xml"


@dataclass
class _Grade:
    """One test's points, in the form that `scores.after_scoring` reviews."""

    name: str
    max_score: float
    auto_score: float | None
    manual_score: float | None = None
    needs_manual_grade: bool = False


class OutputStore(GradeStore):
    """Writes students/STUDENT/, and keeps the notebooks with hidden tests for the instructor in .ares/."""

    def __init__(self, context: DownloadContext, output: OutputFolder) -> None:
        self._output = output
        self._context = context
        self._suite = context.suite
        self._columns = context.suite.columns
        self._is_dry = context.options.is_dry

    def paths_of(self, student: str) -> list[Path]:
        return [Path(self._context.root, STUDENTS, student), Path(self._context.root, ".ares", "graded", student)]

    def reason_to_grade(self, student: str) -> str | None:
        is_there = (self.paths_of(student)[0] / _LAST_FILE).exists() and self._context.records.read(student)
        return None if is_there else "not in the output folder"

    def clear(self, student: str, submission: Submission) -> None:
        for_student, for_instructor = self.paths_of(student)
        self._output.clear(for_student)
        remove(for_instructor)

    def row(self, record: Record) -> Row:
        points = {(test.notebook, test.cell): test.points for test in record.tests}
        marks = {column: Mark(points.get((column.notebook, column.cell))) for column in self._columns}
        files = {name: self._graded_notebook(record.student, name) for name in self._suite.templates}
        links = {name: Links(path) for name, path in files.items() if path.exists()}
        upload = self._context.uploads.get(record.student)
        entry = StudentMarks(marks, links=links, lms_id=upload.lms_id if upload else "")
        return self._suite.adjust(row_of(record, entry, self._columns))

    def _graded_notebook(self, student: str, name: str) -> Path:
        for_student, for_instructor = self.paths_of(student)
        return (for_instructor if self._context.hides_tests else for_student) / f"{name}.ipynb"

    def save(self, runs: list[FinishedRun]) -> Iterator[tuple[FinishedRun, PointChange | Exception]]:
        for run in runs:
            change: PointChange | Exception
            try:
                change = self._save(run)
            except CannotWrite:
                raise
            except Exception as error:
                change = error
            yield run, change

    def _save(self, run: FinishedRun) -> PointChange:
        record, earlier = run.pending.record, run.pending.earlier
        self._score(record, run.outcome, run.submission)
        row = self.row(record)
        if not self._is_dry:
            if self._context.hides_tests:
                for name, executed in run.outcome.notebooks.items():
                    save(self._graded_notebook(record.student, name), nbformat.v4.writes(executed.notebook))
            self._write_student_files(record.student, row, run.outcome)
        return PointChange(self._earlier_points(earlier) if earlier else None, judged_points(row))

    def _earlier_points(self, earlier: Record) -> float | None:
        """Counts tests that have been removed since, which have no column."""
        columns = {(column.notebook, column.cell) for column in self._columns}
        if {(test.notebook, test.cell) for test in earlier.tests} == columns:
            return judged_points(self.row(earlier))
        return sum(test.points or 0 for test in earlier.tests) if earlier.tests else None

    def _score(self, record: Record, outcome: JobOutcome, submission: Submission) -> None:
        record.notes += outcome.notes
        record.layers = outcome.layers
        for name, executed in outcome.notebooks.items():
            scores.score(executed, name, record)
        most = {(column.notebook, column.cell): column.max_points for column in self._columns}
        grades = [
            (test.notebook, _Grade(test.cell, most[test.notebook, test.cell], test.points)) for test in record.tests
        ]
        scores.after_scoring(grades, record, outcome, submission.unreadable)

    def save_ungraded(self, record: Record) -> None:
        """Earlier points are not kept, because nobody could tell them from current ones in an upload."""
        if not self._is_dry:
            self.clear(record.student, Submission())
            self._write_student_files(record.student, self.row(record), JobOutcome())

    def _write_student_files(self, student: str, row: Row, outcome: JobOutcome) -> None:
        notebooks = _without_hidden_tests(outcome) if self._context.hides_tests else _notebooks_of(outcome)
        with speaking(self._context.assignment.config.language):
            gradescope = self._suite.gradescope_results(row, outcome)
            write_student_files(self._output, student, self._suite.name, row, notebooks, self._suite.hidden, gradescope)


def _notebooks_of(outcome: JobOutcome) -> Mapping[str, NotebookNode]:
    return {name: executed.notebook for name, executed in outcome.notebooks.items()}


def _without_hidden_tests(outcome: JobOutcome) -> Mapping[str, NotebookNode]:
    notebooks = _notebooks_of(outcome.for_student) if outcome.for_student else {}
    for notebook in notebooks.values():
        names = CellNames(notebook)
        notebook.cells = [cell for cell in notebook.cells if cell.source or USED_NAMES not in cell.metadata]
        for cell in notebook.cells:
            names.put_into_cards(cell)
            if USED_NAMES in cell.metadata:
                cell.metadata[USED_NAMES] = []  # they include the words of code that hidden tests share
    return notebooks
