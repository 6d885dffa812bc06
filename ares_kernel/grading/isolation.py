"""`trusted.isolated: auto`: the instructor's solution decides which notebooks are graded without the examiner."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from ares_kernel.grading.diagnosis.cell_names import name_of
from ares_kernel.grading.run.jobs import ExecutedNotebook, JobOutcome
from ares_kernel.grading.run.points import max_points, points_earned
from ares_kernel.util.file_writing import save

log = logging.getLogger(__name__)

LOST_PROTECTION = (
    "A student who tries to can read its hidden tests, change their results, and use the rights of trusted code."
    " The OS sandbox still protects the machine, the course's files and other students' work."
)
_FILE_NAME = "isolation"  # without .json, which is the ending of students' records

Scores = dict[str, tuple[float, bool]]  # by test: its points, and whether it ran without an error


class IsolationDecision(BaseModel):
    """It is stored beside the records, so that every way of grading uses the same decision."""

    version: Literal[1] = 1
    digest: str = ""  # of the source and the policy that it was made for
    notebooks: dict[str, list[str]] = {}  # for each notebook that was tried, the tests that pass only in one process

    @property
    def in_process(self) -> dict[str, list[str]]:
        return {name: tests for name, tests in self.notebooks.items() if tests}

    def notices(self) -> Iterator[str]:
        return (notice(f"{name}.ipynb", tests) for name, tests in self.in_process.items())

    def store(self, folder: Path) -> None:
        save(folder / _FILE_NAME, self.model_dump_json())

    @classmethod
    def load(cls, folder: Path) -> IsolationDecision:
        try:
            return cls.model_validate_json((folder / _FILE_NAME).read_bytes())
        except (FileNotFoundError, ValidationError):
            log.debug("There is no usable isolation decision in %s", folder, exc_info=True)
            return cls()


def notice(notebook: str, tests: list[str]) -> str:
    return (
        f"{notebook} is graded without isolation, because your solution passes these tests only in the student's"
        f" process: {', '.join(tests)}. {LOST_PROTECTION}"
    )


def _scores(executed: ExecutedNotebook) -> Scores:
    notebook = executed.notebook
    return {
        name_of(notebook, run.index): (points_earned(notebook.cells[run.index], run), not run.result.error)
        for run in executed.cells
        if run.is_test
    }


def has_lost_points(outcome: JobOutcome) -> bool:
    return any(
        run.result.error or points_earned(cell := executed.notebook.cells[run.index], run) < max_points(cell)
        for executed in outcome.notebooks.values()
        for run in executed.cells
        if run.is_test
    )


def tests_that_need_one_process(isolated: JobOutcome, in_process: JobOutcome) -> dict[str, list[str]]:
    """Compares two runs of the solution, notebook by notebook."""
    found = {}
    for name, executed in isolated.notebooks.items():
        reference = _scores(in_process.notebooks[name])
        found[name] = [test for test, score in _scores(executed).items() if score < reference.get(test, score)]
    return found
