"""A folder in which Ares replaces only the files that it wrote, and that nobody has changed since."""

import hashlib
import itertools
import json
import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from ares_kernel.util.errors import SetupError
from ares_kernel.util.file_writing import save, writing_to

STUDENTS = "students"
_LAST_WRITTEN = "report.html"
_SLACK_SECONDS = 2


class OutputFolder:
    """It logs the checksum of each file before it writes the file, so an interrupted run leaves nothing in doubt."""

    def __init__(self, path: Path, state: Path | None = None) -> None:
        """`state` is the folder for the log, by default `.ares` in `path`."""
        self.path = path
        self.state = state or path / ".ares"
        self.notes: list[str] = []  # about the files that were set aside

    def claim(self, assignment: str, sources: Sequence[Path], is_dry: bool) -> None:
        """Refuses a folder with the user's own files or with another assignment. `sources` contain the tests."""
        file = self.state / "assignment"
        here = [os.path.relpath(source.resolve(), self.path.resolve()) for source in sources]
        earlier = _read_json(file) or {"name": _read_json(self.path / "report.json").get("assignment"), "sources": []}
        advice = f"choose another folder, as in --output {self.path.name}-{assignment}"
        if earlier["name"] is None:
            if not (self.state / "records").exists() and (names := sorted(self.path.glob("[!.]*"))):
                raise SetupError.at(self.path, None, f"it has files of your own, such as {names[0].name}; {advice}")
        elif set(here).isdisjoint(there := earlier["sources"]):
            is_beside = {*map(os.path.dirname, here)} == {*map(os.path.dirname, there)}
            has_moved = not any((self.path / source).exists() for source in there)
            if earlier["name"] != assignment or not (is_beside or has_moved):
                raise SetupError.at(
                    self.path, None, f"it has the results of another assignment, {earlier['name']}; {advice}"
                )
        if not is_dry:
            save(file, json.dumps({"name": assignment, "sources": here}))

    @cached_property
    def _checksums(self) -> set[str]:
        log = self.state / "checksums"
        if not log.exists():
            save(log, "".join(f"{_checksum(path, path.read_bytes())}\n" for path in self._files_of_earlier_release()))
        return set(log.read_text().split())

    def _files_of_earlier_release(self) -> list[Path]:
        """Releases before 0.3.0 kept no log. They wrote the report last, so a later change is somebody's edit."""
        if not (report := self.path / _LAST_WRITTEN).exists():
            return []
        names = ("feedback.html", "results.json", "results.xml", "*.ipynb")
        paths = [
            *self.path.glob("report.*"),
            *(path for name in names for path in self.path.glob(f"{STUDENTS}/*/{name}")),
        ]
        return [path for path in paths if path.stat().st_mtime <= report.stat().st_mtime + _SLACK_SECONDS]

    def is_own(self, path: Path) -> bool:
        return path.is_file() and _checksum(path, path.read_bytes()) in self._checksums

    def save(self, path: Path, text: str | bytes) -> None:
        checksum = _checksum(path, text if isinstance(text, bytes) else text.encode(errors="replace"))
        with writing_to(path.parent):
            if checksum not in self._checksums:
                with (self.state / "checksums").open("a") as log:
                    log.write(f"\n{checksum}")
                self._checksums.add(checksum)
            if path.is_file() and not self.is_own(path):
                names = (f"{path.stem}.edited-{number}{path.suffix}" for number in itertools.count(1))
                kept = path.rename(next(each for each in map(path.with_name, names) if not os.path.lexists(each)))
                self.notes.append(f"{path} was changed by hand, so it is kept as {kept.name}")
        save(path, text)

    def clear(self, folder: Path, pattern: str = "*") -> None:
        for path in filter(self.is_own, list(folder.glob(pattern))):
            path.unlink()


def _checksum(path: Path, data: bytes) -> str:
    return hashlib.sha256(os.fsencode(path.name) + data).hexdigest()[:16]


def _read_json(path: Path) -> dict[str, Any]:
    try:
        found = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return found if isinstance(found, dict) else {}
