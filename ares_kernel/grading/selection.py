"""Selects the submissions to grade, and gives the reason for each. It changes nothing."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import get_args

from ares_kernel.grading import inputs
from ares_kernel.grading.adapter import GradeStore, GradingContext, PendingSubmission, Submissions
from ares_kernel.grading.diagnosis.causes import causes_of
from ares_kernel.grading.records import Record, Records, Status
from ares_kernel.util.errors import SetupError

DONE = "done before (--force grades them again)"
EXCLUDED = "excluded by the course's config"
NOT_CHOSEN = "left out by --only"


@dataclass
class Selection:
    """The submissions of one assignment that are graded, and the number of those that are not."""

    pending: list[PendingSubmission] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)  # by reason


def select(context: GradingContext, submissions: Submissions, store: GradeStore, students: Iterable[str]) -> Selection:
    assignment = context.assignment
    common = inputs.common_digests(context)
    selection = Selection()
    for student in students:
        stored = context.records.read(student)
        earlier = stored and stored.last_finished
        if submissions.is_excluded(student):
            selection.skipped[EXCLUDED] += 1
            continue
        if context.options.only and not _labels(stored).intersection(context.options.only):
            selection.skipped[NOT_CHOSEN] += 1
            continue

        digests = {"submission": submissions.digest(student), **common}
        record = Record(student=student, policy_digest=assignment.config.policy_digest, inputs=digests)
        is_unfinished = stored and stored.in_progress
        if reason := "not finished before" if is_unfinished else _reason(context, store, record, earlier):
            if not context.has_all_notebooks and (earlier is None or inputs.changed_since(earlier, record)):
                record.inputs["source"] = ""  # the other notebooks are still out of date
            selection.pending.append(PendingSubmission(record, earlier, reason))
        else:
            selection.skipped[DONE] += 1
    return selection


def _reason(context: GradingContext, store: GradeStore, record: Record, earlier: Record | None) -> str | None:
    """Returns None if the submission's grades are up to date."""
    options = context.options
    if earlier and not options.is_embedded and (changed := inputs.changed_since(earlier, record)):
        return f"{' and '.join(changed)} changed"
    return store.reason_to_grade(record.student) or ("asked for" if options.force or options.only else None)


def _labels(record: Record | None) -> set[str]:
    """The values of --only that select this record."""
    if record is None:
        return set()
    return {*_spellings(record.status), *(cause.id for cause in causes_of(record)), *_labels(record.previous)}


def _spellings(status: str) -> set[str]:
    return {status, status.replace(" ", "-")}


def require_known(only: Iterable[str], root: str, found: Iterable[tuple[str, str]]) -> None:
    """Refuses a mistyped value of --only, which would otherwise look like a class with nothing to grade."""
    unknown = set(only).difference(*map(_spellings, get_args(Status)))
    for assignment, student in found:
        if unknown:
            unknown -= _labels(Records(root, assignment).read(student))
    if unknown:
        raise SetupError(
            f"--only {min(unknown)}: this is not a status ({', '.join(get_args(Status))}), and none of these"
            " submissions has a cause with this id. The class report shows the ids."
        )
