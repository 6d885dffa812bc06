"""`ares check --run`: runs the instructor's solution with the examiner and without it."""

import contextlib
import copy
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from nbformat import NotebookNode

from ares_kernel.assignment.cells import cell_id
from ares_kernel.assignment.config import SandboxConfig
from ares_kernel.cli.check.findings import Finding
from ares_kernel.grading.isolation import notice
from ares_kernel.grading.run.points import OTHER_RESULT, has_other_result
from ares_kernel.supervisor.frontend import RequestResult, RunMode
from ares_kernel.supervisor.notebook_run import CellRun, NotebookRun
from ares_kernel.supervisor.process.launchers import Launcher, launcher


def _describe(result: RequestResult) -> str:
    if result.error:
        return f"ends with {result.error} ({result.reply.get('evalue', '')!s:.200})"
    number = result.test and result.test.number
    return f"gives {number}" if number else "passes"


def _results(config: SandboxConfig, notebook: NotebookNode, starter: Launcher, isolated: bool) -> dict[int, CellRun]:
    """Returns each test's run by cell index. It uses a copy of the folder, so the two runs share no files."""
    with tempfile.TemporaryDirectory() as base:
        folder = shutil.copytree(config.folder, Path(base, "copy"), ignore=shutil.ignore_patterns(".*")).resolve()
        moved = config.with_isolation(isolated).changed(folder=str(folder))
        running = NotebookRun(copy.deepcopy(notebook), moved, starter, RunMode(unattended=True, grading=True))
        return {run.index: run for run in running.cells() if run.is_test}


def differences(config: SandboxConfig, notebooks: Mapping[Path, NotebookNode]) -> Iterator[Finding]:
    with contextlib.closing(launcher()) as starter:
        for path, notebook in notebooks.items():
            yield from _compare(config, path, notebook, starter)


def _compare(config: SandboxConfig, path: Path, notebook: NotebookNode, starter: Launcher) -> Iterator[Finding]:
    shared = _results(config, notebook, starter, isolated=False)
    isolated = _results(config, notebook, starter, isolated=True)
    need_one_process = []
    for index, run in shared.items():
        cell = notebook.cells[index]
        number = sum(other.cell_type == "code" for other in notebook.cells[: index + 1])
        test = cell_id(cell) or f"in cell {number}"
        name = f"{path}, test {test}"
        result = _describe(run.result)
        other = _describe(isolated[index].result)
        if result.partition(" (")[0] != other.partition(" (")[0]:
            message = f"{name}: it {result} in the student's process, but {other} when isolated"
            if config.policy.solution_decides_isolation and not run.result.error:
                need_one_process.append(test)
                yield Finding("note", "run", message)
            elif config.policy.trusted.isolated is True and not config.policy.grading.private:
                yield Finding("problem", "run", f"{message}; change the test, or set trusted.isolated to auto")
            else:
                yield Finding("problem", "run", message)
        elif run.result.error and "raises-exception" not in cell.metadata.get("tags", ()):
            yield Finding("problem", "run", f"{name}: on your own solution it {result}")
        elif has_other_result(cell, run):
            yield Finding("note", "run", f"{name}: {OTHER_RESULT}")
    if need_one_process:
        yield Finding("note", "isolation", notice(str(path), need_one_process))
