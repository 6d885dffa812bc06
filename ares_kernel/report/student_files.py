"""Writes the files that are handed back to one student: the feedback, results.xml and results.json."""

import copy
import functools
import html
import json
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any
from xml.etree import ElementTree

import jinja2
import nbformat
from nbformat import NotebookNode
from nbformat.v4 import new_markdown_cell

from ares_kernel.assignment.cells import GRADERS_LINE, USED_NAMES
from ares_kernel.language import _, current_language
from ares_kernel.policy.essentials import PACKAGE
from ares_kernel.report.output_folder import STUDENTS, OutputFolder
from ares_kernel.report.rows import Column, Row
from ares_kernel.report.student_results import (
    STYLE,
    ShownTest,
    StudentResults,
    Verdict,
    cells_as_html,
    number,
    plain_text,
    student_results,
)


@functools.cache
def _template() -> jinja2.Template:
    """An instructor opens the feedback page too, so its content security policy forbids scripts and requests."""
    text = (PACKAGE / "data" / "feedback.html").read_text(encoding="utf-8")
    template: jinja2.Template = jinja2.Template(text, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    return template


def feedback_page(results: StudentResults, notebooks: Mapping[str, NotebookNode]) -> str:
    return _template().render(
        language=current_language().replace("_", "-"),
        results=results,
        notebooks={plain_text(name): cells_as_html(notebook) for name, notebook in notebooks.items()},
        number=number,
        cell_style=STYLE,
        labels={"test": _("Test"), "result": _("Result"), "points": _("Points"), "hidden": _("hidden")},
    )


# A student's results as JUnit XML, which Artemis and most CI systems read.

_ELEMENTS: dict[Verdict, str] = {"partial": "failure", "failed": "failure", "not judged": "error"}


def junit_xml(results: StudentResults) -> str:
    """There is one suite, because Artemis would otherwise put the suites' names in front of the tests' names."""
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name=results.assignment, time="0")
    summary = "\n".join([results.headline, *results.notices])
    counts = Counter[str]()
    uses = Counter[str]()
    for test in results.tests:
        uses[key := test.name.casefold()] += 1  # Artemis drops one of two names that differ only in case
        name = test.name if uses[key] == 1 else f"{test.name} ({uses[key]})"
        case = ElementTree.SubElement(suite, "testcase", classname=results.assignment, name=name, time="0")
        if tag := _ELEMENTS.get(test.verdict):
            if results.points is None:
                tag = "error"  # in work that could not be judged, no reader may take a lost point for a wrong answer
            counts[tag] += 1
            text = summary if tag == "error" else test.message
            # Artemis shows only the attribute, and other readers prefer the element's text.
            ElementTree.SubElement(case, tag, message=text).text = text
    totals = {"tests": str(len(suite)), "failures": str(counts["failure"]), "errors": str(counts["error"])}
    root.attrib.update(totals)
    suite.attrib.update(totals, skipped="0")
    ElementTree.SubElement(suite, "system-out").text = summary
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def gradescope_results(results: StudentResults) -> dict[str, Any]:
    """Follows https://gradescope-autograders.readthedocs.io/en/latest/specs/.

    Gradescope requires a score. For work that could not be judged, the text and a failed entry disown it.
    """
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
    entry["status"] = "passed" if test.verdict == "passed" else "failed"
    return entry


def write_feedback(
    output: OutputFolder, student: str, results: StudentResults, notebooks: Mapping[str, NotebookNode]
) -> None:
    """Writes feedback.html and the notebooks, which must be safe to hand back, in the current language."""
    folder = output.path / STUDENTS / student
    summary = "<br>".join(
        html.escape(line).replace("\n", "<br>").replace("$", "<span>$</span>") for line in results.summary
    )
    for name, notebook in notebooks.items():
        notebook = copy.deepcopy(notebook)
        for cell in notebook.cells:
            cell.source = GRADERS_LINE.sub("", cell.source)
        own = [cell for cell in notebook.cells if USED_NAMES not in cell.metadata]  # the others need the grader
        notebook.cells = [new_markdown_cell(f"<div>{summary}</div>", id="ares-result"), *own]
        output.save(folder / f"{name}.ipynb", nbformat.v4.writes(notebook))
    output.save(folder / "feedback.html", feedback_page(results, notebooks))


def write_student_files(
    output: OutputFolder,
    student: str,
    assignment: str,
    row: Row,
    notebooks: Mapping[str, NotebookNode],
    hidden: Collection[Column],
    gradescope: Mapping[str, Any] | None = None,
) -> None:
    """Also writes results.json and results.xml, with only the automatic tests. `gradescope` replaces the first."""
    folder = output.path / STUDENTS / student
    output.clear(folder)
    write_feedback(output, student, student_results(assignment, row, notebooks, hidden), notebooks)
    results = student_results(assignment, row.automatic_part(), notebooks, hidden)
    content = gradescope_results(results) if gradescope is None else dict(gradescope)
    output.save(folder / "results.json", json.dumps(content, indent=1) + "\n")
    output.save(folder / "results.xml", junit_xml(results))
