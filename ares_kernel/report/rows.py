"""Builds the class report's rows from the gradebook's points and the runs' records, and totals each cause's cost."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ares_kernel.grading.diagnosis.causes import Cause, of_incident
from ares_kernel.grading.records import Record, Status, TestOutcome, TestResult, as_text

EARLIER_POINTS = "this submission was not graded; the points shown come from the gradebook, as in nbgrader's export"


@dataclass(frozen=True)
class Column:
    """A cell that earns points."""

    notebook: str
    cell: str  # its nbgrader id
    max_points: float
    by_hand: bool = False
    has_maximum: bool = True  # False until the instructor has entered the points of Otter's manual question
    input_index: int | None = field(default=None, compare=False)  # of its score among the Formgrader's input fields


@dataclass(frozen=True)
class Mark:
    """One student's grade for one cell."""

    auto: float | None = None
    manual: float | None = None
    extra: float | None = None
    waits: bool = False  # nbgrader's "needs manual grade"
    comment: str = ""
    is_stale: bool = False  # the answer has changed since it got its manual grade

    @property
    def score(self) -> float | None:
        """The manual grade if there is one, or else the automatic grade, without extra credit."""
        return self.auto if self.manual is None else self.manual

    @property
    def points(self) -> float | None:
        """The score plus extra credit. As in nbgrader, extra credit counts only if there is a score."""
        return None if self.score is None else self.score + (self.extra or 0)

    @property
    def is_below_automatic(self) -> bool:
        return self.manual is not None and self.auto is not None and self.manual < self.auto


@dataclass(frozen=True)
class Links:
    """The locations at which a graded notebook can be viewed."""

    file: Path | None
    formgrader_id: str | None = None  # None without an nbgrader course


@dataclass(frozen=True)
class StudentMarks:
    """One student's submission in the gradebook."""

    marks: dict[Column, Mark] = field(default_factory=dict)
    penalty: float = 0
    name: str = ""
    links: dict[str, Links] = field(default_factory=dict)  # by notebook
    lms_id: str = ""
    adjustment: float = 0  # added to the total
    reason: str = ""  # for the adjustment
    tags: tuple[str, ...] = ()  # such as "late" and "draft"


@dataclass(frozen=True)
class TestMark:
    """One student's result in one column."""

    column: Column
    mark: Mark
    result: TestResult  # its `review` field says whether the test still needs review

    @property
    def is_pending(self) -> bool:
        column = self.column
        return column.by_hand and self.mark.points is None and (column.max_points > 0 or not column.has_maximum)


@dataclass(frozen=True)
class Row:
    """One student's submission."""

    student: str
    points: float | None
    max_points: float
    status: Status
    review: bool
    notes: list[str]
    tests: list[TestMark]
    entry: StudentMarks
    record: Record

    @property
    def final_points(self) -> float | None:
        """The points after the late penalty. This is the `score` in nbgrader's export."""
        return None if self.points is None else max(0, self.points - self.entry.penalty + self.entry.adjustment)

    def automatic_part(self) -> "Row":
        by_hand = [test for test in self.tests if test.column.by_hand]
        return replace(
            self,
            tests=[test for test in self.tests if not test.column.by_hand],
            points=self.points and self.points - sum(test.mark.points or 0 for test in by_hand),
            max_points=self.max_points - sum(test.column.max_points for test in by_hand),
            entry=replace(self.entry, adjustment=0, reason=""),
        )


@dataclass(frozen=True)
class TotalRule:
    """Otter's settings by which the automatic total is not the sum of the tests' points."""

    points_possible: float | None = None
    threshold: float | None = None

    def applied_to(self, row: Row) -> Row:
        if self == TotalRule():
            return row
        part = row.automatic_part()
        most = self.points_possible or part.max_points
        share = (part.points or 0) / part.max_points if part.max_points else 0
        total = most * (share if self.threshold is None else share >= self.threshold)
        points = None if row.points is None else row.points - (part.points or 0) + total
        return replace(row, points=points, max_points=row.max_points - part.max_points + most)


