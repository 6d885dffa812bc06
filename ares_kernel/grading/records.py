"""What .ares/ keeps of each submission's run: a record for the class report, and the files for the feedback."""

import hashlib
import logging
import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Literal
from urllib.parse import quote

import nbformat
from nbformat import NotebookNode
from pydantic import BaseModel, ValidationError, field_serializer

from ares_kernel.grading.diagnosis.causes import Cause, Incident, of_incident, storable
from ares_kernel.grading.diagnosis.cell_names import CellNames
from ares_kernel.grading.files import Files, write_files
from ares_kernel.grading.run.jobs import JobOutcome
from ares_kernel.util.file_writing import save

log = logging.getLogger(__name__)

Status = Literal["graded", "blocked", "timed out", "crashed", "unreadable", "grader fault"]
TestOutcome = Literal["passed", "partial", "failed", "blocked", "timed out", "crashed", "not judged"]
STOPS: dict[str, Literal["crashed", "timed out", "blocked"]] = {
    "CellCrashed": "crashed",
    "CellTimeout": "timed out",
    "LimitExceeded": "blocked",
    "PolicyViolation": "blocked",
}
# The first of these kinds that occurs in a submission decides its status.
_STATUS: dict[str, Status] = {"GraderFault": "grader fault", **STOPS}
MAX_INCIDENTS = 100
_MAX_NAME_LENGTH = 240  # of a record's file, leaving space for its suffixes


def as_text(student: str) -> str:
    """A folder's name need not be UTF-8. Its other bytes are spelled out, as in `Zo\\xeb`."""
    return os.fsencode(student).decode(errors="backslashreplace")


def shortened(text: str, most: int) -> str:
    """Keeps both ends, because a traceback ends with its message."""
    return storable(text if len(text) <= most else f"{text[: most // 2]}\n…\n{text[-(most // 2) :]}")


class AnswerCell(BaseModel):
    """One of the student's cells."""

    cell: str
    source: str


class TestResult(BaseModel):
    """How one test cell ended."""

    __test__ = False  # for pytest

    notebook: str
    cell: str  # its nbgrader id
    outcome: TestOutcome
    points: float | None = None  # the automatic points; None if the test was not judged
    error: str = ""  # one line
    traceback: str = ""  # plain text
    code: list[AnswerCell] = []  # the cells that a failed test depends on
    causes: list[str] = []  # the ids of what made it fail
    review: bool = False  # Ares may have cost points here
    verdict_points: float | None = None  # these two are set if the confirmation run disputes the points
    confirmed_points: float | None = None


class Record(BaseModel):
    """How the grading of one submission went."""

    version: Literal[1] = 1
    student: str
    status: Status = "graded"
    in_progress: bool = False
    review: bool = False  # it needs manual review
    notes: list[str] = []  # any of these flags the tests that lost points
    unreadable: dict[str, str] = {}  # the reason, by notebook or under an empty name; students see it
    remarks: list[str] = []  # notes that cause no flag
    doubts: list[str] = []  # why single tests are flagged for review
    violations: list[Incident] = []
    policy_digest: str | None = None
    layers: dict[str, str] = {}
    tests: list[TestResult] = []
    causes: list[Cause] = []  # also those that cost nothing
    # The digests of the text and the outputs of each notebook, and of each NOTEBOOK/QUESTION that is graded by hand.
    answers: dict[str, tuple[str, str]] = {}
    inputs: dict[str, str] = {}  # the digests of what was graded
    outdated: list[str] = []  # the inputs that a later run found changed, without grading this submission
    previous: "Record | None" = None  # while this run is unfinished: the last one that was finished

    @property
    def last_finished(self) -> "Record | None":
        return self.previous if self.in_progress else self

    @field_serializer("student")
    def _student_as_text(self, student: str) -> str:
        return as_text(student)

    def add_causes(self, causes: Iterable[Cause]) -> None:
        self.causes = list({cause.id: cause for cause in [*self.causes, *causes]}.values())

    def add(self, incidents: list[Incident]) -> None:
        self.violations = [*self.violations, *incidents][:MAX_INCIDENTS]
        if self.status != "unreadable":
            # The status so far stands for the incidents that were not kept.
            reached = {self.status, *(_STATUS.get(incident.kind) for incident in incidents)}
            self.status = next((status for status in _STATUS.values() if status in reached), "graded")


