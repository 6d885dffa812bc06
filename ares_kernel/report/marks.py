"""The marks and rubrics that people enter. They are kept apart from all that a regrade replaces."""

import contextlib
import json
import sqlite3
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel, Field

from ares_kernel.grading.records import Record, as_text
from ares_kernel.report.rows import Column, Mark, StudentMarks

ADJUSTMENT = "adjustment"
EVERYBODY = ""  # the student of a log entry that affects the whole class
_TABLES = """
    create table if not exists marks (student text, question text, value text, primary key (student, question));
    create table if not exists rubrics (question text primary key, value text);
    create table if not exists log (id integer primary key, time real, student text, question text, value text);
    create table if not exists written (id integer);
"""


class Entered(BaseModel):
    """What a person has entered for one answer."""

    items: list[int] = []  # the ids of rubric items
    points: float | None = Field(default=None, allow_inf_nan=False, ge=-1e6, le=1e6)  # replaces the items' points
    comment: str = Field(default="", max_length=20_000)


class ManualMark(BaseModel):
    """The points and the comment that follow from what was entered."""

    entered: Entered = Entered()
    points: float | None = None
    comment: str = ""
    answer: str = ""  # the digest of what was graded


class Item(BaseModel):
    """One line of a rubric."""

    id: int
    points: float = Field(allow_inf_nan=False, ge=-1e6, le=1e6)
    comment: str = Field(max_length=20_000)


class Rubric(BaseModel):
    """The items of one question."""

    items: list[Item] = []
    max_points: float | None = Field(default=None, gt=0, le=1e6)  # if the assignment does not say

    def mark_for(self, entered: Entered, most: float, answer: str) -> ManualMark:
        """Items add up from zero. If there are only deductions, they are taken from the maximum."""
        chosen = [item for item in self.items if item.id in entered.items]
        values = [item.points for item in chosen]
        points = entered.points
        if points is None and chosen:
            has_only_deductions = min(values) < 0 and max(values) <= 0
            total = sum(values) + (most if has_only_deductions else 0)
            points = round(min(max(total, 0), most), 6)
        comment = "\n".join(filter(None, [*(item.comment for item in chosen), entered.comment.strip()]))
        return ManualMark(entered=entered, points=points, comment=comment, answer=answer)


def key_of(column: Column) -> str:
    return f"{column.notebook}/{column.cell}"


def answer_digests(record: Record, column: Column) -> tuple[str, str]:
    """A test stands for all of the notebook's code, and work that did not run for all of the files."""
    whole = record.answers.get(column.notebook) or (record.inputs.get("submission", ""), "")
    return record.answers.get(key_of(column), whole)


class MarkBook:
    """One assignment's SQLite file. Its log keeps every change, and tells which files have to be written again."""

    def __init__(self, records_folder: Path) -> None:
        self.path = records_folder / "review" / "marks.db"

    @contextlib.contextmanager
    def _reading(self) -> Iterator[sqlite3.Connection]:
        """Creates no file, so that a dry run changes nothing."""
        exists = self.path.exists() and self.path.stat().st_size
        with contextlib.closing(sqlite3.connect(self.path if exists else ":memory:", timeout=30)) as database:
            if not exists:
                database.executescript(_TABLES)
            yield database

    @contextlib.contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """No other writer can come between what is read in this block and what is written."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        if not self.path.exists():
            self.path.touch()  # SQLite would ignore the group's right to write
        with contextlib.closing(sqlite3.connect(self.path, timeout=30)) as database, database:
            database.executescript(f"begin; {_TABLES} commit; begin immediate;")
            yield database

    def marks(self, students: Collection[str] | None = None) -> dict[str, dict[str, ManualMark]]:
        """Returns the marks by student and question."""
        found = defaultdict[str, dict[str, ManualMark]](dict)
        where = "" if students is None else "where student in (select value from json_each(?))"
        values = [] if students is None else [json.dumps(list(map(as_text, students)))]
        with self._reading() as database:
            for student, question, value in database.execute(f"select * from marks {where}", values):
                found[student][question] = ManualMark.model_validate_json(value)
        return found

    def rubrics(self) -> dict[str, Rubric]:
        with self._reading() as database:
            return {key: Rubric.model_validate_json(value) for key, value in database.execute("select * from rubrics")}

    def put(self, database: sqlite3.Connection, student: str, question: str, value: ManualMark | Rubric) -> None:
        row = (student, question, value.model_dump_json())
        if isinstance(value, Rubric):
            database.execute("replace into rubrics values (?, ?)", row[1:])
        else:
            database.execute("replace into marks values (?, ?, ?)", row)
        database.execute("insert into log values (null, ?, ?, ?, ?)", (time.time(), *row))

    def unwritten(self) -> tuple[set[str], int]:
        """Returns the students whose files lack a change, and the number of the last change."""
        last_written = "select coalesce(max(id), 0) from written"
        query = f"select student, max(id) from log where id > ({last_written}) group by student"
        with self._reading() as database:
            last = dict(database.execute(query).fetchall())
        return set(last), max(last.values(), default=0)

    def note_written(self, change: int) -> None:
        if change:
            with self.writing() as database:
                database.execute("insert into written values (?)", [change])


def with_marks(
    entry: StudentMarks, record: Record, columns: Sequence[Column], stored: Mapping[str, ManualMark], is_gradebook: bool
) -> StudentMarks:
    """Adds the stored marks. A gradebook has the points itself, and another tool may have changed them there."""
    marks = dict(entry.marks)
    for column in columns if stored else ():
        mark, manual = marks.get(column, Mark()), stored.get(key_of(column))
        if manual and (mark.manual == manual.points or not is_gradebook):
            is_stale = manual.points is not None and manual.answer != answer_digests(record, column)[0]
            comment = mark.comment if is_gradebook and column.by_hand else manual.comment
            marks[column] = replace(
                mark, manual=manual.points, comment=comment, is_stale=is_stale and not record.in_progress
            )
    adjustment = stored.get(ADJUSTMENT, ManualMark())
    added = 0 if is_gradebook else adjustment.points or 0
    return replace(entry, marks=marks, adjustment=added, reason=adjustment.comment)
