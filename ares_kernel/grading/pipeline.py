"""Grades one assignment: it selects submissions, checks the solution, and then prepares, runs and stores each one.

A kill at any moment leaves nothing that the next run cannot repair. A submission's record says that grading is in
progress before its earlier results are touched, and says that it is done only after the store has everything.
"""

import contextlib
import logging
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ares_kernel.grading.adapter import (
    FinishedRun,
    GradeStore,
    GradingContext,
    PendingSubmission,
    PointChange,
    Submissions,
)
from ares_kernel.grading.diagnosis.causes import of_incident
from ares_kernel.grading.records import Record, keep_other_notebooks
from ares_kernel.grading.run.jobs import GradingJob
from ares_kernel.grading.run.pools import Pool
from ares_kernel.grading.run.scheduling import run_in_groups
from ares_kernel.grading.selection import common_digests, select
from ares_kernel.grading.solution import SolutionCheck
from ares_kernel.grading.submission.reading import Submission
from ares_kernel.util.errors import SetupError
from ares_kernel.util.file_writing import CannotWrite, require_writable, writing_to

log = logging.getLogger(__name__)

NO_ROOM = "GRADING WITHOUT THE OS SANDBOX. Only the guard restricts students' code, and it is not a security boundary."

_Prepared = tuple[PendingSubmission, Submission, GradingJob]


@dataclass(frozen=True, kw_only=True)
class SubmissionResult(PointChange):
    """What a run has done to one submission."""

    record: Record  # shortened to its first violation
    reason: str
    full_record: Record | None = None  # only in a dry run, which stores none


@dataclass
class GradedAssignment:
    """What a run has done to one assignment."""

    name: str
    results: list[SubmissionResult] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)  # by reason
    warnings: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    report: Path | None = None
    refusal: str | None = None  # why it was not graded
    still_flagged: int = 0  # the submissions that need review, and were not graded in this run
    marked: list[Record] = field(default_factory=list)  # of the grades that have become outdated, or current again
    pending: int = 0  # the submissions with a question that still has to be graded by hand

    @property
    def manual_grade_warnings(self) -> list[str]:
        """Names each manual grade that keeps a student from getting the points of this run."""
        results = sorted(self.results, key=lambda result: result.record.student)
        lines = [f"{result.record.student}, {note}" for result in results for note in result.low_manual_grades]
        return [*lines, "To use an automatic grade, clear the manual one."] if lines else []


