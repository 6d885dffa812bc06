"""Which submissions are graded, and why. Nothing is changed here."""

import logging
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import get_args

from ares_kernel.grading import inputs
from ares_kernel.grading.diagnosis.causes import causes_of
from ares_kernel.grading.records import Record, Records, Status
from ares_kernel.nbgrader.submissions import timestamp_in
from ares_kernel.nbgrader.tasks import Grading
from ares_kernel.util.errors import SetupError

log = logging.getLogger(__name__)

DONE = "done before (--force grades them again)"
EXCLUDED = "excluded by the course's config"
NOT_CHOSEN = "left out by --only"


@dataclass(frozen=True)
class PendingSubmission:
    """A submission that is to be graded."""

    record: Record  # the new one
    earlier: Record | None
    reason: str

    @property
    def is_same_work(self) -> bool:
        return self.earlier is not None and self.earlier.inputs.get("submission") == self.record.inputs["submission"]

    @property
    def is_unreadable_as_before(self) -> bool:
        """No notebook of it has ever run, and none will now."""
        earlier = self.earlier
        return self.is_same_work and earlier is not None and earlier.status == "unreadable" and not earlier.layers


@dataclass
class Selection:
    """The submissions of one assignment, sorted out."""

    due: list[PendingSubmission] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)  # by the reason


def choose(grading: Grading, students: Iterable[str]) -> Selection:
    course = grading.converter.coursedir
    source = grading.source
    common = {
        "source": inputs.source_digest(source),
        "settings": inputs.settings_digest(source.seed, bool(grading.settings.hide_hidden_tests)),
    }
    choice = Selection()
    for student in students:
        stored = grading.records.read(student)
        earlier = stored and stored.last_finished
        if student in course.student_id_exclude.split(","):
            choice.skipped[EXCLUDED] += 1
            continue
        if grading.order.only and not _labels(stored).intersection(grading.order.only):
            choice.skipped[NOT_CHOSEN] += 1
            continue
        digests = {"submission": inputs.submission_digest(grading.submitted(student), course.ignore), **common}
        record = Record(student=student, policy_digest=source.config.policy_digest, inputs=digests)
        if reason := "not finished before" if stored and stored.in_progress else _reason(grading, record, earlier):
            if not grading.has_all_notebooks and (earlier is None or inputs.changed_since(earlier, record)):
                record.inputs["source"] = ""  # the other notebooks are still out of date
            choice.due.append(PendingSubmission(record, earlier, reason))
        else:
            choice.skipped[DONE] += 1
    return choice


def _reason(grading: Grading, record: Record, earlier: Record | None) -> str | None:
    """None for a submission whose grades stand."""
    if earlier and not grading.order.is_nbgraders and (changed := inputs.changed_since(earlier, record)):
        return f"{' and '.join(changed)} changed"
    dest = grading.autograded(record.student)
    results = [dest] if grading.has_all_notebooks else [dest / f"{name}.ipynb" for name in grading.notebooks]
    if not all(path.exists() for path in results):
        return "not in autograded/"
    if _has_later_timestamp(grading, record.student):
        return "submission changed"
    return "asked for" if grading.converter.force or grading.order.only else None


def _has_later_timestamp(grading: Grading, student: str) -> bool:
    """nbgrader's own rule, which needs no record."""
    try:
        new = timestamp_in(grading, grading.submitted(student))
        old = timestamp_in(grading, grading.autograded(student))
    except (SetupError, PermissionError):
        log.debug("A timestamp of %s cannot be read, which grading will report", student, exc_info=True)
        return True
    return new is not None and old is not None and new > old


def _labels(record: Record | None) -> set[str]:
    """All that --only finds it by."""
    if record is None:
        return set()
    return {*_spellings(record.status), *(cause.id for cause in causes_of(record)), *_labels(record.previous)}


def _spellings(status: str) -> set[str]:
    return {status, status.replace(" ", "-")}


def require_known(only: Iterable[str], root: str, found: Iterable[tuple[str, str]]) -> None:
    """A mistyped word must not look like a class with nothing to grade."""
    unknown = set(only).difference(*map(_spellings, get_args(Status)))
    for assignment, student in found:
        if unknown:
            unknown -= _labels(Records(root, assignment).read(student))
    if unknown:
        raise SetupError(
            f"--only {min(unknown)}: that is no status ({', '.join(get_args(Status))}), and none of these submissions"
            " has a cause with that id; the class report shows the ids"
        )
