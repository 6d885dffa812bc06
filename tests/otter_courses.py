"""Builds an assignment with the real `otter assign`, and submissions from its student notebook."""

import copy
import json
import shutil
import subprocess
import sys

import nbformat
import yaml
from nbformat.v4 import new_code_cell, new_notebook, new_raw_cell

KERNEL = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
# The format checkers that jsonschema would import take seconds, and Otter does not use them.
_OTTER = "from ares_kernel.util.slow_imports import *; skip_format_checkers(); from otter.cli import cli; cli()"


def otter(folder, *words):
    done = subprocess.run([sys.executable, "-c", _OTTER, *map(str, words)], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def question(name, solution, *tests, **settings):
    return [
        new_raw_cell("# BEGIN QUESTION\n" + yaml.safe_dump({"name": name, **settings})),
        new_raw_cell("# BEGIN SOLUTION"),
        new_code_cell(solution, metadata={"tags": [name]}),
        new_raw_cell("# END SOLUTION"),
        new_raw_cell("# BEGIN TESTS"),
        *tests,
        new_raw_cell("# END TESTS"),
        new_raw_cell("# END QUESTION"),
    ]


def case(is_ok_format, expression, expected, names, hidden=False):
    """One test case in either of Otter's formats. `names` are the notebook's names that it reads."""
    header = "# HIDDEN\n" if hidden else ""
    if is_ok_format:
        output = nbformat.v4.new_output("execute_result", {"text/plain": repr(expected)})
        return new_code_cell(header + expression, outputs=[output])
    name = f"test_{sum(expression.encode())}"
    return new_code_cell(f"{header}def {name}({names}):\n    assert ({expression}) == {expected!r}\n\n{name}({names})")


class OtterAssignment:
    def __init__(self, folder, cells, **settings):
        self.folder = folder
        settings = {"name": "hw", "run_tests": False, "generate": True, "export_cell": {"pdf": False}} | settings
        cells = [new_raw_cell("# ASSIGNMENT CONFIG\n" + yaml.safe_dump(settings)), *cells]
        nbformat.write(new_notebook(cells=cells, metadata=KERNEL), folder / "hw.ipynb")
        otter(folder, "assign", "hw.ipynb", "dist")
        (self.autograder,) = (folder / "dist/autograder").glob("*.zip")
        self.released = nbformat.read(folder / "dist/student/hw.ipynb", 4)

    def notebook(self, **answers):
        notebook = copy.deepcopy(self.released)
        for cell in notebook.cells:
            for tag in cell.metadata.get("tags", ()):
                cell.source = answers.get(tag, cell.source)
        return notebook

    def submit(self, student, notebook):
        path = self.folder / "download" / f"{student}.ipynb"
        path.parent.mkdir(exist_ok=True)
        nbformat.write(notebook, path)
        return path

    def results_of_otter(self, submission):
        output = self.folder / "by_otter" / submission.stem
        output.mkdir(parents=True)
        # Under another name, `otter.Notebook("hw.ipynb")` fails in Otter, and no check runs in its place.
        named = shutil.copy(submission, output / f"hw{submission.suffix}")
        otter(self.folder, "run", named, "--autograder", self.autograder, "--output-dir", output)
        return json.loads((output / "results.json").read_text())
