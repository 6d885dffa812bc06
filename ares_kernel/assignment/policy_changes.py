"""Detects that the policy file has changed since the kernel started."""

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

_POLICY_ERRORS = ("PolicyViolation", "CellTimeout", "LimitExceeded")


def by_content(path: Path) -> object:
    return hashlib.sha256(read_bounded(path, MAX_POLICY_BYTES)).digest()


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
            try:
                state[path] = self._fingerprint(path)
            except (SetupError, OSError):
                log.debug("%s cannot be compared", path, exc_info=True)
        return state
