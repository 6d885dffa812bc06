"""`ares release` makes what students get: notebooks with stubs, the data, visible tests, the policy and the seal."""

import ast
import contextlib
import copy
from dataclasses import replace
from pathlib import Path

import nbformat
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell

from ares_kernel.assignment.cells import QUESTION, TRUSTED_TAG, is_answer, spec_of
from ares_kernel.assignment.policy_changes import MARK
from ares_kernel.assignment.seal import Check, SealedCell, digest
from ares_kernel.assignment.sealing import make_seal, parse_cell, seal_notebook
from ares_kernel.cli.console import say, shown, warn
from ares_kernel.grading.files import FileData, Files, loaded, regular_files
from ares_kernel.grading.options import GradingOptions
from ares_kernel.grading.records import Record
from ares_kernel.grading.run.pools import InProcessPool
from ares_kernel.grading.scores import score
from ares_kernel.grading.solution import SolutionCheck
from ares_kernel.grading.submission.reading import Submission, listed
from ares_kernel.grading.submission.recognition import mentioned_names
from ares_kernel.policy.discovery import POLICY_NAMES, SEAL_NAME
from ares_kernel.report.output_folder import OutputFolder
from ares_kernel.room import support
from ares_kernel.standalone.class_run import new_context
from ares_kernel.standalone.source import Inputs, add_solution, read_suite
from ares_kernel.standalone.store import DownloadContext, DownloadSubmissions
from ares_kernel.standalone.suite import NotebookSuite, Suite, remove_solution, without_region
from ares_kernel.util.errors import SetupError

_KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}
_ABOUT_HIDDEN_TESTS = "\n# Placeholders such as `pass` and `None` stand for the hidden tests.\n"


def released_notebooks(suite: Suite, folder: str) -> dict[str, NotebookNode]:
    """`folder` is the name of the release's folder."""
    file = suite.solution_file or suite.paths[0]
    is_notebook_suite = isinstance(suite, NotebookSuite)
    if not (suite.solutions or is_notebook_suite):
        raise SetupError.at(suite.folder, None, "it has no solution.ipynb, from which the students' notebook is made")
    if not any("BEGIN SOLUTION" in cell.source for each in suite.solutions.values() for cell in each.cells):
        raise SetupError.at(file, None, "put each answer between the lines ### BEGIN SOLUTION and ### END SOLUTION")
    notebooks = copy.deepcopy(suite.templates if is_notebook_suite else suite.solutions)
    for notebook in notebooks.values():
        for number, cell in enumerate(notebook.cells, 1):
            try:
                if not is_notebook_suite:
                    remove_solution(cell, bool(cell.metadata.pop(QUESTION, None) or is_answer(cell)))
                cell.source = without_region(cell.source, "HIDDEN TESTS")
            except ValueError as error:
                raise SetupError(f"{file}, cell {number}: {error}") from None
            cell.metadata = {key: cell.metadata[key] for key in ("tags", "nbgrader") if key in cell.metadata}
            cell.setdefault("id", f"cell-{number}")
        notebook.cells.append(new_code_cell("%ares test", id="ares-test", metadata={"tags": [TRUSTED_TAG]}))
        notebook.metadata = {"kernelspec": _KERNEL, MARK: {"kernel": "ares", "folder": folder}}
        notebook.nbformat_minor = 5
    return notebooks


def released_files(context: DownloadContext, notebooks: dict[str, NotebookNode]) -> Files:
    assignment, suite = context.assignment, context.suite
    config = assignment.config
    modules = {
        name: module
        for name, module in config.modules.items()
        if not module.is_private and Path(module.path).name not in {Path(each).name for each in assignment.withheld}
    }
    sealed = {}
    for name, notebook in notebooks.items():
        own = seal_notebook(notebook.cells, config.policy, name)
        sources = [*(cell.source for cell in notebook.cells), *suite.visible_test_files.values()]
        shown = mentioned_names("\n".join(sources))
        names = tuple(each for each in config.seal.notebooks[name].solution.names if each in shown)
        cells = own.cells | {digest("%ares test"): SealedCell(role="test")}
        sealed[f"{name}.ipynb"] = replace(own, cells=cells, solution=replace(own.solution, names=names))
    seal = make_seal(sealed, {name: module.source for name, module in modules.items()})
    seal = replace(seal, checks=_checks(suite, notebooks), test_files=suite.visible_test_files)
    texts = {f"{name}.ipynb": nbformat.v4.writes(notebook) for name, notebook in notebooks.items()}
    texts[SEAL_NAME] = seal.text()
    for name, text in suite.visible_test_files.items():
        texts[name] = text if text == suite.test_files[name] else text + _ABOUT_HIDDEN_TESTS
    left_out = {*assignment.withheld, *assignment.hidden_files}
    files: Files = {name: file for name, file in assignment.public_files.items() if name not in left_out}
    files |= {name: file.path for name, file in assignment.shared.items()}
    for name, module in modules.items():
        ending = "/__init__.py" if module.path.endswith("__init__.py") else ".py"
        files[name.replace(".", "/") + ending] = Path(module.path)
    files[POLICY_NAMES[0]] = Path(config.policy_file) if config.policy_file else FileData(b"version: 1\n", 0o644)
    return files | {name: FileData(text.encode(), 0o644) for name, text in texts.items()}


