"""Extends `generate_assignment`: the release gets the policy, and a seal that covers only the released text.

An instructor may also add cells to an assignment that has been graded, or remove them, which nbgrader alone refuses.
"""

import glob
import json
import os
import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

from nbconvert.exporters.exporter import ResourcesDict
from nbformat import NotebookNode
from nbgrader import utils
from nbgrader.api import Comment, Grade, Gradebook, MissingEntry, Notebook
from nbgrader.apps.baseapp import NbGrader
from nbgrader.converters.base import BaseConverter
from nbgrader.exchange.default import ExchangeReleaseAssignment
from nbgrader.preprocessors import InstantiateTests, SaveCells

from ares_kernel.assignment.cells import cell_id, spec_of
from ares_kernel.assignment.config import SandboxConfig
from ares_kernel.assignment.notebook_file import read_notebook
from ares_kernel.assignment.seal import SealedNotebook, Solution
from ares_kernel.assignment.sealing import make_seal, seal_notebook, solution_of
from ares_kernel.grading.backups import Backups
from ares_kernel.grading.files import find_shared
from ares_kernel.grading.records import Records
from ares_kernel.hosts import nbgrader as host
from ares_kernel.nbgrader.converters import CourseConverter
from ares_kernel.nbgrader.server_extension import mark_released
from ares_kernel.nbgrader.settings import source_folder
from ares_kernel.nbgrader.source import remove_private, source_config
from ares_kernel.policy.discovery import POLICY_NAMES, SEAL_NAME, find_policy, nearest_policy
from ares_kernel.policy.model import Policy
from ares_kernel.policy.reading import read_policy
from ares_kernel.util.errors import SetupError
from ares_kernel.util.file_writing import save


def _update_cells(book: Gradebook, stored: Notebook, notebook: NotebookNode) -> list[dict[str, Any]]:
    """Gives the gradebook this notebook's cells. Returns the manual marks of those that it removes."""
    place = (stored.name, stored.assignment.name)
    kinds = [
        (stored.grade_cells, utils.is_grade, book.add_grade_cell, [Grade]),
        (stored.solution_cells, utils.is_solution, book.add_solution_cell, [Comment]),
        (stored.task_cells, utils.is_task, book.add_task_cell, [Grade, Comment]),
        (list(stored.source_cells), lambda cell: spec_of(cell).role != "free", book.add_source_cell, []),
    ]
    wanted = [{cell_id(cell): cell for cell in notebook.cells if cell_id(cell) and kind[1](cell)} for kind in kinds]
    for (known, _, add, tables), cells in zip(kinds, wanted, strict=True):
        for name in cells.keys() - {each.name for each in known}:
            values = {} if tables == [Comment] else {"cell_type": cells[name].cell_type}
            points = {"max_score": spec_of(cells[name]).max_points} if Grade in tables else {}
            added = add(name, *place, **values, **points)
            book.db.add_all(
                table(cell_id=added.id, notebook_id=each.id) for table in tables for each in stored.submissions
            )
    removed = []
    for (known, _, _, tables), cells in zip(kinds, wanted, strict=True):
        for gone in (each for each in known if each.name not in cells):
            for row in [*gone.grades, *gone.comments] if tables else []:
                marks = (getattr(row, key, None) for key in ("manual_score", "extra_credit", "manual_comment"))
                if any(mark is not None for mark in marks):
                    removed.append(row.to_dict())
                book.db.delete(row)
            book.db.delete(gone)
    return removed


class SealedRelease(CourseConverter):
    """A mixin that goes before GenerateAssignment in the method resolution order."""

    def convert_notebooks(self) -> None:
        self.check_first(self._check)
        steps = host.preprocessors_of(self.exporter)
        steps = [_on_stock_kernel(step) if isinstance(step, InstantiateTests) else step for step in steps]
        for position in [at for at, step in enumerate(steps) if isinstance(step, SaveCells) and step.enabled][:1]:
            steps.insert(position, self._enter_changed_cells)
        host.set_preprocessors(self.exporter, steps)
        self._backups = Backups()
        with self._backups.restoring(Exception):  # nbgrader deletes a release that it cannot replace
            super().convert_notebooks()

    def _enter_changed_cells(self, notebook: NotebookNode, resources: ResourcesDict) -> host.Processed:
        """A preprocessor that runs before nbgrader's SaveCells, which then finds no difference."""
        names = resources["nbgrader"]
        with Gradebook(names["db_url"]) as book:
            try:
                stored = book.find_notebook(names["notebook"], names["assignment"])
            except MissingEntry:
                return notebook, resources
            if stored.submissions:
                if removed := _update_cells(book, stored, notebook):
                    file = Records(self.coursedir.root, names["assignment"]).folder / "removed-marks.jsonl"
                    file.parent.mkdir(parents=True, exist_ok=True)
                    with file.open("a") as kept:
                        kept.writelines(json.dumps(mark) + "\n" for mark in removed)
                    self.log.warning("The manual grades and comments of the removed cells are kept in %s", file)
                book.db.commit()
        return notebook, resources

    def init_destination(self, assignment_id: str, student_id: str) -> bool:
        self._backups.keep(host.output_folder(self, assignment_id, student_id))
        return bool(super().init_destination(assignment_id, student_id))

    def _check(self, assignment_id: str) -> None:
        source = host.input_folder(self, assignment_id, ".").resolve()
        config = source_config(source, self)
        find_shared(config, self.coursedir.ignore, ())  # fail now on errors that would stop grading
        released = host.output_folder(self, assignment_id, ".").glob("*.ipynb")
        chosen = map(Path, glob.glob(f"{self.coursedir.notebook_id}.ipynb", root_dir=source))
        for path in sorted({source / notebook.name for notebook in [*chosen, *released]}):
            if path.exists():
                seal_notebook(read_notebook(path).cells, config.policy, str(path))

    def init_assignment(self, assignment_id: str, student_id: str) -> None:
        config = source_config(host.input_folder(self, assignment_id, student_id).resolve(), self)
        super().init_assignment(assignment_id, student_id)
        remove_private(host.output_folder(self, assignment_id, student_id), config.policy)

    def set_permissions(self, assignment_id: str, student_id: str) -> None:
        """Adds the policy and the seal. This is an assignment's last step, and unlike a hook it propagates errors."""
        source = host.input_folder(self, assignment_id, student_id).resolve()
        release = host.output_folder(self, assignment_id, student_id)
        config = source_config(source, self)
        _copy_rules(config, source, release)
        notebooks = {}
        for path in sorted(release.glob("*.ipynb")):
            if (source / path.name).exists():
                mark_released(path)
                notebooks[path.name] = _seal_released(path, source / path.name, config.policy)
        modules = {name: module.source for name, module in config.modules.items() if not module.is_private}
        save(release / SEAL_NAME, make_seal(notebooks, modules).text())
        super().set_permissions(assignment_id, student_id)
        self._backups.drop(release)


