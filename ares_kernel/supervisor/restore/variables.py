"""Compares the variables before and after a restore by their checksums, and words what the restore has found."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from ares_kernel.language import _, ngettext
from ares_kernel.protocol.state import DELETED, NO_CHECKSUM
from ares_kernel.supervisor.frontend import Request
from ares_kernel.supervisor.restore.timeline import Rewind
from ares_kernel.violations.record import visible

_MAX_VARIABLES = 100_000
_MAX_NAMED = 8  # files in one message


@dataclass(frozen=True)
class _Value:
    checksum: str
    cell: Request | None  # the cell that last changed it; None for other requests, such as a widget's callback


_ABSENT = _Value(DELETED, None)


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

    def differences_from(self, original: "Variables") -> Iterator[str]:
        """Yields the messages that name each doubtful variable, with the number of the cell that last changed it."""
        changed: list[str] = []
        unchecked: list[str] = []
        for name in sorted(self._values.keys() | original._values.keys()):
            old, new = original._get(name), self._get(name)
            checksums = {old.checksum, new.checksum}
            is_unchecked = name in self._unchecked or (NO_CHECKSUM in checksums and DELETED not in checksums)
            cell = (new.cell or old.cell) if is_unchecked or old is _ABSENT else old.cell
            if is_unchecked or len(checksums) > 1:
                (unchecked if is_unchecked else changed).append(_with_cell(visible(name), cell))
        if changed:
            text = _("These variables are missing or may have other values than before, so compute them again: {names}")
            yield text.format(names=", ".join(changed))
        if unchecked:
            text = _("These variables could not be compared with their earlier values, so check them: {names}")
            yield text.format(names=", ".join(unchecked))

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


def _names(paths: Collection[str], folder: str) -> str:
    names = sorted(os.path.relpath(path, folder) for path in paths)
    return ", ".join(map(visible, names[:_MAX_NAMED])) + (", …" if len(names) > _MAX_NAMED else "")


def ran(cells: int) -> str:
    return ngettext("Ran {count} earlier cell again.", "Ran {count} earlier cells again.", cells).format(count=cells)


def _with_cell(name: str, cell: Request | None) -> str:
    return _("{name} (cell {number})").format(name=name, number=cell.count) if cell else name


def kept_aside(kept: Mapping[str, Path], folder: str) -> Iterator[str]:
    for path, place in list(kept.items())[:_MAX_NAMED]:
        text = _(
            "{name} changed during the restore. If something is missing, a backup of the other version is in {place}"
        )
        yield text.format(name=_names([path], folder), place=visible(str(place)))


def of_files(rewind: Rewind, folder: str) -> Iterator[str]:
    if rewind.not_rewound:
        text = _("There is no earlier copy of these files, so what the cells read from them may differ: {names}")
        yield text.format(names=_names(rewind.not_rewound, folder))
    if rewind.not_put_back:
        text = _("These files could not be put back as they were before the restore: {names}")
        yield text.format(names=_names(rewind.not_put_back, folder))
    yield from kept_aside(rewind.journal.kept, folder)
