"""Selects the submissions to grade, and gives the reason for each. It changes nothing.

Digests of everything that a grade depends on tell when it is out of date.
"""

import hashlib
import itertools
import json
import os
import platform
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import get_args

from ares_kernel.assignment.cells import marks_of, tags_of
from ares_kernel.grading.adapter import GradeStore, GradingContext, PendingSubmission, Submissions
from ares_kernel.grading.assignment import Assignment
from ares_kernel.grading.files import MAX_FILES, File, loaded, regular_files
from ares_kernel.grading.records import Record, Records, Status
from ares_kernel.policy.matching import covers, resolve_path
from ares_kernel.policy.model import leaves_folder
from ares_kernel.room.description import is_closed
from ares_kernel.room.suppression import suppress_and_log
from ares_kernel.util.errors import SetupError

_CHANGING = ("/dev", "/proc", "/run", "/sys")
MAX_READ_BYTES = 20 * 10**6  # a larger file is identified by its size and time, to keep each run quick


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _fingerprint(file: File) -> str:
    if isinstance(file, Path) and (found := file.stat()).st_size > MAX_READ_BYTES:
        return f"{found.st_size} {found.st_mtime_ns}"
    return hashlib.sha256(loaded(file).data).hexdigest()


def _fingerprints(files: Mapping[str, File]) -> dict[str, str]:
    return {name: _fingerprint(file) for name, file in files.items()}


def submission_digest(folder: Path, ignore: Collection[str]) -> str:
    """Returns an empty string for a folder that cannot be read. Reading the submission reports the cause."""
    if not folder.is_symlink():
        with suppress_and_log((SetupError, OSError), "%s has no digest", folder):
            files, others = regular_files(folder, ignore)
            return _digest([_fingerprints(files), sorted(others)])
    return ""


def source_digest(source: Assignment) -> str:
    """Ignores outputs, so running and saving a notebook does not change the digest."""
    notebooks = {
        name: [(cell.cell_type, cell.source, marks_of(cell), tags_of(cell)) for cell in template.cells]
        for name, template in source.templates.items()
    }
    modules = {name: module.source for name, module in source.config.modules.items()} | source.config.grading.test_files
    shared = {name: (file.size, file.mtime_ns) for name, file in source.shared.items()}
    return _digest([notebooks, modules, _fingerprints(source.files), shared]) + source.solution_digest


def common_digests(context: GradingContext) -> dict[str, str]:
    """Returns the digests that are the same for all students, apart from the policy's."""
    assignment = context.assignment
    return {
        "source": source_digest(assignment),
        "settings": _digest([assignment.seed, context.hides_tests, context.room, assignment.settings]),
        "data": _digest(list(itertools.islice(_outside_files(assignment), MAX_FILES))),
        "software": _digest(_versions(assignment)),
    }


def _outside_files(assignment: Assignment) -> Iterator[tuple[str, int, int]]:
    """Yields the size and time of each file that the policy lets code read, but not change, outside its folder."""
    config = assignment.config
    parts = (config.policy, *config.policy.policies.values())
    grants = [grant for part in parts for grant in (*part.allow.files, *part.trusted.allow.files)]
    base = assignment.place or config.folder
    places = [(resolve_path(grant.path, base, config.home), grant) for grant in grants if leaves_folder(grant.path)]
    changing = [*_CHANGING, *(top for top, grant in places if top and set(grant.access) - {"read", "execute"})]

    def is_data(path: str, granted: str) -> bool:
        return not (is_closed(path, granted, config.secret) or any(covers(each, path) for each in changing))

    for top in sorted({top for top, _ in places if top}):
        walk = os.walk(top) if os.path.isdir(top) else [("", [], [top])]
        for folder, folders, names in walk:
            visible = sorted(name for name in folders if name[0] != ".")
            folders[:] = [name for name in visible if is_data(os.path.join(folder, name), top)]
            for path in (os.path.join(folder, name) for name in sorted(names)):
                if is_data(path, top) and os.path.isfile(path):
                    yield path, os.path.getsize(path), os.stat(path).st_mtime_ns


def _versions(assignment: Assignment) -> list[str]:
    """Lists Python, Ares, the packages that students or tests may import, and what those depend on."""
    config = assignment.config
    names = [name for rights in config.all_rights(trusted=False) for name in rights.allow.imports]
    names += [name.partition(":")[0] for name in assignment.imports if not name.startswith("ares_kernel")]
    return [platform.python_version(), version("ares-kernel"), *config.package_data.releases(tuple(names))]


def changed_since(earlier: Record, now: Record) -> list[str]:
    """The names of the inputs that differ. A record without the versions was made by an earlier release of Ares."""
    changed = [name for name, digest in now.inputs.items() if earlier.inputs.get(name, digest) != digest]
    if earlier.policy_digest != now.policy_digest:
        changed = [*(name for name in changed if name not in ("software", "data")), "policy"]  # it decides on both
    return changed if "software" in earlier.inputs else ["software"]


DONE = "done before (--force grades them again)"
EXCLUDED = "excluded by the course's config"
NOT_CHOSEN = "left out by --only"


def select(
    context: GradingContext,
    submissions: Submissions,
    store: GradeStore,
    students: Collection[str],
    others: Iterable[str],
) -> tuple[list[PendingSubmission], Counter[str], list[Record]]:
    """Returns the submissions to grade, the number skipped for each reason, and the records to write again.

    Those are the records of skipped submissions, and of the `others`, that have become outdated, or current again.
    """
    options = context.options
    pending, skipped, marked = [], Counter[str](), []
    for student in dict.fromkeys([*students, *others]):
        stored = context.records.read(student)
        is_asked_for = student in students
        if not (is_asked_for or stored):
            continue
        earlier = stored and stored.last_finished
        digests = submissions.digests(student) | context.digests
        if (file := context.records.choices_of(student)).exists():
            context.choices[student] = json.loads(file.read_bytes()).get(digests["submission"], {})
        digests["choice of file"] = _digest(context.choices.get(student, {}))
        record = Record(student=student, policy_digest=context.assignment.config.policy_digest, inputs=digests)
        changed = changed_since(earlier, record) if earlier else []
        if not is_asked_for:
            excuse = ""
        elif student in submissions.excluded:
            excuse = EXCLUDED
        elif options.only and not _labels(stored).intersection(options.only):
            excuse = NOT_CHOSEN
        elif reason := _reason(context, store, student, stored, changed):
            if not context.has_all_notebooks and (changed or not earlier) and len(context.assignment.templates) > 1:
                record.inputs["source"] = ""  # the other notebooks are still out of date
            pending.append(PendingSubmission(record, earlier, reason))
            continue
        else:
            excuse = DONE
        skipped.update([excuse] if excuse else [])
        if stored and stored.outdated != changed:
            marked.append(stored.model_copy(update={"outdated": changed}))
    return pending, skipped, marked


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
