"""Reads an instructor's notebooks in nbgrader's format, with nbgrader's default delimiters, without nbgrader."""

import copy
import math
import re
from dataclasses import dataclass
from pathlib import Path

from nbformat import NotebookNode

from ares_kernel.assignment.cells import is_answer, spec_of
from ares_kernel.assignment.notebook_file import read_notebook
from ares_kernel.grading.submission.rebuild import rebuild
from ares_kernel.report.marks import Column
from ares_kernel.standalone.suite import Suite
from ares_kernel.util.errors import SetupError

_CODE_STUB = ["# YOUR CODE HERE", "raise NotImplementedError()"]
_TEXT_STUB = ["YOUR ANSWER HERE"]
_AUTOTEST = re.compile(r"^\s*#+\s*(HASHED )?AUTOTEST\b", re.MULTILINE)


@dataclass(kw_only=True)
class NotebookSuite(Suite):
    """Its tests run where they stand, as in an nbgrader course."""

    def combine(self, name: str, submitted: NotebookNode) -> NotebookNode:
        return rebuild(self.templates[name], submitted)

    def visible_texts(self, name: str, notebook: NotebookNode) -> dict[int, str]:
        return {
            index: visible
            for index, cell in enumerate(notebook.cells)
            if spec_of(cell).is_instructors and (visible := _replaced(cell.source, "HIDDEN TESTS", [])) != cell.source
        }


def has_tests(notebook: NotebookNode) -> bool:
    return any(spec_of(cell).role == "test" for cell in notebook.cells)


def read_notebook_suite(name: str, paths: list[Path]) -> NotebookSuite:
    sources = {path.stem: read_notebook(path) for path in paths}
    suite = NotebookSuite(
        name=name,
        folder=paths[0].parent,
        paths=paths,
        templates={path.stem: _template(path, sources[path.stem]) for path in paths},
    )
    if all(any("BEGIN SOLUTION" in cell.source for cell in source.cells) for source in sources.values()):
        suite.solutions = sources
    for stem, template in suite.templates.items():
        specs = [spec_of(cell) for cell in template.cells]
        hiding = [specs[index] for index in suite.visible_texts(stem, template)]
        suite.hidden |= {Column(stem, str(spec.id), spec.max_points) for spec in hiding}
        if by_hand := [str(spec.id) for spec in specs if spec.role != "test" and spec.points is not None]:
            suite.warnings.append(
                f"{stem}.ipynb: the points and their maximum leave out the cells that are graded by hand:"
                f" {', '.join(by_hand)}"
            )
    return suite


def _template(path: Path, source: NotebookNode) -> NotebookNode:
    """Returns the notebook with stubs in place of the solutions. The hidden tests stay."""
    if not has_tests(source):
        raise SetupError.at(path, None, "it has no test cell; mark the tests in nbgrader's Create Assignment toolbar")
    template = copy.deepcopy(source)
    ids: set[str | None] = {None, ""}
    for number, cell in enumerate(template.cells, 1):
        try:
            _prepare(cell, ids)
        except ValueError as error:
            raise SetupError(f"{path}, cell {number}: {error}") from None
    return template


def _prepare(cell: NotebookNode, ids: set[str | None]) -> None:
    spec = spec_of(cell)
    if spec.role == "test" and spec.id in ids:
        raise ValueError("a test needs an id that no other cell has")
    if not 0 <= spec.max_points < math.inf:
        raise ValueError("its points must be a number that is not negative")
    if spec.is_instructors and _AUTOTEST.search(cell.source):
        raise ValueError("AUTOTEST needs an nbgrader course; write the test with assert")
    ids.add(spec.id)
    cell.source = _replaced(cell.source, "MARK SCHEME", [])
    stub = _CODE_STUB if cell.cell_type == "code" else _TEXT_STUB
    unsolved = _replaced(cell.source, "SOLUTION", stub)
    if unsolved != cell.source and not is_answer(cell):
        raise ValueError("it has a solution, but is not marked as an answer")
    if _replaced(cell.source, "HIDDEN TESTS", []) != cell.source and not spec.is_instructors:
        raise ValueError("it has hidden tests, but is not marked as a test")
    if is_answer(cell) and "YOUR CODE HERE" not in cell.source:
        cell.source = unsolved if unsolved != cell.source else "\n".join(stub)
    if cell.cell_type == "code":
        cell.update(outputs=[], execution_count=None)


def _replaced(text: str, region: str, replacement: list[str]) -> str:
    """Replaces the lines from BEGIN `region` to END `region`, and keeps the indentation of the first."""
    lines = []
    is_inside = False
    for line in text.split("\n"):
        if f"BEGIN {region}" in line and not is_inside:
            is_inside = True
            lines += [line[: len(line) - len(line.lstrip())] + new for new in replacement]
        elif f"END {region}" in line and is_inside:
            is_inside = False
        elif not is_inside:
            lines.append(line)
    if is_inside:
        raise ValueError(f"BEGIN {region} has no END {region}")
    return "\n".join(lines)
