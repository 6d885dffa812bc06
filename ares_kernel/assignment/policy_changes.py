"""Notices that the policy on disk is no longer the one that a kernel was started with."""

import hashlib
import logging
import os
from collections.abc import Callable
from pathlib import Path

from ares_kernel.assignment.config import SandboxConfig
from ares_kernel.policy.discovery import MAX_POLICY_BYTES, POLICY_NAMES, searched_folders
from ares_kernel.util.errors import SetupError, read_bounded
from ares_kernel.violations import wording
from ares_kernel.violations.record import Violation

log = logging.getLogger(__name__)

_UNDER_THE_POLICY = ("PolicyViolation", "CellTimeout", "LimitExceeded")


def by_content(path: Path) -> object:
    return hashlib.sha256(read_bounded(path, MAX_POLICY_BYTES)).digest()


def by_time(path: Path) -> object:
    """For inside the sandbox, which may not read the file."""
    status = os.stat(path)
    return status.st_mtime_ns, status.st_size


class PolicyChanges:
    """Made when the policy is read, and asked after each cell."""

    def __init__(self, config: SandboxConfig, fingerprint: Callable[[Path], object]) -> None:
        if config.policy_file:
            self._paths = [Path(config.policy_file)]
        else:
            self._paths = [place / name for place in searched_folders(Path(config.folder)) for name in POLICY_NAMES]
        self._fingerprint = fingerprint
        self._loaded = self._state()
        self._told = self._loaded

    def notice_after(self, error: str | None) -> Violation | None:
        """Once for each change, and again whenever the earlier policy has ended a cell with `error`."""
        state = self._state()
        is_news = state != self._told
        self._told = state
        if state != self._loaded and (is_news or error in _UNDER_THE_POLICY):
            return wording.policy_changed()
        return None

    def _state(self) -> dict[Path, object]:
        state = {}
        for path in filter(os.path.exists, self._paths):
            try:
                state[path] = self._fingerprint(path)
            except (SetupError, OSError):
                log.debug("%s cannot be compared", path, exc_info=True)
        return state
