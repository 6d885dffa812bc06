"""Reads the gradebook for the class report, and writes the files of `--output`."""

import contextlib
import copy
import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from nbformat import NotebookNode
from nbgrader import utils
from nbgrader.api import Assignment, Grade, Gradebook, Student, SubmittedAssignment, SubmittedNotebook
from nbgrader.converters import Autograde

from ares_kernel.assignment.cells import cell_id
from ares_kernel.assignment.config import SandboxConfig
from ares_kernel.assignment.notebook_file import read_notebook
from ares_kernel.course import writing_for_group
from ares_kernel.grading.assignment import SolutionFacts
from ares_kernel.grading.records import Records, StudentView
from ares_kernel.hosts import nbgrader as host
from ares_kernel.language import speaking
from ares_kernel.nbgrader.context import CourseContext
from ares_kernel.nbgrader.gradebook.connection import GradebookWriter, open_gradebook
from ares_kernel.nbgrader.settings import Ares, course_from
from ares_kernel.nbgrader.source import feedback_notebook, remove_hidden_tests, source_config
from ares_kernel.nbgrader.submissions import submissions
from ares_kernel.report.grades import has_usable_run, judged_points, write_grades
from ares_kernel.report.output_folder import OutputFolder
from ares_kernel.report.rows import ClassMarks, Column, Links, Mark, Row, StudentMarks, class_rows
from ares_kernel.report.student_files import write_student_files
from ares_kernel.report.writing import write_report
from ares_kernel.util.errors import SetupError

log = logging.getLogger(__name__)


def report(
    converter: Autograde,
    assignment: str,
    config: SandboxConfig,
    rows: list[Row],
    columns: list[Column],
    one_of_several: bool,
) -> tuple[Path, list[str]]:
    """Returns the path of the page, and warnings. Several reports in one chosen folder get a subfolder each."""
    root = converter.coursedir.root
    chosen = Ares(parent=converter).report
    folder = Path(root, chosen) if chosen and not one_of_several else Path(root, chosen or "ares-report", assignment)
    output = OutputFolder(folder, Path(root, ".ares", ".reports", assignment))
    files = [folder / f"report.{ending}" for ending in ("html", "csv", "json")]
    with writing_for_group(course_from(converter.coursedir), *files, output.state):
        page = write_report(output, assignment, config, rows, columns, unconfirmable(root, assignment, config))
    converter.log.info("Wrote the class report %s", page)
    return page, output.notes


def read_class(converter: Autograde, gradebook: GradebookWriter, assignment: str) -> tuple[list[Row], list[Column]]:
    """Returns a row for every student, including those whom this run has not graded."""
    with gradebook.transaction() as book:
        marks = _read_marks(converter, book, book.find_assignment(assignment))
    submitted = [student for _, student in submissions(converter, assignment, "*")]
    records = Records(converter.coursedir.root, assignment)
    return class_rows(sorted({*submitted, *marks.entries}), records, marks), marks.columns


def students_without_grade(converter: Autograde, book: Gradebook, assignment: str) -> set[str]:
    """Returns those whose work is unreadable, disputed, outdated or hit by a fault, and has not been graded by hand."""
    marks = _read_marks(converter, book, book.find_assignment(assignment))
    rows = class_rows(marks.entries, Records(converter.coursedir.root, assignment), marks)
    return {row.student for row in rows if judged_points(row) is None}


def unconfirmable(root: str, assignment: str, config: SandboxConfig) -> Mapping[str, list[str]]:
    return SolutionFacts.load(Records(root, assignment).folder).unconfirmable(config.policy)


def report_again(converter: Autograde, assignment: str | None) -> list[tuple[Path, list[str]]]:
    """Writes the report without grading. If no assignment is given, it does so for each graded one."""
    course = converter.coursedir
    with open_gradebook(course.db_url, course.course_id) as gradebook:
        with gradebook.transaction() as book:
            graded = [
                each.name
                for each in book.assignments
                if each.num_submissions or any(Records(course.root, each.name).folder.glob("*.json"))
            ]
        if assignment and assignment not in graded:
            raise SetupError(f"the gradebook has no grades for {assignment!r}; it has: {', '.join(graded) or 'none'}")
        if not graded:
            raise SetupError("the gradebook has no grades yet; run `ares grade` first")
        names = [assignment] if assignment else graded
        pages = []
        for name in names:
            source = Path(course.format_path(course.source_directory, ".", name)).resolve()
            rows, columns = read_class(converter, gradebook, name)
            pages.append(report(converter, name, source_config(source, converter), rows, columns, len(names) > 1))
        return pages


def _columns(assignment: Assignment) -> dict[str, Column]:
    """Returns the cells that earn points, keyed by their ids in the gradebook."""
    columns = {}
    for notebook in sorted(assignment.notebooks, key=lambda notebook: notebook.name):
        answers = {cell.name for cell in notebook.solution_cells}
        for cell in notebook.grade_cells:
            columns[cell.id] = Column(notebook.name, cell.name, cell.max_score, by_hand=cell.name in answers)
        for cell in notebook.task_cells:
            columns[cell.id] = Column(notebook.name, cell.name, cell.max_score, by_hand=True)
    return columns


