"""Resolves data/essentials.toml for this machine. It lists what Python needs and may use without a grant."""

import functools
import glob
import os
import sys
import sysconfig
import tomllib
from collections.abc import Collection, Iterable, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TypedDict, cast

from ares_kernel.room.description import covers, lies_in

PACKAGE = Path(__file__).resolve().parent.parent


class Essentials(TypedDict):
    """The keys of data/essentials.toml, which explains each."""

    version: int
    read: list[str]
    prefix: list[str]
    shared_folders: list[str]
    shared: list[str]
    not_package_data: list[str]
    process: list[str]
    native_read: list[str]
    loaders: list[str]
    env: list[str]
    host: list[str]
    native_relays: list[str]
    generators: dict[str, str]
    housekeeping: dict[str, list[str]]
    housekeeping_read: dict[str, list[str]]
    housekeeping_write: dict[str, list[str]]
    housekeeping_run: dict[str, list[str]]


ESSENTIALS = cast(Essentials, tomllib.loads((PACKAGE / "data/essentials.toml").read_text(encoding="utf-8")))


def essential_environment(environment: Mapping[str, str]) -> dict[str, str]:
    patterns = ESSENTIALS["env"]
    return {name: value for name, value in environment.items() if any(fnmatchcase(name, p) for p in patterns)}


def installation(private: Collection[str]) -> list[str]:
    """Returns the folders of library code, never a private folder such as the notebook's or the course's."""
    entries = [sysconfig.get_path("stdlib"), str(PACKAGE), *filter(os.path.isabs, sys.path)]
    for name in (getattr(finder, "__module__", "") for finder in sys.meta_path):
        if name.startswith("__editable__"):  # setuptools keeps such packages off sys.path
            entries += getattr(sys.modules.get(name), "MAPPING", {}).values()
    roots = []
    for entry in map(Path, _real(*entries)):
        if str(entry) in private:
            continue
        if _contains_any(entry, private):  # a project installed in place, with notebooks beside its packages
            roots += [str(p.parent) for p in entry.glob("*/__init__.py") if not _contains_any(p.parent, private)]
        else:
            roots.append(str(entry))
    return roots


def readable(private: Collection[str], home: str) -> list[str]:
    prefixes = {sys.prefix, sys.base_prefix}
    paths = [path.replace("~", home, 1) for path in ESSENTIALS["read"]]
    paths += [os.path.join(prefix, name) for prefix in prefixes for name in ESSENTIALS["prefix"]]
    shared_folders = [*ESSENTIALS["shared_folders"], *(os.path.join(prefix, "share") for prefix in prefixes)]
    paths += [os.path.join(folder, name) for folder in shared_folders for name in ESSENTIALS["shared"]]
    paths += [sys.executable, *(os.environ.get(name, "") for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"))]
    system = [path for path in _real(*paths) if not _contains_any(path, private)]
    return list(dict.fromkeys([*installation(private), *system]))


def library_folders(kept_closed: Collection[str]) -> list[str]:
    """The folders of LD_LIBRARY_PATH, where environment modules put their native libraries.

    Entries are often mistakes, such as an empty one, which the loader treats as the current folder. So one counts only
    if it is absolute, contains a library, and contains none of the `kept_closed` paths.
    """
    entries = filter(os.path.isabs, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep))
    places = [os.path.realpath(place) for place in kept_closed]
    folders = (folder for folder in map(os.path.realpath, entries) if not _contains_any(folder, places))
    return [folder for folder in folders if any(glob.iglob("lib*.so*", root_dir=folder))]


def outside_of(secret: Collection[str], paths: Iterable[str]) -> list[str]:
    """Drops the paths inside a secret folder, such as an entry of `sys.path`, but keeps Python's own folders."""
    needed = _real(sys.prefix, sys.base_prefix, str(PACKAGE))
    return [
        path
        for path in paths
        if not any(lies_in(place, path) for place in secret) or any(lies_in(root, path) for root in needed)
    ]


def _real(*paths: str) -> list[str]:
    return list(dict.fromkeys(filter(None, map(_existing, paths))))


@functools.cache
def _existing(path: str) -> str | None:
    return os.path.realpath(path) if os.path.exists(path) else None


def _contains_any(root: Path | str, folders: Collection[str]) -> bool:
    return any(covers(str(root), folder) for folder in folders)
