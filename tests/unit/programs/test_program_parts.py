import json

import pytest
from courses import graded
from helpers import cell

from ares_kernel.assignment.cell_index import ABOVE, CellLog, index_of
from ares_kernel.programs.api import numbers_in

TEST = "run_cell()"


@pytest.mark.parametrize(
    ("text", "numbers"),
    [
        ("The area is 10.00.", [10]),
        ("It is 7. Then -3, +4 and \N{MINUS SIGN}2.5", [7, -3, 4, -2.5]),
        ("3-5 = -2", [3, 5, -2]),
        ("1.5e-3, 2E6, .5 and 3em", [0.0015, 2e6, 0.5, 3]),
        ("Fläche: 2,5 m2, Preis: 1.234,50", [2.5, 1234.5]),
        ("$1,234.50, 1,234 and 0,125", [1234.5, 1234, 0.125]),
        ("1,2,3 and (3,4) and [1, 2]", [1, 2, 3, 3, 4, 1, 2]),
        ("np.float64(2.0) x10 5kg 24.12.2025 -$3", [2, 5, 24, 12, 2025, -3]),
        ("wait...5", [5]),
    ],
)
def test_numbers(text, numbers):
    assert numbers_in(text) == numbers


def log_for(folder, *notebooks):
    for number, cells in enumerate(notebooks):
        for position, each in enumerate(cells):
            each.id = f"id{position}"
        (folder / f"{number}.ipynb").write_text(json.dumps({"cells": cells}))
    return CellLog(str(folder), lambda path: path.read_bytes())


def after(log, *runs):
    for count, (text, cell_id) in enumerate(runs, 1):
        log.add(text, count, {"cellId": cell_id})
    return log.index()


def notebook(answer="saved"):
    return [graded(answer, "area", solution=True), cell("scratch", "mine"), graded(TEST, "test", 1)]


def test_a_batch_run_takes_the_answer_above_and_not_a_cell_in_between():
    assert index_of(notebook(), 2) == {ABOVE: [("saved", 0)], "area": [("saved", 0)], "mine": [("scratch", 0)]}


def test_the_text_that_was_last_run_counts_and_not_the_saved_one(tmp_path):
    index = after(log_for(tmp_path, notebook()), ("saved", "id0"), ("edited", "id0"), ("other", "new"), (TEST, "id2"))
    assert index[ABOVE] == index["area"] == [("edited", 2)] and index["mine"] == [(None, 0)]


def test_without_ids_an_unknown_cell_may_be_a_newer_answer(tmp_path):
    assert after(log_for(tmp_path, notebook()), ("saved", None), ("scratch", None), (TEST, None))[ABOVE] == [
        ("saved", 1)
    ]
    assert after(log_for(tmp_path, notebook()), ("saved", None), ("edited", None), (TEST, None))[ABOVE] == [(None, 0)]


def test_a_copy_of_the_notebook_does_not_matter(tmp_path):
    log = log_for(tmp_path, notebook("old"), notebook())
    assert after(log, ("saved", None), (TEST, None))[ABOVE] == [("saved", 1)]


def test_tests_with_the_same_text_are_told_apart(tmp_path):
    log = log_for(tmp_path, [cell("first"), cell(TEST), cell("second"), cell(TEST)])
    assert after(log, ("first", None), (TEST, None), ("second", None), (TEST, None))[ABOVE] == [("second", 3)]
