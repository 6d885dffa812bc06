"""Compares the variables after a restore with those before it, by the checksums that the kernels have reported."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from ares_kernel.protocol.state import DELETED, NO_CHECKSUM
from ares_kernel.supervisor.frontend import Request

_MAX_VARIABLES = 100_000


@dataclass(frozen=True)
class _Value:
    checksum: str
    cell: Request | None  # the cell that last changed it; None for other requests, such as a widget's callback


_ABSENT = _Value(DELETED, None)


@dataclass
class Differences:
    """The variables that a restore must name, each with the number of the cell that last changed it."""

    changed: dict[str, int | None] = field(default_factory=dict)
    unchecked: dict[str, int | None] = field(default_factory=dict)


class Variables:
    """The last known value of each variable. A value from a new kernel replaces that from a lost one."""

    def __init__(self) -> None:
        self._values: dict[str, _Value] = {}
        self._before_kill: dict[int, dict[str, _Value]] = {}  # by the number of a cell that never got to report
        self._unchecked: set[str] = set()

    def note(self, changes: Mapping[str, str], cell: Request | None) -> None:
        for name, checksum in changes.items():
            if name in self._values or len(self._values) < _MAX_VARIABLES:
                self._values[name] = _Value(checksum, cell)

    def note_kill(self, cell: Request) -> None:
        self._before_kill[cell.count] = dict(self._values)

    def note_replay(self, changes: Mapping[str, str], cell: Request, original: "Variables") -> None:
        """Notes a replayed cell. If it was killed in its first run, there is nothing to compare its results with."""
        before = original._before_kill.get(cell.count)
        if before is not None:
            names = set(changes)
            used = self._names_used_by(cell)
            if any(before.get(name, _ABSENT).checksum != self._get(name).checksum for name in used):
                names |= used & (before.keys() | self._values.keys())  # it may have changed others in its first run
            self._unchecked |= {name for name in names if original._values.get(name) is before.get(name)}
        self.note(changes, cell)

    def differences_from(self, original: "Variables") -> Differences:
        found = Differences()
        for name in sorted(self._values.keys() | original._values.keys()):
            old, new = original._get(name), self._get(name)
            checksums = {old.checksum, new.checksum}
            is_unchecked = name in self._unchecked or (NO_CHECKSUM in checksums and DELETED not in checksums)
            cell = (new.cell or old.cell) if is_unchecked or old is _ABSENT else old.cell
            if is_unchecked or len(checksums) > 1:
                (found.unchecked if is_unchecked else found.changed)[name] = cell.count if cell else None
        return found

    def as_original(self) -> "Variables":
        """Returns these values as the ones that the next restore is compared with."""
        original = Variables()
        original._values = self._values
        return original

    def _get(self, name: str) -> _Value:
        return self._values.get(name, _ABSENT)

    def _names_used_by(self, cell: Request) -> set[str]:
        """Returns the words in a cell, and in the cells that its functions and other variables come from."""
        names: set[str] = set()
        pending = {cell}
        while pending:
            words = set(re.findall(r"\w+", pending.pop().code)) - names
            names |= words
            pending |= {origin for word in words if (origin := self._get(word).cell)}
        return names
