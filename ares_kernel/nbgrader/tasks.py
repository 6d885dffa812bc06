"""Which submissions a run has, what they share, and one of them on its way."""

import fnmatch
import functools
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from nbconvert.exporters.exporter import ResourcesDict
from nbgrader.converters import Autograde

from ares_kernel.grading.adapter import GradingOptions
from ares_kernel.grading.assignment import Assignment
from ares_kernel.grading.backups import Backups
from ares_kernel.grading.isolation import IsolationDecision
from ares_kernel.grading.records import Record, Records
from ares_kernel.grading.run.jobs import GradingJob
from ares_kernel.grading.submission.reading import Submission
from ares_kernel.hosts import nbgrader as host
from ares_kernel.nbgrader.gradebook.connection import GradebookWriter
from ares_kernel.nbgrader.gradebook.preprocessors import StockSteps
from ares_kernel.nbgrader.gradebook.queries import GradebookQueries
from ares_kernel.nbgrader.preprocessors import Steps
from ares_kernel.nbgrader.settings import Ares
from ares_kernel.nbgrader.submitted_folders import submitted_folders


@dataclass(frozen=True)
class Grading:
    """What all steps share while one assignment is graded, on the one thread that writes the gradebook."""

    converter: Autograde
    settings: Ares
    steps: Steps
    gradebook: GradebookWriter
    order: GradingOptions
    assignment: str
    source: Assignment
    backups: Backups = field(default_factory=Backups)
    isolation: IsolationDecision = field(default_factory=IsolationDecision)

    @property
    def in_process(self) -> list[str]:
        return list(self.isolation.in_process)

    @functools.cached_property
    def sheets(self) -> GradebookQueries:
        return self.gradebook.sheets(self.assignment)

    @functools.cached_property
    def stock_steps(self) -> StockSteps:
        return StockSteps(self.converter.exporter, self.sheets)

    @functools.cached_property
    def records(self) -> Records:
        return Records(self.converter.coursedir.root, self.assignment)

    @property
    def notebooks(self) -> list[str]:
        """Those that are graded. `nbgrader autograde --notebook` chooses some."""
        return fnmatch.filter(self.source.templates, self.converter.coursedir.notebook_id)

    @property
    def has_all_notebooks(self) -> bool:
        return bool(self.converter.coursedir.notebook_id == "*")

    def submitted(self, student: str) -> Path:
        return Path(host.input_folder(self.converter, self.assignment, student))

    def autograded(self, student: str) -> Path:
        return Path(host.output_folder(self.converter, self.assignment, student))

    def name_notebooks(self, student: str, names: Iterable[str]) -> None:
        """The converter hands these to the course's hook."""
        self.converter.notebooks = [str(self.submitted(student) / f"{name}.ipynb") for name in names]

    def results_of(self, student: str) -> list[Path]:
        """All that grading a submission replaces, outside the gradebook."""
        return [self.autograded(student), self.records.folder_for(student), self.records.file_for(student)]


@dataclass(frozen=True)
class Task:
    """One submission on its way. Only its `job` leaves the main process."""

    assignment: str
    record: Record
    source: Assignment
    submission: Submission
    job: GradingJob
    resources: dict[str, ResourcesDict] = field(default_factory=dict)  # by notebook


def submissions(converter: Autograde, assignment: str = "", student: str = "") -> list[tuple[str, str]]:
    """The assignment and the student of each folder, also of those with no notebook, which nbgrader passes over."""
    course = converter.coursedir
    place = functools.partial(host.input_folder, converter)
    return submitted_folders(place, assignment or course.assignment_id, student or course.student_id)
