"""Turns a run into rows of the gradebook. A dry run does the same in a transaction that is rolled back.

A notebook that could not be graded gets a placeholder in autograded/, which states the cause. The Formgrader and
`generate_feedback` need a file with the assignment's cells. A placeholder never counts as a result.
"""

import html
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from nbconvert.exporters.exporter import ResourcesDict
from nbformat import NotebookNode
from nbformat.v4 import new_markdown_cell, new_notebook
from nbgrader import utils

from ares_kernel.assignment.cells import SAVED_OUTPUTS
from ares_kernel.grading import scores
from ares_kernel.grading.adapter import FinishedRun, PointChange
from ares_kernel.grading.assignment import NEVER_COPIED
from ares_kernel.grading.files import write_files
from ares_kernel.grading.submission.rebuild import rebuild
from ares_kernel.language import _
from ares_kernel.nbgrader.context import CourseContext
from ares_kernel.nbgrader.gradebook.connection import SubmissionRows
from ares_kernel.nbgrader.source import remove_private
from ares_kernel.report.rows import Column, below_automatic
from ares_kernel.util.errors import SetupError
from ares_kernel.violations.record import visible

EARLIER_ID = "ares-earlier-version"
_NOTICE_ID = "ares-placeholder"  # no student's cell has this id, because a rebuilt notebook's cells are numbered


def placeholder(template: NotebookNode, submitted: NotebookNode | None, reason: str | None) -> NotebookNode:
    """`reason` says why the file is unreadable. Students see it, so a fault, which may quote a test, has none."""
    notebook = rebuild(template, submitted or new_notebook())
    for cell in notebook.cells:
        cell.metadata.pop(SAVED_OUTPUTS, None)
    paragraphs = ["## " + _("This notebook could not be graded automatically")]
    if reason:
        paragraphs.append(_quoted(reason))
    else:
        paragraphs.append(_("The grader failed. The cause is in the instructor's class report."))
    if submitted is None:
        paragraphs.append(_("The answer cells below are empty, because the submitted work could not be read."))
    paragraphs.append(_("There are no test results. This work has no grade until it is graded by hand."))
    notebook.cells.insert(0, new_markdown_cell("\n\n".join(paragraphs), id=_NOTICE_ID))
    return notebook


def mark_as_earlier_version(notebook: NotebookNode, reason: str) -> None:
    """Says at the top of a graded notebook that the student has handed in another one, which cannot be read."""
    text = "## " + _("This is an earlier version. The latest submission could not be read.") + f"\n\n{_quoted(reason)}"
    notebook.cells = [new_markdown_cell(text, id=EARLIER_ID), *(c for c in notebook.cells if c.get("id") != EARLIER_ID)]
    notebook.nbformat_minor = max(notebook.nbformat_minor, 5)


def _quoted(reason: str) -> str:
    return f'<pre style="white-space: pre-wrap">{html.escape(visible(reason, 2000))}</pre>'


def is_placeholder(notebook: NotebookNode) -> bool:
    return any(cell.get("id") == _NOTICE_ID for cell in notebook.cells[:1])


def is_result(path: Path) -> bool:
    """Returns whether a graded notebook is at this path. It reads only the start, since notebooks can be large."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return f'"id": "{_NOTICE_ID}"'.encode() not in file.read(200)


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
    enter_submission(context, record.student, earlier, context.timestamp_in(context.submitted(record.student)))
    _reset_missing_notebooks(context, run, context.assignment.templates)
    context.name_notebooks(record.student, outcome.notebooks)
    if context.steps.has_own_init_assignment and not context.options.is_dry:
        _run_own_init_assignment(context, run)

    record.layers = outcome.layers
    record.notes += outcome.notes
    exported = []
    for name, executed in outcome.notebooks.items():
        scores.score(executed, name, record)
        context.use_steps(context.steps.after)
        exported.append(context.converter.exporter.from_notebook_node(executed.notebook, resources[name]))

    rows = context.queries.read(record.student)
    grades = rows.grades.values()
    scores.after_scoring(grades, record, outcome, run.submission.unreadable)
    _keep_earlier_work(context, run, rows, earlier)
    context.queries.save(grades)
    was_graded = earlier and any(grade.mark.score is not None for grade in earlier.grades.values())  # not a placeholder
    before = earlier.final_points if earlier and was_graded else None
    return Scored(PointChange(before, rows.final_points, tuple(_low_manual_grades(rows))), exported)


def _low_manual_grades(rows: SubmissionRows) -> Iterator[str]:
    for (notebook, cell), grade in sorted(rows.grades.items()):
        if grade.mark.is_below_automatic:
            yield below_automatic(Column(notebook, cell, grade.max_score), grade.mark)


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
    _reset_missing_notebooks(context, run, run.outcome.notebooks)  # nbgrader has given 0 for the renamed ones
    finish_folder(context, run)  # again, because nbgrader copies all of source/


def enter_submission(
    context: CourseContext, student: str, earlier: SubmissionRows | None, timestamp: datetime | None
) -> None:
    """Adds the rows that nbgrader's `init_assignment` would add."""
    queries = context.queries
    if not queries.has_student(student):
        if not context.converter.create_student:
            raise SetupError(f"No student with ID '{student}' exists in the database")
        queries.add_student(student)
    if earlier is None:
        queries.add(student, timestamp)
    elif timestamp:
        queries.set_timestamp(earlier, timestamp)


def _reset_missing_notebooks(context: CourseContext, run: FinishedRun, names: Iterable[str]) -> None:
    """nbgrader gives 0 for a missing notebook. One that Ares has found under another name starts ungraded instead."""
    student = run.pending.student
    folder = context.submitted(student)
    missing = {name for name in names if not os.path.exists(folder / f"{name}.ipynb")}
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
    kept = {name for name in run.submission.unreadable if is_result(folder / f"{name}.ipynb")}
    for key, grade in earlier.grades.items() if earlier else ():
        if grade.notebook in kept:
            rows.grades[key].auto_score = grade.auto_score
        if run.pending.is_same_work and grade.manual_score is not None and not grade.needs_manual_grade:
            rows.grades[key].needs_manual_grade = False
    run.pending.record.notes += [f"{name}.ipynb keeps the grades of an earlier submission" for name in sorted(kept)]
