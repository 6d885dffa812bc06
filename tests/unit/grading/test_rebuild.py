"""The notebook that runs has the instructor's cells, and only text from the submission."""

import nbformat
import pytest
from courses import RIGHT, WRONG, graded
from helpers import cell
from submissions import SETUP, STUB, TEST, P, answer, notebook_of, rebuilt

from ares_kernel.assignment.sealing import seal_cells
from ares_kernel.grading.submission.rebuild import rebuild
from ares_kernel.policy.model import Policy


@pytest.mark.parametrize(
    ("above", "below", "expected"),
    [
        ([answer("1"), cell("2"), answer("3")], [], ["1", "2", "3", TEST]),
        ([answer(RIGHT), answer(STUB)], [], [RIGHT, TEST]),
        ([answer(STUB + " \r\n"), answer(RIGHT)], [answer(STUB)], [RIGHT, TEST]),
        ([answer(RIGHT), cell(STUB)], [], [RIGHT, TEST]),
        ([cell(RIGHT), cell(STUB)], [], [RIGHT, TEST]),
        ([answer(STUB), answer(STUB)], [], [STUB, TEST]),
        ([answer(STUB)], [answer(RIGHT)], [RIGHT, TEST]),
        ([answer(RIGHT)], [answer(WRONG)], [RIGHT, TEST, WRONG]),
        ([], [answer("1"), answer("2")], ["1", "2", TEST]),
    ],
)
def test_copies_of_an_answer_run_in_order_but_for_the_stub(above, below, expected):
    assert rebuilt(P.cells[0], *above, P.cells[2], *below) == [SETUP, *expected]


def test_a_copy_of_a_locked_cell_is_neither_trusted_nor_scored():
    submitted = notebook_of(P.cells[0], answer(RIGHT), P.cells[2], graded(TEST, "test", 1), graded("1", "setup"))
    cells = rebuild(P, submitted).cells
    assert [each.source for each in cells] == [SETUP, RIGHT, TEST, TEST, "1"]
    assert [each.metadata for each in cells[3:]] == [{}, {}]
    assert list(seal_cells(cells, Policy(version=1), "p")) == [0, 2]


def test_deleted_and_edited_tests_come_back_but_a_deleted_answer_stays_empty():
    assert rebuilt(graded("pass", "test", 9)) == [SETUP, "", TEST]
    assert rebuild(P, notebook_of(graded("pass", "test", 9))).cells[2].metadata == P.cells[2].metadata


def test_an_added_cell_keeps_its_text_and_its_skip_tag_only():
    added = cell("1", "ares-trusted", "skip-execution")
    added.outputs = [nbformat.v4.new_output("stream", text="old")]
    notebook = rebuild(P, notebook_of(*P.cells, added))
    nbformat.validate(notebook)
    last = notebook.cells[-1]
    assert '"old"' in last.metadata.pop("ares_saved_outputs")  # kept aside for the feedback
    assert (last.source, last.metadata, last.outputs) == ("1", {"tags": ["skip-execution"]}, [])
