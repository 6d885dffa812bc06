"""The plain statements leave the gradebook as nbgrader's own objects and preprocessors do."""

import contextlib
import logging
import shutil
import sqlite3
from datetime import datetime, timedelta

import pytest
from courses import graded
from nbconvert.exporters import NotebookExporter
from nbformat.v4 import new_markdown_cell, new_notebook, new_output
from nbgrader import api, utils
from nbgrader.plugins import BasePlugin
from nbgrader.preprocessors import AssignLatePenalties, OverwriteKernelspec, SaveAutoGrades
from sqlalchemy import create_engine
from traitlets.config import Config

from ares_kernel.nbgrader.gradebook.connection import open_gradebook
from ares_kernel.nbgrader.gradebook.preprocessors import StockSteps

DUE = datetime(2030, 1, 1)
STEPS = (OverwriteKernelspec, SaveAutoGrades, AssignLatePenalties)
TABLES = ("student", "submitted_assignment", "submitted_notebook", "grade", "comment")
POINTS = (0.1, 0.7, 0.2, 0.3, 1.1, 0.6)  # their sum depends on the order


def notebook():
    tests = [graded("", f"test{n}", points) for n, points in enumerate(POINTS)]
    failed = graded("", "failed", 2)
    failed.outputs = [new_output("error", ename="E", evalue="", traceback=[])]
    stub = graded("stub", "stub", 3, solution=True)
    stub.metadata.nbgrader.checksum = utils.compute_checksum(stub)
    task = new_markdown_cell("", metadata={"nbgrader": {"grade_id": "task", "task": True, "points": 4}})
    return new_notebook(cells=[*tests, failed, stub, graded("mine", "essay", 5, solution=True), task])


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    path = tmp_path_factory.mktemp("released") / "gradebook.db"
    url = f"sqlite:///{path}"
    engine = create_engine(url)
    api.Base.metadata.create_all(engine)
    engine.dispose()
    with api.Gradebook(url) as book:
        book.add_assignment("ps1", duedate=DUE)
        book.add_notebook("empty", "ps1")
        for name in ("other", "p"):
            book.add_notebook(name, "ps1", kernelspec='{"name": "released"}')
            for cell in notebook().cells:
                flags = cell.metadata.nbgrader
                add = book.add_task_cell if utils.is_task(cell) else book.add_grade_cell
                add(flags.grade_id, name, "ps1", max_score=flags.points, cell_type=cell.cell_type)
                if utils.is_solution(cell):
                    book.add_solution_cell(flags.grade_id, name, "ps1")
    return path


@pytest.fixture
def urls(released, tmp_path):
    """Two gradebooks with the same assignment."""
    return [f"sqlite:///{shutil.copy(released, tmp_path / name)}" for name in ("stock.db", "ares.db")]


def apply(steps, url, student="s"):
    result = notebook()
    for step in steps:
        step(result, {"nbgrader": {"notebook": "p", "assignment": "ps1", "student": student, "db_url": url}})
    return result.metadata


def contents(url):
    """Each row about the submission, without the random ids."""
    with contextlib.closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as book:
        book.row_factory = sqlite3.Row
        rows = [dict(row) for table in TABLES for row in book.execute(f"select * from {table}")]
    notebooks = {row["id"]: row["notebook_id"] for row in rows if "flagged" in row}
    for row in rows:
        notebook_id = row.get("notebook_id")
        row.update(id=None, assignment_id=None, notebook_id=notebooks.get(notebook_id, notebook_id))
    return sorted(map(str, rows))


def exported_points(url):
    with api.Gradebook(url) as book:
        submission = book.find_submission("ps1", "s")
        return max(0, submission.score - submission.late_submission_penalty)


