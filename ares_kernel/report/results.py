"""The stored results of one assignment, from which every file can be written again without running a notebook."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from nbformat import NotebookNode

from ares_kernel.grading.pipeline import GradedAssignment
from ares_kernel.grading.records import Record, Records, as_text
from ares_kernel.report.marks import EVERYBODY, ManualMark, MarkBook
from ares_kernel.report.rows import Column, Row
from ares_kernel.report.writing import Heading

Change = tuple[str, Column | None, ManualMark, ManualMark]  # the student, the question or an adjustment, old and new


class Results(ABC):
    """What `ares review` and `ares report` need from a kind of course."""

    def __init__(self, records: Records, root: Path) -> None:
        """`root` contains .ares/."""
        self.records = records
        self.root = root
        self.book = MarkBook(records.folder)
        self.watched = [records.folder, self.book.path]  # these change whenever the results do
        self.written_rows: list[Row] = []  # from the last call of `write_files`

    @abstractmethod
    def heading(self) -> Heading: ...

    @abstractmethod
    def columns(self) -> list[Column]: ...

    @abstractmethod
    def rows(self, records: Mapping[str, Record] | None = None) -> list[Row]:
        """Returns the rows for these records, by default those of the whole class."""

    @abstractmethod
    def solution(self, notebook: str) -> NotebookNode | None: ...

    @abstractmethod
    def submitted(self, student: str) -> Path:
        """The folder with the student's own files. It may exist only if the work needs review."""

    @abstractmethod
    def regrade_command(self, student: str) -> tuple[Sequence[str], Path]:
        """Returns the arguments for `ares`, and the folder to run it in."""

    @abstractmethod
    def write_files(self, students: Collection[str] | None) -> tuple[Path, list[str]]:
        """Writes the class's files, and the feedback of these students or of all. Returns the report, and warnings."""

    def copy_to_gradebook(self, changes: Sequence[Change]) -> None:  # noqa: B027
        """A course that has a gradebook of its own enters the changes there too."""

    def update_files(self, also: Collection[str] = ()) -> tuple[Path, list[str]]:
        students, last_change = self.book.unwritten()
        written = self.write_files(None if EVERYBODY in students else {*students, *also})
        self.book.note_written(last_change)
        return written


def count_open_work(graded: GradedAssignment, rows: Sequence[Row], is_dry: bool) -> None:
    """Makes the summary of a run agree with the class report, which takes manual grades into account."""
    flagged = {row.student for row in rows if row.review}
    records = {as_text(result.record.student): result.record for result in graded.results}
    graded.pending = sum(any(test.is_pending for test in row.tests) for row in rows)
    graded.still_flagged = len(flagged - records.keys())
    if not is_dry:
        for student, record in records.items():
            record.review = student in flagged
