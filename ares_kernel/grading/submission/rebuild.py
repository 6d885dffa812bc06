"""Builds the notebook that is graded: the instructor's cells and the student's answers, in the student's order."""

import ast
import copy
import difflib
import json
from collections import defaultdict
from collections.abc import Collection, Iterable

from nbformat import NotebookNode, from_dict

from ares_kernel.assignment.cells import QUESTION, SAVED_OUTPUTS, cell_id, is_answer, is_instructors, spec_of, tags_of
from ares_kernel.assignment.scopes import DEFINITIONS, bound_names, first_line, is_placeholder
from ares_kernel.assignment.seal import digest
from ares_kernel.assignment.sealing import as_python, parse_cell
from ares_kernel.grading.sanitising import clean_text_cell
from ares_kernel.grading.submission.recognition import RELEASED_STUB, is_stub, mentioned_names, opening


def _copies(own: list[NotebookNode], submitted: list[NotebookNode]) -> dict[int, list[int]]:
    """Maps the position of each of the instructor's cells to the indexes of its copies in the submission."""
    copies: dict[int, list[int]] = {position: [] for position in range(len(own))}
    free = dict(enumerate(submitted))

    def take(position: int, indexes: list[int]) -> None:
        copies[position] = sorted([*copies[position], *indexes])
        for index in indexes:
            del free[index]

    # Some editors drop metadata, so there are three ways.
    for way in (cell_id, _jupyter_id, _text):
        by_key = defaultdict[str | None, list[int]](list)
        for index, theirs in free.items():
            by_key[way(theirs)].append(index)
        for position, cell in enumerate(own):
            if key := way(cell):
                if way is not _text:
                    take(position, by_key.pop(key, []))
                elif by_key[key] and not copies[position]:
                    # Several of the instructor's cells can have the same text, so each takes one.
                    take(position, [by_key[key].pop(0)])
    for position, cell in enumerate(own):
        # With no metadata the stub is known by its text, and a copy that was worked in by its first line.
        is_nameless = not any(cell_id(submitted[index]) for index in copies[position])
        if copies[position] and is_nameless and is_answer(cell) and opening(cell).startswith(("def ", "class ")):
            code = (index for index in free if free[index].cell_type == "code")
            take(position, [index for index in code if opening(free[index]).startswith(opening(cell))])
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
        if copies[position] and is_instructors(cell):
            # A pasted cell gets a new id, so the id tells the original.
            originals = [index for index in copies[position] if _jupyter_id(submitted[index]) == _jupyter_id(cell)]
            fixed[originals[0] if originals else copies[position][-1]] = position
    matches = dict(fixed)
    stubs: set[int] = set()
    for position, cell in enumerate(own):
        if not copies[position] or is_instructors(cell):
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
    if theirs and cell.cell_type == "code" and theirs.get("outputs"):
        cell.metadata[SAVED_OUTPUTS] = json.dumps(theirs.outputs)
    if theirs and cell.cell_type != "code":
        clean_text_cell(cell, theirs.get("attachments"))
    return cell


def student_cell(theirs: NotebookNode, kept_tags: Collection[str]) -> NotebookNode:
    """Copies a submitted cell without its outputs and metadata."""
    kind = theirs.cell_type if theirs.cell_type in ("code", "markdown") else "raw"
    cell = from_dict({"cell_type": kind, "metadata": {}})
    if tags := [tag for tag in tags_of(theirs) if tag in kept_tags]:
        cell.metadata.tags = tags
    if isinstance(question := theirs.metadata.get(QUESTION), str):
        cell.metadata[QUESTION] = question[:200]
    if kind == "code":
        cell.outputs = []
        cell.execution_count = None
    return _with_text_of(cell, theirs)


def _typed_into(cell: NotebookNode, theirs: NotebookNode) -> tuple[list[NotebookNode], list[NotebookNode]]:
    """Returns what a student has added to one of the instructor's cells, as cells that go before and after it.

    An edit of the instructor's code is no addition. Neither is what an earlier version of the cell had in its place.
    """
    lines = set(map(str.strip, cell.source.split("\n")))
    new_lines = [line for line in theirs.source.split("\n") if not line.strip() or line.strip() not in lines]
    if not "".join(new_lines).strip():
        return [], []
    body = parse_cell(theirs.source).body if cell.cell_type == "code" else []
    before: list[str] = []
    after = [] if body else new_lines
    given = parse_cell(cell.source).body
    texts = [ast.unparse(statement) for statement in given]
    python = as_python(theirs.source).split("\n") if body else []
    is_above = True
    for statement in (each for each in body if isinstance(each, DEFINITIONS) or not is_placeholder(each)):
        text = "\n".join(python[first_line(statement) - 1 : statement.end_lineno])
        binds = bound_names([statement])
        is_edit = difflib.get_close_matches(ast.unparse(statement)[:2000], [each[:2000] for each in texts], cutoff=0.8)
        if is_edit or isinstance(statement, ast.Assert) or binds & bound_names(given):
            is_above = False
        elif text not in before + after:  # a line can have several statements
            (before if is_above or binds & mentioned_names(cell.source) else after).append(text)

    def as_cells(parts: list[str]) -> list[NotebookNode]:
        typed = from_dict({"cell_type": cell.cell_type, "source": "\n".join(parts).strip(), "metadata": {}})
        return [student_cell(typed, ())] if parts else []

    return as_cells(before), as_cells(after)


