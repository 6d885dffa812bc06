import re

import nbformat
import pytest
from courses import Course, graded
from helpers import PROJECT, lay_out, write_notebook

from ares_kernel.supervisor.frontend import RunMode
from ares_kernel.supervisor.notebook_run import NotebookRun


@pytest.mark.slow
def test_a_test_that_is_added_after_grading_is_graded_and_validated(work):
    program = "def mean(xs): return sum(xs) / len(xs)\nprint(mean([2, int(input('Number: '))]))"
    course = Course(work, {"trusted": {"isolated": "auto"}}, tests=["assert mean([1, 3]) == 2"])
    course.submit("program", program)
    course.submit("function")
    course.run("ares", "grade")

    notebook = nbformat.read(course.source / "p.ipynb", 4)
    notebook.cells[1].source = program
    added = graded("from ares_kernel import run_cell\nassert run_cell(input=[4]).numbers == [3]", "test_added", 2)
    write_notebook(course.source / "p.ipynb", [*notebook.cells, added])
    course.run("nbgrader", "generate_assignment", "ps1", "--force")
    assert "Warning" not in course.run("ares", "grade")
    assert course.grades() == {"program": [(1, False), (2, False)], "function": [(1, False), (0, False)]}
    assert "Success" in course.run("nbgrader", "validate", "source/ps1/p.ipynb")


def test_the_recipes_in_the_manual_pass(work, starter):
    set_up, *texts = re.findall(r"```python\n(.*?)```", (PROJECT / "docs/how-to/tests.md").read_text(), re.S)
    cells = [graded(set_up, "setup")]
    for number, (answer, test) in enumerate(zip(texts[::2], texts[1::2], strict=True)):
        cells += [graded(answer, f"answer{number}", solution=True), graded(test, f"test{number}", 1)]
    config = lay_out(work, {"allow": {"imports": ["matplotlib"]}}, trusted=cells)
    run = NotebookRun(nbformat.v4.new_notebook(cells=cells), config, starter, RunMode(unattended=True))
    assert [each.result.error for each in run.cells()] == [None] * 17