def _read_marks(converter: Autograde, book: Gradebook, assignment: Assignment) -> ClassMarks:
    """Asks for plain columns, since nbgrader's objects make several queries for each grade."""
    columns = _columns(assignment)
    names = {notebook.id: notebook.name for notebook in assignment.notebooks}
    notebooks = (
        book.db.query(SubmittedAssignment.student_id)
        .join(SubmittedNotebook, SubmittedNotebook.assignment_id == SubmittedAssignment.id)
        .filter(SubmittedAssignment.assignment_id == assignment.id)
    )
    marks: dict[str, dict[Column, Mark]] = defaultdict(dict)
    for student, cell, *values in notebooks.join(Grade, Grade.notebook_id == SubmittedNotebook.id).add_columns(
        Grade.cell_id, Grade.auto_score, Grade.manual_score, Grade.extra_credit, Grade.needs_manual_grade
    ):
        if cell in columns:
            marks[student][columns[cell]] = Mark(*values)
    penalties: dict[str, float] = defaultdict(float)
    links: dict[str, dict[str, Links]] = defaultdict(dict)
    for student, submitted_id, notebook, penalty in notebooks.add_columns(
        SubmittedNotebook.id, SubmittedNotebook.notebook_id, SubmittedNotebook.late_submission_penalty
    ):
        penalties[student] += penalty or 0
        path = Path(host.output_folder(converter, assignment.name, student), f"{names[notebook]}.ipynb")
        links[student][names[notebook]] = Links(path.absolute() if path.exists() else None, submitted_id)
    people = (
        book.db.query(Student.id, Student.first_name, Student.last_name)
        .join(SubmittedAssignment, SubmittedAssignment.student_id == Student.id)
        .filter(SubmittedAssignment.assignment_id == assignment.id)
    )
    entries = {
        student: StudentMarks(marks[student], penalties[student], " ".join(filter(None, name)), links[student])
        for student, *name in people
    }
    indexes = {
        name: _input_indexes(each[name].file for each in links.values() if name in each) for name in names.values()
    }
    return ClassMarks([replace(c, input_index=indexes[c.notebook].get(c.cell)) for c in columns.values()], entries)


def _input_indexes(files: Iterable[Path | None]) -> dict[str | None, int]:
    """Numbers the input fields as the Formgrader does. All graded copies of a notebook have them in the same order."""
    newest = max(filter(None, files), key=lambda file: file.stat().st_mtime, default=None)
    fields: list[str | None] = [None]  # the link to the next submission comes first
    with contextlib.suppress(SetupError):  # the link then leads to the top of the page
        for cell in read_notebook(newest).cells if newest else ():
            if utils.is_grade(cell) or utils.is_task(cell):
                fields += [cell_id(cell), None]  # the score and the extra credit
            if utils.is_solution(cell) or utils.is_task(cell):
                fields.append(None)  # the comment
    return {name: index for index, name in enumerate(fields)}


# Writes the files of `ares grade --output` for a course: the grades, the report and a folder for each student.

_CellIds = set[tuple[str, str | None]]  # each with its notebook's name


def export(context: CourseContext, output: OutputFolder, rows: list[Row], columns: list[Column]) -> list[str]:
    """Covers every student, including those who were up to date. Returns the warnings for the instructor."""
    name, config = context.name, context.assignment.config
    hidden = _remove_hidden(context, copy.deepcopy(context.assignment.templates))
    with writing_for_group(course_from(context.converter.coursedir), output.path):
        write_grades(output, rows, columns)
        write_report(output, name, config, rows, columns, unconfirmable(context.root, name, config))
        with speaking(config.language):
            for row in rows:
                _export_student(context, output, row, hidden)
    if hidden and not context.hides_tests:
        return [
            *output.notes,
            f"the feedback in {output.path} shows no output of cells, because it could reveal the hidden tests;"
            " to include it, remove c.Ares.hide_hidden_tests = False from nbgrader_config.py and grade again",
        ]
    return output.notes


def _export_student(context: CourseContext, output: OutputFolder, row: Row, hidden_in_source: _CellIds) -> None:
    notebooks = _graded_notebooks(row)
    hidden = hidden_in_source | _remove_hidden(context, notebooks)  # the source may have changed since the run
    if hidden:
        view = StudentView(context.root, context.name, row.student)
        notebooks = {name: feedback_notebook(bare, view.read(name)) for name, bare in notebooks.items()}
    columns = [test.column for test in row.tests if (test.column.notebook, test.column.cell) in hidden]
    write_student_files(output, row.student, context.name, row, notebooks, columns)


def _graded_notebooks(row: Row) -> dict[str, NotebookNode]:
    notebooks = {}
    for name, links in sorted(row.entry.links.items()):
        if links.file and has_usable_run(row):
            try:
                notebooks[name] = read_notebook(links.file)
            except SetupError:
                log.warning("%s cannot be read, so it is left out of the feedback", links.file)
    return notebooks


def _remove_hidden(context: CourseContext, notebooks: dict[str, NotebookNode]) -> _CellIds:
    """Removes the hidden tests, and returns the cells that had some."""
    return {
        (name, cell_id(notebook.cells[index]))
        for name, notebook in notebooks.items()
        for index in remove_hidden_tests(notebook, context.converter)
    }