@dataclass
class Pipeline:
    """Takes the submissions of one assignment through all steps. A fault in one of them does not affect the others."""

    context: GradingContext
    submissions: Submissions
    store: GradeStore
    pool: Pool
    on_progress: Callable[[int], None]  # receives the number of submissions that have just been finished or skipped
    _results: list[SubmissionResult] = field(default_factory=list, init=False)

    def grade(
        self, students: Collection[str], everybody: Iterable[str], output_folders: Iterable[Path]
    ) -> GradedAssignment:
        """Raises SetupError if the solution fails, or if one of the output folders cannot be written."""
        context, options = self.context, self.context.options
        context.digests = common_digests(context)
        pending, skipped, marked = select(context, self.submissions, self.store, dict.fromkeys(students), everybody)
        graded = GradedAssignment(context.name, self._results, skipped, marked=marked)
        self.on_progress(skipped.total())
        if pending and not options.is_dry:
            for folder in output_folders:
                require_writable(folder)
        if not all(each.is_unreadable_as_before for each in pending):
            # A button that grades a single submission has to stay quick.
            is_checked = options.checks_solution and (len(pending) > 1 or not options.is_embedded)
            graded.warnings += SolutionCheck(context, self.submissions, self.pool).run(is_checked)
        for record in marked:
            context.records.write(record)
        with context.backups.restoring():
            self._run_all(pending)
        return graded

    def _run_all(self, pending: list[PendingSubmission]) -> None:
        files = self.context.assignment.files
        groups = run_in_groups(
            self._prepare_all(pending), lambda prepared: self.pool.submit(prepared[2], files), self.pool.capacity
        )
        for ended in groups:
            runs = []
            for (each, submission, job), future in ended:
                with self._recording_faults(each):
                    runs.append(FinishedRun(each, submission, job, future.result()))
            for run, change in self.store.save(runs):
                with self._recording_faults(run.pending):
                    if isinstance(change, Exception):
                        raise change
                    self._finish_graded(run, change)

    def _prepare_all(self, pending: list[PendingSubmission]) -> Iterator[_Prepared]:
        pending.reverse()
        while pending:
            each = pending.pop()  # its record grows large, and is not needed once it is written
            job = None
            with self._recording_faults(each):
                submission = self._read(each)
                if submission.notebooks:
                    job = self._make_job(each.student, submission)
                else:
                    self._finish_ungraded(each)
            if job:
                yield each, submission, job

    def _read(self, pending: PendingSubmission) -> Submission:
        record = pending.record
        submission = self.submissions.read(pending.student)
        if not self.context.options.is_dry:
            self._clear(pending, submission)
            submission = self.submissions.run_hook(record, submission, lambda changed: self._clear(pending, changed))
        record.notes += [*submission.unreadable.values(), *submission.notes]
        record.remarks += submission.remarks
        if submission.unreadable:
            record.status = "unreadable"
            record.unreadable = submission.unreadable
            record.review = True
        return submission

    def _clear(self, pending: PendingSubmission, submission: Submission) -> None:
        if not submission.notebooks:
            return
        student = pending.student
        unfinished = Record(student=student, status="grader fault", in_progress=True, notes=["grading was cut short"])
        unfinished.previous = pending.earlier
        self.context.backups.keep(*self._paths_of(student))
        self.context.records.write(unfinished)
        self.store.clear(student, submission)

    def _paths_of(self, student: str) -> list[Path]:
        return [*self.store.paths_of(student), self.context.records.file_for(student)]

    def _make_job(self, student: str, submission: Submission) -> GradingJob:
        context = self.context
        job = self.submissions.make_job(student, submission)
        job.unconfirmable = context.facts.unconfirmable(context.assignment.config.policy)
        job.may_end_false = context.facts.false_results
        job.runs_without_hidden_tests = context.hides_tests and not context.options.is_dry
        return job

    @contextlib.contextmanager
    def _recording_faults(self, pending: PendingSubmission) -> Iterator[None]:
        """After a fault, no grade is written, and the next run tries the submission again."""
        record = pending.record
        try:
            with writing_to(self.store.paths_of(pending.student)[0]):
                yield
        except CannotWrite:
            raise
        except Exception as error:
            for logger in {log, self.context.log}:  # the adapter's own --debug shows it too
                logger.debug("The grader failed on %s", pending.student, exc_info=True)
            record.status = "grader fault"
            record.review = True
            record.in_progress = True
            record.previous = pending.earlier
            record.notes.append(str(error) if isinstance(error, SetupError) else f"{type(error).__name__}: {error}")
            self._finish_ungraded(pending)

    def _finish_graded(self, run: FinishedRun, change: PointChange) -> None:
        pending = run.pending
        if pending.earlier and len(run.outcome.notebooks) < len(self.context.assignment.templates):
            keep_other_notebooks(pending.record, pending.earlier, list(run.outcome.notebooks))
        self._finish(pending, change)

    def _finish_ungraded(self, pending: PendingSubmission) -> None:
        record = pending.record
        points = self.store.save_ungraded(record)
        if points is not None:
            record.notes.append("the points are those of an earlier run")
            if pending.earlier:
                record.tests = pending.earlier.tests
                record.causes = pending.earlier.causes
                record.layers = pending.earlier.layers
        self._finish(pending, PointChange(points, points))

    def _finish(self, pending: PendingSubmission, change: PointChange) -> None:
        record = pending.record
        self.context.records.write(record)
        self.context.backups.drop(*self._paths_of(pending.student))
        # The summary names one violation, preferably one that cost points.
        costly = {cause for test in record.tests for cause in test.causes}
        named = sorted(record.violations, key=lambda incident: of_incident(incident).id not in costly)[:1]
        brief = record.model_copy(update={"violations": named, "layers": {}, "tests": [], "previous": None})
        full_record = record if self.context.options.is_dry else None
        result = SubmissionResult(**vars(change), record=brief, reason=pending.reason, full_record=full_record)
        self._results.append(result)
        self.on_progress(1)
