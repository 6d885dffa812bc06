"""Lets an instructor add cells to an assignment that has been graded, or remove them, which nbgrader alone refuses."""

import json
from logging import Logger
from typing import Any

from nbconvert.exporters.exporter import ResourcesDict
from nbformat import NotebookNode
from nbgrader import utils
from nbgrader.api import Comment, Grade, Gradebook, MissingEntry, Notebook

from ares_kernel.assignment.cells import cell_id, spec_of
from ares_kernel.grading.records import Records


def enter_changed_cells(
    root: str, log: Logger, notebook: NotebookNode, resources: ResourcesDict
) -> tuple[NotebookNode, ResourcesDict]:
    """A preprocessor that runs before nbgrader's SaveCells, which then finds no difference."""
    names = resources["nbgrader"]
    with Gradebook(names["db_url"]) as book:
        try:
            stored = book.find_notebook(names["notebook"], names["assignment"])
        except MissingEntry:
            return notebook, resources
        if stored.submissions:
            if removed := _update(book, stored, notebook):
                file = Records(root, names["assignment"]).folder / "removed-marks.jsonl"
                file.parent.mkdir(parents=True, exist_ok=True)
                with file.open("a") as kept:
                    kept.writelines(json.dumps(mark) + "\n" for mark in removed)
                log.warning("The manual grades and comments of the removed cells are kept in %s", file)
            book.db.commit()
    return notebook, resources


def _update(book: Gradebook, stored: Notebook, notebook: NotebookNode) -> list[dict[str, Any]]:
    """Returns the manual marks of the cells that it removes."""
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
                if any(
                    getattr(row, key, None) is not None for key in ("manual_score", "extra_credit", "manual_comment")
                ):
                    removed.append(row.to_dict())
                book.db.delete(row)
            book.db.delete(gone)
    return removed
