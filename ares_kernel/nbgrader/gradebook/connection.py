"""The one writer of the gradebook, and its queries for one submission's rows.

nbgrader opens the gradebook anew at each step, and commits after each grade. That is slow, and a kill would leave half
a submission. So all steps share one connection, and a transaction holds one or more whole submissions.

nbgrader's objects make several queries for each grade, and some of those read the grades of the whole class. Here,
plain statements reach each row through a unique index, so a submission costs the same in a class of any size.
"""

import contextlib
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import TypeVar

from nbgrader import api
from nbgrader.api import Gradebook
from sqlalchemy import bindparam, event, func, literal_column, select
from sqlalchemy.engine import Connection, make_url
from sqlalchemy.exc import OperationalError

from ares_kernel.grading.scores import Grade
from ares_kernel.hosts.nbgrader import gradebooks_sharing
from ares_kernel.report.rows import Mark
from ares_kernel.util.file_writing import CannotWrite

T = TypeVar("T")
_UNWRITABLE = ("SQLITE_FULL", "SQLITE_READONLY", "SQLITE_CANTOPEN", "SQLITE_IOERR")

_assignments = api.Assignment.__table__
_notebooks = api.Notebook.__table__
_cells = api.BaseCell.__table__
_grade_cells = api.GradeCell.__table__
_task_cells = api.TaskCell.__table__
_students = api.Student.__table__
_submissions = api.SubmittedAssignment.__table__
_submitted = api.SubmittedNotebook.__table__
_grades = api.Grade.__table__
_comments = api.Comment.__table__

_is_assignment = _assignments.c.name == bindparam("assignment")
_STUDENT = select(_students.c.id).where(_students.c.id == bindparam("student"))
_KERNELSPEC = (
    select(_notebooks.c.kernelspec).join(_assignments).where(_is_assignment, _notebooks.c.name == bindparam("notebook"))
)
_DUE_DATE = select(_assignments.c.duedate).where(_is_assignment)
_EXTENSION = (
    select(_submissions.c.extension)
    .join(_assignments)
    .where(_is_assignment, _submissions.c.student_id == bindparam("student"))
)
_NOTEBOOKS = select(_notebooks.c.id, _notebooks.c.assignment_id).join(_assignments).where(_is_assignment)
_CELLS = select(_cells.c.id, _cells.c.type).where(_cells.c.notebook_id == bindparam("notebook"))
# Outer joins keep their order, in which both columns of each index are known.
_SHEET = (
    select(
        _submissions.c.id,
        _submissions.c.timestamp,
        _submissions.c.extension,
        _assignments.c.duedate,
        _notebooks.c.name.label("notebook"),
        _submitted.c.id.label("submitted_id"),
        _submitted.c.late_submission_penalty,
        _cells.c.name.label("cell"),
        # Not COALESCE: MySQL would widen the single-precision 0.1, and full marks would fall short of it.
        _grade_cells.c.max_score,
        _task_cells.c.max_score.label("task_max_score"),
        _grades.c.id.label("grade_id"),
        _grades.c.auto_score,
        _grades.c.manual_score,
        _grades.c.extra_credit,
        _grades.c.needs_manual_grade,
        _comments.c.id.label("comment_id"),
    )
    .select_from(
        _assignments.join(_submissions)
        .outerjoin(_notebooks, _notebooks.c.assignment_id == _assignments.c.id)
        .outerjoin(
            _submitted,
            (_submitted.c.notebook_id == _notebooks.c.id) & (_submitted.c.assignment_id == _submissions.c.id),
        )
        .outerjoin(_cells, _cells.c.notebook_id == _notebooks.c.id)
        .outerjoin(_grade_cells, _grade_cells.c.id == _cells.c.id)
        .outerjoin(_task_cells, _task_cells.c.id == _cells.c.id)
        .outerjoin(_grades, (_grades.c.cell_id == _cells.c.id) & (_grades.c.notebook_id == _submitted.c.id))
        .outerjoin(_comments, (_comments.c.cell_id == _cells.c.id) & (_comments.c.notebook_id == _submitted.c.id))
    )
    .where(_is_assignment, _submissions.c.student_id == bindparam("student"))
)
# The kinds of cell that have a row in each table.
_CELL_KINDS = {_grades: ("GradeCell", "TaskCell"), _comments: ("SolutionCell", "TaskCell")}
_TABLES = (_students, _submissions, _submitted, _grades, _comments)
_INSERT = {table: table.insert() for table in _TABLES}
_UPDATE = {table: table.update().where(table.c.id == bindparam("row")) for table in _TABLES}


