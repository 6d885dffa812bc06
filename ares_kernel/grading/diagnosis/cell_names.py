"""A cell's one name in records and reports: its nbgrader id, else its position in the graded notebook."""

import functools
import re
from collections.abc import Callable
from html import escape

from nbformat import NotebookNode

from ares_kernel.grading.submission.recognition import grade_id
from ares_kernel.language import languages, speaking
from ares_kernel.violations.record import show_origin


@functools.cache
def _by_count() -> re.Pattern[str]:
    """How a traceback names a cell, and a card in any language: both by its execution count."""
    names = [r"Cell In ?\[(\d{1,9})\]"]
    for language in languages():
        with speaking(language):
            names.append(re.escape(show_origin("Cell 0")).replace("0", r"(\d{1,9})"))
    return re.compile(rf"\b(?:{'|'.join(names)})(?=, \w+ \d|: [^\W\d])")


def name_of(notebook: NotebookNode, index: int) -> str:
    return grade_id(notebook.cells[index]) or f"cell {index + 1}"


class CellNames:
    """Puts names in the place of the execution counts of one executed notebook."""

    def __init__(self, notebook: NotebookNode) -> None:
        self._by_count = {
            cell.get("execution_count"): name_of(notebook, index) for index, cell in enumerate(notebook.cells)
        }

    def put_into(self, text: str, quote: Callable[[str], str] = str) -> str:
        def named(match: re.Match[str]) -> str:
            return quote(self._by_count.get(int(next(filter(None, match.groups()))), match[0]))

        return _by_count().sub(named, text)

    def put_into_cards(self, cell: NotebookNode) -> None:
        """So that the graded notebook reads as the report does."""
        for output in cell.get("outputs", ()):
            data = output.get("data", {})
            if str(data.get("text/html")).startswith('<div class="ares-card'):
                data["text/html"] = self.put_into(data["text/html"], escape)
                data["text/plain"] = self.put_into(str(data.get("text/plain", "")))
