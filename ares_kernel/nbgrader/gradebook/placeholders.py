"""A placeholder stands in autograded/ for a notebook that could not be graded, and states the cause.

The Formgrader and `generate_feedback` need a file with the assignment's cells. It never counts as a result.
"""

import html
from pathlib import Path

from nbformat import NotebookNode
from nbformat.v4 import new_markdown_cell, new_notebook

from ares_kernel.grading.submission.rebuild import rebuild
from ares_kernel.language import _
from ares_kernel.violations.render import visible

EARLIER_ID = "ares-earlier-version"
_NOTICE_ID = "ares-placeholder"  # no student's cell has this id, because a rebuilt notebook's cells are numbered


def placeholder(template: NotebookNode, submitted: NotebookNode | None, reason: str | None) -> NotebookNode:
    """`reason` says why the file is unreadable. Students see it, so a fault, which may quote a test, has none."""
    notebook = rebuild(template, submitted or new_notebook())
    paragraphs = ["## " + _("This notebook could not be graded automatically")]
    if reason:
        paragraphs.append(_quoted(reason))
    else:
        paragraphs.append(_("The grader failed. The cause is in the instructor's class report."))
    if submitted is None:
        paragraphs.append(_("The answer cells below are empty, because the submitted work could not be read."))
    paragraphs.append(_("There are no test results. This work has no grade until it is graded by hand."))
    notebook.cells.insert(0, new_markdown_cell("\n\n".join(paragraphs), id=_NOTICE_ID))
    return notebook


def mark_as_earlier_version(notebook: NotebookNode, reason: str) -> None:
    """Says at the top of a graded notebook that the student has handed in another one, which cannot be read."""
    text = "## " + _("This is an earlier version. The latest submission could not be read.") + f"\n\n{_quoted(reason)}"
    notebook.cells = [new_markdown_cell(text, id=EARLIER_ID), *(c for c in notebook.cells if c.get("id") != EARLIER_ID)]
    notebook.nbformat_minor = max(notebook.nbformat_minor, 5)


def _quoted(reason: str) -> str:
    return f'<pre style="white-space: pre-wrap">{html.escape(visible(reason, 2000))}</pre>'


def is_placeholder(notebook: NotebookNode) -> bool:
    return any(cell.get("id") == _NOTICE_ID for cell in notebook.cells[:1])


def is_result(path: Path) -> bool:
    """Returns whether a graded notebook is at this path. It reads only the start, since notebooks can be large."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return f'"id": "{_NOTICE_ID}"'.encode() not in file.read(200)