def _checks(suite: Suite, notebooks: dict[str, NotebookNode]) -> tuple[Check, ...]:
    if not isinstance(suite, NotebookSuite):
        hidden = {column.cell for column in suite.hidden}
        cells = ((cell, spec_of(cell)) for template in suite.templates.values() for cell in template.cells)
        return tuple(
            Check(name=spec.id or "", points=spec.max_points, code=cell.source)
            for cell, spec in cells
            if spec.id not in hidden
        )
    checks = []
    for name, notebook in notebooks.items():
        answer = None
        for cell in notebook.cells:
            spec = spec_of(cell)
            answer = spec.id if is_answer(cell) and cell.cell_type == "code" else answer
            if spec.role == "test" and parse_cell(cell.source).body:
                title = f"{name}/{spec.id}" if len(notebooks) > 1 else str(spec.id)
                checks.append(Check(name=title, points=spec.max_points, code=_naming_its_answer(cell.source, answer)))
    return tuple(checks)


def _naming_its_answer(source: str, answer: str | None) -> str:
    """`run_cell` would otherwise take the answer above `%ares test`."""
    tree = parse_cell(source)
    calls = [
        node for node in ast.walk(tree) if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("run_cell")
    ]
    for call in (call for call in calls if not call.args and all(each.arg != "name" for each in call.keywords)):
        call.args = [ast.Constant(answer)]
    return ast.unparse(tree) if calls else source


def release(folder: Path, target: Path | None) -> None:
    folder = folder.resolve()
    if not folder.is_dir():
        raise SetupError.at(folder, None, "give the folder that has the tests and your solution")
    target = (target or folder.with_name(f"{folder.name}-release")).resolve()
    output = OutputFolder(target, folder / ".ares" / "release")
    earlier = regular_files(target)[0] if target.exists() else {}
    for name in (name for name, path in earlier.items() if not output.is_own(path)):
        raise SetupError.at(
            target, None, f"{name} in it is not from Ares, or was changed; remove it, or choose another --output"
        )
    inputs = Inputs(folder, target, target)
    suite = read_suite(inputs)
    add_solution(suite, inputs)
    notebooks = released_notebooks(suite, target.name)
    # Only the instructor's own code runs, so a machine without the OS sandbox will do.
    room = bool(support.probe().abi)
    context = new_context(suite, inputs, GradingOptions(is_dry=True), room)
    files = released_files(context, notebooks)
    submissions, record = DownloadSubmissions(context), Record(student="")
    with contextlib.closing(InProcessPool()) as pool:
        warnings = SolutionCheck(context, submissions, pool).run(True)
        job = submissions.make_job("", Submission(notebooks))
        job.examiner = "none"
        for name, executed in pool.submit(job, context.assignment.files).result().notebooks.items():
            score(executed, name, record)
    if passed := [test.cell for test in record.tests if test.points]:
        warnings.append(
            f"the notebook with stubs already earns points in {', '.join(passed)}; is an answer not marked?"
        )
    for path in earlier.values():
        path.unlink()
    for name, file in files.items():
        output.save(target / name, loaded(file).data)
    for warning in [*suite.warnings, *warnings]:
        warn(warning)
    say(f"Wrote {shown(target)}, with {', '.join(sorted(files)[:20])}{' and more' if len(files) > 20 else ''}.")
    say("Give students this whole folder.")
    if names := sorted({*context.assignment.withheld, *context.assignment.hidden_files}):
        say(f"These look like solutions or hidden tests, so they are left out: {listed(names)}")
