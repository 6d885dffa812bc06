"""The one place that decides what a test has earned in a run. The rules are nbgrader's, without its loopholes."""

from nbformat import NotebookNode
from nbformat.v4 import new_output

from ares_kernel.assignment.cells import names_used_by_case, spec_of
from ares_kernel.language import N_, _
from ares_kernel.supervisor.notebook_run import CellRun
from ares_kernel.violations.errors import error_content

_IS_FALSE = N_("The last line of the test is false.")


def max_points(cell: NotebookNode) -> float:
    return spec_of(cell).max_points


def stderr_of(cell: NotebookNode) -> str:
    """Returns the text that fails a test cell. A case of a test file may write to stderr."""
    if names_used_by_case(cell) is not None:
        return ""
    return "".join(output.text for output in cell.outputs if output.get("name") == "stderr")


def has_finished(cell: NotebookNode, run: CellRun) -> bool:
    """Whether the test ran to its end, with no error and nothing on stderr."""
    report = run.result.test
    shows_error = names_used_by_case(cell) is None and any(output.output_type == "error" for output in cell.outputs)
    return bool(report and report.finished and not (run.result.error or shows_error or stderr_of(cell)))


def refused_number(cell: NotebookNode, run: CellRun) -> str | None:
    """Returns the number that the test ended with, if it is not valid as partial credit."""
    number = run.result.test.number if run.result.test and has_finished(cell, run) else None
    try:
        return None if number is None or 0 <= float(number) <= max_points(cell) else number
    except ValueError:
        return number


def points_earned(cell: NotebookNode, run: CellRun) -> float:
    if run.result.test is None or not has_finished(cell, run) or refused_number(cell, run) is not None:
        return 0
    return max_points(cell) if run.result.test.number is None else float(run.result.test.number)


def ends_false(run: CellRun) -> bool:
    return bool(run.result.test and run.result.test.is_false and not run.result.error)


def fail_for_false_result(cell: NotebookNode, run: CellRun) -> None:
    """Makes the test end as if its last line began with `assert`."""
    run.result.reply |= {"status": "error", **error_content("AssertionError", _IS_FALSE)}
    cell.outputs.append(false_result_error())


def false_result_error() -> NotebookNode:
    output: NotebookNode = new_output("error", **error_content("AssertionError", _(_IS_FALSE)))
    return output
