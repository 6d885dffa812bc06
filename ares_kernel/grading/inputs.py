"""Digests of everything that a grade depends on, which tell when it is out of date."""

import hashlib
import json
import logging
from collections.abc import Collection, Mapping
from pathlib import Path

from ares_kernel.assignment.cells import marks_of, tags_of
from ares_kernel.grading.adapter import GradingContext
from ares_kernel.grading.assignment import Assignment
from ares_kernel.grading.files import File, loaded, regular_files
from ares_kernel.grading.records import Record
from ares_kernel.util.errors import SetupError

log = logging.getLogger(__name__)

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
    if folder.is_symlink():
        return ""
    try:
        files, others = regular_files(folder, ignore)
        return _digest([_fingerprints(files), sorted(others)])
    except (SetupError, OSError):
        log.debug("%s has no digest", folder, exc_info=True)
        return ""


def source_digest(source: Assignment) -> str:
    """Ignores outputs, so running and saving a notebook does not change the digest."""
    notebooks = {
        name: [(cell.cell_type, cell.source, marks_of(cell), tags_of(cell)) for cell in template.cells]
        for name, template in source.templates.items()
    }
    modules = {name: module.source for name, module in source.config.modules.items()} | source.config.test_files
    shared = {name: (file.size, file.mtime_ns) for name, file in source.shared.items()}
    return _digest([notebooks, modules, _fingerprints(source.files), shared]) + source.solution_digest


def common_digests(context: GradingContext) -> dict[str, str]:
    """Returns the digests that are the same for all students, apart from the policy's."""
    assignment = context.assignment
    return {"source": source_digest(assignment), "settings": _digest([assignment.seed, context.hides_tests])}


def changed_since(earlier: Record, now: Record) -> list[str]:
    """The names of the inputs that differ. A record of version 0.1.0 knows only its policy."""
    changed = [name for name, digest in earlier.inputs.items() if now.inputs.get(name) != digest]
    if earlier.policy_digest != now.policy_digest:
        changed.append("policy")
    return changed
