"""Turns a run into rows of the gradebook. A dry run does the same in a transaction that is rolled back."""

import os
from dataclasses import dataclass
from pathlib import Path

from nbconvert.exporters.exporter import ResourcesDict
from nbgrader import utils

from ares_kernel.grading import scores
from ares_kernel.grading.adapter import FinishedRun, PointChange
from ares_kernel.grading.assignment import NEVER_COPIED
from ares_kernel.grading.files import write_files
from ares_kernel.nbgrader.context import CourseContext
from ares_kernel.nbgrader.gradebook.queries import SubmissionRows
from ares_kernel.nbgrader.source import remove_private
from ares_kernel.util.errors import SetupError


@dataclass(frozen=True)
class Scored:
    """A submission's final points, and the text of its notebooks for autograded/."""

    change: PointChange
    notebooks: list[tuple[str, ResourcesDict]]


def score(context: CourseContext, run: FinishedRun) -> Scored:
    """Must be called in a transaction, which the course's preprocessors join."""
    record = run.pending.record
    outcome = run.outcome
    resources = context.resources.pop(record.student)
    earlier = context.queries.find(record.student)
    _enter_submission(context, record.student, earlier)
    _zero_missing_notebooks(context, run)
    context.name_notebooks(record.student, outcome.notebooks)
    if context.steps.has_own_init_assignment and not context.options.is_dry:
        _run_own_init_assignment(context, run)

    record.layers = outcome.layers
    record.notes += outcome.notes
    exported = []
    for name, executed in outcome.notebooks.items():
        scores.before_scoring(executed, name, record, utils.determine_grade)
        context.use_steps(context.steps.after)
        exported.append(context.converter.exporter.from_notebook_node(executed.notebook, resources[name]))

    rows = context.queries.read(record.student)
    grades = rows.grades.values()
    scores.after_scoring([(grade.notebook, grade) for grade in grades], record, outcome, run.submission.unreadable)
    _keep_earlier_work(context, run, rows, earlier)
    context.queries.save(grades)
    return Scored(PointChange(earlier.final_points if earlier else None, rows.final_points), exported)


def finish_folder(context: CourseContext, run: FinishedRun) -> None:
    """Removes the private files from the output folder, and adds the files that the notebooks wrote."""
    dest = Path(run.job.place)

    def clashes(name: str) -> bool:
        return name in NEVER_COPIED or (dest / name).is_dir() or any((dest / p).is_file() for p in Path(name).parents)

    remove_private(dest, context.assignment.config.policy)
    write_files({name: file for name, file in run.outcome.written.items() if not clashes(name)}, dest)


def _run_own_init_assignment(context: CourseContext, run: FinishedRun) -> None:
    converter = context.converter
    not_copied = [*converter.exclude_overwriting.get(context.name, []), *context.assignment.shared]
    with utils.temp_attrs(converter, exclude_overwriting={context.name: not_copied}):
        converter.init_assignment(context.name, run.pending.student)
    finish_folder(context, run)  # again, because nbgrader copies all of source/


def _enter_submission(context: CourseContext, student: str, earlier: SubmissionRows | None) -> None:
    """Adds the rows that nbgrader's `init_assignment` would add."""
    queries = context.queries
    if not queries.has_student(student):
        if not context.converter.create_student:
            raise SetupError(f"No student with ID '{student}' exists in the database")
        queries.add_student(student)
    timestamp = context.timestamp_in(context.submitted(student))
    if earlier is None:
        queries.add(student, timestamp)
    elif timestamp:
        queries.set_timestamp(earlier, timestamp)


def _zero_missing_notebooks(context: CourseContext, run: FinishedRun) -> None:
    """nbgrader gives 0 for a missing notebook. One that Ares has found under another name starts ungraded instead."""
    student = run.pending.student
    folder = context.submitted(student)
    missing = {name for name in context.assignment.templates if not os.path.exists(folder / f"{name}.ipynb")}
    if not missing:
        return
    grades = [grade for grade in context.queries.read(student).grades.values() if grade.notebook in missing]
    for grade in grades:
        is_found = grade.notebook in run.outcome.notebooks
        grade.auto_score = None if is_found else 0
        grade.needs_manual_grade = is_found and grade.manual_score is None
    context.queries.save(grades)


def _keep_earlier_work(
    context: CourseContext, run: FinishedRun, rows: SubmissionRows, earlier: SubmissionRows | None
) -> None:
    """A notebook that cannot be read now keeps its points, and work with a manual grade is not queued again."""
    folder = context.autograded(run.pending.student)
    kept = {name for name in run.submission.unreadable if (folder / f"{name}.ipynb").exists()}
    for key, grade in earlier.grades.items() if earlier else ():
        if grade.notebook in kept:
            rows.grades[key].auto_score = grade.auto_score
        if run.pending.is_same_work and grade.manual_score is not None and not grade.needs_manual_grade:
            rows.grades[key].needs_manual_grade = False
    run.pending.record.notes += [f"{name}.ipynb keeps the grades of an earlier submission" for name in sorted(kept)]
