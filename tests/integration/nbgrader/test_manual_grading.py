"""Placeholders for work that could not be graded, and manual grades that a regrade has overtaken."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest
from courses import WRONG, Course

pytestmark = pytest.mark.slow


def test_unreadable_work_gets_a_placeholder_and_feedback_until_it_is_repaired(work):
    config = f"c.Ares.hide_hidden_tests = True\nc.Exchange.root = {str(work / 'exchange')!r}"
    course = Course(work, config=config, generate=False)
    (work / "exchange").mkdir()
    shutil.copy(course.source / "p.ipynb", course.source / "q.ipynb")
    course.run("nbgrader", "generate_assignment", "ps1")
    for student, time in {"none": "2021-01-01 00:00:00 UTC", "half": "2021-01-01 00:00:00 UTC", "when": "soon"}.items():
        course.submit(student, contents={"timestamp.txt": time, "submission_secret.txt": student})
    damaged = work / "submitted/none/ps1/p.ipynb"
    intact = damaged.read_text()
    damaged.write_text("{")
    (damaged.parent / "<img src=x>").touch()
    for _ in range(2):  # a placeholder is not an earlier result
        said = course.run("ares", "grade", "--force", status=1)
        assert "earlier" not in said + json.dumps(course.rows())
    assert course.grades()["none"] == [(None, True)] * 6 and course.points()["half"] == 3
    assert damaged.read_text() == "{"

    assert "Traceback" not in course.run("nbgrader", "generate_feedback", "ps1")
    for path, cause in {"none/ps1/p": "not valid JSON", "half/ps1/q": "is missing", "when/ps1/p": "timestamp"}.items():
        page = (work / f"feedback/{path}.html").read_text()
        assert cause in page and not any(text in page for text in ("Hidden tests:", "5.5<", "<img src=x>"))
    course.run("nbgrader", "release_feedback", "ps1")
    assert len(list(work.glob("exchange/course/feedback/*.html"))) == 6

    damaged.write_text(intact)
    course.run("nbgrader", "autograde", "ps1", "--student=none", status=1)  # q.ipynb is still missing
    assert course.points()["none"] == 3
    assert "could not be graded" not in (work / "autograded/none/ps1/p.ipynb").read_text()


def test_a_regrade_names_the_manual_grades_that_are_lower(work):
    course = Course(work)
    course.submit("ada")
    course.submit("bob", WRONG)
    course.run("ares", "grade")
    with closing(sqlite3.connect(work / "gradebook.db")) as book, book:
        book.execute("update grade set manual_score = 0.5")
    for options in (["--dry-run"], []):
        said = course.run("ares", "grade", "--force", *options)
        assert "ada, test1 (p): the manual grade of 0.5 counts, although it is below the automatic 1" in said
        assert "bob, test" not in said
