"""Lets an instructor add tests to an assignment that has been graded, which nbgrader alone refuses."""

from nbconvert.exporters.exporter import ResourcesDict
from nbformat import NotebookNode
from nbgrader.api import Grade, Gradebook, MissingEntry

from ares_kernel.assignment.cells import spec_of


def enter_added_tests(notebook: NotebookNode, resources: ResourcesDict) -> tuple[NotebookNode, ResourcesDict]:
    """A preprocessor that runs before nbgrader's SaveCells. Any other change of the cells is left for it to refuse."""
    names = resources["nbgrader"]
    place = (names["notebook"], names["assignment"])
    with Gradebook(names["db_url"]) as book:
        try:
            stored = book.find_notebook(*place)
        except MissingEntry:
            return notebook, resources
        known = {cell.name for cell in stored.source_cells}
        cells = {spec.id: (spec, cell) for cell in notebook.cells if (spec := spec_of(cell)).id and spec.role != "free"}
        added = [cells[name] for name in cells if name not in known]
        is_automatic = all(spec.role == "test" or (spec.role == "locked" and not spec.points) for spec, _ in added)
        if stored.submissions and is_automatic and known <= cells.keys():
            for spec, cell in added:
                book.add_source_cell(spec.id, *place, cell_type=cell.cell_type)
                if spec.role == "test":
                    test = book.add_grade_cell(spec.id, *place, cell_type="code", max_score=spec.max_points)
                    book.db.add_all(Grade(cell_id=test.id, notebook_id=each.id) for each in stored.submissions)
            book.db.commit()
    return notebook, resources
