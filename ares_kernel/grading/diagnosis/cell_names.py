"""Names a cell in records and reports by its id, or by its position if it has none."""

import functools
import re
from collections.abc import Callable
from html import escape

from nbformat import NotebookNode

from ares_kernel.assignment.cells import NUMBER, cell_id
from ares_kernel.language import languages, speaking
from ares_kernel.violations.record import is_card, show_origin


@functools.cache
def _by_count() -> re.Pattern[str]:
    """Matches the execution count by which a traceback, or a card in any language, names a cell."""
    names = [r"Cell In ?\[(\d{1,9})\]"]
    for language in languages():
        with speaking(language):
            names.append(re.escape(show_origin("Cell 0")).replace("0", r"(\d{1,9})"))
    return re.compile(rf"\b(?:{'|'.join(names)})(?=, \w+ \d|: [^\W\d])")


def name_of(notebook: NotebookNode, index: int) -> str:
    cell = notebook.cells[index]
    return cell_id(cell) or f"cell {cell.metadata.get(NUMBER, index + 1)}"


class CellNames:
    """Replaces the execution counts of one executed notebook with the names of its cells."""

    def __init__(self, notebook: NotebookNode) -> None:
        self._by_count = {
            cell.get("execution_count"): name_of(notebook, index) for index, cell in enumerate(notebook.cells)
        }

    def put_into(self, text: str, quote: Callable[[str], str] = str) -> str:
        def named(match: re.Match[str]) -> str:
            return quote(self._by_count.get(int(next(filter(None, match.groups()))), match[0]))

        return _by_count().sub(named, text)

    def put_into_cards(self, cell: NotebookNode) -> None:
        """Makes the cards in the graded notebook use the same names as the report."""
        for output in cell.get("outputs", ()):
            data = output.get("data", {})
            if is_card(data):
                data["text/html"] = self.put_into(data["text/html"], escape)
                data["text/plain"] = self.put_into(str(data.get("text/plain", "")))
