"""Stores copies of file versions, named by their digest."""

import hashlib
import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from ares_kernel.supervisor.restore.file_access import ABSENT, FileAccessor, Version

log = logging.getLogger(__name__)

_PIECE = 2**20


class Copies:
    """A store of file copies, in a folder that no kernel can open."""

    def __init__(self, access: FileAccessor, folder: Path) -> None:
        self.size = 0
        self._access = access
        self._folder = folder

    def keep(self, path: str, version: Version) -> Version:
        """Copies the file, and returns the version with its digest filled in."""
        if version.kind != "file":
            return version
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        digest = hashlib.sha256()
        partial = self._folder / "partial"
        try:
            with self._access.reading(path) as file, partial.open("wb") as copy:
                for start in range(0, version.size, _PIECE):  # stop at the recorded size, even if the file is growing
                    piece = file.read(min(_PIECE, version.size - start))
                    digest.update(piece)
                    copy.write(piece)
            whole = self._folder / digest.hexdigest()
            if not whole.exists():
                self.size += version.size
            partial.replace(whole)
        finally:
            partial.unlink(missing_ok=True)
        return replace(version, digest=digest.hexdigest())

    def keep_small(self, versions: Mapping[str, Version], largest: int, most: int) -> dict[str, Version]:
        """Copies the files, smallest first, until the store contains `most` bytes."""
        kept = dict(versions)
        for path, version in sorted(versions.items(), key=lambda item: item[1].size):
            if version.size <= min(largest, most - self.size):
                try:
                    kept[path] = self.keep(path, version)
                except OSError:
                    log.debug("%r cannot be copied", path, exc_info=True)
        return kept

    def place_of(self, version: Version) -> Path:
        if not version.digest or not version.digest.isalnum():
            raise FileNotFoundError("there is no copy of that version")
        return self._folder / version.digest

    def put(self, wanted: Mapping[str, Version]) -> list[str]:
        """Restores each path to the given version. Returns the paths that failed."""
        failed = set()
        for step, paths in ((self._clear, sorted(wanted, reverse=True)), (self._make, sorted(wanted))):
            for path in paths:
                try:
                    step(path, wanted[path])
                except OSError:
                    log.debug("%r cannot be given its version", path, exc_info=True)
                    failed.add(path)
        return sorted(failed)

    def _clear(self, path: str, wanted: Version) -> None:
        present = self._access.look(path)
        if not wanted.can_be_made or (present.kind == "unknown" and wanted != ABSENT):
            raise OSError("one of the two versions is not known")
        if present.kind not in (wanted.kind, "absent", "unknown"):
            self._access.remove(path, present)

    def _make(self, path: str, wanted: Version) -> None:
        present = self._access.look(path)
        if wanted.kind == "folder" and present.kind != "folder":
            self._access.make_folder(path, wanted)
        elif wanted.kind == "file" and present != wanted:
            with self.place_of(wanted).open("rb") as content:
                self._access.write(path, content, wanted)
