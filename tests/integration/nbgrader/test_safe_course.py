"""A course with no setting gets no wrong grade, and leaks nothing."""

import csv

import pytest
from courses import RIGHT, WRONG, Course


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
