"""Builds the notebook that is graded: the instructor's cells in their order, with the student's answers."""

import copy
from collections import defaultdict
from collections.abc import Collection

from nbformat import NotebookNode, from_dict

from ares_kernel.assignment.cells import cell_id, is_answer, spec_of, tags_of
from ares_kernel.assignment.seal import digest
from ares_kernel.grading.sanitising import clean_text_cell
from ares_kernel.grading.submission.recognition import RELEASED_STUB, is_stub, opening


def _is_fixed(cell: NotebookNode) -> bool:
    return spec_of(cell).is_instructors


def _is_prose(cell: NotebookNode) -> bool:
    return bool(cell.cell_type != "code" and spec_of(cell).role == "free")


def _copies(own: list[NotebookNode], submitted: list[NotebookNode]) -> dict[int, list[int]]:
    """Maps the position of each of the instructor's cells to the indexes of its copies in the submission."""
    copies: dict[int, list[int]] = {position: [] for position in range(len(own))}
    free = dict(enumerate(submitted))
    # Some editors drop metadata, so there are three ways.
    for way in (cell_id, _jupyter_id, _text):
        by_key = defaultdict[str | None, list[int]](list)
        for index, theirs in free.items():
            by_key[way(theirs)].append(index)
        for position, cell in enumerate(own):
            key = way(cell)
            if not key or (copies[position] and way is _text):
                continue
            # Several of the instructor's cells can have the same text, so each takes one.
            taken = by_key[key][:1] if way is _text else by_key[key]
            by_key[key] = by_key[key][len(taken) :]
            copies[position] = sorted([*copies[position], *taken])
            for index in taken:
                del free[index]
    for position, cell in enumerate(own):
        # With no metadata the stub is known by its text, and a copy that was worked in by its first line.
        is_nameless = not any(cell_id(submitted[index]) for index in copies[position])
        if copies[position] and is_nameless and not _is_fixed(cell) and opening(cell).startswith(("def ", "class ")):
            taken = [
                i for i, each in free.items() if each.cell_type == "code" and opening(each).startswith(opening(cell))
            ]
            copies[position] = sorted([*copies[position], *taken])
            for index in taken:
                del free[index]
    return copies


def _jupyter_id(cell: NotebookNode) -> str | None:
    name = cell.get("id")
    return name if isinstance(name, str) else None


def _text(cell: NotebookNode) -> str | None:
    return digest(cell.source) if cell.source.strip() else None


def _matches(own: list[NotebookNode], submitted: list[NotebookNode]) -> tuple[dict[int, int], set[int]]:
    """Maps each submitted cell's index to the position that it fills. Also returns the indexes of unused stubs.

    One copy fills each position. The others stay where they are, as cells that the student added.
    """
    copies = _copies(own, submitted)
    fixed: dict[int, int] = {}
    for position, cell in enumerate(own):
        if copies[position] and _is_fixed(cell):
            # A pasted cell gets a new id, so the id tells the original.
            originals = [index for index in copies[position] if _jupyter_id(submitted[index]) == _jupyter_id(cell)]
            fixed[originals[0] if originals else copies[position][-1]] = position
    matches = dict(fixed)
    stubs: set[int] = set()
    for position, cell in enumerate(own):
        if not copies[position] or _is_fixed(cell):
            continue
        worked_in = [index for index in copies[position] if not is_stub(cell, submitted[index])]
        kept = worked_in or copies[position][:1]
        stubs.update(set(copies[position]) - set(kept))
        if cell.cell_type == "code":
            # A copy below the tests runs after them, as it does for the student, unless there is no other.
            end = min((index for index, later in fixed.items() if later > position), default=len(submitted))
            kept = [index for index in kept if index < end] or kept[:1]
        matches[kept[-1]] = position
    return matches, stubs


def _bare_stubs(template: NotebookNode) -> set[str | None]:
    """The digests that identify a stub that was pasted without its metadata."""
    code = [cell for cell in template.cells if cell.cell_type == "code"]
    stubs = {_text(cell) for cell in code if is_answer(cell)}
    return stubs - {None, *(_text(cell) for cell in code if not is_answer(cell))}


def _with_text_of(cell: NotebookNode, theirs: NotebookNode | None) -> NotebookNode:
    # A restored stub could undo an answer that was written in another cell.
    cell.source = theirs.source.encode(errors="replace").decode() if theirs else ""
    if theirs and cell.cell_type != "code":
        clean_text_cell(cell, theirs.get("attachments"))
    return cell


def student_cell(theirs: NotebookNode, kept_tags: Collection[str]) -> NotebookNode:
    """Copies a submitted cell without its outputs and metadata."""
    kind = theirs.cell_type if theirs.cell_type in ("code", "markdown") else "raw"
    cell = from_dict({"cell_type": kind, "metadata": {}})
    if tags := [tag for tag in tags_of(theirs) if tag in kept_tags]:
        cell.metadata.tags = tags
    if kind == "code":
        cell.outputs = []
        cell.execution_count = None
    return _with_text_of(cell, theirs)


def rebuild(template: NotebookNode, submitted: NotebookNode, skip_tag: str = "skip-execution") -> NotebookNode:
    """Cells that are neither locked nor answers are the student's to edit, and so count as added."""
    notebook = copy.deepcopy(template)
    own = [cell for cell in notebook.cells if _is_fixed(cell) or is_answer(cell)]
    matches, stubs = _matches(own, submitted.cells)
    bare_stubs = _bare_stubs(template)
    # A test may refer to an editable cell by its tag.
    kept_tags = {skip_tag, *(tag for cell in template.cells if spec_of(cell).role == "free" for tag in tags_of(cell))}
    # The instructor's own text may show remote pictures, which a student's may not.
    prose = {(cell.cell_type, cell.source): cell for cell in template.cells if _is_prose(cell)}
    answers: dict[int, NotebookNode] = {}
    added = defaultdict[int, list[NotebookNode]](list)
    anchor = -1
    for index, theirs in enumerate(submitted.cells):
        if index in matches:
            anchor = matches[index]
            answers[anchor] = theirs
        elif index not in stubs and _text(theirs) not in bare_stubs:
            own_text = prose.get((theirs.cell_type, theirs.source))
            added[anchor].append(copy.deepcopy(own_text) if own_text else student_cell(theirs, kept_tags))
    notebook.cells = added[-1]
    for position, cell in enumerate(own):
        notebook.cells += [cell if _is_fixed(cell) else _with_text_of(cell, answers.get(position)), *added[position]]
    notebook.nbformat_minor = 5
    for index, cell in enumerate(notebook.cells):
        cell.id = f"cell-{index + 1}"
        cell.metadata.pop(RELEASED_STUB, None)
    return notebook
