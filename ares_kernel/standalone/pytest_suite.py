"""Turns pytest files into a suite with one generated test cell for each case."""

import ast
import json
import keyword
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from nbformat import NotebookNode

from ares_kernel.assignment.cells import QUESTION, cell_id, tags_of
from ares_kernel.assignment.scopes import first_line
from ares_kernel.assignment.seal import Solution
from ares_kernel.grading.assignment import preloads_of
from ares_kernel.report.rows import Column
from ares_kernel.standalone.hidden_code import Function, Place
from ares_kernel.standalone.suite import TestFileSuite, generated_set_up, generated_test, notebook_of, read_source
from ares_kernel.util.errors import SetupError

MAX_CASES = 2000
POINTS_TAG = "ares-points:"
CONFTEST = "conftest.py"
_COLLECTION_SECONDS = 120
_RUNNER = "ares_kernel.runners.pytest_case"


@dataclass(frozen=True)
class Case:
    """One item that pytest has collected."""

    node_id: str
    function: str  # the node id without parameters
    number: int  # among the function's cases
    points: float
    is_hidden: bool
    is_switched_off: bool
    place: Place

    @property
    def name(self) -> str:
        """A hidden case is numbered, because its parameters would reveal its input."""
        has_parameters = self.node_id != self.function
        return f"{self.function}[hidden {self.number + 1}]" if self.is_hidden and has_parameters else self.node_id


@dataclass(kw_only=True)
class PytestSuite(TestFileSuite):
    """Its tests run after the student's last cell."""

    def visible_texts(self, name: str, notebook: NotebookNode) -> dict[int, str]:
        hidden = {column.cell for column in self.hidden}
        return {index: "" for index, cell in enumerate(notebook.cells) if cell_id(cell) in hidden}

    def mark_questions(self, notebook: NotebookNode) -> list[Column]:
        """A student's cell is found by its id, or else by its place among the cells with such a tag."""
        solution = self.solutions[self.name].cells if self.solutions else []
        asked = [cell for cell in solution if _points_tag(cell)]
        columns = [self._question(number, cell) for number, cell in enumerate(asked, 1)]
        ids = {cell.get("id") for cell in solution} - {None}
        by_id = {cell.get("id"): column for cell, column in zip(asked, columns, strict=True) if "id" in cell}
        tagged = [cell for cell in notebook.cells if _points_tag(cell)]
        in_order = dict(zip(map(id, tagged), columns, strict=False)) if len(tagged) == len(asked) else {}
        above = None  # the question to which an added cell belongs
        for cell in notebook.cells:
            is_added = cell.get("id") not in ids and cell.source.strip() != "%ares test"
            column = by_id.get(cell.get("id")) or in_order.get(id(cell)) or (above if is_added else None)
            above = above if is_added else column
            cell.metadata.update({QUESTION: column.cell} if column else {})
        return columns

    def _question(self, number: int, cell: NotebookNode) -> Column:
        tag = _points_tag(cell)
        if not re.fullmatch(r"\d{1,6}(\.\d+)?", points := tag.removeprefix(POINTS_TAG).strip()):
            raise SetupError(f"{self.solution_file}: the tag {tag!r} needs a number, as in {POINTS_TAG}5")
        names = [each for each in tags_of(cell) if not each.startswith(("ares", "raises-", "skip-"))]
        is_own = names and sum(names[0] in tags_of(each) for each in self.solutions[self.name].cells) == 1
        return Column(self.name, names[0] if is_own else f"question {number}", float(points), by_hand=True)


def _points_tag(cell: NotebookNode) -> str:
    return next((tag for tag in tags_of(cell) if tag.startswith(POINTS_TAG)), "")