def _copy_rules(config: SandboxConfig, source: Path, release: Path) -> None:
    """Copies the policy, and the trusted modules that are outside the assignment's folder."""
    if config.policy_file:
        for name in POLICY_NAMES:
            (release / name).unlink(missing_ok=True)
        shutil.copyfile(config.policy_file, release / POLICY_NAMES[0])
    for name, module in config.modules.items():
        if not Path(module.path).is_relative_to(source) and not module.is_private:
            ending = "/__init__.py" if module.path.endswith("__init__.py") else ".py"
            save(release / (name.replace(".", "/") + ending), module.source)


def outdated_release(owner: BaseConverter | NbGrader, assignment: str) -> str | None:
    """Returns a warning if release/ or the exchange has another policy than the source. Comments do not count."""
    course = owner.coursedir
    source = source_folder(course, assignment)
    release = Path(course.format_path(course.release_directory, ".", assignment))
    exchange = ExchangeReleaseAssignment(coursedir=course, parent=owner).root
    outbound = Path(course.root, exchange, course.course_id, "outbound", assignment)
    try:
        policy_file = find_policy(source, nearest_policy(source))
        policy = read_policy(policy_file).policy if policy_file else None
    except SetupError:  # this run was given another policy
        return None
    generate, hand_out = (
        f"`nbgrader {step}_assignment {shlex.quote(assignment)} --force`" for step in ("generate", "release")
    )
    if _has_other_policy(release, policy):
        place, steps = f"the release of {assignment}", f"Run {generate}, and if you use the exchange, {hand_out}."
    elif _has_other_policy(outbound, policy):
        place, steps = f"the exchange's copy of {assignment}", f"Run {hand_out}."
    else:
        return None
    return (
        f"{place} does not have the current policy, so the students' kernel and Validate can "
        f"disagree with the grader. {steps} Students who already have the assignment must rename its folder, fetch it "
        "again and copy their answers into it."
    )


def _has_other_policy(folder: Path, policy: Policy | None) -> bool:
    if not os.access(folder, os.R_OK | os.X_OK):  # it has not been released, or this user cannot tell
        return False
    path = folder / POLICY_NAMES[0]
    try:
        return (read_policy(path).policy if path.exists() else None) != policy
    except SetupError:
        return True


def _seal_released(released: Path, source: Path, policy: Policy) -> SealedNotebook:
    """Seals a released notebook. The seal must not reveal solution names that the release does not already show."""
    cells = read_notebook(released).cells
    shown = {"", *re.findall(r"\w+", "\n".join(cell.source for cell in cells))}
    whole = solution_of(read_notebook(source).cells).tree()
    told = {key: [name for name in names if shown.issuperset(re.split("[.:]", name))] for key, names in whole.items()}
    return replace(seal_notebook(cells, policy, str(source)), solution=Solution.checked(told))


def _on_stock_kernel(step: host.Preprocessor) -> host.Preprocessor:
    """Runs a step on the standard kernel, in which sets have the same order as in Ares's.

    AUTOTEST runs the solution on the notebook's kernel, but only recognises the standard kernel's name.
    """

    def expand(notebook: NotebookNode, resources: ResourcesDict) -> host.Processed:
        spec = notebook.metadata.get("kernelspec", {})
        stock = {"name": "python3"} if spec.get("name", "").startswith("ares") else {}
        with mock.patch.dict(os.environ, PYTHONHASHSEED="0"), mock.patch.dict(spec, stock):
            return step(notebook, resources)

    return expand
