"""Keeps the current versions of files on disk during a restore, so that another process can put them back.

Run as a program, this module is that process, and waits for the supervisor to exit. After a power cut, the next kernel
does the recovery.
"""

import hashlib
import json
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Collection, Iterator, Mapping
from dataclasses import asdict
from pathlib import Path

from jupyter_core.paths import jupyter_runtime_dir

from ares_kernel.room.suppression import suppress_and_log
from ares_kernel.supervisor.restore.file_access import ABSENT, Copies, FileAccessor, Version

_KERNEL_ENDS_SECONDS = 0.3  # the time that a kernel may outlive its supervisor


def _home_of(folder: str) -> Path:
    """Journals are kept in Jupyter's runtime folder, which no policy can grant access to."""
    return Path(jupyter_runtime_dir(), "ares-restore", hashlib.sha256(os.fsencode(folder)).hexdigest()[:12])


class Journal:
    """The journal of one restore. A process must hold its lock to use it."""

    def __init__(self, access: FileAccessor, place: Path) -> None:
        self.present: dict[str, Version] = {}
        self.to_put_back: set[str] = set()
        self.copies = Copies(access, place / "copies")
        self.kept: dict[str, Path] = {}  # backups of overwritten versions, by original path
        self._access = access
        self._place = place
        self._lock = os.open(place, os.O_RDONLY)
        self._watcher: subprocess.Popen[bytes] | None = None

    @classmethod
    def begin(cls, access: FileAccessor, folder: str) -> "Journal":
        home = _home_of(folder)
        home.mkdir(0o700, parents=True, exist_ok=True)
        journal = cls(access, Path(tempfile.mkdtemp(prefix="open-", dir=home)))
        journal._take_lock(wait=True)
        return journal

    @classmethod
    def left_over(cls, access: FileAccessor, folder: str) -> Iterator["Journal"]:
        for index in _home_of(folder).glob("open-*/index.json"):
            journal = cls(access, index.parent)
            if journal._take_lock(wait=False) and index.exists():
                yield journal
            else:
                os.close(journal._lock)

    def watch(self) -> None:
        command = [sys.executable, "-P", "-m", __name__, str(self._place)]
        self._watcher = subprocess.Popen(command, stdin=subprocess.PIPE, cwd=os.sep, start_new_session=True)
        assert self._watcher.stdin
        self._watcher.stdin.write(pickle.dumps(self._access))
        self._watcher.stdin.flush()

    def save(self) -> None:
        index = {"present": {path: asdict(each) for path, each in self.present.items()}, "paths": [*self.to_put_back]}
        with (self._place / "index.new").open("w") as file:
            json.dump(index, file)
        (self._place / "index.new").replace(self._place / "index.json")

    def keep_aside(self, path: str, version: Version) -> None:
        """Saves a permanent backup of a version that is already in `copies`."""
        folder = tempfile.mkdtemp(prefix="kept-", dir=self._place.parent)
        self.kept[path] = Path(shutil.copyfile(self.copies.place_of(version), Path(folder, os.path.basename(path))))

    def put_back(self, known: Mapping[str, Collection[str | None]]) -> list[str]:
        """Puts the files back, after backing up versions whose digest is not `known`. Returns the failed paths."""
        wanted = {path: self.present[path] for path in self.to_put_back}
        for path, present in wanted.items():
            version = self._access.look(path)
            if version.kind == "file" and version.size and version != present and present.can_be_made:
                with suppress_and_log(OSError, "%r cannot be kept aside", path):
                    version = self.copies.keep(path, version)
                    if version.digest != present.digest and version.digest not in known.get(path, ()):
                        self.keep_aside(path, version)
        failed = self.copies.put(wanted)
        for path in failed:
            if wanted[path].digest:
                self.keep_aside(path, wanted[path])
        return failed

    def recover(self, seconds: float) -> None:
        """Finishes an aborted restore. Files changed over `seconds` after the last save are user edits, and stay."""
        file = self._place / "index.json"
        index = json.loads(file.read_text())
        latest = (file.stat().st_mtime + seconds) * 10**9
        self.present = {path: Version(**fields) for path, fields in index["present"].items()}
        missing = {path for path in self.present if self._access.look(path) == ABSENT}
        for path in missing.union(index["paths"]):
            if self._access.look(path).modified <= latest:
                self.to_put_back.add(path)
            elif self.present[path].digest:
                self.keep_aside(path, self.present[path])
        self.put_back({})
        self.end()

    def end(self) -> None:
        (self._place / "index.json").unlink(missing_ok=True)
        shutil.rmtree(self._place, ignore_errors=True)
        os.close(self._lock)
        if self._watcher:
            self._watcher.kill()
            self._watcher.communicate()

    def _take_lock(self, wait: bool) -> bool:
        import fcntl  # Windows has none, and no journal

        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            return False
        return True


def _outlive(place: Path) -> None:
    access = pickle.loads(sys.stdin.buffer.read())  # blocks until the supervisor exits
    time.sleep(_KERNEL_ENDS_SECONDS)
    if place.exists():
        journal = Journal(access, place)
        if journal._take_lock(wait=True) and (place / "index.json").exists():
            journal.recover(float("inf"))


if __name__ == "__main__":
    _outlive(Path(sys.argv[1]))
