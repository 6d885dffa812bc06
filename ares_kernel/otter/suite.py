"""Combines a student's notebook with Otter's tests in the order that Otter runs them, and reports as Otter does."""

import ast
import builtins
import copy
import functools
import itertools
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from nbformat import NotebookNode
from nbformat.v4 import new_code_cell
from otter.run import AutograderConfig
from otter.test_files import GradingResults

from ares_kernel.assignment.cells import CHECK_NAME, CONTINUATION, NUMBER, QUESTION, SAVED_OUTPUTS, cell_id, tags_of
from ares_kernel.assignment.sealing import as_python, parse_cell, solution_of
from ares_kernel.grading.diagnosis.cell_names import CellNames
from ares_kernel.grading.run.jobs import JobOutcome
from ares_kernel.grading.submission.reading import Submission
from ares_kernel.grading.submission.rebuild import student_cell
from ares_kernel.report.rows import Column, Row, TestMark, judged_points
from ares_kernel.report.student_results import output_text, plain_text
from ares_kernel.standalone.suite import TestFileSuite, generated_set_up, notebook_of

RUNNERS = ("ares_kernel.runners.otter_notebook", "ares_kernel.runners.otter_test")
_QUESTION_MARK = re.compile(r"<!--\s*(BEGIN|END) QUESTION\s*-->")
_SET_UP = f"""from {RUNNERS[0]} import check as _otter_check, seed as _otter_seed, start_grading as _otter_start
_otter_start()"""


@dataclass(frozen=True)
class _Result:
    """One test's result, with the members that Otter's `GradingResults` reads."""

    name: str
    score: float
    possible: float
    all_public: bool
    public_summary: str
    full_summary: str

    @property
    def passed_all_public(self) -> bool:
        return self.public_summary.startswith(f"{self.name} results: All test cases passed!")

    def summary(self, public_only: bool = False) -> str:
        return self.public_summary if public_only else self.full_summary


@dataclass(kw_only=True)
class OtterSuite(TestFileSuite):
    """The source of each cell in its template is the path of a test file."""

    config: AutograderConfig

    def find_solution(self) -> Path | None:
        """`otter assign` puts the solved notebook beside the zip file, under the assignment's name."""
        (path,) = self.paths
        beside = path.with_name(f"{self.name}.ipynb")
        is_assigned = path.name.startswith(f"{self.name}-autograder")
        return beside if is_assigned and beside.is_file() else super().find_solution()

    def read(self, folder: Path, shared: Collection[str], choices: Mapping[str, str] | None) -> Submission:
        submission = super().read(folder, shared, choices)
        wanted = self.config.assignment_name
        for name, notebook in list(submission.notebooks.items()):
            found = _otter_metadata(notebook).get("assignment_name")
            if wanted and found and found != wanted:
                del submission.notebooks[name]
                submission.unreadable[name] = f"the notebook is for the assignment {found!r:.80}, not {wanted!r}"
        return submission

    def combine(self, name: str, submitted: NotebookNode) -> NotebookNode:
        """The tests stand at the end, but each runs wherever the notebook checks it. Its last result counts."""
        set_up = f"{_SET_UP}\n{'' if self.config.seed_variable else self._seeding}"
        cells = [generated_set_up(set_up)]
        checkers = {"check"}
        for number, theirs in enumerate(submitted.cells, 1):
            for part in self._parts_of(theirs, checkers):
                part.metadata[NUMBER] = number
                cells.append(part)
        return notebook_of([*cells, *map(self._test_cell, self.templates[name].cells)])

    def _parts_of(self, theirs: NotebookNode, checkers: set[str]) -> Iterator[NotebookNode]:
        settings = _otter_metadata(theirs)
        if "otter_ignore" in tags_of(theirs) or settings.get("ignore"):
            return
        cell = student_cell(theirs, ())
        if cell.cell_type != "code":
            yield cell
        else:
            for number, text in enumerate(split_at_checks(cell.source, checkers)):
                part = copy.deepcopy(cell)
                if number:
                    part.metadata.update({CONTINUATION: True, SAVED_OUTPUTS: None})
                part.source = text if number or text.startswith("%%") else self._seeding + text
                yield part
        if isinstance(added := settings.get("tests"), list) and added:
            yield new_code_cell(self._seeding + "\n".join(f"_otter_check({str(each)!r})" for each in added))

    @property
    def _seeding(self) -> str:
        seed, variable = self.config.seed, self.config.seed_variable
        if seed is None:
            return ""
        return f"{variable} = {seed}\n" if variable else f"_otter_seed({seed})\n"

    @functools.cached_property
    def _own_builtins(self) -> list[str] | None:
        names = [solution_of(solution.cells).names for solution in self.solutions.values()]
        return [name for name in names[0] if name in vars(builtins)] if names else None

    def _test_cell(self, template: NotebookNode) -> NotebookNode:
        cell = copy.deepcopy(template)
        cell.metadata[CHECK_NAME] = PurePosixPath(template.source).stem
        cell.source = (
            f"from {RUNNERS[1]} import run_test as _otter_test\n_otter_test({template.source!r}, {self._own_builtins})"
        )
        return cell

    def visible_texts(self, name: str, notebook: NotebookNode) -> dict[int, str]:
        """The semicolon hides the points of the public cases, which are not the test's points."""
        hidden = {column.cell for column in self.hidden}
        return {index: f"{cell.source};" for index, cell in enumerate(notebook.cells) if cell_id(cell) in hidden}

    def mark_questions(self, notebook: NotebookNode) -> list[Column]:
        """Otter marks a manual question with comments in Markdown cells, which give neither its name nor its points."""
        columns: list[Column] = []
        is_inside = False
        for cell in notebook.cells:
            for mark in _QUESTION_MARK.findall(cell.source) if cell.cell_type == "markdown" else ():
                if is_inside := mark == "BEGIN":
                    columns.append(Column(self.name, f"manual {len(columns) + 1}", 0, by_hand=True, has_maximum=False))
            cell.metadata.update({QUESTION: columns[-1].cell} if is_inside else {})
        return columns

    def gradescope_results(self, row: Row, outcome: JobOutcome) -> Mapping[str, Any] | None:
        """The details of hidden cases are included only with `show_hidden`, so that the file can be handed back."""
        points = judged_points(row)
        if points is None:
            return None
        results = GradingResults([self._result(test, outcome) for test in row.tests])
        formats = {"output_format": "text", "test_output_format": "text", "test_name_format": "text"}
        return {"stdout_visibility": "hidden", **formats, **results.to_gradescope_dict(self.config), "score": points}

    def _result(self, test: TestMark, outcome: JobOutcome) -> _Result:
        name, is_public = test.column.cell, test.column not in self.hidden
        shown = _summary(name, outcome.for_student or outcome)
        full = _summary(name, outcome) if self.config.show_hidden else shown
        if not is_public and not self.config.show_hidden:
            full += "\n\nThe score includes hidden cases, which are not shown here."
        return _Result(name, test.mark.points or 0, test.column.max_points, is_public, shown, full)


