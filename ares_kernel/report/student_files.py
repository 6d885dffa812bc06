"""Writes the files that are handed back to one student."""

import json
from collections.abc import Collection, Mapping
from typing import Any

import nbformat
from nbformat import NotebookNode

from ares_kernel.report.feedback_page import feedback_page
from ares_kernel.report.gradescope import gradescope_results
from ares_kernel.report.junit import junit_xml
from ares_kernel.report.marks import Column
from ares_kernel.report.output_folder import STUDENTS, OutputFolder
from ares_kernel.report.rows import Row
from ares_kernel.report.student_results import student_results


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