class _Order:
    """Keeps the student's order, except that an instructor's cell waits for the earlier cells that it needs."""

    def __init__(self, own: list[NotebookNode]) -> None:
        self.cells: list[NotebookNode] = []
        self._own = own
        self._placed: set[int] = set()
        self._waiting: dict[int, list[NotebookNode]] = {}
        self._first_answer = next((at for at, cell in enumerate(own) if is_answer(cell)), 0)

    def add(self, position: int, cells: list[NotebookNode]) -> None:
        self.place_waiting()  # only now, so that the cells added below an answer come before its test
        if position in self._placed:
            self.cells += [cell for cell in cells if cell is not self._own[position]]
            return
        set_up = range(min(position, self._first_answer))
        self._waiting = {at: [self._own[at]] for at in set_up if at not in self._placed} | self._waiting
        self._waiting[position] = cells
        self.place_waiting(only={*set_up, position})

    def place_waiting(self, only: Collection[int] | None = None) -> None:
        for at in sorted(self._waiting):
            if (only is None or at in only) and not self._has_to_wait(at):
                self.cells += self._waiting.pop(at)
                self._placed.add(at)

    def _has_to_wait(self, position: int) -> bool:
        own, cell = self._own, self._own[position]
        missing = set(range(position)) - self._placed
        if not missing or not is_instructors(cell):
            return False
        answer = max((at for at in range(position) if is_answer(own[at])), default=None)
        if spec_of(cell).role == "test" and answer is not None and missing & {*range(answer, position)}:
            return True
        return bool(mentioned_names(cell.source) & _bound(own[at] for at in missing) - _bound(self.cells))


def _bound(cells: Iterable[NotebookNode]) -> set[str]:
    return {name for cell in cells if cell.cell_type == "code" for name in bound_names(parse_cell(cell.source).body)}


def rebuild(template: NotebookNode, submitted: NotebookNode, skip_tag: str = "skip-execution") -> NotebookNode:
    """Cells that are neither locked nor answers are the student's to edit, and so count as added."""
    notebook = copy.deepcopy(template)
    own = [cell for cell in notebook.cells if is_instructors(cell) or is_answer(cell)]
    matches, stubs = _matches(own, submitted.cells)
    bare_stubs = _bare_stubs(template)
    editable = [cell for cell in template.cells if spec_of(cell).role == "free"]
    # A test may refer to an editable cell by its tag.
    kept_tags = {skip_tag, *(tag for cell in editable for tag in tags_of(cell))}
    # The instructor's own text may show remote pictures, which a student's may not.
    prose = {(cell.cell_type, cell.source): cell for cell in editable if cell.cell_type != "code"}
    order = _Order(own)
    absent = [position for position in range(len(own)) if position not in set(matches.values())]

    def add(position: int, theirs: NotebookNode | None) -> None:
        cell = own[position]
        if is_instructors(cell):
            before, after = _typed_into(cell, theirs) if theirs else ([], [])
            order.add(position, [*before, cell, *after])
        else:
            order.add(position, [_with_text_of(cell, theirs)])

    for index, theirs in enumerate(submitted.cells):
        if index in matches:
            while absent and absent[0] < matches[index]:
                add(absent.pop(0), None)
            add(matches[index], theirs)
        elif index not in stubs and _text(theirs) not in bare_stubs:
            own_text = prose.get((theirs.cell_type, theirs.source))
            order.cells.append(copy.deepcopy(own_text) if own_text else student_cell(theirs, kept_tags))
    for position in absent:
        add(position, None)
    order.place_waiting()
    notebook.cells = order.cells
    notebook.nbformat_minor = 5
    for index, cell in enumerate(notebook.cells):
        cell.id = f"cell-{index + 1}"
        cell.metadata.pop(RELEASED_STUB, None)
    return notebook
