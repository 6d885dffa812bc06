"""Groups the answers to each question, and saves the marks that people give them."""

import csv
import io
import json
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from ares_kernel.assignment.seal import digest
from ares_kernel.grading.records import Record
from ares_kernel.lms.roster_formats import is_formula, number_in
from ares_kernel.report.marks import ADJUSTMENT, EVERYBODY, Entered, ManualMark, Rubric, answer_digests, key_of
from ares_kernel.report.results import Change, Results
from ares_kernel.report.rows import Row, TestMark, column_names, points_of_test
from ares_kernel.util.errors import SetupError, read_bounded
from ares_kernel.util.file_writing import save

UNREADABLE = "unreadable"  # the key of the list of work that could not be read
_FIELDS = ["student", "question", "points", "comment"]
_MAX_IMPORT_BYTES = 100 * 10**6


class Conflict(SetupError):
    """Somebody else has changed what this person was looking at."""


class Edit(BaseModel):
    """A new mark. `seen` is the version that it replaces, or None to replace any."""

    student: str
    question: str
    entered: Entered
    seen: str | None


def version_of(value: ManualMark | Rubric) -> str:
    return digest(value.model_dump_json())[:16]


class Marking:
    """Keeps the class in memory, so that saving a mark takes the same time in a class of any size."""

    def __init__(self, results: Results) -> None:
        self.results = results
        self._loaded_at: list[int] | None = None
        self.refresh()

    def _times(self) -> list[int]:
        return [path.stat().st_mtime_ns if path.exists() else 0 for path in self.results.watched]

    def refresh(self) -> None:
        """Reads everything again if another program has changed anything."""
        if (times := self._times()) != self._loaded_at:
            self._loaded_at = times
            self.rows = {row.student: row for row in self.results.rows()}
            self.columns = {key_of(column): column for column in self.results.columns()}
            self.names = dict(zip(self.columns, column_names(list(self.columns.values())), strict=True))
            self._stored = self.results.book.marks()
            self._records: dict[str, Record] = {}

    def record(self, student: str) -> Record:
        if student not in self._records:
            self._records[student] = self.results.records.read(student) or Record(student=student)
        return self._records[student]

    def test(self, student: str, question: str) -> TestMark:
        return next(test for test in self.rows[student].tests if key_of(test.column) == question)

    def mark(self, student: str, question: str) -> ManualMark:
        """A mark that another tool has entered counts as typed."""
        stored = self._stored[student].get(question, ManualMark())
        if question == ADJUSTMENT:
            return stored
        mark = self.test(student, question).mark
        if (stored.points, stored.comment) == (mark.manual, mark.comment):
            return stored
        typed = Entered(points=mark.manual, comment=mark.comment)
        return ManualMark(entered=typed, points=mark.manual, comment=mark.comment)

    def state(self, student: str, question: str) -> dict[str, Any]:
        row = self.rows[student]
        mark = ManualMark() if question == UNREADABLE else self.mark(student, question)
        state = mark.model_dump(exclude={"answer"}) | {
            "student": student,
            "question": question,
            "seen": version_of(mark),
            "tags": row.entry.tags,
            "name": row.entry.name,
            "isOpen": question == UNREADABLE and row.review,
        }
        if question in self.columns:
            test = self.test(student, question)
            offers = (test.result.verdict_points, points_of_test(row, test))
            offered = next((each for each in offers if each is not None), None)
            state["offered"] = mark.points if test.mark.is_stale else offered
            state["isOpen"] = _is_open(test)
            state["isDisputed"] = test.result.verdict_points is not None
        return state

    def to_do(self) -> list[dict[str, object]]:
        """Lists unreadable work first, because grading it again can settle the rest."""
        unreadable = [row for row in self.rows.values() if row.status == "unreadable"]
        found: list[dict[str, object]] = []
        if unreadable:
            found.append({"key": UNREADABLE, "name": "Unreadable work", "open": sum(row.review for row in unreadable)})
        for at, (key, column) in enumerate(self.columns.items()):
            tests = [row.tests[at] for row in self.rows.values()]
            if column.by_hand or any(_is_open(test) or test.mark.manual is not None for test in tests):
                found.append({"key": key, "name": self.names[key], "open": sum(map(_is_open, tests))})
        return [*found, {"key": ADJUSTMENT, "name": "Adjustments", "open": 0}]

    def groups(self, question: str, also: str | None) -> list[list[dict[str, Any]]]:
        """Equal answers are in one group, unless they have different marks. `also` is a student to include anyway."""
        groups: dict[object, list[dict[str, Any]]] = {}
        for student, row in self.rows.items():
            if key := self._group_key(row, question, student == also):
                state = self.state(student, question)
                groups.setdefault((key, state["points"], state["comment"], state["isOpen"]), []).append(state)
        return sorted(groups.values(), key=lambda group: -len(group))

    def _group_key(self, row: Row, question: str, is_asked_for: bool) -> object:
        if question not in self.columns:
            return row.student if question == ADJUSTMENT or row.status == "unreadable" else None
        test = self.test(row.student, question)
        result = test.result
        if not (test.column.by_hand or is_asked_for or _is_open(test) or test.mark.manual is not None):
            return None
        if row.status == "unreadable" or is_asked_for:
            return row.student
        if test.column.by_hand:
            return self.record(row.student).answers.get(question, row.student)
        return (*result.causes, test.mark.auto, result.verdict_points) if result.causes else row.student

    def save(self, edits: Sequence[Edit], rubric: tuple[str, Rubric, str] | None = None) -> list[dict[str, Any]]:
        """Saves all edits or none. `rubric` has a question, its new rubric, and the version that this replaces."""
        book = self.results.book
        with book.writing() as database:
            self.refresh()
            rubrics = book.rubrics()
            if rubric:
                edits = self._edits_for_rubric(rubrics, *rubric)
            students = {edit.student for edit in edits}
            self._reload(students)
            changes = [self._change(edit, rubrics.get(edit.question, Rubric()), bool(rubric)) for edit in edits]
            self.results.copy_to_gradebook(changes)
            for edit, (*_, new) in zip(edits, changes, strict=True):
                book.put(database, edit.student, edit.question, new)
            if rubric:
                book.put(database, EVERYBODY, *rubric[:2])
        self._loaded_at = None if rubric else self._times()
        self._reload(students)
        self.refresh()
        return [self.state(edit.student, edit.question) for edit in edits]

    def _reload(self, students: set[str]) -> None:
        if students:
            self.rows |= {row.student: row for row in self.results.rows({each: self.record(each) for each in students})}
            self._stored |= self.results.book.marks(students)

    def _edits_for_rubric(self, rubrics: dict[str, Rubric], question: str, new: Rubric, seen: str) -> list[Edit]:
        if version_of(rubrics.get(question, Rubric())) != seen:
            raise Conflict("Somebody else has changed this rubric, so your change was not saved.")
        rubrics[question] = new
        marks = {student: self.mark(student, question) for student in self.rows}
        if new.max_points and any((mark.entered.points or 0) > new.max_points for mark in marks.values()):
            raise SetupError("Somebody already has more points than that.")
        return [
            Edit(student=student, question=question, entered=mark.entered, seen=None)
            for student, mark in marks.items()
            if mark.entered.items
        ]

    def _change(self, edit: Edit, rubric: Rubric, is_recount: bool) -> Change:
        """A recount follows a change of the rubric. Nobody has looked at the answer, so a flag stays."""
        old, column = self.mark(edit.student, edit.question), self.columns.get(edit.question)
        if edit.seen not in (None, version_of(old)):
            raise Conflict("Somebody else has just changed this mark, so yours was not saved. This is their version.")
        if problem := self._why_impossible(edit.question, edit.entered.points):
            raise SetupError(f"{problem.capitalize()}.")
        if column is None:
            return edit.student, None, old, Rubric().mark_for(edit.entered, 0, "")
        answer = old.answer if is_recount else answer_digests(self.record(edit.student), column)[0]
        return edit.student, column, old, rubric.mark_for(edit.entered, rubric.max_points or column.max_points, answer)

    def _why_impossible(self, question: str, points: float | None) -> str | None:
        column = self.columns.get(question)
        if column and not column.has_maximum:
            return "enter this question's maximum on its page in `ares review` first"
        if column and points is not None and not 0 <= points <= column.max_points:
            return f"the points must be between 0 and {column.max_points:g}"
        return None

    def choose_file(self, student: str, notebook: str, file: str) -> None:
        """The choice applies only to this version of the submission."""
        path, version = self.results.records.choices_of(student), self.record(student).inputs.get("submission", "")
        earlier = json.loads(path.read_bytes()).get(version, {}) if path.exists() else {}
        save(path, json.dumps({version: earlier | {notebook: file}}))

    def exported(self) -> str:
        """Has every manual mark, and an empty row for each one that is still missing."""
        table = io.StringIO()
        writer = csv.writer(table)
        writer.writerow(_FIELDS)
        for student in self.rows:
            for question, name in {**self.names, ADJUSTMENT: ADJUSTMENT}.items():
                mark = self.mark(student, question)
                if mark.points is not None or mark.comment or self.state(student, question)["isOpen"]:
                    points = "" if mark.points is None else f"{mark.points:.12g}"
                    writer.writerow([_escaped(student), _escaped(name), points, _escaped(mark.comment)])
        return "\ufeff" + table.getvalue()  # the byte order mark tells Excel that this is UTF-8

    def import_from(self, path: Path) -> int:
        """Returns the number of changed marks. An empty cell changes nothing, nor does a file with a mistake."""
        try:
            text = read_bounded(path, _MAX_IMPORT_BYTES).decode("utf-8-sig")
        except UnicodeError:
            raise SetupError.at(path, None, 'it is not UTF-8 text; save it as "CSV UTF-8"') from None
        separator = max(",;\t", key=text.lstrip().partition("\n")[0].count)
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, strict=True)
        rows = (row for row in reader if "".join(row).strip())
        questions = {_plain(name): key for key, name in self.names.items()} | {ADJUSTMENT: ADJUSTMENT}
        edits: dict[tuple[str, str], Edit] = {}
        try:
            header = [_plain(cell).lower() for cell in next(rows, [])]
            if any(header.count(name) != 1 for name in _FIELDS):
                raise ValueError(f"the first row must name each of the columns {', '.join(_FIELDS)} once")
            for row in rows:
                if "".join(row[len(header) :]).strip():
                    raise ValueError("this row has more cells than the first; put a text with a comma in quotes")
                edit = self._imported(dict(zip(header, row, strict=False)), questions)
                if edits.setdefault((edit.student, edit.question), edit) != edit:
                    raise ValueError(f"an earlier row has another mark for {edit.student} and this question")
        except (ValueError, csv.Error) as error:
            raise SetupError.at(path, reader.line_num, f"{error}. Nothing was changed.") from None
        changed = [edit for edit in edits.values() if edit.entered != self.mark(edit.student, edit.question).entered]
        return len(self.save(changed))

    def _imported(self, cells: Mapping[str, str], questions: Mapping[str, str]) -> Edit:
        student, name, typed, comment = (_plain(cells.get(field, "")) for field in _FIELDS)
        if student not in self.rows:
            student = next((each for each in self.rows if _plain(each) == student), student)
        if student not in self.rows:
            raise ValueError(f"there is no student {student!r:.80}; use a name from the report")
        if name not in questions:
            raise ValueError(f"there is no question {name!r:.80}; use one of {', '.join(questions):.500}")
        points = number_in(typed)
        if typed and (points is None or abs(points) > 1e6):
            raise ValueError(f"{typed!r:.40} is not a number of points")
        if (typed or comment) and (problem := self._why_impossible(questions[name], points)):
            raise ValueError(problem)
        old = self.mark(student, questions[name])
        points, comment = old.points if points is None else points, comment[:20_000] or _plain(old.comment)
        is_same = (points, comment) == (old.points, _plain(old.comment))
        entered = old.entered if is_same else Entered(points=points, comment=comment)
        return Edit(student=student, question=questions[name], entered=entered, seen=None)


def _is_open(test: TestMark) -> bool:
    return test.is_pending or test.result.review or (not test.column.by_hand and test.mark.points is None)


def _escaped(text: str) -> str:
    return f"'{text}" if is_formula(text) or text.startswith("'") else text


def _plain(cell: str) -> str:
    text = unicodedata.normalize("NFC", cell).replace("\r\n", "\n").replace("\r", "\n").strip()
    return text[1:].strip() if text.startswith("'") and (is_formula(text[1:]) or text.startswith("''")) else text
