"""The results in an output folder. Writing its files again needs neither the tests nor the download."""

import contextlib
import json
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

import nbformat
from nbformat import NotebookNode
from pydantic import BaseModel

from ares_kernel.assignment.notebook_file import read_notebook
from ares_kernel.grading.records import Record, Records
from ares_kernel.language import speaking
from ares_kernel.lms.names import Person
from ares_kernel.lms.rosters import Grade, Roster, feedback_archive, read_roster
from ares_kernel.report.marks import key_of, with_marks
from ares_kernel.report.output_folder import STUDENTS, OutputFolder
from ares_kernel.report.results import Results
from ares_kernel.report.rows import Column, Links, Mark, Row, StudentMarks, TotalRule, final_grade, row_of
from ares_kernel.report.student_files import write_feedback
from ares_kernel.report.student_results import student_results
from ares_kernel.report.writing import Heading, write_grades, write_report
from ares_kernel.util.errors import SetupError
from ares_kernel.util.file_writing import save

GRADED = "graded"
RECORDS = "records"  # an output folder has one set of files for each student, so it has one set of records
UPLOAD, ARCHIVE = "upload.csv", "feedback.zip"
MANIFEST, ROSTER, SOLUTION = ".ares/results.json", ".ares/roster.csv", ".ares/solution"


class Manifest(BaseModel):
    """What the last run knew about the whole class."""

    heading: Heading
    columns: list[Column]
    hidden: list[Column]
    total: TotalRule
    language: str
    people: dict[str, Person]  # by student
    arguments: list[str]  # of `ares`
    started_in: str  # relative to the output folder
    column: str | None  # of the roster
    scales: bool | None


class OutputResults(Results):
    """The automatic points are in the records, and the manual ones in the book of marks."""

    def __init__(self, folder: Path, manifest: Manifest | None = None, roster: Roster | None = None) -> None:
        super().__init__(Records(str(folder), RECORDS), folder)
        self.output = OutputFolder(folder)
        self.watched.append(folder / MANIFEST)
        self.earlier_points: dict[str, float | None] = {}  # of the students that this run has graded again
        self._is_stored = manifest is None  # a run in another process may then replace it
        self.manifest, self.roster = (manifest, roster) if manifest else self._read_stored()

    def _read_stored(self) -> tuple[Manifest, Roster | None]:
        if not (self.root / MANIFEST).exists():
            raise SetupError.at(self.root, None, "it has no results of this version of Ares; run `ares grade --tests`")
        manifest = Manifest.model_validate_json((self.root / MANIFEST).read_bytes())
        sheet = self.root / ROSTER
        return manifest, read_roster(sheet, manifest.column, manifest.heading.assignment) if sheet.exists() else None

    def store(self, sheet: Path | None, solutions: Mapping[str, NotebookNode]) -> None:
        """Saves the manifest, with the roster's file and the solutions."""
        if sheet:
            save(self.root / ROSTER, sheet.read_bytes())
        for name, solution in solutions.items():
            save(self.root / SOLUTION / f"{name}.ipynb", nbformat.v4.writes(solution))
        save(self.root / MANIFEST, self.manifest.model_dump_json())

    def heading(self) -> Heading:
        return replace(self.manifest.heading, absent=self.roster.absent(self.manifest.people) if self.roster else ())

    def columns(self) -> list[Column]:
        rubrics = {} if all(column.has_maximum for column in self.manifest.columns) else self.book.rubrics()
        entered = {key: rubric.max_points for key, rubric in rubrics.items() if rubric.max_points}
        return [
            replace(column, max_points=entered[key_of(column)], has_maximum=True)
            if key_of(column) in entered
            else column
            for column in self.manifest.columns
        ]

    def rows(self, records: Mapping[str, Record] | None = None) -> list[Row]:
        stored = self.book.marks(records)
        if records is None:
            if self._is_stored:
                self.manifest, self.roster = self._read_stored()
            records = {each: record for each in self.manifest.people if (record := self.records.read(each))}
        columns = self.columns()
        rows = []
        for student, record in records.items():
            points = {(test.notebook, test.cell): test.points for test in record.tests}
            marks = {column: Mark(points.get((column.notebook, column.cell))) for column in columns}
            links = {name: Links(path) for name, path in self._notebooks_in(self.root / GRADED / student).items()}
            person = self.manifest.people.get(student, Person())
            entry = StudentMarks(marks, links=links, lms_id=person.lms_id, tags=person.tags)
            entry = with_marks(entry, record, columns, stored[student], is_gradebook=False)
            rows.append(self.manifest.total.applied_to(row_of(record, entry, columns)))
        return rows

    def _notebooks_in(self, folder: Path) -> dict[str, Path]:
        names = dict.fromkeys(column.notebook for column in self.manifest.columns)
        return {name: path for name in names if (path := folder / f"{name}.ipynb").exists()}

    def solution(self, notebook: str) -> NotebookNode | None:
        path = self.root / SOLUTION / f"{notebook}.ipynb"
        return read_notebook(path) if path.exists() else None

    def submitted(self, student: str) -> Path:
        return self.root / ".ares" / "submitted" / student

    def regrade_command(self, student: str) -> tuple[list[str], Path]:
        return [*self.manifest.arguments, f"--student={student}"], self.root / self.manifest.started_in

    def write_files(self, students: Collection[str] | None) -> tuple[Path, list[str]]:
        rows = self.written_rows = self.rows()
        columns, manifest, roster = self.columns(), self.manifest, self.roster
        with speaking(manifest.language):
            for row in (row for row in rows if students is None or row.student in students):
                files = self._notebooks_in(self.records.folder_for(row.student))
                notebooks = {name: read_notebook(path) for name, path in files.items()}
                results = student_results(manifest.heading.assignment, row, notebooks, manifest.hidden)
                write_feedback(self.output, row.student, results, notebooks)
        write_grades(self.output, rows, columns)
        report = write_report(self.output, self.heading(), rows, columns)
        text, warnings, given = self.upload(rows)
        save(self.output.state / "given", json.dumps(given))
        archive = feedback_archive(self.root / STUDENTS, manifest.people, roster, warnings)
        for name, content in ((UPLOAD, text), (ARCHIVE, archive)):
            if content:
                self.output.save(self.root / name, content)
            elif roster:
                self.output.clear(self.root, name)
        if not roster and (self.root / UPLOAD).exists():
            warnings.append(f"{self.root / UPLOAD} is from an earlier run; add --roster to update it")
        return report, [*warnings, *self.output.notes]

    def upload(self, rows: list[Row]) -> tuple[str | None, list[str], dict[str, list[float]]]:
        """Also returns every grade that Ares has given, because any other in the roster is somebody's correction."""
        given: dict[str, list[float]] = {}
        with contextlib.suppress(FileNotFoundError):
            given = json.loads((self.output.state / "given").read_bytes())
        grades = []
        with speaking(self.manifest.language):
            for row in rows:
                points, history = final_grade(row), given.setdefault(row.student, [])
                recent = {points, self.earlier_points.get(row.student)}
                history += [each for each in recent if each is not None and each not in history]
                person, summary = self.manifest.people[row.student], student_results("", row, {}, ()).summary
                grades.append(Grade(row.student, person, points, row.max_points, history, summary))
        if not self.roster:
            return None, [], given
        text, warnings = self.roster.filled(grades, self.manifest.scales)
        return text, [f"{UPLOAD}: {warning}" for warning in warnings], given