def read_pytest_suite(target: Path, paths: list[Path]) -> PytestSuite:
    """`target` is the one test file, or the folder in which `paths` were found. Each conftest.py is used too."""
    folder = target if target.is_dir() else target.parent
    conftests = {above / CONFTEST for path in paths for above in path.parents if above.is_relative_to(folder)}
    paths = [*paths, *sorted(filter(Path.is_file, conftests))]
    sources = {path.relative_to(folder).as_posix(): read_source(path) for path in paths}
    collected, visible_sources = _collect(folder, sources, may_ignore=target.is_dir())
    sources = {file: source for file, source in sources.items() if file in visible_sources}
    trees = {file: _parse(folder / file, source) for file, source in sources.items()}
    modules = [file for file in sources if Path(file).name != CONFTEST]
    prefix = f"{modules[0]}::" if len(modules) == 1 else ""
    name = Path(modules[0]).stem if prefix else folder.name
    name = name.removeprefix("test_").removesuffix("_test") or name
    cases = [case for case in collected if not case.is_switched_off]
    if not cases:
        raise SetupError.at(paths[0], None, "pytest finds no test to run; the name of a test function starts with test")
    if len(cases) > MAX_CASES:
        raise SetupError.at(paths[0], None, f"it has more than the limit of {MAX_CASES:,} test cases")

    used = _names_by_test(trees, {case.place for case in collected})
    cells, hidden = [generated_set_up(f"from {_RUNNER} import prepare as _prepare\n_prepare()")], set()
    for case in cases:
        title = case.name.removeprefix(prefix)
        code = f"from {_RUNNER} import run_case\nrun_case({case.function!r}, {case.number})"
        cells.append(generated_test(title, case.points, code, used.get(case.place, ())))
        if case.is_hidden:
            hidden.add(Column(name, title, case.points))

    expected = sorted({name for tree in trees.values() for name in _read_from_notebook(tree)})
    left_out = ", ".join(case.name.removeprefix(prefix) for case in collected if case.is_switched_off)
    return PytestSuite(
        name=name,
        folder=folder,
        paths=paths,
        templates={name: notebook_of(cells)},
        hidden=hidden,
        test_files=sources,
        visible_test_files=visible_sources,
        expected=Solution(names=tuple(expected), classes=tuple(each for each in expected if each[0].isupper())),
        imports={_RUNNER, *preloads_of(trees.values())},
        warnings=[f"these tests are marked skip or xfail, so they do not count: {left_out}"] if left_out else [],
    )


def _parse(path: Path, source: str) -> ast.Module:
    tree = ast.parse(source)
    for node in ast.walk(tree):
        is_call = isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] == "run_cell"
        if isinstance(node, ast.Call) and is_call and not node.args and "name" not in (k.arg for k in node.keywords):
            raise SetupError.at(path, node.lineno, 'in a test file, run_cell needs a tag, as in run_cell("total")')
    return tree


def _collect(folder: Path, sources: Mapping[str, str], may_ignore: bool) -> tuple[list[Case], dict[str, str]]:
    """Also returns the files that pytest has loaded, without their hidden tests."""
    # The sandbox does not pass pytest's variables on, so they must not change what is collected either.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    with tempfile.NamedTemporaryFile(suffix=".json") as answer:
        try:
            done = subprocess.run(
                [sys.executable, "-B", "-P", "-m", "ares_kernel.standalone.pytest_collection", answer.name],
                input=json.dumps([sources, may_ignore]).encode(),
                cwd=folder,
                env=environment | {"PYTHONHASHSEED": "0"},
                capture_output=True,
                timeout=_COLLECTION_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise SetupError(f"{', '.join(sources)}: loading the tests took over {_COLLECTION_SECONDS} s") from None
        data = answer.read()
    if not data:
        raise SetupError(f"pytest cannot load the tests: {done.stderr.decode(errors='replace')[-1000:]}")
    found = json.loads(data)
    if "error" in found:
        raise SetupError(found["error"])
    return [Case(**case | {"place": tuple(case["place"])}) for case in found["cases"]], found["visible"]


def _read_from_notebook(tree: ast.AST) -> Iterator[str]:
    """Yields `f` for `notebook.f` and `self.notebook.f`."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and getattr(node.value, "attr", getattr(node.value, "id", "")) == "notebook":
            yield node.attr


def _names_by_test(trees: Mapping[str, ast.Module], places: Collection[Place]) -> dict[Place, set[str]]:
    """Estimates the student's names that each test reads: every attribute and string in it, or in shared code."""
    tests: dict[Place, set[str]] = {}
    shared: set[str] = set()
    for file, tree in trees.items():
        pending: list[tuple[ast.AST, set[str]]] = [(tree, shared)]
        while pending:
            node, names = pending.pop()
            if isinstance(node, Function) and (file, first_line(node)) in places:
                names = tests[file, first_line(node)] = set()
            word = node.attr if isinstance(node, ast.Attribute) else getattr(node, "value", None)
            if isinstance(word, str) and word.isidentifier() and not keyword.iskeyword(word):
                names.add(word)
            pending += [(child, names) for child in ast.iter_child_nodes(node)]
    return {place: names | shared for place, names in tests.items()}
