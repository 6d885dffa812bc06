"""The points that a test cell earned in one run, by nbgrader's rules."""

from nbformat import NotebookNode

from ares_kernel.assignment.cells import names_used_by_case, spec_of
from ares_kernel.supervisor.notebook_run import CellRun

OTHER_RESULT = (
    "the test ends with a value that is not a number, so it earns full points whatever that value is, even False;"
    " use assert to check the value, or end the line with a semicolon if it does not matter"
)


def max_points(cell: NotebookNode) -> float:
    return spec_of(cell).max_points


def stderr_of(cell: NotebookNode) -> str:
    """Returns the text that fails a test cell. A case of a test file may write to stderr."""
    if names_used_by_case(cell) is not None:
        return ""
    return "".join(output.text for output in cell.outputs if output.get("name") == "stderr")


def points_earned(cell: NotebookNode, run: CellRun) -> float:
    report = run.result.test
    if run.result.error or report is None or not report.finished or stderr_of(cell):
        return 0
    if report.number is None:
        return max_points(cell)
    try:
        points = float(report.number)
    except ValueError:
        return 0
    return points if 0 <= points <= max_points(cell) else 0


def has_other_result(cell: NotebookNode, run: CellRun) -> bool:
    """Whether the test ends with a value that is not a number, such as True or False."""
    report = run.result.test
    return bool(report and report.has_value and report.number is None and points_earned(cell, run))
