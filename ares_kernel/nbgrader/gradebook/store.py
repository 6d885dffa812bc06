"""The grade store of an nbgrader course: the gradebook and autograded/.

Several submissions share one transaction. The order of the writes makes a kill at any moment harmless:

1. The files other than notebooks go to autograded/.
2. The grades of a batch are committed together.
3. The notebooks follow, so that none is ever there without its grades.

No submission waits for a batch to fill. The gradebook is locked in step 2 only, so the Formgrader stays usable.
"""

import functools
import logging
import os
import time
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import nbformat

from ares_kernel.assignment.notebook_file import read_notebook
from ares_kernel.grading.adapter import FinishedRun, GradeStore, PointChange
from ares_kernel.grading.assignment import NEVER_COPIED
from ares_kernel.grading.backups import remove
from ares_kernel.grading.files import EXCHANGE_FILES, FileData, Files, merged, write_files
from ares_kernel.grading.records import Record, StudentView
from ares_kernel.grading.submission.reading import Submission
from ares_kernel.language import speaking
from ares_kernel.nbgrader.context import CourseContext
from ares_kernel.nbgrader.gradebook.connection import SubmissionRows
from ares_kernel.nbgrader.gradebook.scoring import (
    Scored,
    enter_submission,
    finish_folder,
    is_result,
    mark_as_earlier_version,
    placeholder,
    score,
)
from ares_kernel.nbgrader.preprocessors import autograding
from ares_kernel.nbgrader.submissions import CourseSubmissions, check_student_id
from ares_kernel.room.suppression import suppress_and_log
from ares_kernel.util.errors import SetupError
from ares_kernel.util.file_writing import CannotWrite, save, writing_to

log = logging.getLogger(__name__)

LOCK_SECONDS = 0.1  # after this time, a batch takes no further submission


