"""Writes the files that are handed back to one student."""

import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from nbformat import NotebookNode

from ares_kernel.report.feedback_page import feedback_page
from ares_kernel.report.gradescope import gradescope_results
from ares_kernel.report.junit import junit_xml
from ares_kernel.report.marks import Column
from ares_kernel.report.rows import Row
from ares_kernel.report.student_results import student_results
from ares_kernel.util.file_writing import save


def write_student_files(
    folder: Path,
    assignment: str,
    row: Row,
    notebooks: Mapping[str, NotebookNode],
    hidden: Collection[Column],
    gradescope: Mapping[str, Any] | None = None,
) -> None:
    """Writes feedback.html, results.json and results.xml in the current language.

    `notebooks` must be safe to hand back. `gradescope` replaces the content of results.json.
    """
    results = student_results(assignment, row, notebooks, hidden)
    content = gradescope_results(results) if gradescope is None else dict(gradescope)
    save(folder / "feedback.html", feedback_page(results, notebooks))
    save(folder / "results.json", json.dumps(content, indent=1) + "\n")
    save(folder / "results.xml", junit_xml(results))
