"""The messages that `%ares restore` shows."""

import os
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from ares_kernel.language import _, ngettext
from ares_kernel.supervisor.restore.rewind import Rewind
from ares_kernel.supervisor.restore.variables import Differences
from ares_kernel.violations.render import visible

_MAX_NAMED = 8


def _listed(items: Collection[object]) -> str:
    names = [visible(str(item)) for item in items]
    return ", ".join(names[:_MAX_NAMED]) + (", …" if len(names) > _MAX_NAMED else "")


def _names(paths: Collection[str], folder: str) -> str:
    return _listed(sorted(os.path.relpath(path, folder) for path in paths))


def nothing_to_restore() -> str:
    return _(
        "There is nothing to restore: this kernel has not lost the results of any cell. "
        "If you restarted the kernel, your variables cannot be restored. Run your cells again from the top."
    )


def ran(cells: int) -> str:
    return ngettext("Ran {count} earlier cell again.", "Ran {count} earlier cells again.", cells).format(count=cells)


def interrupted() -> str:
    return _("The restore did not finish. Your earlier cells are still recorded. Run %ares restore again.")


def no_space(error: OSError) -> str:
    return _("Nothing was run, because no safe copy of your files can be made: {error}").format(error=error)


def in_part(cells: Collection[int]) -> str:
    text = _("These cells ran only up to the statement that was stopped or failed, so the rest is missing: {cells}")
    return text.format(cells=", ".join(map(str, cells)))


def of_variables(differences: Differences) -> Iterator[str]:
    if differences.changed:
        text = _("These variables are missing or may have other values than before, so compute them again: {names}")
        yield text.format(names=_with_cells(differences.changed))
    if differences.unchecked:
        text = _("These variables could not be compared with their earlier values, so check them: {names}")
        yield text.format(names=_with_cells(differences.unchecked))


def _with_cells(variables: Mapping[str, int | None]) -> str:
    labelled = _("{name} (cell {number})")
    return ", ".join(
        labelled.format(name=visible(name), number=cell) if cell else visible(name) for name, cell in variables.items()
    )


def widgets(cells: Collection[int]) -> str:
    return _("Widgets do not answer until you run these cells again: {cells}").format(cells=", ".join(map(str, cells)))


def files_written_again() -> str:
    return _("On this system, the cells have also written their files again.")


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
