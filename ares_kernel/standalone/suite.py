"""The instructor's tests in a form that does not depend on the kind of file that `--tests` names."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from importlib.util import decode_source
from pathlib import Path
from typing import Any

from nbformat import NotebookNode, from_dict
from nbformat.v4 import new_code_cell, new_notebook

from ares_kernel.assignment.cells import USED_NAMES, cell_id, spec_of, tags_of
from ares_kernel.assignment.seal import MAX_BYTES, Solution
from ares_kernel.grading.files import Files
from ares_kernel.grading.run.jobs import JobOutcome
from ares_kernel.grading.submission.reading import Submission, read_submission
from ares_kernel.grading.submission.rebuild import student_cell
from ares_kernel.grading.submission.recognition import EXPECTED_NAMES
from ares_kernel.report.marks import Column
from ares_kernel.report.rows import Row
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
    settings: str = ""  # any that affect the points or the student's files
    warnings: list[str] = field(default_factory=list)

    @property
    def columns(self) -> list[Column]:
        return [
            Column(name, str(spec.id), spec.max_points)
            for name, template in self.templates.items()
            for spec in map(spec_of, template.cells)
            if spec.role == "test"
        ]

    def find_solution(self) -> Path | None:
        """Returns the file to use if --solution is not given."""
        return None

    def read(self, folder: Path, shared: Collection[str]) -> Submission:
        return read_submission(folder, self.templates, self.templates, IGNORED, shared)

    @abstractmethod
    def combine(self, name: str, submitted: NotebookNode) -> NotebookNode:
        """Returns the notebook to run: the student's cells and the instructor's."""

    @abstractmethod
    def visible_texts(self, name: str, notebook: NotebookNode) -> dict[int, str]:
        """Maps the index of each cell with hidden tests to its text without them."""

    def adjust(self, row: Row) -> Row:
        """Applies any rule by which the total is not the sum of the tests' points."""
        return row

    def gradescope_results(self, row: Row, outcome: JobOutcome) -> Mapping[str, Any] | None:
        """Returns the content of results.json, if this kind of tests has its own."""
        return None


@dataclass(kw_only=True)
class TestFileSuite(Suite):
    """Tests that are in Python files. They fit any notebook, and their one template has only generated cells."""

    def find_solution(self) -> Path | None:
        return next(filter(Path.is_file, (self.folder / "solution.ipynb", self.folder / "solution.py")), None)

    def read(self, folder: Path, shared: Collection[str]) -> Submission:
        wanted = {self.name: new_notebook(metadata={EXPECTED_NAMES: list(self.expected.names)})}
        return read_submission(folder, wanted, wanted, IGNORED, shared)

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
