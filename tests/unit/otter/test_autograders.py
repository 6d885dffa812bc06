"""Reading an autograder of Otter's, and placing its tests in a notebook."""

import json

import pytest
from nbformat.v4 import new_code_cell, new_notebook
from otter.run import AutograderConfig

from ares_kernel.assignment.cells import NUMBER, cell_id
from ares_kernel.grading.records import Record
from ares_kernel.otter.autograder import HONOURED, REFUSED, WITHOUT_EFFECT, read_autograder
from ares_kernel.otter.suite import split_at_checks
from ares_kernel.report.rows import Mark, StudentMarks, row_of
from ares_kernel.util.errors import SetupError

FUNCTIONS = """\
from otter.test_files import test_case
OK_FORMAT = False
name = "q2"
points = [1, 2]
@test_case()
def test_public(f): assert f(1)
@test_case(hidden=True)
def test_hidden(f): assert f(777001)
"""


def autograder(folder, **settings):
    (folder / "tests").mkdir()
    cases = [{"code": ">>> x\n1", "hidden": False}, {"code": ">>> y\n777002"}]
    (folder / "tests/q1.py").write_text(f"OK_FORMAT = True\ntest = { {'name': 'q1', 'suites': [{'cases': cases}]} }")
    (folder / "tests/q2.py").write_text(FUNCTIONS)
    (folder / "otter_config.json").write_text(json.dumps(settings))
    return read_autograder(folder)


def test_every_key_of_otters_config_is_handled():
    keys = [name for name, value in vars(AutograderConfig).items() if type(value).__name__ == "Key"]
    assert sorted(keys) == sorted([*HONOURED, *REFUSED, *WITHOUT_EFFECT])


@pytest.mark.parametrize("settings", [{"lang": "r"}, {"grade_from_log": True}, {"plugins": ["x"]}, {"new": 1}])
def test_a_setting_that_could_change_the_points_is_refused(tmp_path, settings):
    with pytest.raises(SetupError, match=f"(key|setting) {min(settings)}"):
        autograder(tmp_path, **settings)


def test_only_a_setting_that_differs_from_its_default_gets_a_warning(tmp_path):
    (warning,) = autograder(tmp_path, lang="python", plugins=[], logo=True, pdf=True).warnings
    assert "so it ignores pdf" in warning


def test_the_feedback_run_has_no_hidden_case(tmp_path):
    suite = autograder(tmp_path)
    assert [(column.cell, column.max_points) for column in suite.columns] == [("q1", 1), ("q2", 3)]
    assert suite.expected.names == ("f", "x", "y")
    visible = "".join(suite.visible_test_files.values())
    assert ">>> x" in visible and "assert f(1)" in visible
    assert "77700" not in visible


@pytest.mark.parametrize(("points", "total"), [(3, 10), (2, 0)])
def test_the_threshold_decides_the_total(tmp_path, points, total):
    suite = autograder(tmp_path, score_threshold=0.75, points_possible=10)
    marks = dict(zip(suite.columns, [Mark(0), Mark(points)], strict=True))
    row = suite.total.applied_to(row_of(Record(student="a"), StudentMarks(marks), suite.columns))
    assert (row.points, row.max_points) == (total, 10)


def test_a_setting_of_otter_4_is_accepted(tmp_path):
    assert not autograder(tmp_path, channel_priority_strict=False).warnings


def test_cells_are_seeded_keep_their_numbers_and_lose_their_marks(tmp_path):
    suite = autograder(tmp_path, seed=7, seed_variable="rng_seed")
    cells = [
        new_code_cell("%%time\nx = 1", metadata={"otter": {"tests": ["q2"]}}),
        new_code_cell("grader.check('q1')", metadata={"tags": ["otter_ignore"]}),
        new_code_cell("y = 2", metadata={"tags": ["ares-trusted"], "nbgrader": {"grade": True, "grade_id": "q1"}}),
    ]
    combined = suite.combine(suite.name, new_notebook(cells=cells)).cells[1:]
    assert [cell_id(cell) or cell.source for cell in combined] == [
        "%%time\nx = 1",
        "rng_seed = 7\n_otter_check('q2')",
        "rng_seed = 7\ny = 2",
        "q1",
        "q2",
    ]
    assert combined[2].metadata == {NUMBER: 3}


@pytest.mark.parametrize(
    ("source", "parts"),
    [
        ("\n%ls\ng.check('a')\nx = 2", ["\n%ls\ng.check('a')", "x = 2"]),
        ("g.check('a'); x = 2", ["g.check('a'); x = 2"]),
        ("print(g.check_all())\nx = 2", ["print(g.check_all())\nx = 2"]),
        ("g.check('a'", ["g.check('a'"]),
    ],
)
def test_a_cell_is_split_after_a_check(source, parts):
    assert split_at_checks(source, {"check"}) == parts
