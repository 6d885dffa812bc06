"""The order of a rebuilt notebook, and code that a student has typed into the instructor's cells."""

import copy

import pytest
from courses import graded
from nbformat.v4 import new_notebook

from ares_kernel.grading.submission.rebuild import rebuild

CELLS = [
    graded("import math", "setup"),
    graded("def area(r): ...", "area", solution=True),
    graded("size = 2\nassert area(size) == 12", "test_area", 1),
    graded("def twice(x): ...", "twice", solution=True),
    graded("assert twice(2) == 4", "test_twice", 1),
]


def rebuilt(cells):
    return [cell.source for cell in rebuild(new_notebook(cells=CELLS), new_notebook(cells=cells)).cells]


@pytest.mark.parametrize(
    ("submitted", "expected"),
    [("03124", "03124"), ("03412", "03412"), ("02143", "01234"), ("43210", "03412"), ("031", "03124")],
)
def test_answers_stay_where_they_were_moved_and_tests_follow_them(submitted, expected):
    assert rebuilt([CELLS[int(at)] for at in submitted]) == [CELLS[int(at)].source for at in expected]


@pytest.mark.parametrize(
    ("text", "before", "after"),
    [
        ("def area(r): return 12\n{}\nplot()", ["def area(r): return 12"], ["plot()"]),
        ("{}\nplot(", [], ["plot("]),
        ("size = compute_it()\nassert area(1) > 0, 'an edit'", [], []),
    ],
)
def test_added_code_runs_as_the_students_own_but_an_edit_does_not(text, before, after):
    cells = copy.deepcopy(CELLS)
    cells[2].source = text.format(CELLS[2].source)
    assert rebuilt(cells)[2:-2] == [*before, CELLS[2].source, *after]
