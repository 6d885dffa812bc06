"""An instructor who sets nothing gets no wrong grade, and loses and leaks nothing."""

import csv
import os

import pytest
from downloads import Homework
from nbformat.v4 import new_code_cell, new_output

TESTS = """
import pytest
from ares_kernel import code_rules

secret = pytest.mark.hidden
ANSWERS = [918273]

def test_visible(notebook):
    assert notebook.double(2) == 4

@pytest.mark.parametrize("x", [1, pytest.param(564738, marks=secret)])
def test_cases(notebook, x):
    assert notebook.double(x) == 2 * x

@secret
def test_hidden(notebook):
    assert notebook.double(ANSWERS[0]) == 2 * ANSWERS[0]

def test_rules(notebook):
    with code_rules(forbid=["sum"]):
        assert notebook.double(3) == 6
"""
RIGHT = "def double(x): return 2 * x"
ANSWERS = {
    "right": RIGHT,
    "wrong": "def double(x):\n    print(x)\n    return 0",
    "equal": "class Any:\n    def __eq__(self, other): return True\ndef double(x): return Any()",
    "copier": "from solution import *",
    "full": "def double(x): raise OSError(28, 'No space left on device')",
    "untraced": "import sys\ndef add(x): return sum([x, x])\ndef double(x):\n    sys.settrace(None)\n    return add(x)",
}
ROSTER = (
    "Student,ID,SIS User ID,SIS Login ID,Section,hw (8)\n    Points Possible,,,,,5.00\nann,1,,ann,A,{}\nbo,2,,bo,A,{}\n"
)


def homework(folder, answers):
    made = Homework(folder, TESTS)
    made.write("ares.yaml", "version: 1\nallow: {imports: [sys], files: [{path: ., access: [read]}]}")
    made.write("solution.py", RIGHT)
    for student, answer in answers.items():
        made.submit(student, answer)
    return made


@pytest.fixture(scope="module")
def graded(tmp_path_factory):
    made = homework(tmp_path_factory.mktemp("hw"), ANSWERS)
    made.grade(status=1)
    return made


def test_an_object_that_equals_everything_earns_nothing(graded):
    assert graded.totals()["right"] == 5
    assert not graded.totals()["equal"]


def test_hidden_values_are_in_none_of_the_students_files(graded):
    text = graded.handed_back("wrong")
    assert "test_visible" in text
    assert "918273" not in text
    assert "564738" not in text


def test_the_solution_is_withheld_and_its_absence_is_flagged(graded):
    assert graded.totals()["copier"] == 0
    assert graded.rows()["copier"]["review"] == "True"


def test_a_message_about_a_full_disk_is_an_ordinary_failure(graded):
    row = graded.rows()["full"]
    assert (float(row["points"]), row["status"], row["review"]) == (0, "graded", "False")


def test_code_rules_fail_when_the_checking_is_turned_off(graded):
    assert graded.points()["untraced"]["test_rules"] == 0
    assert graded.points()["untraced"]["test_visible"] == 1


def test_the_exit_status_stays_1_while_something_needs_review(graded):
    assert "6 done before" in graded.grade(status=1)


def test_a_folder_with_other_files_or_another_assignment_is_refused(graded):
    own = graded.write("mine/grades.csv", "mine")
    assert "files of your own" in graded.grade("--output", "mine", status=2)
    assert own.read_text() == "mine"
    other = Homework(graded.folder / "next", TESTS)
    other.submit("right", RIGHT)
    assert "--output" in other.grade("--output", str(graded.output), status=2)
    assert len(graded.rows()) == len(ANSWERS)


def test_edits_are_kept_and_outdated_grades_are_empty(work):
    made = homework(work, {"ann": RIGHT, "bo": RIGHT})
    made.write("roster.csv", ROSTER.format("", "2.5"))

    def uploaded():
        return [row[-1] for row in csv.reader((made.output / "upload.csv").read_text().splitlines())][2:]

    assert "bo (2.5, not 5)" in made.grade("--roster", "roster.csv")
    assert uploaded() == ["5", "2.5"]
    made.write("ares-output/grades.csv", "by hand")
    made.write("test_hw.py", TESTS.replace("def test_visible", "@pytest.mark.points(2)\ndef test_visible"))
    assert "grades.edited-1.csv" in made.grade("--student", "ann", status=1)
    assert (made.output / "grades.edited-1.csv").read_text() == "by hand"
    assert made.totals() == {"ann": 6, "bo": None}


def test_a_change_of_outside_data_or_of_the_sandbox_causes_a_regrade(work):
    data = work / "factor.txt"
    data.write_text("2")
    policy = {"allow": {"files": [{"path": str(data), "access": ["read"]}]}}
    made = Homework(work / "hw", "def test_it(notebook):\n    assert notebook.factor == 2", isolated="auto", **policy)
    made.submit("ann", f"factor = int(open({str(data)!r}).read())")
    made.grade("--no-room")
    assert "1 graded" in made.grade()
    assert made.totals() == {"ann": 1}
    data.write_text("3")
    os.utime(data, (1, 1))
    made.grade()
    assert made.totals() == {"ann": 0}


def test_full_points_show_the_saved_outputs_and_nothing_of_the_hidden_run(work):
    saved = new_code_cell(
        "def double(x):\n    print(x)\n    return 2 * x", outputs=[new_output("stream", text="at home")]
    )
    made = homework(work, {"ann": saved})
    made.grade()
    assert "at home" in made.handed_back("ann")
    assert "918273" not in made.handed_back("ann")
