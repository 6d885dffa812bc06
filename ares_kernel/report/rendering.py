"""Renders a notebook's cells as inert HTML, for the feedback and for `ares review`. Formulas become MathML."""

import html
import logging
import re
from collections.abc import Iterable

from latex2mathml.converter import convert
from nbformat import NotebookNode

from ares_kernel.assignment.cells import USED_NAMES, spec_of
from ares_kernel.grading.diagnosis.cell_names import CellNames, name_of
from ares_kernel.grading.sanitising import inert_bundle, inert_html, markdown_as_html
from ares_kernel.language import _
from ares_kernel.report.student_results import output_text, plain_text, shortened
from ares_kernel.violations.render import is_card

log = logging.getLogger(__name__)

_MAX_TEXT_LENGTH = 100_000  # of one output
_CODE_OR_FORMULA = re.compile(r"<(pre|code)\b.{0,20000}?</\1>|\$\$([^$<]{1,3000})\$\$|\$([^$<]{1,1000})\$", re.DOTALL)
STYLE = """
.cell { margin: .8rem 0; overflow-x: auto; }
.cell pre { max-height: none; margin: 0; padding: .5rem .8rem; background: none; font: .85rem/1.45 ui-monospace, monospace; white-space: pre-wrap; }
.cell .source { border: 1px solid #8884; border-radius: 6px; background: #8881; }
.cell p { margin: .5rem 0; }
.cell table { width: auto; min-width: 0; border: 0; border-collapse: collapse; }
.cell :is(th, td) { position: static; padding: .1rem .5rem; border: 1px solid #8884; }
.cell img { display: block; max-width: 100%; margin: .5rem 0; background: white; }
pre.error { border-left: 3px solid #d9534f; }
"""  # noqa: E501


def _formula(match: re.Match[str]) -> str:
    try:
        return (
            match[0]
            if match[1]
            else convert(html.unescape(match[2] or match[3]), display="block" if match[2] else "inline")
        )
    except Exception:
        log.debug("A formula is shown as its source", exc_info=True)
        return match[0]


def _with_formulas(markup: str) -> str:
    return inert_html(_CODE_OR_FORMULA.sub(_formula, markup))


def preformatted(text: str, kind: str = "") -> str:
    return f'<pre class="{kind}">{html.escape(shortened(text, _MAX_TEXT_LENGTH))}</pre>' if text else ""


def _output(output: NotebookNode, names: CellNames) -> str:
    data = {kind: str(value) for kind, value in inert_bundle(output.get("data", {})).items()}
    text = plain_text(data["text/plain"]) if "text/plain" in data else output_text(output, names)
    for kind in (kind for kind in data if kind.startswith("image/")):
        return f'<img src="data:{kind};base64,{"".join(data[kind].split())}" alt="{html.escape(text)}">'
    if "text/html" in data:
        return inert_html(names.put_into(data["text/html"], html.escape)) if is_card(data) else data["text/html"]
    if "text/markdown" in data or "text/latex" in data:
        return _with_formulas(markdown_as_html(data.get("text/markdown") or data["text/latex"], {}))
    return preformatted(text, "error" if output.output_type == "error" else "")


def cells_as_html(notebook: NotebookNode, cells: Iterable[NotebookNode] | None = None) -> str:
    """Leaves out the cells that Ares generated to run a test file."""
    wanted = set(map(id, notebook.cells if cells is None else cells))
    names = CellNames(notebook)
    parts = []
    for index, cell in enumerate(notebook.cells):
        if id(cell) not in wanted or USED_NAMES in cell.metadata or not (cell.source or cell.get("outputs")):
            continue
        if cell.cell_type == "markdown":
            body = _with_formulas(markdown_as_html(cell.source, cell.get("attachments", {})))
        else:
            label = (f"{_('Test')} " if spec_of(cell).role == "test" else "") + plain_text(name_of(notebook, index))
            body = f"<small>{html.escape(label)}</small>{preformatted(plain_text(cell.source), 'source')}"
            body += "".join(_output(output, names) for output in cell.get("outputs", ()))
        parts.append(f'<div class="cell">{body}</div>')
    return "\n".join(parts)
