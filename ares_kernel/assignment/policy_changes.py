"""Notices that a notebook's policy has changed, or that the notebook was moved away from it.

The folder that a notebook was moved from is only a guess, and only used as advice: no policy is loaded from it.
"""

import contextlib
import json
import os
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from pathlib import Path

from ares_kernel.assignment.config import SandboxConfig
from ares_kernel.assignment.seal import read_seal
from ares_kernel.policy.discovery import MAX_POLICY_BYTES, POLICY_NAMES, SEAL_NAME, find_policy, searched_folders
from ares_kernel.room.suppression import suppress_and_log
from ares_kernel.util.errors import SetupError, read_bounded
from ares_kernel.violations import wording
from ares_kernel.violations.record import Violation

MARK = "ares"  # the key in a released notebook's metadata; its `folder` entry is the assignment's folder
_MAX_BYTES = 50 * 10**6
_MAX_FOLDERS = 100  # the most child folders, and the most sibling folders, that are searched
_POLICY_ERRORS = ("PolicyViolation", "CellTimeout", "LimitExceeded")


def notebook_folder(start: Path, notebook: object) -> Path:
    """Returns the notebook's folder if only that one has a policy. `notebook` is its path, if the client reveals it.

    VS Code can start a kernel in any folder.
    """
    path = Path(notebook if isinstance(notebook, str) else "")
    with contextlib.suppress(SetupError, OSError, ValueError):
        if path.is_absolute() and path.is_file() and not find_policy(start) and find_policy(path.parent):
            return path.parent
    return start


def folder_of(notebook: Path) -> str | None:
    """Returns the folder recorded in the notebook at release, or else a nearby folder whose seal lists it."""
    errors = (SetupError, OSError, ValueError, RecursionError)
    with suppress_and_log(errors, "Cannot determine the original folder of %s", notebook):
        return _noted_in(notebook) or next(map(str, _sealed_nearby(notebook)), None)
    return None


def _noted_in(notebook: Path) -> str | None:
    value: object = json.loads(read_bounded(notebook, _MAX_BYTES))
    for key in ("metadata", MARK, "folder"):  # a student can put anything there
        value = value.get(key) if isinstance(value, Mapping) else None
    return value[:200] if isinstance(value, str) else None


def _sealed_nearby(notebook: Path) -> Iterator[Path]:
    here = notebook.parent
    below = islice(here.glob("*/"), _MAX_FOLDERS)
    beside = islice(here.parent.glob("*/"), _MAX_FOLDERS)
    for place in (*here.parents, *sorted(below), *sorted(beside)):
        seal = place / SEAL_NAME
        if place != here and os.path.isfile(seal) and notebook.name in read_seal(seal).notebooks:
            yield place


def by_content(path: Path) -> object:
    return read_bounded(path, MAX_POLICY_BYTES)


def by_time(path: Path) -> object:
    """A fingerprint for use inside the sandbox, where the file may not be readable."""
    status = os.stat(path)
    return status.st_mtime_ns, status.st_size


class PolicyChanges:
    """Compares the policy file after each cell with its state when the policy was read."""

    def __init__(self, config: SandboxConfig, fingerprint: Callable[[Path], object]) -> None:
        if config.policy_file:
            self._paths = [Path(config.policy_file)]
        else:
            self._paths = [place / name for place in searched_folders(Path(config.folder)) for name in POLICY_NAMES]
        self._fingerprint = fingerprint
        self._loaded = self._state()
        self._last_seen = self._loaded

    def notice_after(self, error: str | None) -> Violation | None:
        """Returns a notice once for each change, and again whenever the outdated policy ends a cell with `error`."""
        state = self._state()
        has_changed = state != self._last_seen
        self._last_seen = state
        if state != self._loaded and (has_changed or error in _POLICY_ERRORS):
            return wording.policy_changed()
        return None

    def _state(self) -> dict[Path, object]:
        state = {}
        for path in filter(os.path.exists, self._paths):
            with suppress_and_log((SetupError, OSError), "%s cannot be compared", path):
                state[path] = self._fingerprint(path)
        return state