def split_at_checks(source: str, checkers: set[str]) -> list[str]:
    """Splits a cell after each top-level statement with a check, so that the test can run before the next one.

    `checkers` are the names of the functions that make a check. Those that the cell defines are added.
    """
    may_check = any(name in source for name in checkers) and not source.lstrip().startswith("%%")
    body = parse_cell(source).body if may_check else []
    lines = source.split("\n")
    blank = next((number for number, line in enumerate(lines) if line.strip()), 0)  # IPython drops these lines
    if not body or as_python(source).rstrip().count("\n") + blank != source.rstrip().count("\n"):
        return [source]
    ends = []
    for statement, following in zip(body, [*body[1:], None], strict=True):
        end = statement.end_lineno or 0
        if checkers.isdisjoint(getattr(node, "attr", getattr(node, "id", "")) for node in ast.walk(statement)):
            continue
        if isinstance(statement, ast.FunctionDef):
            checkers.add(statement.name)
        elif following and following.lineno > end:
            ends.append(end + blank)
    return ["\n".join(lines[start:end]) for start, end in itertools.pairwise([0, *ends, len(lines)])]


def _otter_metadata(node: NotebookNode) -> dict[str, Any]:
    found = node.metadata.get("otter")
    return found if isinstance(found, dict) else {}


def _summary(name: str, outcome: JobOutcome) -> str:
    (executed,) = outcome.notebooks.values()
    if not executed.cells:  # full points need no feedback run
        return f"{name} results: All test cases passed!"
    cell = {cell_id(each): each for each in executed.notebook.cells}[name]
    names = CellNames(executed.notebook)
    texts = [
        plain_text(output.evalue) if output.get("ename") == "AssertionError" else output_text(output, names)
        for output in cell.outputs
        if output.output_type in ("stream", "error")
    ]
    text = "\n".join(texts)
    # The student's functions may have printed before the summary. Inside it, their text is indented.
    start = f"\n{text}".rfind(f"\n{name} results:")
    is_summary = start >= 0 and all(output.get("ename") in (None, "AssertionError") for output in cell.outputs)
    return text[start:] if is_summary else f"{name} results:\n    {text}"
