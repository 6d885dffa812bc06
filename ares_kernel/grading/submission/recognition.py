"""Tells by its cells which of the instructor's notebooks a file is, and whether anybody has worked in it."""

import re
from collections.abc import Mapping

from nbformat import NotebookNode

from ares_kernel.assignment.cells import cell_id, is_answer
from ares_kernel.assignment.seal import digest

RELEASED_STUB = "ares_released_stub"  # in the metadata of a template's answer cell: the digest of its released text
EXPECTED_NAMES = "ares_expected_names"  # in the metadata of a template without cells: the names that its tests read
_NOT_RELEASED = ("BEGIN HIDDEN TESTS", "BEGIN MARK SCHEME")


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


def answered(template: NotebookNode, theirs: NotebookNode) -> set[int]:
    """The indexes of the answer cells that the student has worked on, or of the expected names that are defined."""
    if names := template.metadata.get(EXPECTED_NAMES):
        code = "\n".join(cell.source for cell in theirs.cells if cell.cell_type == "code")
        defined = set(re.findall(r"^(?:def +|class +)?(\w+)", code, re.MULTILINE))
        return {index for index, name in enumerate(names) if name in defined}
    texts = {digest(cell.source) for cell in theirs.cells}
    found = set()
    for index, answer in enumerate(template.cells):
        if is_answer(answer):
            copies = [cell for cell in theirs.cells if cell_id(cell) == cell_id(answer)]
            is_open = all(_is_unanswered(answer, c) for c in copies) if copies else digest(answer.source) in texts
            if not is_open:
                found.add(index)
    return found


def count_answer_cells(template: NotebookNode) -> int:
    return sum(is_answer(cell) for cell in template.cells) + len(template.metadata.get(EXPECTED_NAMES, ()))


def is_untouched(template: NotebookNode, theirs: NotebookNode) -> bool:
    """Whether every answer is still the stub, and no code was added in another cell."""
    has_added_code = _code_cells(theirs) > _code_cells(template)
    return count_answer_cells(template) > 0 and not has_added_code and not answered(template, theirs)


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
    # Each line counts once, and the generic stub is no sign of this notebook.
    lines = {line for line in map(opening, template.cells) if line and not _says_nothing(line)}
    their_lines = set(map(opening, theirs.cells))
    by_text = sum(any(each.startswith(line) for each in their_lines) for line in lines) / max(len(lines), 1)
    # Names such as q1 come back in every assignment, so some of the text has to agree too.
    fits = by_text > 0.5 or (by_name > 0.5 and (by_text > 0 or not lines))
    return by_name + by_text if fits else 0


def _says_nothing(line: str) -> bool:
    return any(words in line for words in (*_NOT_RELEASED, "YOUR CODE HERE", "YOUR ANSWER HERE"))


def recognise(theirs: NotebookNode, templates: Mapping[str, NotebookNode]) -> list[str]:
    """The names of the notebooks that it fits best. Those of one assignment can have much in common."""
    scores = {name: likeness(template, theirs) for name, template in templates.items()}
    best = max(scores.values(), default=0)
    return [name for name in templates if scores[name] == best > 0]
