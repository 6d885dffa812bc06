"""Finds the cells that `run_cell` can refer to.

The Jupyter protocol does not tell a kernel what a notebook contains. A batch run has the notebook, and uses
`index_of`. In a live notebook, `CellLog` combines two sources: the saved file gives the order of the cells, and the
requests so far give the text that was last run in each. If they do not identify a cell for certain, its text is None.
"""

import json
import logging
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from ares_kernel.assignment.cells import Cell, spec_of, tags_of
from ares_kernel.util.errors import SetupError

log = logging.getLogger(__name__)

METADATA_KEY = "ares_cells"  # in the metadata of a request
EDITED_KEY = "ares_edited"  # likewise, for `CellLog.edited`
ABOVE = ""  # the key of the answer cell above the test
FUNCTION = "run_cell"
MAX_NOTEBOOK_BYTES = 100 * 10**6
_MAX_NOTEBOOKS = 50  # in one folder

# Maps a name to the text and the execution count of each different cell that has it.
CellIndex = dict[str, list[tuple[str | None, int]]]


class AnswerNotFound(LookupError):
    """`run_cell` cannot tell which cell is the answer, so a person has to look."""


def _text_of(cell: Cell) -> str:
    return "".join(cell["source"]).rstrip()


def _names_of(cell: Cell) -> list[str]:
    return [name for name in (spec_of(cell).id, *tags_of(cell)) if isinstance(name, str) and name]


def _named_positions(cells: Sequence[Cell], test: int) -> Iterator[tuple[str, int]]:
    code = [at for at, cell in enumerate(cells) if cell["cell_type"] == "code" and not spec_of(cell).is_instructors]
    # In a notebook that marks no cell as an answer, any code cell that is not a test counts as one.
    answers = [at for at in code if spec_of(cells[at]).role == "answer"]
    answers = answers or [at for at in code if _text_of(cells[at]) and FUNCTION not in _text_of(cells[at])]
    yield from ((ABOVE, at) for at in [at for at in answers if at < test][-1:])
    yield from ((name, at) for at in code if at != test for name in _names_of(cells[at]))


def index_of(cells: Sequence[Cell], test: int) -> CellIndex:
    """Returns the index for the cell at position `test`, in a notebook that runs from top to bottom."""
    index: CellIndex = {}
    for name, at in _named_positions(cells, test):
        index.setdefault(name, []).append((_text_of(cells[at]), cells[at].get("execution_count") or 0))
    return index


class _Run(NamedTuple):
    """One execution of a cell. Not every front end sends the cell's id."""

    text: str
    execution_count: int
    cell_id: str | None
    names: list[str]
    time: float


class CellLog:
    """Remembers the cells that were run in a live notebook."""

    def __init__(self, folder: str, read: Callable[[Path], bytes]) -> None:
        self._folder = Path(folder)
        self._read = read
        self._runs: list[_Run] = []
        self._saved_at = 0.0  # of the notebook that is being searched
        self.edited: set[str] = set()  # the texts that ran last in cells which were saved with another text since

    def add(self, text: str, count: int, metadata: Mapping[str, Any]) -> None:
        """JupyterLab sends the cell's id and all its metadata with a request."""
        try:
            names = _names_of({"cell_type": "code", "metadata": metadata})
        except (AttributeError, TypeError):
            names = []
        cell_id = metadata.get("cellId")
        self._runs.append(_Run(text.rstrip(), count, cell_id if isinstance(cell_id, str) else None, names, time.time()))

    def index(self) -> CellIndex:
        """Returns the index for the cell that was added last."""
        found: CellIndex = {}
        self.edited.clear()
        for cells in self._notebooks():
            try:
                for test in self._positions_of_test(cells):
                    for name, at in _named_positions(cells, test):
                        found.setdefault(name, []).append(self._last_run(cells, at))
            except (AttributeError, LookupError, TypeError):
                log.debug("A notebook has a damaged cell", exc_info=True)
        for name in {name for run in self._runs for name in run.names} - found.keys():
            last = {run.cell_id: run for run in self._runs if name in run.names}
            found[name] = [(run.text, run.execution_count) for run in last.values()]
        # A copy of the notebook in the same folder has cells that were never run here.
        return {name: [*{each for each in cells if each[0] is not None}] or cells[:1] for name, cells in found.items()}

    def _notebooks(self) -> Iterator[list[Cell]]:
        opened = self._folder / os.path.basename(os.environ.get("JPY_SESSION_NAME", ""))
        is_known = opened.suffix == ".ipynb" and opened.exists()
        for path in [opened] if is_known else islice(self._folder.glob("*.ipynb"), _MAX_NOTEBOOKS):
            try:
                self._saved_at = path.stat().st_mtime
                yield json.loads(self._read(path))["cells"]
            except (SetupError, OSError, ValueError, LookupError, TypeError, RecursionError):
                log.debug("%s is not a readable notebook", path, exc_info=True)

    def _positions_of_test(self, cells: list[Cell]) -> list[int]:
        test = self._runs[-1]
        if by_id := [at for at, cell in enumerate(cells) if test.cell_id and cell.get("id") == test.cell_id]:
            return by_id
        code = [at for at, cell in enumerate(cells) if cell["cell_type"] == "code" and _text_of(cell)]
        matching = [number for number, at in enumerate(code) if _text_of(cells[at]) == test.text]
        # If two tests have the same text, the cell that ran just before tells them apart.
        previous = [run.text for run in self._runs[-2:-1]]
        in_order = [number for number in matching if number and [_text_of(cells[code[number - 1]])] == previous]
        return [code[number] for number in in_order or matching]

    def _last_run(self, cells: list[Cell], at: int) -> tuple[str | None, int]:
        cell = cells[at]
        names = {spec_of(cell).id} - {None}
        saved = {_text_of(each) for each in cells}
        ids = {each.get("id") for each in cells} - {None}
        for run in reversed(self._runs[:-1]):
            if run.cell_id in ids:
                if run.cell_id == cell["id"]:
                    if run.text != _text_of(cell) and run.time < self._saved_at:
                        self.edited.add(run.text)
                    return run.text, run.execution_count
            elif names.intersection(run.names) or run.text == _text_of(cell):
                return run.text, run.execution_count
            elif run.cell_id is None and run.text not in saved:
                return None, 0  # this may have been a newer version of the cell, which is not saved
        return (None if _text_of(cell) else ""), 0