class Records:
    """The records of one assignment, a file for each student."""

    def __init__(self, root: str, assignment: str) -> None:
        self.folder = Path(root, ".ares", assignment)

    def _paths(self, student: str) -> list[Path]:
        """Returns the current path, and then the path of version 0.1.0, which truncated long names."""
        name = quote(student, safe=" ", errors="surrogateescape")
        names = [name[:_MAX_NAME_LENGTH]]
        if len(name) >= _MAX_NAME_LENGTH:
            # A plus is always quoted, so no other id has this name.
            names.insert(0, f"{name[:100]}+{hashlib.sha256(name.encode()).hexdigest()}")
        return [self.folder / f"{each}.json" for each in names]

    def file_for(self, student: str) -> Path:
        return self._paths(student)[0]

    def choices_of(self, student: str) -> Path:
        """The file in which `ares review` notes which of the student's files to grade."""
        return self.folder / "review" / self.file_for(student).name

    def folder_for(self, student: str) -> Path:
        """The folder for the files of the student's feedback run."""
        return self.folder / "feedback" / self.file_for(student).stem

    def write(self, record: Record) -> None:
        record.notes = _bounded(record.notes)
        record.remarks = _bounded(record.remarks)
        record.doubts = _bounded(record.doubts)
        record.unreadable = dict(zip(record.unreadable, _bounded(record.unreadable.values()), strict=True))
        save(self.file_for(record.student), record.model_dump_json())

    def read(self, student: str) -> Record | None:
        for path in self._paths(student):
            try:
                record = Record.model_validate_json(path.read_bytes())
            except FileNotFoundError:
                continue
            except ValidationError:
                log.debug("The record %s is damaged", path, exc_info=True)
                return None
            if record.student == as_text(student):  # a name that was cut short can be another student's
                record.student = student
                if not record.causes:  # version 0.1.0 stored violations, but no causes
                    record.add_causes(map(of_incident, record.violations))
                return record
        return None


class DryRecords(Records):
    """The records of a dry run."""

    def write(self, record: Record) -> None:
        pass


def _bounded(notes: Iterable[str]) -> list[str]:
    return [storable(note, 2000) for note in notes]


def keep_other_notebooks(record: Record, earlier: Record, graded: list[str]) -> None:
    """Copies the results of the notebooks that were not in `graded` from the earlier record."""
    tests = [test for test in earlier.tests if test.notebook not in graded]
    incidents = [incident for incident in earlier.violations if incident.notebook not in graded]
    ids = {each for test in tests for each in test.causes}
    record.add_causes(map(of_incident, incidents))
    record.add_causes(cause for cause in earlier.causes if cause.id in ids)
    record.add(incidents)
    record.answers = {
        key: each for key, each in earlier.answers.items() if key.split("/")[0] not in graded
    } | record.answers
    record.tests = sorted([*record.tests, *tests], key=lambda test: test.notebook)
    record.review |= any(test.review for test in tests)


class StudentView:
    """The notebooks and files that a student sees while tests are hidden. They come from a run without those tests."""

    def __init__(self, root: str, assignment: str, student: str) -> None:
        self.folder = Records(root, assignment).folder_for(student)

    def clear(self, only: list[str] | None) -> None:
        """`only` names the notebooks to clear if not all of them are being graded."""
        for name in only or ():
            self._notebook(name).unlink(missing_ok=True)
        if only is None and self.folder.exists():
            shutil.rmtree(self.folder)

    def write(self, run: JobOutcome, files: Files) -> None:
        write_files(files, self.folder)
        for name, executed in run.notebooks.items():
            names = CellNames(executed.notebook)
            for cell in executed.notebook.cells:
                names.put_into_cards(cell)
            save(self._notebook(name), nbformat.v4.writes(executed.notebook))

    def read(self, name: str) -> NotebookNode | None:
        path = self._notebook(name)
        return nbformat.v4.reads(path.read_bytes()) if path.exists() else None

    def _notebook(self, name: str) -> Path:
        return self.folder / f"{name}.ipynb"
