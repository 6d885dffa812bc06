"""Faster versions of nbgrader's three preprocessors that use the gradebook, with the same settings and effect.

Only nbgrader's own classes are replaced. A course's subclass of one runs as it is.
"""

import json

from nbconvert.exporters.exporter import Exporter, ResourcesDict
from nbformat import NotebookNode
from nbgrader import utils
from nbgrader.preprocessors import AssignLatePenalties, OverwriteKernelspec, SaveAutoGrades

from ares_kernel.hosts.nbgrader import Processed
from ares_kernel.nbgrader.gradebook.connection import GradebookQueries


class _OverwriteKernelspec(OverwriteKernelspec):  # type: ignore[misc]
    """Gives a notebook the kernel that it was released with."""

    queries: GradebookQueries

    def preprocess(self, notebook: NotebookNode, resources: ResourcesDict) -> Processed:
        if kernelspec := json.loads(self.queries.kernelspec(resources["nbgrader"]["notebook"]) or "null"):
            notebook.metadata["kernelspec"] = kernelspec
        return notebook, resources


class _SaveAutoGrades(SaveAutoGrades):  # type: ignore[misc]
    """Stores nbgrader's score for each test, and its comment on each answer that is still the stub."""

    queries: GradebookQueries

    def preprocess(self, notebook: NotebookNode, resources: ResourcesDict) -> Processed:
        rows = self.queries.read(resources["nbgrader"]["student"])
        grades = []
        comments = {}
        for cell in notebook.cells:
            flags = cell.metadata.get("nbgrader", {})
            key = (resources["nbgrader"]["notebook"], flags.get("grade_id"))
            if utils.is_grade(cell):
                grade = rows.grades[key]
                grade.auto_score, _ = utils.determine_grade(cell, self.log)
                grade.needs_manual_grade = grade.manual_score is not None or grade.auto_score is None
                grades.append(grade)
            if utils.is_solution(cell) or utils.is_task(cell):
                is_stub = not utils.is_task(cell) and flags.get("checksum") == utils.compute_checksum(cell)
                comments[rows.comment_ids[key]] = "No response." if is_stub else None
        self.queries.save(grades)
        self.queries.set_comments(comments)
        return notebook, resources


class _AssignLatePenalties(AssignLatePenalties):  # type: ignore[misc]
    """Asks the course's plug-in for the penalty of a late notebook."""

    queries: GradebookQueries

    def preprocess(self, notebook: NotebookNode, resources: ResourcesDict) -> Processed:
        student = resources["nbgrader"]["student"]
        name = resources["nbgrader"]["notebook"]
        rows = self.queries.read(student)
        penalty = None
        if rows.seconds_late > 0:
            self.log.warning("%s of %s is %s seconds late", name, student, rows.seconds_late)
            score = self.queries.notebook_score(rows, name)
            self.init_plugin()
            asked = self.plugin_inst.late_submission_penalty(student, score, rows.seconds_late)
            if asked is not None:
                penalty = 0 if asked < 0 else min(asked, score)
            self.log.warning("Late submission penalty: %s", penalty)
        self.queries.set_penalty(rows, name, penalty)
        return notebook, resources


_QUICK: dict[type, type] = {
    OverwriteKernelspec: _OverwriteKernelspec,
    SaveAutoGrades: _SaveAutoGrades,
    AssignLatePenalties: _AssignLatePenalties,
}


def is_stock(step: object) -> bool:
    return str(getattr(step, "__module__", "")).partition(".")[0] in ("nbgrader", "nbconvert")


class StockSteps:
    """Makes each of nbgrader's and nbconvert's preprocessors once for an assignment."""

    def __init__(self, exporter: Exporter, queries: GradebookQueries) -> None:
        self._exporter = exporter
        self._queries = queries
        self._made: dict[type, object] = {}

    def ready(self, step: object) -> object:
        """A course's own class stays a class. It may keep state, so each notebook gets a new one, as in nbgrader."""
        if not (isinstance(step, type) and is_stock(step)):
            return step
        if step not in self._made:
            made = _QUICK.get(step, step)(parent=self._exporter)
            if step in _QUICK:
                made.queries = self._queries
            self._made[step] = made
        return self._made[step]
