"""A student's results in Gradescope's format: https://gradescope-autograders.readthedocs.io/en/latest/specs/."""

from typing import Any

from ares_kernel.language import _
from ares_kernel.report.student_results import ShownTest, StudentResults


def gradescope_results(results: StudentResults) -> dict[str, Any]:
    """Gradescope requires a score. For work that could not be judged, the text and a failed entry disown it."""
    tests = [_test(test) for test in results.tests]
    lines = [results.headline, *results.notices]
    score = results.points
    if score is None:
        score = round(sum(test.points or 0 for test in results.tests), 6)
        lines.append(_("The score that Gradescope shows is not your grade."))
        tests.insert(0, {"name": results.headline, "status": "failed", "output": "\n".join(lines[1:])})
    return {
        "score": score,
        "output": "\n".join(lines),
        # The texts quote the student's code, so Gradescope must not render them as HTML.
        "output_format": "text",
        "test_output_format": "text",
        "test_name_format": "text",
        "stdout_visibility": "hidden",  # the summary of `ares grade` can quote a hidden test
        "extra_data": {"judged": results.points is not None},
        "tests": tests,
    }


def _test(test: ShownTest) -> dict[str, Any]:
    entry: dict[str, Any] = {"name": test.name, "output": test.message}
    if test.points is not None:
        entry |= {"score": test.points, "max_score": test.max_points}
    if test.verdict != "by hand":
        entry["status"] = "passed" if test.verdict == "passed" else "failed"
    return entry
