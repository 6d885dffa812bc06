"""The files in `grading.shared`, which are read in place. Each run's folder has links to them."""

import fnmatch
import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from ares_kernel.assignment.config import SandboxConfig
from ares_kernel.policy.matching import covers
from ares_kernel.policy.secret_places import closed_below
from ares_kernel.util.errors import SetupError


@dataclass(frozen=True)
class SharedFile:
    """The real path of one file. Its size and modification time reveal a change without reading the file."""

    path: Path
    size: int
    mtime_ns: int


SharedFiles = dict[str, SharedFile]  # by relative name, with forward slashes


def find_shared(
    config: SandboxConfig, ignore: Collection[str], own: Collection[str]
) -> tuple[SandboxConfig, SharedFiles]:
    """Returns a config that allows access to exactly the shared files, and those files.

    `ignore` contains patterns, and `own` contains the names of files to skip.
    """
    # The rules for a module depend on its location, so modules are copied rather than shared.
    finder = _Finder(config, [*ignore, "*.ipynb", "*.py"], own)
    for name in config.policy.grading.shared:
        finder.add(name)
    return config.changed(secret=(*config.secret, *finder.left_out)).for_grading(shared=finder.places), finder.files


class _Finder:
    """Walks the shared paths of one assignment's source."""

    def __init__(self, config: SandboxConfig, ignore: Collection[str], own: Collection[str]) -> None:
        self.files: SharedFiles = {}
        self.places: dict[str, str] = {}
        self.left_out: list[str] = []
        self._config = config
        self._ignore = ignore
        self._own = own

    def add(self, name: str) -> None:
        path = Path(self._config.folder, name)
        if not path.exists():
            raise self._refusal(name, f"{self._config.folder} has no such file or folder")
        self._add_place(name, path)
        self._walk(name, path.resolve())
        if not any(covers(name, found) for found in self.files):
            raise self._refusal(name, "it contains no data files; notebooks, modules and ignored files are not shared")

    def _add_place(self, name: str, path: Path) -> None:
        real = os.path.realpath(path)
        if any(covers(real, private) or covers(private, real) for private in self._config.private_files):
            raise self._refusal(name, "it links to a private file")
        if path.is_dir() and (covers(real, self._config.folder) or self._holds_a_secret(real)):
            raise self._refusal(name, "it points to a folder that contains protected course files")
        self.places[name] = real

    def _holds_a_secret(self, folder: str) -> bool:
        return folder in self._config.secret or bool(closed_below(folder, self._config.secret))

    def _walk(self, name: str, path: Path) -> None:
        is_wanted = name not in self._own and not any(fnmatch.fnmatch(path.name, each) for each in self._ignore)
        if is_wanted and path.is_file():
            if path.is_symlink():
                self._add_place(name, path)
                path = path.resolve()
            found = path.stat()
            self.files[name] = SharedFile(path, found.st_size, found.st_mtime_ns)
        elif path.is_symlink():
            return  # nbgrader does not follow links to folders either
        elif is_wanted and path.is_dir():
            for entry in sorted(os.listdir(path)):
                self._walk(f"{name}/{entry}", path / entry)
        else:
            self.left_out.append(str(path))

    def _refusal(self, name: str, cause: str) -> SetupError:
        return SetupError(f"{self._config.policy_file}: grading.shared names {name}, but {cause}")
