"""Finds the files that packages installed outside site-packages, such as those in the environment's `share` folder.

This runs when a kernel starts, so it searches the metadata as bytes. `importlib.metadata` would be far slower.
"""

import csv
import functools
import os
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from ares_kernel.policy.essentials import ESSENTIALS
from ares_kernel.room.description import closed_below, covers, is_closed

_EXCLUDED = "|".join(map(re.escape, ESSENTIALS["not_package_data"]))
_DATA_ROW = re.compile(rf'\n("?(?:\.\./)++(?!(?:{_EXCLUDED})/)[^\r\n]+)'.encode())
_MODULE_ROWS = re.compile(rb"\n(\w+)[/.](?:.*+\n\1/)*+")  # one match for all adjacent rows of a package
_REQUIREMENT = re.compile(rb"\nRequires-Dist: *([\w.-]+) *(\[?)(.*)")


class Distribution:
    """An installed distribution, described by its .dist-info `folder`. `prefix` is the root of its environment."""

    def __init__(self, folder: str, prefix: str) -> None:
        self.prefix = prefix
        self.release = os.path.basename(folder)
        self._folder = folder
        self.modules = set(map(os.fsdecode, _MODULE_ROWS.findall(self._read("RECORD")))) - {"__pycache__"}

    @functools.cached_property
    def files(self) -> list[str]:
        rows = csv.reader(map(os.fsdecode, _DATA_ROW.findall(self._read("RECORD"))))
        paths = (os.path.realpath(os.path.join(os.path.dirname(self._folder), row[0])) for row in rows)
        # A row or a link that leads out of the environment is ignored.
        return [path for path in paths if covers(self.prefix, path) and os.path.isfile(path)]

    @functools.cached_property
    def folders(self) -> set[str]:
        return {_own_folder(path, self.prefix) for path in self.files} - set(self.files)

    def _read(self, name: str) -> bytes:
        try:
            with open(os.path.join(self._folder, name), "rb", buffering=0) as file:
                return b"\n" + file.read()
        except OSError:
            return b""

    @functools.cached_property
    def requirements(self) -> list[tuple[str, bool, bool]]:
        """The name of each dependency, whether it is optional, and whether it is required with extras of its own."""
        found = _REQUIREMENT.findall(self._read("METADATA").partition(b"\n\n")[0])
        return [(_normalised(name.decode()), b"extra" in rest, bool(bracket)) for name, bracket, rest in found]


@dataclass
class Data:
    """Files that may be read, and the folders around them, which may only be listed."""

    files: set[str] = field(default_factory=set)
    folders: set[str] = field(default_factory=set)

    def __contains__(self, path: str) -> bool:
        return path in self.files or (any(covers(folder, path) for folder in self.folders) and os.path.isdir(path))


class PackageData:
    """The data of the packages in the site-packages folders among `roots`. It reads nothing until it is asked."""

    def __init__(self, roots: Iterable[str], secret: Collection[str]) -> None:
        self._sites = [root for root in roots if os.path.basename(root) in ("site-packages", "dist-packages")]
        self._prefixes = set(map(_prefix_of, self._sites))
        self._secret = secret
        self._known: dict[tuple[str, ...], Data] = {}

    def allows(self, imports: tuple[str, ...], path: str) -> bool:
        return any(covers(prefix, path) for prefix in self._prefixes) and path in self.of(imports)

    def of(self, imports: tuple[str, ...]) -> Data:
        """Returns the data of the packages that an `allow.imports` list permits, and of their dependencies."""
        if imports not in self._known:
            data = Data()
            for each in self._with_dependencies(imports) if imports else ():
                data.files.update(path for path in each.files if not is_closed(path, each.prefix, self._secret))
                folders = (folder for folder in each.folders if not is_closed(folder, each.prefix, self._secret))
                data.folders.update(folder for folder in folders if not closed_below(folder, self._secret))
            self._known[imports] = data
        return self._known[imports]

    def releases(self, imports: tuple[str, ...]) -> list[str]:
        """Returns the name and version of each of these packages, and of their dependencies."""
        return sorted({each.release for each in self._with_dependencies(imports)}) if imports else []

    def owner(self, path: str) -> str | None:
        """Returns the import name of a package whose own data includes `path`."""
        owners = (each for each in self._installed().values() if any(covers(path, file) for file in each.files))
        return min((module for each in owners for module in each.modules), key=_public_first, default=None)

    def _installed(self) -> dict[str, Distribution]:
        return {name: each for site in reversed(self._sites) for name, each in _distributions(site).items()}

    def _with_dependencies(self, imports: tuple[str, ...]) -> Iterable[Distribution]:
        installed = self._installed()
        if "*" in imports:
            return installed.values()
        modules = {name.partition(".")[0] for name in imports}
        pending = [(name, True) for name, each in installed.items() if each.modules & modules]
        seen = set()
        while pending:
            name, with_extras = entry = pending.pop()
            if name in installed and entry not in seen:
                seen.add(entry)
                needed = installed[name].requirements
                pending += [(other, extras) for other, is_optional, extras in needed if with_extras or not is_optional]
        return [installed[name] for name, _with_extras in seen]


@functools.cache
def _distributions(site: str) -> dict[str, Distribution]:
    try:
        names = [name for name in os.listdir(site) if name.endswith(".dist-info")]
    except OSError:
        return {}
    prefix = _prefix_of(site)
    return {_normalised(name.partition("-")[0]): Distribution(os.path.join(site, name), prefix) for name in names}


def _prefix_of(site: str) -> str:
    """Returns PREFIX for PREFIX/lib/python3.X/site-packages, and for PREFIX/Lib/site-packages on Windows."""
    return os.path.normpath(os.path.join(site, "../.." if os.name == "nt" else "../../.."))


def _own_folder(path: str, prefix: str) -> str:
    """Returns PREFIX/share/NAME for a file below it. For a file directly in PREFIX/share, it returns the file."""
    return os.path.join(prefix, *path.removeprefix(prefix).lstrip(os.sep).split(os.sep)[:2])


def _normalised(name: str) -> str:
    return name.lower().replace("-", "_").replace(".", "_")


def _public_first(module: str) -> tuple[bool, str]:
    return module.startswith("_"), module
