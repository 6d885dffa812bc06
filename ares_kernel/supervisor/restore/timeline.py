"""Records the writable files around each cell, and gives each replayed cell the versions that it first saw."""

import codecs
import os
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from ares_kernel.assignment.config import SandboxConfig
from ares_kernel.assignment.room_plan import RoomPlan
from ares_kernel.room.description import covers
from ares_kernel.room.suppression import suppress_and_log
from ares_kernel.supervisor.frontend import Progress
from ares_kernel.supervisor.restore.file_access import MAX_ENTRIES, UNKNOWN, Copies, FileAccessor, Scan, Version
from ares_kernel.supervisor.restore.journal import Journal

IS_SUPPORTED = os.name == "posix"
LARGEST_COPY = 32 * 10**6
MAX_AT_FIRST = 64 * 10**6  # most of the files that are there at the start never change
MAX_COPIED = 256 * 10**6
MAX_WRITTEN = 2 * 10**9  # bytes of the files that cells have written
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
            if not path.endswith(".ipynb"):
                is_by_cell = progress.has_started_program or is_named(path, self._named) or self._is_binary(path)
                (self.written if is_by_cell else self.in_doubt).add(path)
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
        with suppress_and_log(OSError, "%r is not a readable file", path), self.access.reading(path) as file:
            try:
                return "\0" in codecs.getincrementaldecoder("utf-8")().decode(file.read(4096))
            except UnicodeDecodeError:
                return True
        return False


class Rewind:
    """Create this while no kernel runs. OSError means that the backup failed, and no file was changed."""

    def __init__(self, timeline: Timeline, folder: str) -> None:
        self.not_rewound: set[str] = set()  # files whose earlier version could not be provided
        self.not_put_back: list[str] = []
        self._timeline = timeline
        self._access = timeline.access
        self._scan = self._access.scan()
        self._rewound: set[str] = set()
        self._named: set[str] = set()
        self._as_left: dict[str, Version] = {}
        self.journal = Journal.begin(self._access, folder)
        try:
            self._save_present()
        except BaseException:
            self.journal.end()
            raise

    def _save_present(self) -> None:
        journal = self.journal
        written = {path: self._access.look(path) for path in self._timeline.written}
        for path, version in sorted(written.items(), key=lambda item: item[1].size):
            fits = journal.copies.size + version.size <= MAX_WRITTEN and version.mode & 0o400
            journal.present[path] = journal.copies.keep(path, version) if fits else version
        # A cell that empties a folder also deletes files that were added since it first ran.
        others = {path: version for path, version in self._scan.versions.items() if path not in written}
        journal.present |= journal.copies.keep_small(others, LARGEST_COPY, journal.copies.size + MAX_AT_FIRST)
        journal.to_put_back = {path for path, version in written.items() if version.kind != "unknown"}
        self._as_left = written
        journal.save()
        journal.watch()

    def before_cell(self, step: TimelineStep) -> bool:
        """Resets the files to the versions that the cell first saw. Returns whether there are any such files."""
        self._adopt_edits(besides=set())
        paths = [path for path in self._as_left if self.journal.present[path].can_be_made]
        versions = {path: self._timeline.before(step, path) for path in paths}
        wanted = {path: version for path, version in versions.items() if version.can_be_made}
        self._rewound |= wanted.keys() - set(self._timeline.copies.put(wanted))
        self.not_rewound |= (step.changed & self._timeline.written) - self._rewound
        self._as_left = {path: self._access.look(path) for path in self._as_left}
        return bool(wanted)

    def after_cell(self, step: TimelineStep, progress: Progress) -> None:
        journal = self.journal
        self._named |= progress.written
        for path in self._changed_by_name(progress.written):
            journal.present.setdefault(path, self._scan.at(path))
            if journal.present[path].kind != "unknown":
                journal.to_put_back.add(path)
        self._adopt_edits(besides=step.changed | {path for path in self._as_left if is_named(path, progress.written)})
        self._as_left = {path: self._access.look(path) for path in self._as_left}
        journal.save()

    def finish(self) -> None:
        journal = self.journal
        self.not_put_back = journal.put_back({path: self._timeline.digests(path) for path in journal.to_put_back})
        for path in self._timeline.in_doubt - journal.to_put_back:
            present = journal.present.get(path)
            version = self._access.look(path)
            if present and present.digest and version != present:
                again = journal.copies.keep_small({path: version}, LARGEST_COPY, 2 * MAX_WRITTEN)[path]
                if again.digest != present.digest:
                    journal.keep_aside(path, present)
        journal.end()

    def _changed_by_name(self, written: set[str]) -> set[str]:
        """Returns the reported paths that really changed, including the contents of a moved folder."""
        paths = {path for path in written if self._access.includes(path)}
        folders = [path for path in paths if self._scan.at(path).kind == "folder"]
        below = {path for path in self._scan.versions if any(covers(folder, path) for folder in folders)}
        gone = {path for path in below if self._access.look(path).kind == "absent"}
        return {path for path in paths | gone if self._access.look(path) != self._scan.at(path)}

    def _adopt_edits(self, besides: set[str]) -> None:
        """Treats a change that no cell explains as an edit by the user, and makes it the current version."""
        journal = self.journal
        for path, left in self._as_left.items():
            version = self._access.look(path)
            is_of_database = path.endswith(("-wal", "-shm")) or f"{path}-journal" in self._named
            if path not in besides and version != left and version.kind == "file" and not is_of_database:
                if journal.present[path].digest:
                    journal.keep_aside(path, journal.present[path])
                journal.present[path] = journal.copies.keep(path, version)
                journal.save()
