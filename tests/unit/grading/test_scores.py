"""What nbgrader gets to score, and which of its grades go to a person."""

from types import SimpleNamespace

import pytest
from courses import graded
from nbformat.v4 import new_output
from submissions import notebook_of

from ares_kernel.grading.records import Record
from ares_kernel.grading.run.jobs import ExecutedNotebook, JobOutcome
from ares_kernel.grading.scores import after_scoring, before_scoring
from ares_kernel.supervisor.frontend import RequestResult, TestReport
from ares_kernel.supervisor.notebook_run import CellRun
from ares_kernel.violations.record import Violation


def ended(error=None, finished=True, has_value=False, number=None):
    reply = {"status": "error", "ename": error} if error else {"status": "ok"}
    return RequestResult(reply=reply, test=TestReport(finished, has_value, number))


def executed(result, values=(), cell=None, cards=(), replays=0):
    cell = cell or graded("", "test", 1)
    cell.outputs = [new_output("execute_result", {"text/plain": value}, execution_count=1) for value in values]
    return ExecutedNotebook(notebook_of(cell), [CellRun(0, True, result, dict(enumerate(cards)))], replays)


def scored(run, determine_grade=lambda cell: (0, 1)):
    """What nbgrader would go by, and the record."""
    record = Record(student="s")
    before_scoring(run, "p", record, determine_grade)
    outputs = [each for each in run.notebook.cells[0].outputs if each.output_type != "display_data"]
    return [each.get("ename") or each.data["text/plain"] for each in outputs], record


@pytest.mark.parametrize(
    ("result", "shown", "counted"),
    [
        (ended(), [], []),
        (ended(), ["1"], []),  # shown by the student's code
        (ended(has_value=True, number="0.5"), ["1", "np.float64(0.5)"], ["0.5"]),
        (ended(number="0.5"), [], ["0.5"]),
        (ended(finished=False), ["1"], ["Error"]),
        (ended("AssertionError", has_value=True, number="1"), ["1"], ["AssertionError"]),
    ],
)
def test_only_the_tests_own_end_counts(result, shown, counted):
    assert scored(executed(result, shown))[0] == counted


def test_an_answer_keeps_its_outputs():
    assert scored(executed(ended(finished=False), ["1"], graded("", "answer", 1, solution=True)))[0] == ["1"]


def test_a_result_that_nbgrader_refuses_scores_0_and_goes_to_a_person():
    def refuse(cell):
        raise ValueError("too many points")

    counted, record = scored(executed(ended(number="2")), refuse)
    assert counted == ["ValueError", "2"]
    assert record.tests[0].review
    assert record.remarks == ["test scores 0, because nbgrader refuses its result: too many points"]


def test_violations_and_restarts_are_recorded():
    card = Violation("PolicyViolation", "files", "read", "/x", "reading /x")
    _, record = scored(executed(ended(), cards=[card], replays=1))
    assert record.status == "blocked" and "restarted" in record.remarks[0]
    assert [(each.notebook, each.cell, each.cause) for each in record.violations] == [
        ("p", "test", "Blocked: reading /x")
    ]


@pytest.mark.parametrize(
    ("score", "circumstances", "expected"),
    [
        (0, {"notes": []}, (0, False)),
        (0, {}, (0, True)),
        (1, {}, (1, False)),
        (0, {"manual": 0.5}, (0, False)),
        (0, {"error": "GraderFault"}, (None, True)),
        (0, {"notes": [], "fault": "the kernel was killed"}, (None, True)),
        (1, {"fault": "the kernel was killed"}, (1, False)),
        (0, {"notebook": "not graded this time"}, (0, False)),
        (0, {"notebook": "unreadable"}, (0, True)),
        (1, {"notebook": "unreadable"}, (None, True)),  # from an earlier version of the file
    ],
)
def test_which_grades_go_to_a_person(score, circumstances, expected):
    grade = SimpleNamespace(name="test", auto_score=score, max_score=1, manual_score=circumstances.get("manual"))
    grade.needs_manual_grade = grade.manual_score is not None  # as nbgrader leaves it
    record = Record(student="s", notes=circumstances.get("notes", ["something happened"]))
    outcome = JobOutcome({"p": executed(ended(circumstances.get("error")))}, machine_fault=circumstances.get("fault"))
    before_scoring(outcome.notebooks["p"], "p", record, lambda cell: (score, 1))
    after_scoring([(circumstances.get("notebook", "p"), grade)], record, outcome, ["unreadable"])
    assert (grade.auto_score, grade.needs_manual_grade) == expected
    assert record.review == grade.needs_manual_grade
