"""Tells by its cells which of the instructor's notebooks a file is, and whether anybody has worked in it."""

import ast
import re
from collections.abc import Mapping

from nbformat import NotebookNode

from ares_kernel.assignment.cells import cell_id, is_answer, spec_of
from ares_kernel.assignment.scopes import bound_names, global_reads, is_placeholder
from ares_kernel.assignment.seal import digest
from ares_kernel.assignment.sealing import parse_cell

RELEASED_STUB = "ares_released_stub"  # in the metadata of a template's answer cell: the digest of its released text
EXPECTED_NAMES = "ares_expected_names"  # in the metadata of a template without cells: the names that its tests read
_DEFINED = re.compile(r"^(?:def +|class +)?(\w+)", re.MULTILINE)
_GENERIC = re.compile("BEGIN HIDDEN TESTS|BEGIN MARK SCHEME|YOUR CODE HERE|YOUR ANSWER HERE")


def opening(cell: NotebookNode) -> str:
    """The cell's first line, which usually survives answering, hiding tests, and editors that drop metadata."""
    return str(cell.source.strip().partition("\n")[0].strip())


def is_stub(answer: NotebookNode, theirs: NotebookNode) -> bool:
    """Whether a cell has the text that the instructor's answer cell has now, or had when it was released."""
    return digest(theirs.source) in (digest(answer.source), answer.metadata.get(RELEASED_STUB))


def _code_lines(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines() if line.strip() and not line.lstrip().startswith("#")]


def _is_unanswered(answer: NotebookNode, theirs: NotebookNode) -> bool:
    if answer.cell_type == "code" and _code_lines(theirs.source) in ([], _code_lines(answer.source)):
        return True
    return not theirs.source.strip() or is_stub(answer, theirs)


def definitions(notebook: NotebookNode) -> set[tuple[str, str]]:
    """Returns each name that the notebook defines with more than a placeholder, with the defining code.

    A statement that defines nothing has an empty name.
    """
    found = set()
    for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
        body = parse_cell(cell.source).body
        if not body:  # it may have a syntax error
            found |= {(name, cell.source) for name in _DEFINED.findall(cell.source)}
        for statement in (each for each in body if not is_placeholder(each)):
            found |= {(name, ast.dump(statement)) for name in bound_names([statement], imports=False) or [""]}
    return found


def questions(template: NotebookNode) -> set[str]:
    """Returns the names that an answer may have to define."""
    if EXPECTED_NAMES in template.metadata:
        return set(template.metadata[EXPECTED_NAMES])
    trees = [(spec_of(cell).role, parse_cell(cell.source)) for cell in template.cells if cell.cell_type == "code"]
    read = {name for role, tree in trees if role == "test" for name in global_reads(tree)}
    return read - {name for role, tree in trees if role != "answer" for name in bound_names(tree.body)}


def answers(template: NotebookNode, theirs: NotebookNode) -> set[tuple[str, str]]:
    """Returns each answer cell that the student has worked on, or each expected name, with a key for its content."""
    if EXPECTED_NAMES in template.metadata:
        names = questions(template)
        return {(name, code) for name, code in definitions(theirs) if name in names or not names}
    texts = {digest(cell.source) for cell in theirs.cells}
    found = set()
    for index, answer in enumerate(template.cells):
        if is_answer(answer):
            copies = [cell for cell in theirs.cells if cell_id(cell) == cell_id(answer)]
            found |= {(str(index), digest(each.source)) for each in copies if not _is_unanswered(answer, each)}
            if not copies and digest(answer.source) not in texts:
                found.add((str(index), repr(content(theirs))))  # it may be in any cell
    return found


def answered(template: NotebookNode, theirs: NotebookNode) -> set[str]:
    return {question for question, _ in answers(template, theirs)}


def has_other_answers(template: NotebookNode, graded: NotebookNode, other: NotebookNode) -> bool:
    """Without answer cells, an unfinished answer cannot be told from a finished one, so any difference counts."""
    if EXPECTED_NAMES in template.metadata:
        return not answers(template, other) <= answers(template, graded)
    return not answered(template, other) <= answered(template, graded)


def is_complete(template: NotebookNode, theirs: NotebookNode) -> bool:
    """Whether every answer cell has been worked on."""
    return bool(template.cells) and len(answered(template, theirs)) == sum(map(is_answer, template.cells))


def mentioned_names(text: str) -> set[str]:
    return set(re.findall(r"\w+", text))


def is_untouched(template: NotebookNode, theirs: NotebookNode) -> bool:
    """Whether every answer is still the stub, and no code was added in another cell."""
    if not template.cells:
        return not answered(template, theirs)
    has_added_code = _code_cells(theirs) > _code_cells(template)
    return any(map(is_answer, template.cells)) and not has_added_code and not answered(template, theirs)


def _code_cells(notebook: NotebookNode) -> int:
    return sum(cell.cell_type == "code" and bool(cell_id(cell) or _code_lines(cell.source)) for cell in notebook.cells)


def content(notebook: NotebookNode) -> tuple[tuple[str, str], ...]:
    """Returns a value that is equal for copies that differ only in outputs, metadata and empty cells."""
    return tuple((cell.cell_type, digest(cell.source)) for cell in notebook.cells if cell.source.strip())


def likeness(template: NotebookNode, theirs: NotebookNode) -> float:
    """Returns a score that is above 0 if most of the instructor's cells are present, by id or by first line."""
    if not template.cells:
        return 1
    names = set(filter(None, map(cell_id, template.cells)))
    by_name = len(names & set(map(cell_id, theirs.cells))) / max(len(names), 1)
    # Each line counts once, and a generic stub or marker is no sign of this notebook.
    lines = {line for line in map(opening, template.cells) if line and not _GENERIC.search(line)}
    their_lines = set(map(opening, theirs.cells))
    by_text = sum(any(each.startswith(line) for each in their_lines) for line in lines) / max(len(lines), 1)
    # Names such as q1 come back in every assignment, so some of the text has to agree too.
    fits = by_text > 0.5 or (by_name > 0.5 and (by_text > 0 or not lines))
    return by_name + by_text if fits else 0


def recognise(theirs: NotebookNode, templates: Mapping[str, NotebookNode]) -> list[str]:
    """The names of the notebooks that it fits best. Those of one assignment can have much in common."""
    scores = {name: likeness(template, theirs) for name, template in templates.items()}
    best = max(scores.values(), default=0)
    return [name for name in templates if scores[name] == best > 0]
