"""The notebook that runs: the instructor's cells in their order, with only text from the submission."""

import copy
from collections import defaultdict
from typing import Any

from nbformat import NotebookNode, from_dict

from ares_kernel.trust.seal import digest
from ares_kernel.trust.sealing import is_marked


def _flags(cell: NotebookNode) -> dict[str, Any]:
    return dict(cell.metadata.get("nbgrader", {}))


def _is_fixed(cell: NotebookNode) -> bool:
    flags = _flags(cell)
    return is_marked(cell) or (not flags.get("solution") and any(map(flags.get, ("locked", "grade", "task"))))


def _matches(own: list[NotebookNode], submitted: list[NotebookNode]) -> dict[int, int]:
    """From a submitted cell's index to the instructor's. Some editors drop metadata, so there are three ways."""
    ways = (
        lambda cell: _flags(cell).get("grade_id"),
        lambda cell: cell.get("id"),
        lambda cell: cell.source.strip() and digest(cell.source),
    )
    found: dict[int, int] = {}
    for way in ways:
        # Of two copies the later one counts, as in nbgrader.
        theirs = {key: at for at, cell in enumerate(submitted) if at not in found and isinstance(key := way(cell), str)}
        for position, cell in enumerate(own):
            if position not in found.values() and (key := way(cell)) and key in theirs:
                found[theirs.pop(key)] = position
    return found


def _with_text_of(cell: NotebookNode, theirs: NotebookNode | None) -> NotebookNode:
    # A restored stub could undo an answer that was written in another cell.
    cell.source = theirs.source.encode(errors="replace").decode() if theirs else ""
    attachments = theirs.get("attachments") if theirs and cell.cell_type != "code" else None
    if isinstance(attachments, dict):
        images = {name: bundle for name, bundle in attachments.items() if isinstance(bundle, dict)}
        cell.attachments = from_dict({n: {k: v for k, v in b.items() if isinstance(v, str)} for n, b in images.items()})
    return cell


def _added(theirs: NotebookNode) -> NotebookNode:
    kind = theirs.cell_type if theirs.cell_type in ("code", "markdown") else "raw"
    skipped = "skip-execution" in theirs.metadata.get("tags", ())
    cell = {"cell_type": kind, "metadata": {"tags": ["skip-execution"]} if skipped else {}}
    return _with_text_of(from_dict(cell | ({"outputs": [], "execution_count": None} if kind == "code" else {})), theirs)


def rebuild(master: NotebookNode, submitted: NotebookNode) -> NotebookNode:
    """Cells that are neither locked nor answers are the student's to edit, and so count as added."""
    notebook = copy.deepcopy(master)
    own = [cell for cell in notebook.cells if _is_fixed(cell) or _flags(cell).get("solution")]
    matches = _matches(own, submitted.cells)
    answers: dict[int, NotebookNode] = {}
    added, anchor = defaultdict[int, list[NotebookNode]](list), -1
    for index, theirs in enumerate(submitted.cells):
        if index in matches:
            anchor = matches[index]
            answers[anchor] = theirs
        else:
            added[anchor].append(_added(theirs))
    notebook.cells = added[-1]
    for position, cell in enumerate(own):
        notebook.cells += [cell if _is_fixed(cell) else _with_text_of(cell, answers.get(position)), *added[position]]
    notebook.nbformat_minor = 5
    for index, cell in enumerate(notebook.cells):
        cell.id = f"cell-{index + 1}"
    return notebook
