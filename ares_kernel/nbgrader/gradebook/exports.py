"""Writes the files of `ares grade --output` for a course: the grades, the report and a folder for each student."""

import copy
import logging

from nbformat import NotebookNode

from ares_kernel.assignment.cells import cell_id
from ares_kernel.assignment.notebook_file import read_notebook
from ares_kernel.course import writing_for_group
from ares_kernel.grading.student_view import StudentView
from ares_kernel.language import speaking
from ares_kernel.nbgrader.context import CourseContext
from ares_kernel.nbgrader.gradebook.report import unconfirmable
from ares_kernel.nbgrader.hidden_tests import feedback_notebook, remove_hidden_tests
from ares_kernel.nbgrader.places import course_from
from ares_kernel.report.grades import has_usable_run, write_grades
from ares_kernel.report.marks import Column
from ares_kernel.report.output_folder import OutputFolder
from ares_kernel.report.rows import Row
from ares_kernel.report.student_files import write_student_files
from ares_kernel.report.writing import write_report
from ares_kernel.util.errors import SetupError

log = logging.getLogger(__name__)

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