def by_a_person(url):
    with api.Gradebook(url) as book:
        book.find_grade("failed", "p", "ps1", "s").manual_score = 1.5
        book.find_grade("test0", "p", "ps1", "s").extra_credit = 2
        book.find_grade("task", "p", "ps1", "s").extra_credit = 1
        book.find_comment("stub", "p", "ps1", "s").manual_comment = "Why?"
        book.find_submission("ps1", "s").extension = timedelta(hours=2)
        book.db.commit()


def asking_for(penalty):
    class Plugin(BasePlugin):
        def late_submission_penalty(self, student, score, seconds):
            return penalty * seconds / 3600

    return {"AssignLatePenalties": {"plugin_class": Plugin}}


ZERO = {"LateSubmissionPlugin": {"penalty_method": "zero"}}


@pytest.mark.filterwarnings("ignore:Object of type <Submitted")
@pytest.mark.parametrize(
    ("hours", "config"),
    [
        (None, ZERO),
        (1, ZERO),
        (3, {}),
        (3, asking_for(0.5)),
        (3, asking_for(-1)),
        (3, asking_for(99)),
        (3, {"SaveAutoGrades": {"enabled": False}}),
    ],
)
def test_grading_and_regrading_leave_what_nbgrader_leaves(urls, hours, config):
    stock, ares = urls
    exporter = NotebookExporter(config=Config(config), log=logging.getLogger(__name__))
    timestamp = hours and DUE + timedelta(hours=hours)
    with api.Gradebook(stock) as book:
        book.add_student("s")
        book.add_submission("ps1", "s", timestamp=timestamp)
    with open_gradebook(ares, "default_course") as writer:
        sheets = writer.queries("ps1")
        with writer.transaction():
            sheets.add_student("s")
            sheets.add("s", timestamp)
        for _ in range(2):
            with writer.transaction():
                metadata = apply(map(StockSteps(exporter, sheets).ready, STEPS), ares)
                points = sheets.read("s").final_points
            assert metadata == apply([step(parent=exporter) for step in STEPS], stock)
            assert contents(ares) == contents(stock)
            assert exported_points(ares) == exported_points(stock) == pytest.approx(points)
            for url in urls:
                by_a_person(url)


def test_a_submission_costs_the_database_the_same_in_a_large_class(urls):
    counts = []

    def count():
        counts[-1] += 1

    with open_gradebook(urls[1], "default_course") as writer, writer.transaction() as book:
        sheets = writer.queries("ps1")
        steps = list(map(StockSteps(NotebookExporter(config=Config(ZERO)), sheets).ready, STEPS))
        book.db.connection().connection.set_progress_handler(count, 50)  # SQLite's own instructions
        for student in map(str, range(40)):
            counts.append(0)
            sheets.add_student(student)
            sheets.add(student, DUE + timedelta(hours=1))
            apply(steps, urls[1], student)
    assert 0 < counts[-1] < 1.1 * counts[1]


@pytest.mark.parametrize(("keep", "stored"), [(True, ["first", "last"]), (False, [])])
def test_a_failed_attempt_is_taken_back_alone(urls, keep, stored):
    with open_gradebook(urls[1], "default_course") as writer:
        sheets = writer.queries("ps1")
        with writer.batch(keep):
            writer.attempt(lambda: sheets.add_student("first"))
            error = writer.attempt(lambda: (sheets.add_student("failing"), sheets.add_student("first")))
            writer.attempt(lambda: sheets.add_student("last"))
    with api.Gradebook(urls[1]) as book:
        assert "UNIQUE" in str(error) and sorted(student.id for student in book.students) == stored


def test_a_batch_that_was_rolled_back_from_inside_does_not_pass_for_stored(urls):
    def swallowing_an_error():
        with api.Gradebook(urls[1]) as book, contextlib.suppress(api.InvalidEntry):
            book.add_student("first")

    with open_gradebook(urls[1], "default_course") as writer:
        with pytest.raises(Exception, match="transaction"), writer.batch(keep=True):
            writer.attempt(lambda: writer.queries("ps1").add_student("first"))
            writer.attempt(swallowing_an_error)
        with writer.transaction() as book:
            assert not book.students
