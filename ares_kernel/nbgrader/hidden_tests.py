"""Removes the hidden tests from a notebook, using the course's own delimiters."""

import copy

from nbformat import NotebookNode
from nbgrader import utils
from nbgrader.converters.base import BaseConverter
from nbgrader.preprocessors import ClearHiddenTests

from ares_kernel.assignment.sealing import is_marked
from ares_kernel.hosts.nbgrader import remove_hidden_test_region


def remove_hidden_tests(notebook: NotebookNode, converter: BaseConverter) -> list[int]:
    """Returns the indexes of the cells that had some."""
    clearer = ClearHiddenTests(parent=converter)
    indexes = []
    for index, cell in enumerate(notebook.cells):
        is_instructors = is_marked(cell) or (utils.is_locked(cell) and not utils.is_solution(cell))
        if is_instructors and remove_hidden_test_region(clearer, cell):
            indexes.append(index)
    return indexes


def feedback_notebook(bare: NotebookNode, second_run: NotebookNode | None) -> NotebookNode:
    """`bare` is a graded notebook whose hidden tests were removed. Any of its outputs could still reveal them.

    Returns the run without hidden tests if it has the same cells, and otherwise `bare` with its outputs cleared.
    """
    if second_run and [cell.source for cell in second_run.cells] == [cell.source for cell in bare.cells]:
        return second_run
    bare.metadata.pop("widgets", None)
    for cell in bare.cells:
        if cell.cell_type == "code":
            cell.outputs = []
    return bare


def visible_texts(notebook: NotebookNode, converter: BaseConverter) -> dict[int, str]:
    """Maps the index of each cell with hidden tests to its text without them."""
    cleared = copy.deepcopy(notebook)
    return {index: cleared.cells[index].source for index in remove_hidden_tests(cleared, converter)}
