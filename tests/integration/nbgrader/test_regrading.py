import csv
import json
import re
import shutil
import sqlite3
from contextlib import closing

import helpers
import pytest
from courses import RIGHT, TESTS, WRONG, Course, graded
from helpers import write_notebook

from ares_kernel.grading.backups import sole_grader

NEEDS_YAML = "def mean(xs):\n    import yaml\n    return sum(xs) / len(xs)"
CONFIG = """
c.CourseDirectory.student_id_exclude = 'staff'
def note(assignment, **_): open('hooks.log', 'a').write(assignment + ' ')
c.Autograde.post_convert_hook = note
import atexit, sys
atexit.register(lambda: print('spawned workers:', 'multiprocessing.popen_spawn_posix' in sys.modules))
"""


def snapshot(root):
    return {path: path.is_file() and path.read_bytes() for path in root.rglob("*")}


def changes(said):
    return re.findall(r"^(\w+) +([\d.]+) +([\d.]+) +[+-][\d.]+ +(.*?) *$", said, re.M)


def sql(course, statement):
    with closing(sqlite3.connect(course.root / "gradebook.db")) as book, book:
        return book.execute(statement).fetchall()


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.slow
def test_a_regrade_is_tried_and_made_and_loses_nothing(work, tmp_path):
    course = Course(work, config=CONFIG)
    for student, answer in {"ada": RIGHT, "bob": NEEDS_YAML, "cy": WRONG, "staff": RIGHT}.items():
        course.submit(student, answer)
    course.submit("dee", contents={"p.ipynb": "{"})
    before = snapshot(work)
    assert "2 graded" in course.run("ares", "grade", "--dry-run", status=1) and snapshot(work) == before
    said = course.run("ares", "grade", status=1)
    assert "1 excluded" in said and "spawned workers: True" in said
    assert (work / "hooks.log").read_text() == "ps1 " * 3
    of_cy = "notebook_id in (select n.id from submitted_notebook n join submitted_assignment a"
    of_cy += " on a.id = n.assignment_id where student_id = 'cy')"
    sql(course, f"update grade set manual_score = 0.5, needs_manual_grade = 0 where {of_cy}")
    sql(course, f"update comment set manual_comment = 'close' where {of_cy}")
    said = course.run("ares", "grade", "--student=cy", status=1)
    assert "1 done before" in said and "spawned workers: False" in said and course.rows()["cy"]["points"] == 1.5

    (wider := tmp_path / "wider.yaml").write_text("version: 1\nallow: {imports: [yaml]}")
    before = snapshot(work)
    tried = course.run("ares", "grade", "ps1", "--dry-run", "--policy", wider, status=1)
    assert changes(tried) == [("bob", "0", "3", "policy changed")] and snapshot(work) == before

    shutil.copy(wider, course.source / "ares.yaml")
    (cause,) = json.loads((work / ".ares/ps1/bob.json").read_text())["tests"][0]["causes"]
    said = course.run("ares", "grade", "--only", cause, status=1)
    assert changes(said) == changes(tried) and "3 left out" in said and course.points()["bob"] == 3
    said = course.run("ares", "grade", "--student=bob", "--student=cy", status=1)
    assert "1 graded, 1 done before" in said and "0 gained, 0 lost, 1 unchanged" in said
    assert sql(course, f"select manual_score, needs_manual_grade from grade where {of_cy}") == [(0.5, 0)] * 3
    assert sql(course, f"select manual_comment from comment where {of_cy}") == [("close",)]

    edit(work / "submitted/bob/ps1/p.ipynb", "sum(xs) /", "sum(xs) //")
    (work / "submitted/ada/ps1/p.ipynb").write_text("")
    assert changes(course.run("ares", "grade", status=1)) == [("bob", "3", "2", "submission changed")]
    assert course.rows()["ada"]["status"] == "unreadable"
    assert "an earlier version" in (work / "autograded/ada/ps1/p.ipynb").read_text()
    edit(course.source / "p.ipynb", "[2, 9]), 5.5", "[2, 8]), 5")
    assert changes(course.run("ares", "grade", status=1)) == [("bob", "2", "3", "source changed")]
    course.run("nbgrader", "export")
    rows = csv.DictReader((work / "grades.csv").read_text().splitlines())
    assert {row["student_id"]: row["score"] for row in rows} == {"ada": "", "bob": "3.0", "cy": "1.5", "dee": ""}


