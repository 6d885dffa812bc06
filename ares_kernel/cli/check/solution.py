"""`ares check --run`: the solution check of `ares grade`, without any submission."""

import contextlib
import copy
import importlib.util
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from nbformat import NotebookNode

from ares_kernel.assignment.config import SandboxConfig
from ares_kernel.assignment.seal import is_pytest_file
from ares_kernel.assignment.sealing import seal_cells
from ares_kernel.cli.check import Finding
from ares_kernel.cli.console import shown
from ares_kernel.cli.grade import read_tests
from ares_kernel.course import is_course_source
from ares_kernel.grading.files import regular_files
from ares_kernel.grading.options import GradingOptions
from ares_kernel.grading.run.pools import InProcessPool, Pool
from ares_kernel.grading.solution import SolutionCheck
from ares_kernel.room import support
from ares_kernel.standalone.class_run import new_context
from ares_kernel.standalone.source import Inputs, add_solution
from ares_kernel.standalone.store import DownloadSubmissions
from ares_kernel.standalone.suite import IGNORED, NotebookSuite, Suite
from ares_kernel.util.errors import SetupError


@dataclass(kw_only=True)
class _Lesson(NotebookSuite):
    """Notebooks with trusted cells that are no assignment yet. They run as they are."""

    def combine(self, name: str, submitted: NotebookNode) -> NotebookNode:
        return copy.deepcopy(submitted)


def solution_findings(config: SandboxConfig, notebooks: Mapping[Path, NotebookNode]) -> Iterator[Finding]:
    where = shown(config.folder)
    try:
        with contextlib.closing(InProcessPool()) as pool:
            for check in _checks(config, notebooks, pool):
                yield from (Finding("note", "isolation", note).at(where) for note in check.run(is_judged=False))
                for problem in check.problems:
                    is_problem = (problem.costs_points or problem.is_test) and not check.excuse
                    yield Finding("problem" if is_problem else "note", "run", str(problem)).at(where)
                if not check.has_solution:
                    yield Finding("problem", "run", "there is no solution.ipynb or solution.py to run").at(where)
    except SetupError as error:
        yield Finding("problem", "run", str(error))


def _checks(config: SandboxConfig, notebooks: Mapping[Path, NotebookNode], pool: Pool) -> Iterator[SolutionCheck]:
    folder = Path(config.folder)
    options = GradingOptions(is_dry=True, policy=Path(config.policy_file) if config.policy_file else None)
    room = bool(support.probe().abi)
    if notebooks and is_course_source(folder) and importlib.util.find_spec("nbgrader"):
        from ares_kernel.nbgrader.class_run import course_solution_check

        with course_solution_check(folder, options, room, pool) as check:
            if check:
                yield check
                return
    output = folder / "ares-output"
    has_test_files = any(is_pytest_file(path.name) for path in folder.iterdir())
    found = [folder] if has_test_files else sorted(folder.glob("*autograder*.zip"))
    for tests in found or (None,):
        inputs = Inputs(tests or folder, output, output)
        if tests:
            suite = read_tests(inputs)
            add_solution(suite, inputs)
        elif not (suite := _lesson(config, notebooks)).templates:
            return
        context = new_context(suite, inputs, options, room)
        yield SolutionCheck(context, DownloadSubmissions(context), pool)


def _lesson(config: SandboxConfig, notebooks: Mapping[Path, NotebookNode]) -> Suite:
    folder = Path(config.folder)
    tested = {
        path.stem: notebook
        for path, notebook in notebooks.items()
        if any(cell.role == "test" for cell in seal_cells(notebook.cells, config.policy, str(path)).values())
    }
    data = regular_files(folder, [".*", *IGNORED])[0] if tested else {}
    return _Lesson(name=folder.name, folder=folder, paths=[], templates=tested, solutions=tested, data=dict(data))
