"""The instructor's tests in a form that does not depend on the kind of file, and the reader of test notebooks."""

import copy
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.util import decode_source
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from nbformat import NotebookNode, from_dict
from nbformat.v4 import new_code_cell, new_notebook

from ares_kernel.assignment.cells import USED_NAMES, cell_id, is_answer, spec_of, tags_of
from ares_kernel.assignment.notebook_file import read_notebook
from ares_kernel.assignment.seal import MAX_BYTES, Solution
from ares_kernel.grading.files import Files
from ares_kernel.grading.run.jobs import JobOutcome
from ares_kernel.grading.submission.reading import Submission, read_submission
from ares_kernel.grading.submission.rebuild import rebuild, student_cell
from ares_kernel.grading.submission.recognition import EXPECTED_NAMES
from ares_kernel.report.rows import Column, Row, TotalRule
from ares_kernel.supervisor.notebook_run import RunOptions
from ares_kernel.util.errors import SetupError, read_bounded

IGNORED = (".ipynb_checkpoints", "*.pyc", "__pycache__", ".git", "__MACOSX", ".DS_Store")


@dataclass(kw_only=True)
class Suite(ABC):
    """The tests of one assignment. Each test is a test cell of a template."""

    name: str
    folder: Path  # the search for the policy starts here
    paths: list[Path]  # the files that contain the tests
    templates: dict[str, NotebookNode]  # by the name of each notebook that students hand in
    hidden: set[Column] = field(default_factory=set)
    solutions: dict[str, NotebookNode] = field(default_factory=dict)
    solution_file: Path | None = None  # if the solution is not in the files with the tests
    test_files: dict[str, str] = field(default_factory=dict)  # the sources that generated test cells run
    visible_test_files: dict[str, str] = field(default_factory=dict)  # the same without hidden tests
    expected: Solution = field(default_factory=Solution)  # what the test files ask the student to define
    imports: set[str] = field(default_factory=set)  # the modules that the test files need
    permitted: tuple[str, ...] = ()  # the packages that this kind of tests needs every student to import
    data: Files | None = None  # None means the other files in `folder`
    questions: list[Column] = field(default_factory=list)  # graded by hand, and in no template
    total: TotalRule = field(default_factory=TotalRule)
    settings: str = ""  # any that affect the points or the student's files
    warnings: list[str] = field(default_factory=list)

    @property
    def columns(self) -> list[Column]:
        return [
            Column(name, str(spec.id), spec.max_points, by_hand=spec.role != "test")
            for name, template in self.templates.items()
            for spec in map(spec_of, template.cells)
            if spec.points is not None
        ] + self.questions

    def mark_questions(self, notebook: NotebookNode) -> list[Column]:
        """Marks the cells that are graded by hand, if nbgrader's marks do not. Returns their questions."""
        return []

    def find_solution(self) -> Path | None:
        """Returns the file to use if --solution is not given."""
        return None

    def read(self, folder: Path, shared: Collection[str], choices: Mapping[str, str] | None) -> Submission:
        return read_submission(folder, self.templates, self.templates, IGNORED, shared, choices)

    @abstractmethod
    def combine(self, name: str, submitted: NotebookNode) -> NotebookNode:
        """Returns the notebook to run: the student's cells and the instructor's."""

    @abstractmethod
    def visible_texts(self, name: str, notebook: NotebookNode) -> dict[int, str]:
        """Maps the index of each cell with hidden tests to its text without them."""

    def gradescope_results(self, row: Row, outcome: JobOutcome) -> Mapping[str, Any] | None:
        """Returns the content of results.json, if this kind of tests has its own."""
        return None


