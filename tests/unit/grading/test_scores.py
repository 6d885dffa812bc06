"""What nbgrader gets to score, and which of its grades go to a person."""

from types import SimpleNamespace

import pytest
from courses import graded
from nbformat.v4 import new_output
from nbgrader.utils import determine_grade
from submissions import notebook_of

from ares_kernel.grading.records import Record
from ares_kernel.grading.run.jobs import ExecutedNotebook, JobOutcome
from ares_kernel.grading.scores import after_scoring, score
from ares_kernel.protocol.messages import Done
from ares_kernel.supervisor.frontend import RequestResult
from ares_kernel.supervisor.notebook_run import CellRun
from ares_kernel.violations.record import Violation


def ended(error=None, finished=True, has_value=False, number=None):
    reply = {"status": "error", "ename": error} if error else {"status": "ok"}
    return RequestResult(reply=reply, test=Done("finished", None, finished, has_value, number))


def executed(result, values=(), cell=None, cards=(), replays=0):
    cell = cell or graded("", "test", 1)
    cell.outputs = [new_output("execute_result", {"text/plain": value}, execution_count=1) for value in values]
    return ExecutedNotebook(notebook_of(cell), [CellRun(0, True, result, dict(enumerate(cards)))], replays)


def scored(run):
    """The points that nbgrader reads from the corrected outputs, and the record."""
    record = Record(student="s")
    score(run, "p", record)
    return determine_grade(run.notebook.cells[0])[0], record


@pytest.mark.parametrize(
    ("result", "shown", "points"),
    [
        (ended(), [], 1),
        (ended(), ["0"], 1),  # shown by the student's code
        (ended(has_value=True, number="0.5"), ["1", "np.float64(0.5)"], 0.5),
        (ended(number="0.5"), [], 0.5),
        (ended(finished=False), ["1"], 0),
        (ended("AssertionError", has_value=True, number="1"), ["1"], 0),
    ],
)
def test_only_the_tests_own_end_counts(result, shown, points):
    by_nbgrader, record = scored(executed(result, shown))
    assert by_nbgrader == record.tests[0].points == points


def test_an_answer_keeps_its_outputs():
    run = executed(ended(finished=False), ["1"], graded("", "answer", 1, solution=True))
    scored(run)
    assert [output.output_type for output in run.notebook.cells[0].outputs] == ["execute_result"]


@pytest.mark.parametrize("number", ["2", "-1", "nan"])
def test_a_number_outside_the_tests_range_scores_0_and_goes_to_a_person(number):
    by_nbgrader, record = scored(executed(ended(has_value=True, number=number), [number]))
    assert by_nbgrader == record.tests[0].points == 0
    assert record.tests[0].review
    assert f"it ends with {number}" in record.doubts[0]


def test_violations_and_restarts_are_recorded():
    card = Violation("PolicyViolation", "files", "read", "/x", "reading /x")
    _, record = scored(executed(ended(), cards=[card], replays=1))
    assert record.status == "blocked" and "restarted" in record.remarks[0]
    assert [(each.notebook, each.cell, each.cause) for each in record.violations] == [
        ("p", "test", "Blocked: reading /x")
    ]


@pytest.mark.parametrize(
    ("points", "circumstances", "expected"),
    [
        (0, {"notes": []}, (0, False)),
        (0, {}, (0, True)),
        (1, {}, (1, False)),
        (0, {"manual": 0.5}, (0, False)),
        (0, {"error": "GraderFault", "cards": [Violation("GraderFault", "tests", "", "", "")]}, (None, True)),
        (0, {"error": "GraderFault", "notes": []}, (0, False)),  # a student's class of that name
        (0, {"notes": [], "fault": "the kernel was killed"}, (None, True)),
        (1, {"fault": "the kernel was killed"}, (1, False)),
        (0, {"notebook": "not graded this time"}, (0, False)),
        (0, {"notebook": "unreadable"}, (0, True)),
        (1, {"notebook": "unreadable"}, (None, True)),  # from an earlier version of the file
    ],
)
def test_which_grades_go_to_a_person(points, circumstances, expected):
    grade = SimpleNamespace(name="test", auto_score=points, max_score=1, manual_score=circumstances.get("manual"))
    grade.needs_manual_grade = grade.manual_score is not None  # as nbgrader leaves it
    record = Record(student="s", notes=circumstances.get("notes", ["something happened"]))
    run = executed(ended(circumstances.get("error")), cards=circumstances.get("cards", ()))
    outcome = JobOutcome({"p": run}, machine_fault=circumstances.get("fault"))
    score(outcome.notebooks["p"], "p", record)
    grade.notebook = circumstances.get("notebook", "p")
    after_scoring([grade], record, outcome, ["unreadable"])
    assert (grade.auto_score, grade.needs_manual_grade) == expected
    assert record.review == grade.needs_manual_grade
