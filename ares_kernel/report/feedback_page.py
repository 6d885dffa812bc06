"""Renders a student's feedback page from data/feedback.html.

An instructor opens this page too, so nothing that a student wrote may run. All text is escaped, Markdown is shown as
its source, and only PNG and JPEG outputs become images. The content security policy forbids scripts and requests.
"""

import functools
import re
from collections.abc import Mapping

import jinja2
from nbformat import NotebookNode

from ares_kernel.assignment.cells import USED_NAMES, spec_of
from ares_kernel.grading.diagnosis.cell_names import CellNames, name_of
from ares_kernel.language import _, current_language
from ares_kernel.policy.essentials import PACKAGE
from ares_kernel.report.student_results import StudentResults, number, output_text, plain_text, shortened

_BASE64 = re.compile(r"[A-Za-z0-9+/]+={0,2}")
_MAX_TEXT_LENGTH = 100_000  # of one output


@functools.cache
def _template() -> jinja2.Template:
    text = (PACKAGE / "data" / "feedback.html").read_text(encoding="utf-8")
    template: jinja2.Template = jinja2.Template(text, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    return template


def _output(output: NotebookNode, names: CellNames) -> dict[str, str]:
    data = output.get("data", {})
    text = shortened(output_text(output, names), _MAX_TEXT_LENGTH)
    for kind in ("image/png", "image/jpeg"):
        encoded = "".join(str(data.get(kind, "")).split())
        if _BASE64.fullmatch(encoded):
            return {"image": f"data:{kind};base64,{encoded}", "text": text}
    if data and "text/plain" not in data:
        text = _("This output can only be shown in Jupyter.")
    return {"text": text, "kind": "error" if output.output_type == "error" else ""}


def _cells(notebook: NotebookNode) -> list[dict[str, object]]:
    """Leaves out the cells that Ares generated to run a test file. The table has their results."""
    shown = ((index, cell) for index, cell in enumerate(notebook.cells) if USED_NAMES not in cell.metadata)
    names = CellNames(notebook)
    return [_cell(cell, name_of(notebook, index), names) for index, cell in shown]


def _cell(cell: NotebookNode, name: str, names: CellNames) -> dict[str, object]:
    return {
        "kind": "code" if cell.cell_type == "code" else "prose",
        "name": plain_text(name),  # as in the cards
        "is_test": spec_of(cell).role == "test",
        "source": plain_text(cell.source),
        "outputs": [_output(output, names) for output in cell.get("outputs", ())],
    }


def feedback_page(results: StudentResults, notebooks: Mapping[str, NotebookNode]) -> str:
    return _template().render(
        language=current_language().replace("_", "-"),
        results=results,
        notebooks={plain_text(name): _cells(notebook) for name, notebook in notebooks.items()},
        number=number,
        labels={"test": _("Test"), "result": _("Result"), "points": _("Points"), "hidden": _("hidden")},
    )