@dataclass(kw_only=True)
class TestFileSuite(Suite):
    """Tests that are in Python files. They fit any notebook, and their one template has only generated cells."""

    def find_solution(self) -> Path | None:
        return next(filter(Path.is_file, (self.folder / "solution.ipynb", self.folder / "solution.py")), None)

    def read(self, folder: Path, shared: Collection[str], choices: Mapping[str, str] | None) -> Submission:
        wanted = {self.name: new_notebook(metadata={EXPECTED_NAMES: list(self.expected.names)})}
        return read_submission(folder, wanted, wanted, IGNORED, shared, choices)

    def combine(self, name: str, submitted: NotebookNode) -> NotebookNode:
        return notebook_of([*map(self.student_cell, submitted.cells), *copy.deepcopy(self.templates[name].cells)])

    def student_cell(self, theirs: NotebookNode) -> NotebookNode:
        """Keeps the id and the tags by which a test may pass the cell to `run_cell`."""
        cell = student_cell(theirs, ())
        tags = [
            tag
            for tag in dict.fromkeys(filter(None, [cell_id(theirs), *tags_of(theirs)]))
            if tag == RunOptions.skip_cells_with_tag
            or (not tag.startswith("ares") and any(tag in source for source in self.test_files.values()))
        ]
        if tags:
            cell.metadata.tags = tags
        return cell


def generated_test(name: str, points: float, code: str, used_names: Iterable[str]) -> NotebookNode:
    marks = {"grade": True, "grade_id": name, "points": points, "locked": True, "solution": False, "schema_version": 3}
    metadata = {"nbgrader": marks, USED_NAMES: sorted(used_names)}
    cell: NotebookNode = from_dict(
        {"cell_type": "code", "source": code, "metadata": metadata, "outputs": [], "execution_count": None}
    )
    return cell


def generated_set_up(code: str) -> NotebookNode:
    cell: NotebookNode = new_code_cell(code, metadata={"nbgrader": {"locked": True}, USED_NAMES: []})
    return cell


def notebook_of(cells: list[NotebookNode]) -> NotebookNode:
    notebook: NotebookNode = new_notebook()
    notebook.cells = cells
    for number, cell in enumerate(cells, 1):
        cell.id = f"cell-{number}"
    return notebook


def read_source(path: Path) -> str:
    try:
        return decode_source(read_bounded(path, MAX_BYTES))
    except (SyntaxError, UnicodeError) as error:
        raise SetupError.at(path, None, f"it cannot be read as Python source ({error})") from None


# Reads an instructor's notebooks in nbgrader's format, with nbgrader's default delimiters, without nbgrader.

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
            if spec_of(cell).is_instructors and (visible := without_region(cell.source, "HIDDEN TESTS")) != cell.source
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
    if "BEGIN SOLUTION" in cell.source and not is_answer(cell):
        raise ValueError("it has a solution, but is not marked as an answer")
    if "BEGIN HIDDEN TESTS" in cell.source and not spec.is_instructors:
        raise ValueError("it has hidden tests, but is not marked as a test")
    without_region(cell.source, "HIDDEN TESTS")
    remove_solution(cell, is_answer(cell))


def remove_solution(cell: NotebookNode, is_an_answer: bool) -> None:
    """Leaves a stub, and no output. An answer without markers is replaced as a whole."""
    source = without_region(cell.source, "MARK SCHEME")
    stub = _CODE_STUB if cell.cell_type == "code" else _TEXT_STUB
    cell.source = without_region(source, "SOLUTION", stub)
    if is_an_answer and cell.source == source and "YOUR CODE HERE" not in source:
        cell.source = "\n".join(stub)
    if "attachments" in cell:
        cell.attachments = {name: each for name, each in cell.attachments.items() if name in unquote(cell.source)}
    if cell.cell_type == "code":
        cell.update(outputs=[], execution_count=None)


def without_region(text: str, region: str, replacement: Sequence[str] = ()) -> str:
    """Replaces the lines from BEGIN `region` to END `region`, and keeps the indentation of the first."""
    lines = []
    is_inside = False
    for line in text.split("\n"):
        if f"BEGIN {region}" in line and not is_inside:
            is_inside = True
            lines += [line[: len(line) - len(line.lstrip())] + new for new in replacement]
        elif f"END {region}" in line and is_inside:
            is_inside = False
        elif f"BEGIN {region}" in line:
            break
        elif re.fullmatch(rf"\W*(BEGIN|END)\W*{region}\W*", line, re.IGNORECASE):
            raise ValueError(f"{line.strip()!r} is misspelt, or has no BEGIN {region} before it")
        elif not is_inside:
            lines.append(line)
    if is_inside:
        raise ValueError(f"BEGIN {region} has no END {region}")
    return "\n".join(lines)
