"""`ares grade --tests`: regrading, the solution, the data files, and a notebook as the tests."""

import os
import signal
import subprocess

import helpers
import pytest
from courses import graded, hide
from downloads import Homework
from helpers import cell

ONE_TEST = "def test_f(notebook):\n    assert notebook.f() == 1\n"
RIGHT = "def f(): return 1"
WRONG = "def f(): return 2"


def test_only_what_has_changed_is_graded_again(work):
    homework = Homework(work, ONE_TEST)
    homework.submit("a", RIGHT)
    homework.submit("b", WRONG, name="Untitled.ipynb")
    homework.submit("b", "x = 1", name="scratch.ipynb")
    homework.write("download/c/hw.ipynb", "{")
    homework.write("download/notes.pdf", "")
    assert "notes.pdf was skipped" in homework.grade(status=1)
    assert homework.totals() == {"a": 1, "b": 0, "c": None}
    assert "not valid JSON" in homework.handed_back("c")

    homework.submit("c", RIGHT)
    assert "1 graded, 2 done before" in homework.grade(status=0)

    homework.write("test_hw.py", ONE_TEST.replace("== 1", "== 2"))
    assert "1 gained, 2 lost" in homework.grade("--dry-run")
    assert homework.totals() == {"a": 1, "b": 0, "c": 1}
    homework.grade("--student", "b")
    assert homework.totals()["b"] == 1


@pytest.mark.slow
def test_a_failing_solution_stops_grading(work):
    homework = Homework(work, ONE_TEST, "auto")
    homework.submit("a", RIGHT)
    helpers.write_notebook(work / "solution.ipynb", [cell(WRONG)])
    assert "your own solution fails" in homework.grade("--solution", "solution.ipynb", status=2)
    assert not (homework.output / "grades.csv").exists()
    homework.grade("--solution", "solution.ipynb", "--no-solution-check", status=0)
    assert homework.totals() == {"a": 1}


def test_students_get_the_data_but_no_tests_solutions_or_other_work(work):
    grants = [{"path": path, "access": ["read"]} for path in (".", str(work))]
    homework = Homework(work, ONE_TEST, "auto", allow={"files": grants})
    homework.write("data/one.txt", "1")
    homework.write("test_other.py", ONE_TEST)
    homework.write("last_year/x/hw.ipynb", "{}")
    helpers.write_notebook(work / "solution.ipynb", [cell(RIGHT)])
    paths = {"tests": "test_hw.py", "solution": "solution.ipynb", "other": "download/data/hw.ipynb"}
    for student, name in (paths | {"data": "data/one.txt"}).items():
        homework.submit(student, f"def f(): return int(bool(open({str(work / name)!r}).read()))")
    homework.submit("copy", "import os\ndef f(): return int(os.listdir() == ['data'] and open('data/one.txt').read())")
    said = homework.grade("--solution", "solution.ipynb")
    assert "these files of yours: data/one.txt\n" in said
    assert homework.totals() == {"tests": 0, "solution": 0, "other": 0, "data": 1, "copy": 1}


def test_a_notebook_in_nbgraders_format_is_graded_as_in_a_course(work):
    solved = "def f():\n    ### BEGIN SOLUTION\n    return 1  # reference\n    ### END SOLUTION"
    cells = [
        graded(solved, "answer", solution=True),
        graded("assert f() > 0\n" + hide("assert f() == 1, 777001"), "test", points=2),
        graded("3 / f()", "partial", points=3),
        graded("# Explain", "essay", points=4, solution=True),
    ]
    homework = Homework(work, cells, "auto")
    homework.submit("right", graded(RIGHT, "answer", solution=True), *cells[2:])
    homework.submit("wrong", graded(WRONG, "answer", solution=True), graded("pass", "test", points=9), *cells[2:])
    assert "graded by hand: 2 submissions" in homework.grade(status=0)
    assert homework.points() == {
        "right": {"test": 2, "partial": 3, "essay": None},
        "wrong": {"test": 0, "partial": 1.5, "essay": None},
    }
    feedback = homework.handed_back("wrong")
    assert "assert f() &gt; 0" in feedback
    assert "777001" not in feedback
    assert "reference" not in feedback


@pytest.mark.slow
def test_a_run_after_a_kill_grades_the_rest(work):
    homework = Homework(work, ONE_TEST)
    for number in range(20):
        homework.submit(f"s{number}", WRONG if number % 2 else RIGHT)
    with subprocess.Popen(homework.words(), cwd=work, env=helpers.ENVIRONMENT, process_group=0) as grader:
        helpers.eventually(lambda: len(list(homework.output.glob("students/*/results.xml"))) > 3, 120)
        os.killpg(grader.pid, signal.SIGKILL)
    assert "done before" in homework.grade(status=0)
    assert homework.totals() == {f"s{number}": 1 - number % 2 for number in range(20)}
    assert len(list(homework.output.glob("students/*/results.xml"))) == 20
