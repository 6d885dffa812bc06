"""Judges a run of the instructor's own solution."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from nbformat import NotebookNode

from ares_kernel.grading import scores
from ares_kernel.grading.records import Record
from ares_kernel.grading.run.jobs import ExecutedNotebook, JobOutcome
from ares_kernel.grading.run.points import OTHER_RESULT, has_other_result
from ares_kernel.grading.submission.recognition import flags_of
from ares_kernel.supervisor.notebook_run import CellRun
from ares_kernel.violations.render import headline

DetermineGrade = Callable[[NotebookNode], tuple[float | None, float]]  # nbgrader's: the points, and the most


@dataclass(frozen=True)
class SolutionProblem:
    """A cell of the solution that went wrong."""

    place: str
    what: str
    costs_points: bool
    is_error: bool = True

    def __str__(self) -> str:
        return f"{self.place}: {self.what}"


def flaws_of(outcome: JobOutcome, determine_grade: DetermineGrade) -> list[SolutionProblem]:
    """In the order of the cells, so that a cause comes before what follows from it."""
    flaws = [SolutionProblem("the machine", outcome.machine_fault, costs_points=True)] if outcome.machine_fault else []
    for name, executed in outcome.notebooks.items():
        scores.before_scoring(executed, name, Record(student=""), determine_grade)
        flaws += _flaws_in(name, executed, determine_grade)
    return flaws


def _flaws_in(name: str, executed: ExecutedNotebook, determine_grade: DetermineGrade) -> Iterator[SolutionProblem]:
    for run in executed.cells:
        cell = executed.notebook.cells[run.index]
        if "raises-exception" in cell.metadata.get("tags", ()):
            continue
        flags = flags_of(cell)
        costs_points = False
        if flags.get("grade") and not flags.get("solution"):  # else a person grades it, or nobody
            points, most = determine_grade(cell)
            costs_points = most > 0 and not points
        place = f"{name}.ipynb, cell {flags['grade_id']}" if "grade_id" in flags else f"{name}.ipynb, a cell with no id"
        if costs_points or run.result.error:
            yield SolutionProblem(place, _what_happened(cell, run)[:300], costs_points)
        elif has_other_result(cell, run):
            yield SolutionProblem(place, OTHER_RESULT, costs_points=False, is_error=False)


def _what_happened(cell: NotebookNode, run: CellRun) -> str:
    for card in run.cards.values():
        if card.kind != "Notice":
            return headline(card)
    for output in cell.outputs:
        if output.output_type == "error":
            return f"{output.ename}: {output.evalue}".partition("\n")[0].removesuffix(": ")
    if any(output.get("name") == "stderr" for output in cell.outputs):
        return "it writes to stderr, which nbgrader counts as a failure"
    return run.result.error or "it earns 0 points"
