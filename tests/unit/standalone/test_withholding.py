"""Which of the instructor's files students get."""

import pytest
from helpers import write_notebook

from ares_kernel.standalone.source import Inputs, add_solution, read_assignment, read_suite

TESTS = """import pytest
def test_small(notebook): assert notebook.total("data/small.csv")
@pytest.mark.hidden
def test_secret(notebook): assert notebook.total("data/secret.csv")
"""


def assignment_with(work, solution, files=(), policy=""):
    (work / "data").mkdir()
    contents = {
        "test_hw.py": TESTS,
        "data/small.csv": "1",
        "data/secret.csv": "2",
        "ares.yaml": f"version: 1\n{policy}",
    }
    for name, text in (contents | dict(files)).items():
        (work / name).write_text(text)
    write_notebook(work / "solution.ipynb", [solution])
    inputs = Inputs(work, work / "download", work / "output")
    suite = read_suite(inputs)
    add_solution(suite, inputs)
    return read_assignment(suite, inputs, None, 0)


@pytest.mark.parametrize(
    ("solution", "policy", "is_hidden"),
    [
        ("def total(path): data = open(path)", "", True),
        ("open('data/secret.csv')", "", False),
        ("open(f'data/{name}')", "", False),
        ("open(f'{name}.csv')", "", False),
        ("import loader", "", False),
        ("pass", "grading: {shared: [data]}", False),
    ],
)
def test_data_is_hidden_only_if_nothing_visible_can_use_it(work, solution, policy, is_hidden):
    assignment = assignment_with(work, solution, {"loader.py": "from glob import glob\nglob('*/*')"}, policy)
    assert assignment.hidden_files == ({"data/secret.csv"} if is_hidden else set())


def test_a_marker_reveals_a_copy_but_a_mention_of_it_does_not(work):
    files = {"draft.txt": "### BEGIN SOLUTION\nx = 1", "helper.py": "# Write between BEGIN SOLUTION and END SOLUTION"}
    assert assignment_with(work, "import helper", files).withheld == {"draft.txt"}
