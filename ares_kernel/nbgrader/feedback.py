"""`generate_feedback`, with the hidden tests left out on request."""

import re
from typing import Any

from nbformat import NotebookNode
from nbformat.v4 import new_output
from nbgrader.converters.base import BaseConverter
from nbgrader.preprocessors import ClearHiddenTests

from ares_kernel.nbgrader.settings import Ares
from ares_kernel.violations.errors import error_content
from ares_kernel.violations.record import MIME, Violation
from ares_kernel.violations.render import as_bundle

_COLOUR = re.compile(r"\x1b\[[\d;]*m")


class DiscreetFeedback(BaseConverter):  # type: ignore[misc]
    def convert_notebooks(self) -> None:
        if Ares(parent=self).hide_hidden_tests:
            self.exporter._preprocessors.insert(0, self._hide)
        super().convert_notebooks()

    def _hide(self, notebook: NotebookNode, resources: Any) -> tuple[NotebookNode, Any]:
        clearer, hidden = ClearHiddenTests(parent=self), set[str]()
        for cell in notebook.cells:
            if cell.cell_type != "code":
                continue
            lines = set(map(str.strip, cell.source.splitlines()))
            is_test = cell.metadata.get("nbgrader", {}).get("locked") or cell.metadata.get("nbgrader", {}).get("grade")
            if has_hidden := bool(is_test and clearer._remove_hidden_test_region(cell)):
                hidden |= {line for line in lines - set(map(str.strip, cell.source.splitlines())) if len(line) > 8}
                cell.source = f"{cell.source}\n# Hidden tests ran here.".lstrip()
            # A later cell's traceback can pass through a function of a hidden test.
            outputs = (_discreet(each) if has_hidden or _quotes(each, hidden) else each for each in cell.outputs)
            cell.outputs = list(filter(None, outputs))
        return notebook, resources


def _quotes(output: NotebookNode, lines: set[str]) -> bool:
    text = _COLOUR.sub("", "\n".join([*output.get("traceback", ()), output.get("text", ""), str(output.get("data"))]))
    return any(line in text for line in lines)


def _discreet(output: NotebookNode) -> NotebookNode | None:
    """An error's name, and what was blocked. Messages and printed text can give a test's values away."""
    if output.output_type == "error":
        return new_output("error", **error_content(output.ename, "in a hidden test"))  # type: ignore[no-any-return]
    if output.output_type == "stream" and output.name == "stderr":
        return new_output("stream", name="stderr", text="A hidden test wrote to stderr.\n")  # type: ignore[no-any-return]
    if card := Violation.from_json(output.get("data", {}).get(MIME)):
        card.place = None if card.place and card.place.trusted else card.place
        return new_output("display_data", as_bundle(card))  # type: ignore[no-any-return]
    return None