@dataclass(kw_only=True)
class GradeRow(Grade):
    """One cell's points in the gradebook."""

    id: str
    extra_credit: float | None

    @property
    def mark(self) -> Mark:
        return Mark(self.auto_score, self.manual_score, self.extra_credit)


@dataclass
class SubmissionRows:
    """A submission, as the gradebook had it when it was read."""

    id: str
    seconds_late: float
    notebook_ids: dict[str, str] = field(default_factory=dict)  # by the notebook's name
    penalties: dict[str, float | None] = field(default_factory=dict)  # likewise
    grades: dict[tuple[str, str], GradeRow] = field(default_factory=dict)  # by the notebook's name and the cell's
    comment_ids: dict[tuple[str, str], str] = field(default_factory=dict)  # likewise

    @property
    def final_points(self) -> float:
        """The points as in `nbgrader export`: with manual grades, and minus the late penalty."""
        earned = sum(grade.mark.points or 0.0 for grade in self.grades.values())
        points = earned - sum(filter(None, self.penalties.values()))
        return max(0.0, round(points, 9))  # the order of a sum must not look like a change


class GradebookQueries:
    """The submissions of one assignment. Use it in a transaction of the connection."""

    def __init__(self, connection: Connection, assignment: str) -> None:
        self._execute = connection.execute
        self._is_sqlite = connection.dialect.name == "sqlite"
        self._assignment = assignment

    def kernelspec(self, notebook: str) -> str | None:
        return self._execute(_KERNELSPEC, {"assignment": self._assignment, "notebook": notebook}).scalar()

    def has_student(self, student: str) -> bool:
        return self._execute(_STUDENT, {"student": student}).first() is not None

    def add_student(self, student: str) -> None:
        self._execute(_INSERT[_students], {"id": student})

    def find(self, student: str) -> SubmissionRows | None:
        rows = self._execute(_SHEET, {"assignment": self._assignment, "student": student}).all()
        if not rows:
            return None
        sheet = SubmissionRows(rows[0].id, _seconds_late(rows[0].timestamp, rows[0].duedate, rows[0].extension))
        for row in rows:
            if row.submitted_id:
                sheet.notebook_ids[row.notebook] = row.submitted_id
                sheet.penalties[row.notebook] = row.late_submission_penalty
            if row.grade_id:
                max_score = row.max_score or row.task_max_score or 0.0
                values = (row.notebook, row.cell, max_score, row.auto_score, row.manual_score, row.needs_manual_grade)
                sheet.grades[row.notebook, row.cell] = GradeRow(*values, id=row.grade_id, extra_credit=row.extra_credit)
            if row.comment_id:
                sheet.comment_ids[row.notebook, row.cell] = row.comment_id
        return sheet

    def seconds_late(self, student: str, timestamp: datetime) -> float:
        names = {"assignment": self._assignment, "student": student}
        return _seconds_late(timestamp, *(self._execute(query, names).scalar() for query in (_DUE_DATE, _EXTENSION)))

    def read(self, student: str) -> SubmissionRows:
        if sheet := self.find(student):
            return sheet
        raise api.MissingEntry(f"No such submission: {self._assignment} for {student}")

    def add(self, student: str, timestamp: datetime | None) -> None:
        """Adds the same rows as `add_submission` in nbgrader. Their order affects the last digit of a sum."""
        notebooks = self._execute(_NOTEBOOKS, {"assignment": self._assignment}).all()
        submission = api.new_uuid()
        row = {"assignment_id": notebooks[0].assignment_id, "student_id": student, "timestamp": timestamp}
        self._execute(_INSERT[_submissions], {"id": submission, **row})
        for notebook in notebooks:
            own = api.new_uuid()
            self._execute(_INSERT[_submitted], {"id": own, "notebook_id": notebook.id, "assignment_id": submission})
            cells = self._execute(_CELLS, {"notebook": notebook.id}).all()
            for table, kinds in _CELL_KINDS.items():
                ids = [cell.id for kind in kinds for cell in cells if cell.type == kind]
                if ids:
                    self._execute(_INSERT[table], [{"cell_id": cell, "notebook_id": own} for cell in ids])

    def set_timestamp(self, sheet: SubmissionRows, timestamp: datetime) -> None:
        self._execute(_UPDATE[_submissions], {"row": sheet.id, "timestamp": timestamp})

    def set_penalty(self, sheet: SubmissionRows, notebook: str, penalty: float | None) -> None:
        if penalty != sheet.penalties[notebook]:
            row = sheet.notebook_ids[notebook]
            self._execute(_UPDATE[_submitted], {"row": row, "late_submission_penalty": penalty})

    def set_comments(self, texts: dict[str, str | None]) -> None:
        """Sets the automatic comments. `texts` is keyed by the comments' ids."""
        if texts:
            self._execute(_UPDATE[_comments], [{"row": row, "auto_comment": text} for row, text in texts.items()])

    def save(self, grades: Iterable[GradeRow]) -> None:
        """Writes the automatic scores and the review flags. It never changes a manual grade."""
        rows = [{"row": g.id, "auto_score": g.auto_score, "needs_manual_grade": g.needs_manual_grade} for g in grades]
        if rows:
            self._execute(_UPDATE[_grades], rows)

    def notebook_score(self, sheet: SubmissionRows, notebook: str) -> float:
        """The database adds the scores in nbgrader's order. Otherwise a full penalty could leave 1e-16 points."""
        is_own = _grades.c.id.in_([grade.id for grade in sheet.grades.values() if grade.notebook == notebook])
        if self._is_sqlite:
            is_own = literal_column("rowid").in_(select(literal_column("rowid")).where(is_own).correlate(None))
        return float(self._execute(select(func.sum(api.Grade.score)).where(is_own)).scalar() or 0)


