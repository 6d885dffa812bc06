"""Connects the gradebook to the class report and to `ares review`, and writes the files of `ares grade --output`."""

import contextlib
import copy
import logging
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from nbformat import NotebookNode
from nbgrader import utils
from nbgrader.api import (
    Assignment,
    BaseCell,
    Comment,
    Grade,
    Gradebook,
    MissingEntry,
    Student,
    SubmittedAssignment,
    SubmittedNotebook,
)
from nbgrader.apps.baseapp import NbGrader
from nbgrader.converters import Autograde, BaseConverter, GenerateFeedback

from ares_kernel.assignment.cells import cell_id, spec_of
from ares_kernel.assignment.notebook_file import read_notebook
from ares_kernel.course import writing_for_group
from ares_kernel.grading.assignment import SolutionFacts
from ares_kernel.grading.records import Record, Records, StudentView, as_text
from ares_kernel.hosts import nbgrader as host
from ares_kernel.language import speaking
from ares_kernel.nbgrader.context import CourseContext
from ares_kernel.nbgrader.gradebook.connection import GradebookWriter
from ares_kernel.nbgrader.settings import Ares, course_from, source_folder
from ares_kernel.nbgrader.source import feedback_notebook, remove_hidden_tests, source_config
from ares_kernel.nbgrader.submissions import submissions
from ares_kernel.report.marks import ADJUSTMENT, ManualMark, with_marks
from ares_kernel.report.output_folder import OutputFolder
from ares_kernel.report.results import Change, Results
from ares_kernel.report.rows import Column, Links, Mark, Row, StudentMarks, final_grade, has_usable_run, row_of
from ares_kernel.report.student_files import write_student_files
from ares_kernel.report.writing import Heading, write_grades, write_report
from ares_kernel.util.errors import SetupError

log = logging.getLogger(__name__)


