"""Writes the files that are handed back to one student."""

import functools
import json
import re
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any
from xml.etree import ElementTree

import jinja2
import nbformat
from nbformat import NotebookNode

from ares_kernel.assignment.cells import USED_NAMES, spec_of
from ares_kernel.grading.diagnosis.cell_names import CellNames, name_of
from ares_kernel.language import _, current_language
from ares_kernel.policy.essentials import PACKAGE
from ares_kernel.report.output_folder import STUDENTS, OutputFolder
from ares_kernel.report.rows import Column, Row
from ares_kernel.report.student_results import (
    ShownTest,
    StudentResults,
    Verdict,
    number,
    output_text,
    plain_text,
    shortened,
    student_results,
)

# Renders a student's feedback page from data/feedback.html.
#
# An instructor opens this page too, so nothing that a student wrote may run. All text is escaped, Markdown is shown as
# its source, and only PNG and JPEG outputs become images. The content security policy forbids scripts and requests.

_BASE64 = re.compile(r"[A-Za-z0-9+/]+={0,2}")
_MAX_TEXT_LENGTH = 100_000  # of one output


@functools.cache
def _template() -> jinja2.Template:
    text = (PACKAGE / "data" / "feedback.html").read_text(encoding="utf-8")
    template: jinja2.Template = jinja2.Template(text, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    return template


def _output(output: NotebookNode, names: CellNames) -> dict[str, str]:
    data = output.get("data", {})
    text = shortened(output_text(output, names), _MAX_TEXT_LENGTH)
    for kind in ("image/png", "image/jpeg"):
        encoded = "".join(str(data.get(kind, "")).split())
        if _BASE64.fullmatch(encoded):
            return {"image": f"data:{kind};base64,{encoded}", "text": text}
    if data and "text/plain" not in data:
        text = _("This output can only be shown in Jupyter.")
    return {"text": text, "kind": "error" if output.output_type == "error" else ""}


def _cells(notebook: NotebookNode) -> list[dict[str, object]]:
    """Leaves out the cells that Ares generated to run a test file. The table has their results."""
    shown = ((index, cell) for index, cell in enumerate(notebook.cells) if USED_NAMES not in cell.metadata)
    names = CellNames(notebook)
    return [_cell(cell, name_of(notebook, index), names) for index, cell in shown]


def _cell(cell: NotebookNode, name: str, names: CellNames) -> dict[str, object]:
    return {
        "kind": "code" if cell.cell_type == "code" else "prose",
        "name": plain_text(name),  # as in the cards
        "is_test": spec_of(cell).role == "test",
        "source": plain_text(cell.source),
        "outputs": [_output(output, names) for output in cell.get("outputs", ())],
    }


def feedback_page(results: StudentResults, notebooks: Mapping[str, NotebookNode]) -> str:
    return _template().render(
        language=current_language().replace("_", "-"),
        results=results,
        notebooks={plain_text(name): _cells(notebook) for name, notebook in notebooks.items()},
        number=number,
        labels={"test": _("Test"), "result": _("Result"), "points": _("Points"), "hidden": _("hidden")},
    )


# A student's results as JUnit XML, which Artemis and most CI systems read.

_ELEMENTS: dict[Verdict, str] = {"partial": "failure", "failed": "failure", "not judged": "error", "by hand": "skipped"}


def junit_xml(results: StudentResults) -> str:
    """There is one suite, because Artemis would otherwise put the suites' names in front of the tests' names."""
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name=results.assignment, time="0")
    summary = "\n".join([results.headline, *results.notices])
    counts = Counter[str]()
    for test in results.tests:
        case = ElementTree.SubElement(suite, "testcase", classname=results.assignment, name=test.name, time="0")
        if tag := _element_for(test, results):
            counts[tag] += 1
            text = summary if tag == "error" else test.message
            # Artemis shows only the attribute, and other readers prefer the element's text.
            ElementTree.SubElement(case, tag, message=text).text = text
    totals = {"tests": len(suite), "failures": counts["failure"], "errors": counts["error"]}
    for name, count in totals.items():
        root.set(name, str(count))
        suite.set(name, str(count))
    suite.set("skipped", str(counts["skipped"]))
    ElementTree.SubElement(suite, "system-out").text = summary
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def _element_for(test: ShownTest, results: StudentResults) -> str | None:
    """In work that could not be judged, every lost point is an error, which no reader takes for a wrong answer."""
    tag = _ELEMENTS.get(test.verdict)
    return "error" if tag == "failure" and results.points is None else tag


# A student's results in Gradescope's format: https://gradescope-autograders.readthedocs.io/en/latest/specs/.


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


# Writes the files that are handed back to one student.


def write_student_files(
    output: OutputFolder,
    student: str,
    assignment: str,
    row: Row,
    notebooks: Mapping[str, NotebookNode],
    hidden: Collection[Column],
    gradescope: Mapping[str, Any] | None = None,
) -> None:
    """Writes the notebooks, feedback.html, results.json and results.xml in the current language.

    `notebooks` must be safe to hand back. `gradescope` replaces the content of results.json.
    """
    folder = output.path / STUDENTS / student
    output.clear(folder)
    for name, notebook in notebooks.items():
        output.save(folder / f"{name}.ipynb", nbformat.v4.writes(notebook))
    results = student_results(assignment, row, notebooks, hidden)
    content = gradescope_results(results) if gradescope is None else dict(gradescope)
    output.save(folder / "feedback.html", feedback_page(results, notebooks))
    output.save(folder / "results.json", json.dumps(content, indent=1) + "\n")
    output.save(folder / "results.xml", junit_xml(results))
