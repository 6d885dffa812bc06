"""Gives each replayed cell the file versions that it first saw, and puts the current ones back afterwards."""

import logging

from ares_kernel.room.matching import covers
from ares_kernel.supervisor.progress import Progress
from ares_kernel.supervisor.restore.file_access import Version
from ares_kernel.supervisor.restore.journal import Journal
from ares_kernel.supervisor.restore.timeline import LARGEST_COPY, MAX_AT_FIRST, Timeline, TimelineStep, is_named

log = logging.getLogger(__name__)

MAX_WRITTEN = 2 * 10**9  # bytes of the files that cells have written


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