class CourseResults(Results):
    """The gradebook has the points and the comments, so nbgrader's own tools agree with `ares review`."""

    def __init__(
        self, converter: Autograde, gradebook: GradebookWriter, name: str, one_of_several: bool = False
    ) -> None:
        course = converter.coursedir
        super().__init__(Records(course.root, name), Path(course.root))
        self._converter, self._gradebook, self._name = converter, gradebook, name
        self._source = source_folder(course, name)
        self.watched += filter(None, [course_from(course).gradebook])
        chosen = Ares(parent=converter).report  # several reports in one chosen folder get a subfolder each
        self._report_folder = (
            self.root / chosen if chosen and not one_of_several else Path(self.root, chosen or "ares-report", name)
        )

    def heading(self) -> Heading:
        config = source_config(self._source, self._converter)
        unconfirmable = SolutionFacts.load(self.records.folder).unconfirmable(config.policy)
        with self._gradebook.transaction(keep=False) as book:
            absent = sorted({student.id for student in book.students} - set(self._students(book)))
        return Heading(self._name, config.policy_file, config.policy_digest, unconfirmable, absent=absent)

    def _students(self, book: Gradebook) -> list[str]:
        entered = [each.student_id for each in book.find_assignment(self._name).submissions]
        return sorted({*entered, *(student for _, student in submissions(self._converter, self._name, "*"))})

    def columns(self) -> list[Column]:
        with self._gradebook.transaction(keep=False) as book:
            columns = _columns(book.find_assignment(self._name)).values()
            folders = [host.output_folder(self._converter, self._name, each) for each in self._students(book)]
        files = {column.notebook: [folder / f"{column.notebook}.ipynb" for folder in folders] for column in columns}
        indexes = {name: _input_indexes(filter(Path.exists, each)) for name, each in files.items()}
        return [replace(column, input_index=indexes[column.notebook].get(column.cell)) for column in columns]

    def rows(self, records: Mapping[str, Record] | None = None) -> list[Row]:
        with self._gradebook.transaction(keep=False) as book:
            students = self._students(book) if records is None else list(records)
            columns, entries = _read_marks(self._converter, book, self._name, records)
        stored = self.book.marks(records)
        rows = []
        for student in students:
            entry = entries.get(student, StudentMarks())
            if record := records[student] if records else _record(self.records, student, student in entries):
                entry = with_marks(entry, record, columns, stored[as_text(student)], is_gradebook=True)
                tags = ("late",) if record.inputs.get("due date", "0") != "0" else ()
                rows.append(row_of(record, replace(entry, tags=tags), columns))
        return rows

    def solution(self, notebook: str) -> NotebookNode:
        return read_notebook(self._source / f"{notebook}.ipynb")

    def submitted(self, student: str) -> Path:
        return host.input_folder(self._converter, self._name, student)

    def regrade_command(self, student: str) -> tuple[list[str], Path]:
        has_no_room = any("not active" in row.record.layers.get("room", "") for row in self.rows())
        return ["grade", f"--student={student}", *(["--no-room"] if has_no_room else []), "--", self._name], self.root

    def copy_to_gradebook(self, changes: Sequence[Change]) -> None:
        with self._gradebook.batch(keep=True), Gradebook(self._converter.coursedir.db_url) as book:
            for student, column, old, new in changes:
                try:
                    self._enter(book, student, column, old, new)
                except MissingEntry:
                    raise SetupError(
                        f"the gradebook has no place for this mark of {student}; run `ares grade`"
                    ) from None
            book.db.commit()

    def _enter(self, book: Gradebook, student: str, column: Column | None, old: ManualMark, new: ManualMark) -> None:
        """An adjustment becomes extra credit. Only an answer has a comment, so it takes those of its tests too."""
        adjustment = column is None
        column = column or next(iter(_columns(book.find_assignment(self._name)).values()))
        place = (column.notebook, self._name, student)
        grade = book.find_grade(column.cell, *place)
        if adjustment:
            grade.extra_credit = round((grade.extra_credit or 0) + (new.points or 0) - (old.points or 0), 6) or None
        else:
            grade.manual_score = new.points
            grade.needs_manual_grade = grade.auto_score is None and new.points is None
        if column.by_hand and not adjustment:
            book.find_comment(column.cell, *place).manual_comment = new.comment or None
        elif old.comment != new.comment and (answer := self._answer_for(column)):
            comment = book.find_comment(answer, *place)
            before, after = (f"{ADJUSTMENT if adjustment else column.cell}: {each.comment}" for each in (old, new))
            kept = (comment.manual_comment or "").replace(before, "") if old.comment else comment.manual_comment or ""
            comment.manual_comment = f"{kept.strip()}\n\n{after if new.comment else ''}".strip() or None

    def _answer_for(self, column: Column) -> str | None:
        """Returns the nearest answer above that is not graded by hand, or else the first one."""
        specs = [spec_of(cell) for cell in self.solution(column.notebook).cells]
        answers = {at: spec.id for at, spec in enumerate(specs) if spec.role == "answer" and spec.points is None}
        end = next((at for at, spec in enumerate(specs) if spec.id == column.cell), 0)
        return answers.get(max((at for at in answers if at < end), default=min(answers, default=0)))

    def write_files(self, students: Collection[str] | None) -> tuple[Path, list[str]]:
        course = self._converter.coursedir
        output = OutputFolder(self._report_folder, self.root / ".ares" / ".reports" / self._name)
        files = [output.path / f"report.{ending}" for ending in ("html", "csv", "json")]
        rows = self.written_rows = self.rows()
        with writing_for_group(course_from(course), *files, output.state, self.book.path.parent):
            page = write_report(output, self.heading(), rows, self.columns())
        self._converter.log.info("Wrote the class report %s", page)
        for student in (row.student for row in rows if students is None or row.student in students):
            if Path(course.format_path(course.feedback_directory, student, self._name)).exists():
                with utils.temp_attrs(course, assignment_id=self._name, student_id=student):
                    GenerateFeedback(coursedir=course, parent=self._converter.parent, force=True).start()
        return page, output.notes


def _record(records: Records, student: str, has_entry: bool) -> Record | None:
    if record := records.read(student):
        return record
    return Record(student=student, notes=["graded before Ares was set up"]) if has_entry else None


def students_without_grade(owner: BaseConverter | NbGrader, book: Gradebook, assignment: str) -> set[str]:
    """Returns those whose work is unreadable, disputed, outdated or hit by a fault, or waits to be graded by hand."""
    columns, entries = _read_marks(Autograde(coursedir=owner.coursedir, parent=owner), book, assignment)
    records = Records(owner.coursedir.root, assignment)
    found = filter(None, (_record(records, student, has_entry=True) for student in entries))
    rows = (row_of(record, entries[record.student], columns) for record in found)
    return {row.student for row in rows if final_grade(row) is None}


def graded_assignments(converter: Autograde, gradebook: GradebookWriter, assignment: str | None) -> list[str]:
    """Returns this assignment if it has grades, or else all that have."""
    with gradebook.transaction() as book:
        graded = [
            each.name
            for each in book.assignments
            if each.num_submissions or any(Records(converter.coursedir.root, each.name).folder.glob("*.json"))
        ]
    if assignment and assignment not in graded:
        raise SetupError(f"the gradebook has no grades for {assignment!r}; it has: {', '.join(graded) or 'none'}")
    if not graded:
        raise SetupError("the gradebook has no grades yet; run `ares grade` first")
    return [assignment] if assignment else graded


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


