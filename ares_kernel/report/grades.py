"""The grades that leave Ares. Work that could not be judged has no grade, because a zero would be false."""

from collections.abc import Sequence

from ares_kernel.report.output_folder import OutputFolder
from ares_kernel.report.rows import Column, Row, TestMark
from ares_kernel.report.writing import spreadsheet


def has_usable_run(row: Row) -> bool:
    """Returns whether the marks belong to the current submission. If its run never ended, they are earlier ones."""
    return bool(row.layers) or row.status not in ("unreadable", "grader fault")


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


def write_grades(output: OutputFolder, rows: Sequence[Row], columns: Sequence[Column]) -> None:
    header = ["student", "lms_id", "points", "max_points", "status", "review", *column_names(columns)]
    lines = []
    for row in rows:
        summary = [row.student, row.entry.lms_id, final_grade(row), round(row.max_points, 6), row.status, row.review]
        lines.append([*summary, *(points_of_test(row, test) for test in row.tests)])
    output.save(output.path / "grades.csv", spreadsheet([header, *lines]))
