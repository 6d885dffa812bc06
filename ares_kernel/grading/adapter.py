"""What the pipeline needs from a kind of course: an `Assignment`, its `Submissions` and a `GradeStore`."""

import functools
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ares_kernel.grading.assignment import Assignment, SolutionFacts
from ares_kernel.grading.backups import Backups
from ares_kernel.grading.options import GradingOptions
from ares_kernel.grading.records import DryRecords, Record, Records
from ares_kernel.grading.run.jobs import GradingJob, JobOutcome
from ares_kernel.grading.submission.reading import Submission


@dataclass(kw_only=True)
class GradingContext:
    """The state that all steps share while one assignment is graded. Only the main thread uses it."""

    name: str
    assignment: Assignment
    options: GradingOptions
    root: str  # the folder that contains .ares/
    notebooks: list[str]  # the names of the notebooks to grade
    records_name: str = ""  # of their folder, if that is not the assignment's name
    has_all_notebooks: bool = True
    hides_tests: bool = False  # feedback comes from a separate run without the hidden tests
    room: bool = True
    digests: dict[str, str] = field(default_factory=dict)  # of the inputs that all students share
    choices: dict[str, dict[str, str]] = field(default_factory=dict)  # the files to grade, by student and notebook
    log: logging.Logger = field(default=logging.getLogger("ares_kernel.grading.pipeline"))
    backups: Backups = field(default_factory=Backups)
    facts: SolutionFacts = field(default_factory=SolutionFacts)

    @functools.cached_property
    def records(self) -> Records:
        return (DryRecords if self.options.is_dry else Records)(self.root, self.records_name or self.name)


@dataclass(frozen=True)
class PendingSubmission:
    """A submission that is going to be graded."""

    record: Record  # the new one
    earlier: Record | None
    reason: str

    @property
    def student(self) -> str:
        return self.record.student

    @property
    def is_same_work(self) -> bool:
        return self.earlier is not None and self.earlier.inputs.get("submission") == self.record.inputs["submission"]

    @property
    def is_unreadable_as_before(self) -> bool:
        """Whether none of its notebooks has ever run, and none will run now."""
        earlier = self.earlier
        return self.is_same_work and earlier is not None and earlier.status == "unreadable" and not earlier.layers


@dataclass(frozen=True, eq=False)
class FinishedRun:
    """A submission that has come back from its worker."""

    pending: PendingSubmission
    submission: Submission
    job: GradingJob
    outcome: JobOutcome


@dataclass(frozen=True)
class PointChange:
    """A submission's final points before and after this run. None means that it had no grade."""

    before: float | None
    after: float | None
    low_manual_grades: tuple[str, ...] = ()  # describes each manual grade that is below the new automatic one


class Submissions(ABC):
    """Reads the work that students have handed in for one assignment."""

    excluded: Collection[str] = ()  # the students whom the course does not grade
    excuse_for_solution: str | None = None  # why a failing solution must not stop grading

    @abstractmethod
    def digests(self, student: str) -> dict[str, str]:
        """Returns what the grade depends on for this student alone. The key `submission` stands for the files."""

    @abstractmethod
    def read(self, student: str) -> Submission:
        """If the submission cannot be read at all, `unreadable` has the reason under an empty name."""

    @abstractmethod
    def make_job(self, student: str, submission: Submission) -> GradingJob:
        """Combines the student's work with the instructor's tests."""

    @abstractmethod
    def solution_job(self) -> GradingJob | None:
        """Returns a job for the instructor's own solution, if there is one."""

    def solution_file(self, notebook: str) -> str:
        """Returns the name of the file that contains this notebook's solution."""
        return f"{notebook}.ipynb"

    def run_hook(self, record: Record, submission: Submission, clear: Callable[[Submission], None]) -> Submission:
        """Lets the course change a submission before it runs. `clear` removes the earlier results of its notebooks."""
        return submission


class GradeStore(ABC):
    """Stores the points and the output files of one assignment."""

    @abstractmethod
    def paths_of(self, student: str) -> list[Path]:
        """The files and folders that grading replaces. The first is the student's output folder."""

    @abstractmethod
    def reason_to_grade(self, student: str) -> str | None:
        """Returns why the stored result is missing or out of date, apart from changed inputs."""

    @abstractmethod
    def clear(self, student: str, submission: Submission) -> None:
        """Removes the output files that this submission is about to replace."""

    @abstractmethod
    def save(self, runs: list[FinishedRun]) -> Iterator[tuple[FinishedRun, PointChange | Exception]]:
        """Scores and stores runs, and completes their records. A dry run only scores them."""

    @abstractmethod
    def save_ungraded(self, record: Record) -> float | None:
        """Notes a submission that could not run. Returns the points that it keeps from an earlier run."""
