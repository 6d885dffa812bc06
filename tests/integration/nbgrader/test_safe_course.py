"""A course with no setting gets no wrong grade, and leaks nothing."""

import csv

import nbformat
import pytest
from courses import RIGHT, WRONG, Course, graded
from nbgrader.api import Gradebook


@pytest.fixture(scope="module")
def course(tmp_path_factory):
    tests = ["assert mean([918273]) == 918273", "mean([1, 2, 6]) == 3"]
    made = Course(tmp_path_factory.mktemp("course"), tests=tests)
    made.submit("right", RIGHT)
    made.submit("wrong", WRONG)
    (made.submit("damaged") / "p.ipynb").write_text("{")
    made.run("ares", "grade", status=1)
    made.run("nbgrader", "generate_feedback", "ps1")
    return made


def feedback(course, student):
    return (course.root / "feedback" / student / "ps1/p.html").read_text()


def test_a_false_last_line_earns_nothing(course):
    assert [course.points()[student] for student in ("right", "wrong")] == [2, 0]


def test_the_feedback_has_no_hidden_test(course):
    assert "918273" not in feedback(course, "wrong")
    assert "918273" in (course.root / "autograded/wrong/ps1/p.ipynb").read_text()


def test_work_without_a_grade_is_exported_as_empty(course):
    assert "damaged" in course.run("nbgrader", "export")
    rows = csv.DictReader((course.root / "grades.csv").read_text().splitlines())
    assert {row["student_id"]: row["score"] for row in rows} == {"right": "2.0", "wrong": "0.0", "damaged": ""}
    assert "0.0 / 2.0" in feedback(course, "wrong")
    assert "0.0 / 2.0" not in feedback(course, "damaged")


def test_a_new_due_date_updates_the_penalty(work):
    course = Course(work, tests=["assert mean([1]) == 1"], config="c.LateSubmissionPlugin.penalty_method = 'zero'")
    course.submit("ada", contents={"timestamp.txt": "2025-01-02 00:00:00 UTC"})
    for due, points in (("2025-01-01", 0), ("2025-01-03", 1)):
        course.run("nbgrader", "db", "assignment", "add", "ps1", f"--duedate={due} 00:00:00 UTC")
        course.run("ares", "grade")
        assert course.rows()["ada"]["final_points"] == points


def grade_by_hand(course, student, cell, points):
    with Gradebook(f"sqlite:///{course.root}/gradebook.db") as book:
        book.find_grade(cell, "p", "ps1", student).manual_score = points
        book.db.commit()


def test_a_damaged_resubmission_and_a_removed_test_keep_flags_and_manual_grades(work):
    course = Course(work)
    file = course.submit("ada") / "p.ipynb"
    intact = file.read_text()
    course.run("ares", "grade")
    file.write_text("{")
    grade_by_hand(course, "ada", "test0", 0.5)
    grade_by_hand(course, "ada", "test2", 0.25)
    course.run("ares", "grade", status=1)
    course.run("nbgrader", "generate_feedback", "ps1")
    assert course.rows()["ada"]["review"]
    assert "an earlier version" in feedback(course, "ada")
    assert "an earlier version" in (work / "autograded/ada/ps1/p.ipynb").read_text()

    file.write_text(intact)
    source = nbformat.read(course.source / "p.ipynb", 4)
    source.cells[-1] = graded("", "essay", 2, solution=True)
    nbformat.write(source, course.source / "p.ipynb")
    assert "removed-marks" in course.run("nbgrader", "generate_assignment", "ps1", "--force")
    course.run("ares", "grade")
    assert (course.rows()["ada"]["points"], course.rows()["ada"]["max_points"]) == (1.5, 4)
    assert "0.25" in (work / ".ares/ps1/removed-marks.jsonl").read_text()

    source.cells[1].source = "### BEGIN SOLUTION"
    nbformat.write(source, course.source / "p.ipynb")
    course.run("nbgrader", "generate_assignment", "ps1", "--force", status=1)
    assert (work / "release/ps1/p.ipynb").exists()
