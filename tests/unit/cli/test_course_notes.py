"""What `ares check` says of unlocked cells, and of a course's own timeout."""

from pathlib import Path

import pytest
from helpers import lay_out
from nbformat.v4 import new_code_cell, new_notebook
from traitlets.config import Config

from ares_kernel.cli.check.course import timeout_advice
from ares_kernel.cli.check.static_check import unlocked_findings


def notes(source, **flags):
    cells = [
        new_code_cell(source, metadata={"nbgrader": flags}),
        new_code_cell("def mean(): return np.mean(data)", metadata={"nbgrader": {"solution": True}}),
        new_code_cell("assert close(mean(), np.mean(data), result)", metadata={"nbgrader": {"grade": True}}),
    ]
    return [finding.message for finding in unlocked_findings(Path("n.ipynb"), new_notebook(cells=cells))]


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("# DO NOT EDIT!\nimport os", "is marked 'do not edit'"),
        ("# Don't change or delete this cell, please\nx = 1", "is marked 'do not edit'"),
        ("### BEGIN HIDDEN TESTS\nassert mean()\n### END HIDDEN TESTS", "looks like a test"),
        ("# Test 1 (2 points)\nassert mean() == 2", "looks like a test"),
        ("def close(a, b, c): return a == b", "close, which only the tests use"),
    ],
)
def test_an_instructors_cell_is_named_until_it_is_locked(source, words):
    (note,) = notes(source)
    assert words in note and "Cell 1" in note
    assert not notes(source, locked=True)


@pytest.mark.parametrize(
    "source",
    [
        "import numpy as np",
        "data = [1, 2, 3]",
        "result = mean()",
        "# Check your work\nassert mean() == 2",
        "# A line through 2 points\nassert mean() == 2",
        "# Do not change the seed\nseed = 1",
        "# Do not edit\ndef close(a, b, c):\n    # YOUR CODE HERE\n    ...",
        "def plot(): pass",
        "%matplotlib inline\nnot python (",
        "",
    ],
)
def test_ordinary_scaffolding_is_not(source):
    assert not notes(source)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"Execute": {"timeout": 120}}, "(120 s)"),
        ({"Execute": {"timeout": None}, "ExecutePreprocessor": {"timeout": -1}}, "(no limit)"),
        ({"Autograde": {"Execute": {"timeout": 90}}}, "has 30 s"),
        ({"Execute": {"timeout": 30}}, None),
        ({"Execute": {"timeout": None}}, None),
    ],
)
def test_a_timeout_that_the_policy_replaces_is_named(work, settings, words):
    found = [finding.message for finding in timeout_advice(work, Config(settings), [lay_out(work, {})])]
    assert [words in message for message in found] == ([True] if words else [])
