"""Scores a run for every kind of course, and flags the grades that need review."""

from collections.abc import Collection, Iterable
from typing import Protocol

from nbformat import NotebookNode
from nbformat.v4 import new_output

from ares_kernel.assignment.cells import spec_of
from ares_kernel.grading.diagnosis import causes
from ares_kernel.grading.diagnosis.causes import Incident
from ares_kernel.grading.diagnosis.cell_names import CellNames, name_of
from ares_kernel.grading.diagnosis.root_causes import sandbox_cards
from ares_kernel.grading.diagnosis.test_results import TestRecorder
from ares_kernel.grading.records import MAX_INCIDENTS, Record
from ares_kernel.grading.run.jobs import ExecutedNotebook, JobOutcome
from ares_kernel.grading.run.points import has_finished, refused_number, stderr_of
from ares_kernel.supervisor.notebook_run import CellRun
from ares_kernel.violations.errors import error_content


class Grade(Protocol):
    """One cell's points in a grade store."""

    name: str
    max_score: float
    auto_score: float | None
    manual_score: float | None
    needs_manual_grade: bool


def score(executed: ExecutedNotebook, name: str, record: Record) -> None:
    """Adds the notebook's cards and tests to the record."""
    _record_cards(executed, name, record)
    results = TestRecorder(executed, name, record)
    for run in executed.cells:
        cell = executed.notebook.cells[run.index]
        if spec_of(cell).role == "test":
            results.add(run)
            _correct_outputs(cell, run)
    for run in executed.cells:
        if run.result.progress.skips.asked_for_input and any(test.outcome != "passed" for test in record.tests):
            cell_name = name_of(executed.notebook, run.index)
            record.remarks.append(f"{cell_name} ({name}) asks for input, so a statement was skipped")
    if executed.replays:
        record.remarks.append(f"{name}: the kernel was restarted, and earlier cells were run again")


def _record_cards(executed: ExecutedNotebook, name: str, record: Record) -> None:
    names = CellNames(executed.notebook)
    incidents = [
        Incident.of(card, name, name_of(executed.notebook, run.index))
        for run in executed.cells
        for card in sandbox_cards(run)
    ]
    for incident in incidents:
        incident.place = names.put_into(incident.place)
    for cell in executed.notebook.cells:
        names.put_into_cards(cell)
    record.add(incidents)
    record.add_causes(map(causes.of_incident, incidents[:MAX_INCIDENTS]))


def _correct_outputs(cell: NotebookNode, run: CellRun) -> None:
    """A course's preprocessors read a test's points from its outputs, so these must not suggest any other result."""
    for output in cell.outputs:
        if output.output_type == "execute_result":
            output.output_type = "display_data"
            del output["execution_count"]
    report = run.result.test
    if (number := refused_number(cell, run)) is not None:
        cell.outputs.append(_error("ValueError", f"{number:.30} is not between 0 and the test's points"))
    elif report and has_finished(cell, run):
        if report.number is not None:
            if report.has_value and cell.outputs and cell.outputs[-1].get("data", {}).keys() == {"text/plain"}:
                cell.outputs.pop()  # the same number, perhaps as `np.int64(1)`
            data = {"text/plain": report.number}
            cell.outputs.append(new_output("execute_result", data, execution_count=cell.execution_count))
    elif not stderr_of(cell) and all(output.output_type != "error" for output in cell.outputs):
        cell.outputs.append(_error(run.result.error or "Error", "the test did not run to its end"))


def _error(name: str, text: str) -> NotebookNode:
    output: NotebookNode = new_output("error", **error_content(name, text))
    return output


def after_scoring(
    grades: Iterable[tuple[str, Grade]], record: Record, outcome: JobOutcome, unreadable: Collection[str]
) -> None:
    """Withdraws the grades that a fault has caused, and flags those that Ares may have lowered.

    Each grade comes with its notebook's name.
    """
    if outcome.machine_fault:
        record.notes.append(f"in each of its runs, {outcome.machine_fault}")
    tests = {(test.notebook, test.cell): test for test in record.tests}
    for notebook, grade in grades:
        if notebook not in outcome.notebooks and notebook not in unreadable:
            continue
        test = tests.get((notebook, grade.name))
        lost_points = grade.auto_score is not None and grade.auto_score < grade.max_score
        is_void = bool(
            (test and test.outcome == "not judged")
            or (lost_points and outcome.machine_fault)
            or (notebook in unreadable and grade.auto_score != 0)
        )
        if is_void:
            grade.auto_score = None
        is_in_doubt = bool(record.notes or notebook in unreadable or (test and test.review))
        has_doubtful_points = bool(test and test.review and grade.auto_score)
        review = (is_void or has_doubtful_points or (lost_points and is_in_doubt)) and grade.manual_score is None
        record.review |= review
        if test:
            test.outcome = "not judged" if is_void else test.outcome
            test.points = grade.auto_score
            test.review = review
        if test or review:  # nbgrader would otherwise flag every test that has a manual grade
            grade.needs_manual_grade = review
