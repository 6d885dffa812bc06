import csv
import json

import pytest

from ares_kernel.grading.diagnosis.causes import Cause, Incident
from ares_kernel.grading.records import AnswerCell, Record, Records, TestResult
from ares_kernel.report.output_folder import OutputFolder
from ares_kernel.report.rows import EARLIER_POINTS, Column, Mark, StudentMarks, costs, row_of
from ares_kernel.report.writing import Heading, write_report

COLUMNS = [Column("p", "one", 2), Column("p", "two", 4), Column("p", "essay", 1, by_hand=True)]
RAN = {"layers": {"room": "active"}}


def entry(*marks, **more):
    return StudentMarks(dict(zip(COLUMNS, marks, strict=False)), **more)


def failed(cell, *causes, **more):
    return TestResult(notebook="p", cell=cell, outcome="failed", causes=causes, **more)


def blocked(student, text, cell="c", **more):
    fields = {"notebook": "p", "cell": cell, "kind": "PolicyViolation", "domain": "", "place": "", "remedy": ""}
    return Record(
        student=student, status="blocked", violations=[Incident(cause=text, count=1, **fields)], **RAN, **more
    )


def rows_of(folder, written, entries):
    records = Records(str(folder), "ps1")
    for record in written:
        records.write(record)
    students = dict.fromkeys([*(record.student for record in written), *entries])
    found = (records.read(student) or Record(student=student) for student in students)
    return [row_of(record, entries.get(record.student, StudentMarks()), COLUMNS) for record in found]


def test_points_are_the_gradebooks_and_earlier_ones_are_called_so(work):
    written = [Record(student=name, status="unreadable", review=True) for name in ("again", "first")]
    again, first, earlier = rows_of(work, written, {"again": entry(Mark(2), Mark(4)), "earlier": entry(Mark(2))})
    assert (again.points, again.notes, again.review) == (6, [EARLIER_POINTS], True)
    assert (first.points, first.final_points, first.notes) == (None, None, [])
    assert (earlier.points, earlier.notes) == (2, [])


@pytest.mark.parametrize(("penalty", "final"), [(0, 4.5), (1, 3.5), (9, 0)])
def test_manual_grades_extra_credit_and_penalties_count_as_in_nbgrader(work, penalty, final):
    marks = entry(Mark(2, manual=0), Mark(4, extra=0.5), Mark(extra=1), penalty=penalty)
    (row,) = rows_of(work, [Record(student="a", **RAN)], {"a": marks})
    assert (row.points, row.final_points) == (4.5, final)
    assert row.notes == ["one (p): the manual grade of 0 counts, although it is below the automatic 2"]


@pytest.mark.parametrize("tests", [[], [failed("one", review=True), failed("two")]], ids=["released", "current"])
@pytest.mark.parametrize(("one", "two", "review"), [(None, None, True), (None, 1, True), (0, None, False)])
def test_a_flag_clears_when_its_own_cell_is_graded(work, tests, one, two, review):
    marks = entry(Mark(0, one, waits=True), Mark(0, two), Mark(waits=True))
    (row,) = rows_of(work, [blocked("a", "x", review=True, tests=tests)], {"a": marks})
    assert row.review is review
    assert [test.result.review for test in row.tests] == [review, False, False]


def test_a_released_record_gets_its_tests_from_the_gradebook(work):
    (row,) = rows_of(work, [blocked("a", "x", cell="two")], {"a": entry(Mark(2), Mark(1))})
    assert [test.result.outcome for test in row.tests] == ["passed", "partial", "not judged"]
    assert [(cost.cause.cause, cost.points_lost) for cost in costs([row])] == [("x", 3)]


def test_no_lost_point_counts_twice_or_after_it_was_given_back(work):
    causes = [Cause(id=name, cause=name, kind="") for name in "xyz"]
    tests = [failed("one", "x"), failed("two", "x", "y")]
    written = [Record(student=name, tests=tests, causes=causes, **RAN) for name in "ab"]
    rows = rows_of(work, written, {"a": entry(Mark(0), Mark(0)), "b": entry(Mark(0), Mark(0, manual=4))})
    assert [cost.lost for cost in costs(rows)] == [{"a": 4, "b": 2}, {"a": 2, "b": 0}, {"a": 0, "b": 0}]


def test_a_students_text_is_no_markup_and_no_formula(work):
    text = "</script><!--<script>\u202e"
    tests = [failed("one", error=text, traceback=text, code=[AnswerCell(cell="answer", source=text)])]
    rows = rows_of(work, [blocked("=1+1", "<script>", tests=tests)], {"=1+1": entry(Mark(0), name=text)})
    page = write_report(OutputFolder(work), Heading("ps1"), rows, COLUMNS).read_text()
    assert page.count("<script") == page.count("</script") == 2
    assert "<!--" not in page and "\u202e" not in page
    (row,) = csv.DictReader((work / "report.csv").read_text(encoding="utf-8-sig").splitlines())
    assert (row["student"], row["violations"], row["room"]) == ("'=1+1", "<script> (p, c)", "active")
    (student,) = json.loads((work / "report.json").read_text())["students"]
    assert student["student"] == "=1+1"
    first = {"notebook": "p", "cell": "one", "points": 0, "max_points": 2, "outcome": "failed", "error": text}
    assert student["tests"][0] == first | {"verdict_points": None, "confirmed_points": None, "comment": ""}