def row_of(record: Record, entry: StudentMarks, columns: list[Column]) -> Row:
    """Combines the record of a student's run with their points."""
    has_run = not (record.in_progress or record.outdated) and bool(record.layers or record.status == "graded")
    results = {(test.notebook, test.cell): test for test in record.tests if has_run}
    results_are_current = any(record.unreadable)  # for the notebooks that it does not name
    tests = []
    for column in columns:
        mark = entry.marks.get(column, Mark())
        if record.outdated:
            mark = replace(mark, auto=None)
        result = results.get((column.notebook, column.cell)) or _result_from_gradebook(record, column, mark)
        is_unread = record.status == "unreadable" and (column.notebook in record.unreadable or not results_are_current)
        needs_review = mark.is_stale or ((result.review or is_unread) and mark.manual is None)
        if needs_review != result.review:
            result = result.model_copy(update={"review": needs_review})
        tests.append(TestMark(column, mark, result))
    scored = [test.mark.points for test in tests if test.mark.points is not None]
    notes = [*record.remarks, *record.notes, *record.doubts]
    if record.outdated:
        notes.append(f"the grade is out of date ({' and '.join(record.outdated)} changed); grade this submission again")
    if not has_run and any(test.mark.auto is not None for test in tests):
        notes.append(EARLIER_POINTS)
    notes += [below_automatic(test.column, test.mark) for test in tests if test.mark.is_below_automatic]
    stale = [test.column.cell for test in tests if test.mark.is_stale]
    notes += [f"{cell}: the answer has changed since it was graded by hand" for cell in stale]
    return Row(
        student=as_text(record.student),
        points=float(sum(scored)) if scored or has_run else None,
        max_points=sum(column.max_points for column in columns),
        status=record.status,
        review=bool(stale) or ((record.review or bool(record.outdated)) and not _is_settled(tests, has_run)),
        notes=notes,
        tests=tests,
        entry=entry,
        record=record,
    )


def _is_settled(tests: list[TestMark], has_run: bool) -> bool:
    """Returns whether everything that needed review has a manual grade. Without a run, every cell needs one."""
    graded = [test.mark.manual is not None for test in tests]
    if not any(graded):
        return False
    return not any(test.result.review for test in tests) if has_run else all(graded)


def _result_from_gradebook(record: Record, column: Column, mark: Mark) -> TestResult:
    """Derives the result of a cell that is graded by hand, or that is missing from the record."""
    outcome: TestOutcome
    if mark.auto is None:
        outcome = "not judged"
    elif mark.auto >= column.max_points:
        outcome = "passed"
    else:
        outcome = "partial" if mark.auto else "failed"
    result = TestResult(notebook=column.notebook, cell=column.cell, outcome=outcome)
    # A manually graded cell always waits for a grade, so that alone is not a reason for review.
    result.review = record.review and mark.waits and (not column.by_hand or record.status == "unreadable")
    result.error = next(iter(record.unreadable.values()), "")
    if outcome != "passed" and not column.by_hand:
        here = [each for each in record.violations if (each.notebook, each.cell) == (column.notebook, column.cell)]
        result.causes = list(dict.fromkeys(of_incident(incident).id for incident in here))
        result.error = here[0].cause if here else result.error
    return result


def below_automatic(column: Column, mark: Mark) -> str:
    return (
        f"{column.cell} ({column.notebook}): the manual grade of {mark.manual:g} counts,"
        f" although it is below the automatic {mark.auto:g}"
    )


@dataclass(frozen=True)
class Cost:
    """The points that the class lost to one cause."""

    cause: Cause
    lost: dict[str, float] = field(default_factory=dict)  # points, by student

    @property
    def points_lost(self) -> float:
        return round(sum(self.lost.values()), 6)


def costs(rows: Iterable[Row]) -> list[Cost]:
    """Returns the causes, most common first. A test's lost points are split evenly among its causes."""
    found: dict[str, Cost] = {}
    for row in rows:
        lost = dict.fromkeys((cause.id for cause in row.record.causes), 0.0)
        for test in row.tests:
            blamed = [each for each in test.result.causes if each in lost]
            for each in blamed:
                lost[each] += max(0, test.column.max_points - (test.mark.score or 0)) / len(blamed)
        for cause in row.record.causes:
            found.setdefault(cause.id, Cost(cause)).lost[row.student] = lost[cause.id]
    return sorted(found.values(), key=lambda cost: (-len(cost.lost), cost.cause.cause))


# The grades that leave Ares. Work that could not be judged has no grade, because a zero would be false.


def has_usable_run(row: Row) -> bool:
    """Returns whether the marks belong to the current submission. If its run never ended, they are earlier ones."""
    return bool(row.record.layers) or row.status not in ("unreadable", "grader fault")


def points_of_test(row: Row, test: TestMark) -> float | None:
    """Returns one test's points, or None if neither Ares nor a person has judged it."""
    is_judged = has_usable_run(row) and test.result.outcome != "not judged"
    return test.mark.points if is_judged or test.mark.manual is not None else None


def judged_points(row: Row) -> float | None:
    """Returns the points after the late penalty, or None while the work needs a person to judge it."""
    if any(points_of_test(row, test) is None for test in row.tests if not test.column.by_hand):
        return None
    is_settled = not row.review and any(test.mark.manual is not None for test in row.tests)
    if row.final_points is None or (row.status in ("unreadable", "grader fault") and not is_settled):
        return None
    return round(row.final_points, 6)


def final_grade(row: Row) -> float | None:
    """Is also None while a question still has to be graded by hand."""
    return None if any(test.is_pending for test in row.tests) else judged_points(row)


def column_names(columns: Sequence[Column]) -> list[str]:
    has_several_notebooks = len({column.notebook for column in columns}) > 1
    return [f"{column.notebook}/{column.cell}" if has_several_notebooks else column.cell for column in columns]
