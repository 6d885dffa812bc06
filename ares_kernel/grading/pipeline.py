"""nbgrader's Autograde in three steps, so that the middle one can run elsewhere: prepare, run, and store."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ares_kernel.grading.diagnosis.causes import keep_other_notebooks
from ares_kernel.grading.records import Record
from ares_kernel.grading.run.pools import Pool
from ares_kernel.grading.run.scheduling import run_in_groups
from ares_kernel.grading.selection import PendingSubmission
from ares_kernel.nbgrader.gradebook.scoring import Scored
from ares_kernel.nbgrader.gradebook.store import Run, score_in_batches, store_notebooks
from ares_kernel.nbgrader.hooks import run_post_convert_hook
from ares_kernel.nbgrader.submissions import prepare
from ares_kernel.nbgrader.submitted_folders import check_student_id
from ares_kernel.nbgrader.tasks import Grading, Task
from ares_kernel.util.errors import SetupError
from ares_kernel.util.file_writing import CannotWrite, writing_to

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SubmissionResult:
    """What a run has done to one submission. The points are the final ones, and None where there are none."""

    record: Record  # with its first violation only
    reason: str
    before: float | None
    after: float | None


class Grader:
    """Takes the submissions of one assignment through the steps. A fault in one costs no other."""

    def __init__(self, grading: Grading, pool: Pool, on_progress: Callable[[], None]) -> None:
        self._grading = grading
        self._pool = pool
        self._on_progress = on_progress
        self._results: list[SubmissionResult] = []

    def grade(self, submissions: list[PendingSubmission]) -> list[SubmissionResult]:
        files = self._grading.source.files
        groups = run_in_groups(
            self._tasks(submissions), lambda pair: self._pool.submit(pair[1].job, files), self._pool.capacity
        )
        for ended in groups:
            runs = []
            for (due, task), future in ended:
                with self._recording_faults(due):
                    runs.append(Run(due, task, future.result()))
            for run, scored in score_in_batches(self._grading, runs):
                with self._recording_faults(run.due):
                    self._conclude(run, scored)
        return self._results

    def _conclude(self, run: Run, scored: Scored | Exception) -> None:
        if isinstance(scored, Exception):
            raise scored
        grading = self._grading
        due = run.due
        after: float | None = scored.after
        if not grading.order.is_dry:
            store_notebooks(grading, run, scored)
            if grading.converter.post_convert_hook:
                grading.name_notebooks(due.record.student, run.outcome.notebooks)
                run_post_convert_hook(grading, due.record)
                after = self._points(due)  # it may have changed them
        if due.earlier and len(run.outcome.notebooks) < len(grading.source.templates):
            keep_other_notebooks(due.record, due.earlier, list(run.outcome.notebooks))
        self._finish(due, scored.before, after)

    def _tasks(self, submissions: list[PendingSubmission]) -> Iterator[tuple[PendingSubmission, Task]]:
        submissions.reverse()
        while submissions:
            due = submissions.pop()  # its record grows large, and is not needed once it is written
            task = None
            with self._recording_faults(due):
                task = prepare(self._grading, due.record, due.earlier)
                if task is None:
                    self._finish_ungraded(due)
            if task:
                yield due, task

    @contextlib.contextmanager
    def _recording_faults(self, due: PendingSubmission) -> Iterator[None]:
        """No grade is written, and the next run tries the submission again."""
        record = due.record
        try:
            with writing_to(self._grading.autograded(record.student)):
                yield
        except CannotWrite:
            raise
        except Exception as error:
            for logger in (log, self._grading.converter.log):  # for the --debug of either command
                logger.debug("The grader failed on %s", record.student, exc_info=True)
            record.status = "grader fault"
            record.review = True
            record.in_progress = True
            record.previous = due.earlier
            record.notes.append(str(error) if isinstance(error, SetupError) else f"{type(error).__name__}: {error}")
            self._finish_ungraded(due)

    def _points(self, due: PendingSubmission) -> float | None:
        with self._grading.gradebook.transaction(keep=False):
            sheet = self._grading.sheets.find(due.record.student)
        return sheet.final_points if sheet else None

    def _finish_ungraded(self, due: PendingSubmission) -> None:
        """Earlier grades stay. A new student enters the gradebook, or `nbgrader export` would have no row for them."""
        grading = self._grading
        record = due.record
        try:
            check_student_id(record.student)
        except SetupError:
            log.debug("The gradebook cannot hold %r", record.student, exc_info=True)
            self._finish(due, None, None)
            return
        if grading.converter.create_student and not grading.order.is_dry:
            with grading.gradebook.transaction() as book:
                book.update_or_create_student(record.student)
        points = self._points(due)
        if points is not None:
            record.notes.append("the points are those of an earlier run")
            if due.earlier:
                record.tests = due.earlier.tests
                record.causes = due.earlier.causes
                record.layers = due.earlier.layers
        self._finish(due, points, points)

    def _finish(self, due: PendingSubmission, before: float | None, after: float | None) -> None:
        record = due.record
        if not self._grading.order.is_dry:
            self._grading.records.write(record)
            self._grading.backups.drop(*self._grading.results_of(record.student))
        brief = record.model_copy(
            update={"violations": record.violations[:1], "layers": {}, "tests": [], "previous": None}
        )
        self._results.append(SubmissionResult(brief, due.reason, before, after))
        self._on_progress()
