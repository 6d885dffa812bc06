"""From a job's outcome to grades. A dry run scores in the same way, in a transaction that is taken back."""

import os
from dataclasses import dataclass

from nbconvert.exporters.exporter import ResourcesDict
from nbgrader import utils

from ares_kernel.grading import scores
from ares_kernel.grading.run.jobs import JobOutcome
from ares_kernel.nbgrader.gradebook.queries import SubmissionRows
from ares_kernel.nbgrader.storing import run_own_init_assignment
from ares_kernel.nbgrader.submissions import timestamp_in, use_steps
from ares_kernel.nbgrader.tasks import Grading, Task
from ares_kernel.util.errors import SetupError


@dataclass(frozen=True)
class Scored:
    """A submission's final points, and its notebooks as they are to be written."""

    before: float | None
    after: float
    notebooks: list[tuple[str, ResourcesDict]]


def score(grading: Grading, task: Task, outcome: JobOutcome, is_same_work: bool) -> Scored:
    """Call it in a transaction, which the course's preprocessors join."""
    record = task.record
    earlier = grading.sheets.find(record.student)
    _enter_submission(grading, record.student, earlier)
    _zero_missing_notebooks(grading, record.student, outcome)
    grading.name_notebooks(record.student, outcome.notebooks)
    if grading.steps.has_own_init_assignment and not grading.order.is_dry:
        run_own_init_assignment(grading.converter, task, outcome)
    record.layers = outcome.layers
    record.notes += outcome.notes
    exported = []
    for name, executed in outcome.notebooks.items():
        scores.before_scoring(executed, name, record, utils.determine_grade)
        use_steps(grading, grading.steps.after)
        exported.append(grading.converter.exporter.from_notebook_node(executed.notebook, task.resources[name]))
    sheet = grading.sheets.read(record.student)
    grades = sheet.grades.values()
    scores.after_scoring([(grade.notebook, grade) for grade in grades], record, outcome, task.submission.unreadable)
    _keep_earlier_work(grading, task, sheet, earlier, is_same_work)
    grading.sheets.save(grades)
    return Scored(earlier.final_points if earlier else None, sheet.final_points, exported)


def _enter_submission(grading: Grading, student: str, earlier: SubmissionRows | None) -> None:
    """As nbgrader's `init_assignment` does."""
    sheets = grading.sheets
    if not sheets.has_student(student):
        if not grading.converter.create_student:
            raise SetupError(f"No student with ID '{student}' exists in the database")
        sheets.add_student(student)
    timestamp = timestamp_in(grading, grading.submitted(student))
    if earlier is None:
        sheets.add(student, timestamp)
    elif timestamp:
        sheets.set_timestamp(earlier, timestamp)


def _zero_missing_notebooks(grading: Grading, student: str, outcome: JobOutcome) -> None:
    """nbgrader's rule. One that Ares has found elsewhere starts with no points instead, so its tasks still wait."""
    folder = grading.submitted(student)
    missing = {name for name in grading.source.templates if not os.path.exists(folder / f"{name}.ipynb")}
    if not missing:
        return
    grades = [grade for grade in grading.sheets.read(student).grades.values() if grade.notebook in missing]
    for grade in grades:
        is_found = grade.notebook in outcome.notebooks
        grade.auto_score = None if is_found else 0
        grade.needs_manual_grade = is_found and grade.manual_score is None
    grading.sheets.save(grades)


def _keep_earlier_work(
    grading: Grading, task: Task, sheet: SubmissionRows, earlier: SubmissionRows | None, is_same_work: bool
) -> None:
    """A notebook that cannot be read now keeps its points. Work that a person has graded is not sent to one again."""
    student = task.record.student
    kept = {name for name in task.submission.unreadable if (grading.autograded(student) / f"{name}.ipynb").exists()}
    for key, grade in earlier.grades.items() if earlier else ():
        if grade.notebook in kept:
            sheet.grades[key].auto_score = grade.auto_score
        if is_same_work and grade.manual_score is not None and not grade.needs_manual_grade:
            sheet.grades[key].needs_manual_grade = False
    task.record.notes += [f"{name}.ipynb keeps the grades of an earlier submission" for name in sorted(kept)]
