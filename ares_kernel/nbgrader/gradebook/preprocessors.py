"""nbgrader's three preprocessors that use the gradebook, with the same settings and the same effect, on `sheets.py`.

Only nbgrader's own classes are replaced. A course's subclass of one runs as it is.
"""

import json

from nbconvert.exporters.exporter import Exporter, ResourcesDict
from nbformat import NotebookNode
from nbgrader import utils
from nbgrader.preprocessors import AssignLatePenalties, OverwriteKernelspec, SaveAutoGrades

from ares_kernel.nbgrader.gradebook.queries import GradebookQueries

_Processed = tuple[NotebookNode, ResourcesDict]


class _OverwriteKernelspec(OverwriteKernelspec):  # type: ignore[misc]
    """Gives a notebook the kernel that it was released with."""

    sheets: GradebookQueries

    def preprocess(self, notebook: NotebookNode, resources: ResourcesDict) -> _Processed:
        if kernelspec := json.loads(self.sheets.kernelspec(resources["nbgrader"]["notebook"]) or "null"):
            notebook.metadata["kernelspec"] = kernelspec
        return notebook, resources


class _SaveAutoGrades(SaveAutoGrades):  # type: ignore[misc]
    """Stores nbgrader's score for each test, and its comment on each answer that is still the stub."""

    sheets: GradebookQueries

    def preprocess(self, notebook: NotebookNode, resources: ResourcesDict) -> _Processed:
        sheet = self.sheets.read(resources["nbgrader"]["student"])
        grades = []
        comments = {}
        for cell in notebook.cells:
            flags = cell.metadata.get("nbgrader", {})
            key = (resources["nbgrader"]["notebook"], flags.get("grade_id"))
            if utils.is_grade(cell):
                grade = sheet.grades[key]
                grade.auto_score, _ = utils.determine_grade(cell, self.log)
                grade.needs_manual_grade = grade.manual_score is not None or grade.auto_score is None
                grades.append(grade)
            if utils.is_solution(cell) or utils.is_task(cell):
                is_stub = not utils.is_task(cell) and flags.get("checksum") == utils.compute_checksum(cell)
                comments[sheet.comment_ids[key]] = "No response." if is_stub else None
        self.sheets.save(grades)
        self.sheets.set_comments(comments)
        return notebook, resources


class _AssignLatePenalties(AssignLatePenalties):  # type: ignore[misc]
    """Asks the course's plug-in for the penalty of a late notebook."""

    sheets: GradebookQueries

    def preprocess(self, notebook: NotebookNode, resources: ResourcesDict) -> _Processed:
        student = resources["nbgrader"]["student"]
        name = resources["nbgrader"]["notebook"]
        sheet = self.sheets.read(student)
        penalty = None
        if sheet.seconds_late > 0:
            self.log.warning("%s of %s is %s seconds late", name, student, sheet.seconds_late)
            score = self.sheets.notebook_score(sheet, name)
            self.init_plugin()
            asked = self.plugin_inst.late_submission_penalty(student, score, sheet.seconds_late)
            if asked is not None:
                penalty = 0 if asked < 0 else min(asked, score)
            self.log.warning("Late submission penalty: %s", penalty)
        self.sheets.set_penalty(sheet, name, penalty)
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

    def __init__(self, exporter: Exporter, sheets: GradebookQueries) -> None:
        self._exporter = exporter
        self._sheets = sheets
        self._made: dict[type, object] = {}

    def ready(self, step: object) -> object:
        """A course's own class stays a class. It may keep state, so each notebook gets a new one, as in nbgrader."""
        if not (isinstance(step, type) and is_stock(step)):
            return step
        if step not in self._made:
            made = _QUICK.get(step, step)(parent=self._exporter)
            if step in _QUICK:
                made.sheets = self._sheets
            self._made[step] = made
        return self._made[step]