def _seconds_late(timestamp: datetime | None, due: datetime | None, extension: timedelta | None) -> float:
    if timestamp is None or due is None:
        return 0
    return max(0, (timestamp - due - (extension or timedelta())).total_seconds())


class GradebookWriter:
    """Makes transactions on the shared connection, for the thread that opened it."""

    def __init__(self, connection: Connection, url: str, course: str) -> None:
        self._connection = connection
        self._url = url
        self._course = course

    @contextlib.contextmanager
    def transaction(self, keep: bool = True) -> Iterator[Gradebook]:
        """If `keep` is false, the transaction is rolled back at the end."""
        with self._connection.begin() as transaction:
            with Gradebook(self._url, self._course) as book:
                yield book
            if not keep:
                transaction.rollback()

    @contextlib.contextmanager
    def batch(self, keep: bool) -> Iterator[None]:
        """Opens a transaction in which `attempt` can be called."""
        with self.transaction(keep):
            if self._connection.dialect.name == "sqlite":
                # Python's driver begins none for a savepoint. And SQLite waits for another writer only at the start.
                self._connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield

    def attempt(self, work: Callable[[], T]) -> T | Exception:
        """Runs `work` in a savepoint, and returns its error if it fails. An error that is raised ends the batch."""
        execute = self._connection.exec_driver_sql
        execute("SAVEPOINT submission")
        result: T | Exception
        try:
            result = work()
        except Exception as error:
            if isinstance(error, CannotWrite) or not self._connection.in_transaction():
                raise
            execute("ROLLBACK TO SAVEPOINT submission")
            result = error
        execute("RELEASE SAVEPOINT submission")
        return result

    def queries(self, assignment: str) -> GradebookQueries:
        return GradebookQueries(self._connection, assignment)

    def require_unlocked(self) -> None:
        """Detects a locked database before the run has removed any earlier result."""
        if self._connection.dialect.name == "sqlite":
            with self.transaction(keep=False):
                self._connection.exec_driver_sql("BEGIN EXCLUSIVE")


def _raise_if_obstacle(url: str, error: BaseException | None) -> None:
    code = getattr(error, "sqlite_errorname", "")
    place = f"the gradebook {make_url(url).database}"
    if code.startswith(_UNWRITABLE):
        raise CannotWrite.to(place, str(error), is_full=code == "SQLITE_FULL") from None
    if code.startswith(("SQLITE_BUSY", "SQLITE_LOCKED")):
        raise CannotWrite(
            f"{place} is locked by another program, such as a database browser or a"
            " notebook that has it open; close that, and run this again"
        ) from None


@contextlib.contextmanager
def open_gradebook(url: str, course: str) -> Iterator[GradebookWriter]:
    try:
        with (
            Gradebook(url, course) as book,
            book.engine.connect() as connection,
            warnings.catch_warnings(),
            gradebooks_sharing(connection, url),
        ):
            # nbgrader adds such an object to the session a line later.
            warnings.filterwarnings("ignore", "Object of type <Submitted")
            # At once, because nbgrader's own methods would log a traceback, and call it an invalid entry.
            event.listen(book.engine, "handle_error", lambda failed: _raise_if_obstacle(url, failed.original_exception))
            yield GradebookWriter(connection, url, course)
    except OperationalError as error:  # from opening the gradebook, or from another connection
        _raise_if_obstacle(url, error.orig)
        raise
