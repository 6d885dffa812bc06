"""Selects the submissions to grade, and gives the reason for each. It changes nothing."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import get_args

from ares_kernel.grading import inputs
from ares_kernel.grading.adapter import GradeStore, GradingContext, PendingSubmission, Submissions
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
    marked: list[Record] = field(default_factory=list)  # of skipped ones that have become outdated, or current again


def select(
    context: GradingContext,
    submissions: Submissions,
    store: GradeStore,
    students: Collection[str],
    others: Iterable[str],
) -> Selection:
    """`others` are not graded, but their grades may have become outdated."""
    options = context.options
    selection = Selection()
    for student in dict.fromkeys([*students, *others]):
        stored = context.records.read(student)
        is_asked_for = student in students
        if not (is_asked_for or stored):
            continue
        earlier = stored and stored.last_finished
        digests = submissions.digests(student) | context.digests
        record = Record(student=student, policy_digest=context.assignment.config.policy_digest, inputs=digests)
        changed = inputs.changed_since(earlier, record) if earlier else []
        if not is_asked_for:
            excuse = ""
        elif submissions.is_excluded(student):
            excuse = EXCLUDED
        elif options.only and not _labels(stored).intersection(options.only):
            excuse = NOT_CHOSEN
        elif reason := _reason(context, store, student, stored, changed):
            if not context.has_all_notebooks and (changed or not earlier) and len(context.assignment.templates) > 1:
                record.inputs["source"] = ""  # the other notebooks are still out of date
            selection.pending.append(PendingSubmission(record, earlier, reason))
            continue
        else:
            excuse = DONE
        selection.skipped.update([excuse] if excuse else [])
        if stored and stored.outdated != changed:
            selection.marked.append(stored.model_copy(update={"outdated": changed}))
    return selection


def _reason(
    context: GradingContext, store: GradeStore, student: str, stored: Record | None, changed: list[str]
) -> str | None:
    """Returns None if the submission's grades are up to date."""
    if stored and stored.in_progress:
        return "not finished before"
    if changed:
        return f"{' and '.join(changed)} changed"
    return store.reason_to_grade(student) or ("asked for" if context.options.force or context.options.only else None)


def _labels(record: Record | None) -> set[str]:
    """The values of --only that select this record."""
    if record is None:
        return set()
    return {*_spellings(record.status), *(cause.id for cause in record.causes), *_labels(record.previous)}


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