class GradebookStore(GradeStore):
    """Writes the same rows and files as `nbgrader autograde`."""

    def __init__(self, context: CourseContext) -> None:
        self._context = context
        self._converter = context.converter

    def paths_of(self, student: str) -> list[Path]:
        return [self._context.autograded(student), self._context.records.folder_for(student)]

    def reason_to_grade(self, student: str) -> str | None:
        """Applies nbgrader's own rules, which need no record."""
        context = self._context
        dest = context.autograded(student)
        results = (is_result(dest / f"{name}.ipynb") for name in context.notebooks)
        if not (any(results) if context.has_all_notebooks else all(results)):
            return "not in autograded/"
        with suppress_and_log((SetupError, PermissionError), "Grading will report the timestamp of %s", student):
            new = context.timestamp_in(context.submitted(student))
            old = context.timestamp_in(dest)
            return "submission changed" if new and old and new > old else None
        return "submission changed"

    def clear(self, student: str, submission: Submission) -> None:
        """A notebook that cannot be read now keeps its earlier result."""
        dest = self._context.autograded(student)
        if not dest.exists():
            return
        kept = [dest / f"{name}.ipynb" for name in submission.unreadable if is_result(dest / f"{name}.ipynb")]
        if not self._context.has_all_notebooks:
            paths = [dest / f"{name}.ipynb" for name in submission.notebooks]
        elif kept:
            paths = [path for path in dest.iterdir() if path not in kept]
        else:
            paths = [dest]
        for path in paths:
            remove(path)

    def save_ungraded(self, record: Record) -> float | None:
        """Enters the submission without grades, so that it can be graded by hand."""
        try:
            check_student_id(record.student)
        except SetupError:
            log.debug("The gradebook cannot store the id %r", record.student, exc_info=True)
            return None
        rows = self._stored_rows(record.student)
        has_run = rows is not None and any(grade.auto_score is not None for grade in rows.grades.values())
        try:
            with writing_to(self._context.autograded(record.student)):
                self._enter_ungraded(record, has_run)
        except CannotWrite:
            raise
        except Exception as error:  # the rest of the class is still graded
            log.debug("No placeholder was written for %s", record.student, exc_info=True)
            record.notes.append(f"it has no page in the Formgrader: {error}")
        return rows.final_points if rows and has_run else None

    def _enter_ungraded(self, record: Record, has_run: bool) -> None:
        """The rows and the notebooks of an earlier run stay as they are."""
        context = self._context
        student = record.student
        folder = context.submitted(student)
        files: Files = {name: folder / name for name in EXCHANGE_FILES if _is_regular(folder / name)}
        try:
            timestamp = context.timestamp_in(folder)
        except (SetupError, PermissionError):
            timestamp = None
            files["timestamp.txt"] = FileData(b"", 0o644)  # releasing the feedback fails without this file
        if not has_run:
            with context.gradebook.transaction():
                enter_submission(context, student, context.queries.find(student), timestamp)
                if context.queries.read(student).seconds_late:
                    record.notes.append("it is late, but no late penalty is applied to work that did not run")
        dest = context.autograded(student)
        if not any(is_result(dest / f"{name}.ipynb") for name in context.assignment.templates):
            write_files(files, dest)
            if context.hides_tests:
                view = StudentView(context.root, context.name, student)
                view.clear(only=None)
                write_files(files, view.folder)
        self._write_placeholders(student, context.notebooks, CourseSubmissions(context).read(student))
        self._converter.set_permissions(context.name, student)

    def _write_placeholders(self, student: str, names: Iterable[str], submission: Submission) -> None:
        assignment = self._context.assignment
        for name in names:
            path = self._context.autograded(student) / f"{name}.ipynb"
            reason = submission.unreadable.get(name) or submission.unreadable.get("")
            with speaking(assignment.config.language):
                if not is_result(path):
                    notebook = placeholder(assignment.templates[name], submission.notebooks.get(name), reason)
                elif reason:
                    mark_as_earlier_version(notebook := read_notebook(path), reason)
                else:
                    continue
            save(path, nbformat.v4.writes(notebook))

    def save(self, runs: list[FinishedRun]) -> Iterator[tuple[FinishedRun, PointChange | Exception]]:
        context = self._context
        waiting: deque[FinishedRun] = deque()
        for run in runs:
            try:
                self._write_files(run)
            except Exception as error:
                self.clear(run.pending.student, run.submission)
                yield run, error
            else:
                waiting.append(run)

        while waiting:
            batch = self._score_batch(waiting)
            for run, scored in batch.items():
                if isinstance(scored, Exception):
                    self.clear(run.pending.student, run.submission)
                else:  # the earlier record no longer matches the gradebook, so it must not be restored
                    context.backups.drop(context.records.file_for(run.pending.student))
            for run, scored in batch.items():
                try:
                    yield run, scored if isinstance(scored, Exception) else self._publish(run, scored)
                except Exception as error:
                    yield run, error

    def _write_files(self, run: FinishedRun) -> None:
        """The preprocessors that run after the execution expect these files in the folder."""
        assignment = self._context.assignment
        with writing_to(run.job.place):
            files = merged(run.job.files, assignment.public_files, assignment.policy_files)
            write_files(files, Path(run.job.place))
            finish_folder(self._context, run)

    def _score_batch(self, waiting: deque[FinishedRun]) -> dict[FinishedRun, Scored | Exception]:
        """A course's own code may be slow or roll back, so it gets a separate transaction for each submission."""
        context = self._context
        seconds = LOCK_SECONDS if context.steps.is_stock_scoring else 0
        taken = [waiting.popleft()]
        batch = {}
        try:
            with context.gradebook.batch(keep=not context.options.is_dry), autograding():
                end = time.monotonic() + seconds
                while True:
                    batch[taken[-1]] = context.gradebook.attempt(functools.partial(score, context, taken[-1]))
                    if not waiting or time.monotonic() >= end:
                        break
                    taken.append(waiting.popleft())
        except CannotWrite:
            raise
        except Exception as error:
            return dict.fromkeys(taken, error)
        return batch

    def _publish(self, run: FinishedRun, scored: Scored) -> PointChange:
        record = run.pending.record
        self._write_student_view(run)
        for output, resources in scored.notebooks:
            self._converter.write_single_notebook(output, resources)
        self._write_placeholders(record.student, run.submission.unreadable, run.submission)
        self._converter.set_permissions(self._context.name, record.student)
        if not self._converter.post_convert_hook:
            return scored.change
        self._context.name_notebooks(record.student, run.outcome.notebooks)
        self._context.run_hook("post_convert_hook", record, record.remarks)
        rows = self._stored_rows(record.student)  # the hook may have changed them
        return replace(scored.change, after=rows.final_points if rows else None)

    def _write_student_view(self, run: FinishedRun) -> None:
        context = self._context
        view = StudentView(context.root, context.name, run.pending.student)
        with writing_to(view.folder):
            view.clear(only=None if context.has_all_notebooks else list(run.outcome.notebooks))
            if shown := run.outcome.for_student:
                written = {name: file for name, file in shown.written.items() if name not in NEVER_COPIED}
                view.write(shown, merged(run.job.files, context.assignment.public_files, written))

    def _stored_rows(self, student: str) -> SubmissionRows | None:
        with self._context.gradebook.transaction(keep=False):
            return self._context.queries.find(student)


class DryGradebookStore(GradebookStore):
    """Scores in a transaction that it rolls back, and writes no file."""

    def clear(self, student: str, submission: Submission) -> None:
        pass

    def _enter_ungraded(self, record: Record, has_run: bool) -> None:
        pass

    def _write_files(self, run: FinishedRun) -> None:
        pass

    def _publish(self, run: FinishedRun, scored: Scored) -> PointChange:
        return scored.change


def _is_regular(path: Path) -> bool:
    """A link in a submission is never followed."""
    return os.path.isfile(path) and not os.path.islink(path) and not path.parent.is_symlink()