def _read_marks(
    converter: Autograde, book: Gradebook, name: str, only: Collection[str] | None = None
) -> tuple[list[Column], dict[str, StudentMarks]]:
    """Asks for plain columns, since nbgrader's objects make several queries for each grade."""
    assignment = book.find_assignment(name)
    columns = _columns(assignment)
    names = {notebook.id: notebook.name for notebook in assignment.notebooks}
    submitted = book.db.query(SubmittedAssignment.student_id).filter(SubmittedAssignment.assignment_id == assignment.id)
    if only is not None:
        submitted = submitted.filter(SubmittedAssignment.student_id.in_(list(map(as_text, only))))
    notebooks = submitted.join(SubmittedNotebook, SubmittedNotebook.assignment_id == SubmittedAssignment.id)
    commented = notebooks.join(Comment, Comment.notebook_id == SubmittedNotebook.id).join(
        BaseCell, BaseCell.id == Comment.cell_id
    )
    comments = {
        (student, names[notebook], cell): text
        for student, notebook, cell, text in commented.filter(Comment.manual_comment.is_not(None)).add_columns(
            SubmittedNotebook.notebook_id, BaseCell.name, Comment.manual_comment
        )
    }
    marks: dict[str, dict[Column, Mark]] = defaultdict(dict)
    for student, cell, *values in notebooks.join(Grade, Grade.notebook_id == SubmittedNotebook.id).add_columns(
        Grade.cell_id, Grade.auto_score, Grade.manual_score, Grade.extra_credit, Grade.needs_manual_grade
    ):
        if column := columns.get(cell):
            comment = comments.get((student, column.notebook, column.cell), "")
            marks[student][column] = replace(Mark(*values), comment=comment)
    penalties: dict[str, float] = defaultdict(float)
    links: dict[str, dict[str, Links]] = defaultdict(dict)
    for student, submitted_id, notebook, penalty in notebooks.add_columns(
        SubmittedNotebook.id, SubmittedNotebook.notebook_id, SubmittedNotebook.late_submission_penalty
    ):
        penalties[student] += penalty or 0
        path = host.output_folder(converter, name, student) / f"{names[notebook]}.ipynb"
        links[student][names[notebook]] = Links(path.absolute() if path.exists() else None, submitted_id)
    people = submitted.join(Student, Student.id == SubmittedAssignment.student_id)
    entries = {
        student: StudentMarks(marks[student], penalties[student], " ".join(filter(None, full_name)), links[student])
        for student, *full_name in people.add_columns(Student.first_name, Student.last_name)
    }
    return list(columns.values()), entries


def _input_indexes(files: Iterable[Path]) -> dict[str | None, int]:
    """Numbers the input fields as the Formgrader does. All graded copies of a notebook have them in the same order."""
    newest = max(files, key=lambda file: file.stat().st_mtime, default=None)
    fields: list[str | None] = [None]  # the link to the next submission comes first
    with contextlib.suppress(SetupError):  # the link then leads to the top of the page
        for cell in read_notebook(newest).cells if newest else ():
            if utils.is_grade(cell) or utils.is_task(cell):
                fields += [cell_id(cell), None]  # the score and the extra credit
            if utils.is_solution(cell) or utils.is_task(cell):
                fields.append(None)  # the comment
    return {name: index for index, name in enumerate(fields)}


_CellIds = set[tuple[str, str | None]]  # each with its notebook's name


def export(context: CourseContext, output: OutputFolder, results: CourseResults) -> list[str]:
    """Writes the grades, the report and every student's folder, after `results.update_files`. Returns the warnings."""
    config, rows, columns = context.assignment.config, results.written_rows, results.columns()
    hidden = _remove_hidden(context, copy.deepcopy(context.assignment.templates))
    with writing_for_group(course_from(context.converter.coursedir), output.path):
        write_grades(output, rows, columns)
        write_report(output, results.heading(), rows, columns)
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
    notebooks = {}
    for name, links in sorted(row.entry.links.items()):
        if links.file and has_usable_run(row):
            try:
                notebooks[name] = read_notebook(links.file)
            except SetupError:
                log.warning("%s cannot be read, so it is left out of the feedback", links.file)
    hidden = hidden_in_source | _remove_hidden(context, notebooks)  # the source may have changed since the run
    if hidden:
        view = StudentView(context.root, context.name, row.student)
        notebooks = {name: feedback_notebook(bare, view.read(name)) for name, bare in notebooks.items()}
    columns = [test.column for test in row.tests if (test.column.notebook, test.column.cell) in hidden]
    write_student_files(output, row.student, context.name, row, notebooks, columns)


def _remove_hidden(context: CourseContext, notebooks: dict[str, NotebookNode]) -> _CellIds:
    """Removes the hidden tests, and returns the cells that had some."""
    return {
        (name, cell_id(notebook.cells[index]))
        for name, notebook in notebooks.items()
        for index in remove_hidden_tests(notebook, context.converter)
    }
