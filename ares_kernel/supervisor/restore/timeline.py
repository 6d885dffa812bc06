"""Records the contents of the writable files before each cell, and which files the cells have written."""

import codecs
import logging
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from ares_kernel.assignment.config import SandboxConfig
from ares_kernel.assignment.room_plan import RoomPlan
from ares_kernel.supervisor.progress import Progress
from ares_kernel.supervisor.restore.copies import Copies
from ares_kernel.supervisor.restore.file_access import IS_SUPPORTED, MAX_ENTRIES, UNKNOWN, FileAccessor, Scan, Version

log = logging.getLogger(__name__)

LARGEST_COPY = 32 * 10**6
MAX_AT_FIRST = 64 * 10**6  # most of the files that are there at the start never change
MAX_COPIED = 256 * 10**6
_WRITING = {"create", "overwrite", "delete"}
_OF_SQLITE = ("-journal", "-wal", "-shm")


def reach_of(config: SandboxConfig) -> FileAccessor:
    plan = RoomPlan.of(config, examiner=config.policy.is_isolated)
    roots = {path for path, access in plan.grants() if _WRITING & set(access) and IS_SUPPORTED}
    return FileAccessor(tuple(sorted(roots)), config.rules[None].student.secret, frozenset(config.protected()))


def is_named(path: str, written: Collection[str]) -> bool:
    """Whether the kernel reported writing this file, or the SQLite database that it belongs to."""
    return any(path.removesuffix(suffix) in written for suffix in _OF_SQLITE)


@dataclass
class TimelineStep:
    """One cell's place in the timeline."""

    number: int
    changed: set[str] = field(default_factory=set)  # paths that changed while it ran, for any reason


class Timeline:
    """The file history of an interactive session. It outlives the kernels."""

    def __init__(self, access: FileAccessor, folder: Path) -> None:
        self.access = access
        self.copies = Copies(access, folder)
        self.written: set[str] = set()  # by cells
        self.in_doubt: set[str] = set()  # text files that an editor or native code changed while a cell ran
        self._named: set[str] = set()  # reported by any cell, since a file may stay open
        self._versions: dict[str, list[tuple[int, Version]]] = {}  # each with the first step at which it applies
        self._scan: Scan | None = None
        self._steps = 0

    def before_cell(self) -> TimelineStep:
        self._steps += 1
        self._note_changes(self._steps)
        return TimelineStep(self._steps)

    def after_cell(self, step: TimelineStep, progress: Progress) -> None:
        named = {path for path in progress.written if self.access.includes(path)}
        self._named |= named
        step.changed = self._note_changes(step.number + 1)
        for path in step.changed:
            is_by_cell = progress.has_started_program or is_named(path, self._named) or self._is_binary(path)
            if is_by_cell and not path.endswith(".ipynb"):
                self.written.add(path)
            elif not path.endswith(".ipynb"):
                self.in_doubt.add(path)
        assert self._scan
        unseen = [path for path in named if self._scan.at(path) == UNKNOWN and not path.endswith(".ipynb")]
        step.changed.update(unseen)
        self.written.update(unseen[: max(0, 5 * MAX_ENTRIES - len(self.written))])

    def before(self, step: TimelineStep, path: str) -> Version:
        versions = reversed(self._versions.get(path, []))
        return next((version for since, version in versions if since <= step.number), UNKNOWN)

    def digests(self, path: str) -> set[str | None]:
        return {version.digest for _, version in self._versions.get(path, [])}

    def _note_changes(self, since: int) -> set[str]:
        last = self._scan or Scan()
        most = MAX_COPIED if self._scan else MAX_AT_FIRST
        scan = self._scan = self.access.scan()
        paths = scan.versions.keys() | last.versions.keys()
        new = {path: scan.at(path) for path in paths if scan.at(path) != last.at(path)}
        wanted = {path: version for path, version in new.items() if not path.endswith(".ipynb")}
        for path, version in self.copies.keep_small(wanted, LARGEST_COPY, most).items():
            self._versions.setdefault(path, [(0, last.at(path))]).append((since, version))
        # A path that merely entered or left the scanned set has not changed.
        return {path for path in new if UNKNOWN not in (scan.at(path), last.at(path))}

    def _is_binary(self, path: str) -> bool:
        """Whether the file is binary, and so cannot have been saved by a text editor."""
        try:
            with self.access.reading(path) as file:
                return "\0" in codecs.getincrementaldecoder("utf-8")().decode(file.read(4096))
        except UnicodeDecodeError:
            return True
        except OSError:
            log.debug("%r is not a readable file", path, exc_info=True)
            return False