@pytest.mark.slow
def test_a_failing_solution_stops_its_assignment_only(work):
    course = Course(work, setup="import no_such_package\nfrom math import isclose")
    for student in ("ada", "bob"):
        course.submit(student)
    cells = [graded("pass", "essay", 2, solution=True), graded("0.5", "partly", 1), graded("1 / 0", "meant", 1)]
    cells[2].metadata.tags = ["raises-exception"]
    for name in ("a", "b"):
        write_notebook(work / f"source/ps2/{name}.ipynb", cells)
    course.run("nbgrader", "generate_assignment", "ps2")
    shutil.copytree(work / "source/ps2", work / "submitted/cy/ps2")
    said = course.run("ares", "grade", status=2)
    assert "ps1: your own solution fails" in said and "p.ipynb, cell test1" in said
    assert "cell setup: ModuleNotFoundError" in said and "ps2: your own" not in said
    assert course.points() == {"cy": 1} and sql(course, "select id from student") == [("cy",)]
    assert [path.name for path in (work / "autograded").iterdir()] == ["cy"]

    # One notebook of two is lost in a resubmission.
    (work / "submitted/cy/ps2/a.ipynb").write_text("{")
    assert "keeps the grades" in course.run("ares", "grade", "ps2", status=1)
    assert course.points() == {"cy": 1} and (work / "autograded/cy/ps2/a.ipynb").exists()

    assert "your own solution fails" in course.run("nbgrader", "autograde", "ps1")
    assert course.points() == {"ada": 2, "bob": 2, "cy": 1}
    assert "solution" not in course.run("ares", "grade", "ps1")  # with nothing to grade, it does not run


@pytest.mark.slow
def test_what_stands_in_the_way_is_named(work):
    course = Course(work, tests=TESTS[:1])
    course.submit("ada")
    with sole_grader(str(work)):
        assert "another grader" in course.run("ares", "grade", status=2)
    with closing(sqlite3.connect(work / "gradebook.db")) as book:
        book.execute("begin immediate")
        assert "gradebook.db is locked" in course.run("ares", "grade", status=2)
    assert "this is not a status" in course.run("ares", "grade", "--only=blokced", status=2)
    assert "submitted/eve" in course.run("ares", "grade", "--student=ada", "--student=eve", status=2)
    assert "requires --dry-run" in course.run("ares", "grade", "--policy=ares.yaml", status=2)
    assert not course.grades()


@pytest.mark.parametrize("stop", ["raise KeyboardInterrupt", "os._exit(9)"])
@pytest.mark.slow
def test_an_interrupted_regrade_goes_on_and_keeps_hand_graded_work_done(work, stop):
    hook = f"import os\ndef stop(**_):\n    if os.path.exists('stop'): {stop}\nc.Autograde.pre_convert_hook = stop"
    course = Course(work, config=hook)
    course.submit("ada", NEEDS_YAML)
    course.run("ares", "grade", "ps1", status=1)
    sql(course, "update grade set manual_score = 1, needs_manual_grade = 0")
    (work / "stop").touch()
    helpers.command(work, "ares", "grade", "ps1", "--only", "blocked", status=None)
    (work / "stop").unlink()
    assert "1 blocked" in course.run("ares", "grade", "ps1", "--only", "blocked", status=1)
    assert (work / "autograded/ada/ps1/p.ipynb").exists()
    assert course.grades() == {"ada": [(0, False)] * 3}
