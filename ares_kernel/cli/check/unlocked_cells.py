"""Reports, for `ares check`, cells that appear to be the instructor's but are not locked.

Most unlocked cells are intentional: imports, examples, data, and checks for the student's own use. So a cell is only
reported if its text marks it as the instructor's, or if only the tests use it.
"""

import ast
import re
from collections.abc import Iterator
from pathlib import Path

from nbformat import NotebookNode

from ares_kernel.assignment.scopes import bound_names, global_reads
from ares_kernel.assignment.sealing import TRUSTED_TAG, is_marked, parse_cell
from ares_kernel.cli.check.findings import Finding

_FOR_THE_STUDENT = re.compile(r"BEGIN SOLUTION|(?i:your (code|answer|solution))|NotImplementedError|\bTODO\b")
_TEST_MARK = re.compile(r"^\s*#+\s*(BEGIN HIDDEN TESTS|(HASHED )?AUTOTEST)\b", re.MULTILINE)
# Matches only comments about the whole cell. A comment such as "do not change the seed" is normal.
_DO_NOT_EDIT = re.compile(
    r"^\s*#.*\b(do not|don['\N{RIGHT SINGLE QUOTATION MARK}]t) (edit|modify|change|alter)( or \w+)?"
    r"(\W*$|( anything in| the code in)? this cell)",
    re.MULTILINE | re.IGNORECASE,
)
_WORTH_POINTS = re.compile(r"^\s*#.*([(\[]|worth )[1-9]\d* ?(points?|pts?|marks?)\b", re.MULTILINE | re.IGNORECASE)


def unlocked_findings(path: Path, notebook: NotebookNode) -> Iterator[Finding]:
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    for_tests = _names_for_tests_alone(cells)
    remedy = "lock it" if any("nbgrader" in cell.metadata for cell in cells) else f"tag it {TRUSTED_TAG}"
    for number, cell in enumerate(cells, 1):
        if is_marked(cell) or _is_answer(cell):
            continue
        tree = parse_cell(cell.source)
        asserts = any(isinstance(node, ast.Assert) for node in tree.body)
        if _TEST_MARK.search(cell.source) or (asserts and _WORTH_POINTS.search(cell.source)):
            message = "it looks like a test, but gives no points, and students can change it; make it a test cell"
        elif _DO_NOT_EDIT.search(cell.source):
            message = f"it is marked 'do not edit', but students can edit it, and it has only their rights; {remedy}"
        elif names := sorted(bound_names(tree.body, imports=False) & for_tests):
            message = f"it defines {', '.join(names)}, which only the tests use and students can change; {remedy}"
        else:
            continue
        yield Finding("note", "unlocked", f"{path}, Cell {number}: this cell is not locked: {message}")


def _flag(cell: NotebookNode, name: str) -> bool:
    return bool(cell.metadata.get("nbgrader", {}).get(name))


def _is_answer(cell: NotebookNode) -> bool:
    return _flag(cell, "solution") or (not is_marked(cell) and bool(_FOR_THE_STUDENT.search(cell.source)))


def _names_for_tests_alone(cells: list[NotebookNode]) -> set[str]:
    """Returns the names that a test reads and that are unrelated to any answer."""
    if not any(_flag(cell, "solution") for cell in cells):  # any unlocked cell may then be an answer
        return set()
    tested: set[str] = set()
    statements = (node for cell in cells if _is_answer(cell) for node in parse_cell(cell.source).body)
    answers = bound_names(statements, imports=False)
    taken: set[str] = set()  # names that an answer reads or a locked cell defines
    for cell in cells:
        tree = parse_cell(cell.source)
        reads = global_reads(tree)
        bound = bound_names(tree.body, imports=False)
        if is_marked(cell):
            taken |= bound
            if _flag(cell, "grade"):
                tested |= reads
        elif _is_answer(cell) or reads & answers:  # a value computed from an answer counts as an answer
            answers |= bound
            taken |= reads
    return tested - answers - taken
