"""`ares grade --output` in a course."""

import csv
import json

import pytest
from courses import RIGHT, Course, hide

TESTS = ("assert mean([1, 2, 6]) == 3, 'wrong mean'  # not HIDDEN", hide("assert mean([918273]) == 918273"))
# This answer prints what the tests pass to it.
NOSY = "def mean(xs):\n    print('called with', xs)\n    return -1"


def texts_in(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


@pytest.mark.slow
@pytest.mark.parametrize("has_second_run", [False, True])
def test_every_student_gets_files_without_the_hidden_tests(work, has_second_run):
    course = Course(work, tests=TESTS, config=f"c.Ares.hide_hidden_tests = {has_second_run}")
    course.submit("right", RIGHT)
    course.submit("nosy", NOSY)
    course.submit("damaged", contents={"p.ipynb": "{"})
    course.run("ares", "grade", "ps1", status=1)
    said = course.run("ares", "grade", "ps1", "--output", "out", status=None)
    assert ("shows no output" in said) != has_second_run
    rows = csv.DictReader((work / "out/grades.csv").read_text("utf-8-sig").splitlines())
    points = {row["student"]: row["points"] and float(row["points"]) for row in rows}
    assert points == {"damaged": "", "nosy": 0, "right": 2}
    assert (work / "out/report.html").exists()
    assert "918273" in (work / "autograded/nosy/ps1/p.ipynb").read_text()
    files = texts_in(work / "out/students/nosy")
    assert files.keys() == {"p.ipynb", "feedback.html", "results.json", "results.xml"}
    assert not any("918273" in text for text in files.values())
    visible, hidden = json.loads(files["results.json"])["tests"]
    assert ("wrong mean" in visible["output"]) == has_second_run
    assert hidden["output"] == "Hidden test: failed"
    assert all("not valid JSON" in text for text in texts_in(work / "out/students/damaged").values())


@pytest.mark.slow
def test_without_hidden_tests_the_graded_run_is_shown_and_a_dry_run_writes_nothing(work):
    course = Course(work, tests=TESTS[:1])
    course.submit("nosy", NOSY)
    course.run("ares", "grade", "ps1", "--output", "out", "--dry-run")
    assert not (work / "out").exists()
    course.run("ares", "grade", "ps1", "--output", "out")
    assert all("called with [1, 2, 6]" in text for text in texts_in(work / "out/students/nosy").values())


def test_misplaced_work_gets_a_warning_in_every_run(work):
    course = Course(work, tests=TESTS[:1])
    course.submit("ann")
    folder = course.submit("bo")
    folder.rename(folder.with_name("PS 1"))
    (work / "submitted/cy.ipynb").touch()
    for _ in range(2):
        said = " ".join(course.run("ares", "grade", "ps1").split())
        for name in ("bo/PS 1", "cy.ipynb"):
            assert f"submitted/{name} was not graded, because it is not in submitted/STUDENT/ps1/" in said
    assert course.points() == {"ann": 1}
