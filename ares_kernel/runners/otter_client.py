"""Adapts `otter.Notebook` to the sandbox, for the notebook that a student works in.

Otter validates an export in a second Jupyter kernel, which listens on TCP ports. No policy can allow that, so the saved
notebook runs again in this kernel. Otter also takes a check's names from the calling frame, which under isolation is
not a frame of the student's notebook.
"""

import contextlib
import glob
import sys
import zipfile
from collections.abc import Collection, Iterator
from typing import Any, NoReturn

import nbformat
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from otter.check import notebook as client
from otter.execute import Checker
from otter.test_files import GradingResults

from ares_kernel.assignment.cells import tags_of
from ares_kernel.assignment.sealing import as_python
from ares_kernel.hosts.libraries import leave_grading_mode
from ares_kernel.rules import host
from ares_kernel.runners.otter_test import RemoteNames
from ares_kernel.trust.attribution import Kind, mark
from ares_kernel.trust.pristine import PRISTINE


def adapt(solution_names: Collection[str]) -> None:
    """`solution_names` are the names that the instructor's solution defines. Only these may hide a builtin."""
    plain_check = Checker.check

    def check(
        path: str, config: object, test_name: str | None = None, global_env: dict[str, Any] | None = None
    ) -> object:
        assert host.current
        if host.ask_student and (global_env is None or global_env is host.current.namespace):
            global_env = RemoteNames(solution_names)
        elif global_env is None or str(global_env.get("__name__")).startswith("ares_kernel."):
            global_env = host.current.namespace  # the caller is the bridge, when a test uses the student's `grader`
        return plain_check(path, config, test_name, global_env)

    Checker.check = staticmethod(check)
    PRISTINE.replace(client, "grade_zip_file", _validate_export)


def _validate_export(zip_path: str, notebook_path: str, tests_dir: str) -> GradingResults:
    """Runs the exported notebook from the top. As in Otter, an error ends only its cell."""
    if host.ask_student:
        raise RuntimeError("a test cannot validate an export, because that would run the notebook in the examiner")
    with zipfile.ZipFile(zip_path) as archive:
        notebook = nbformat.reads(archive.read(archive.namelist()[0]).decode(), 4)  # Otter adds the notebook first
    shell = InteractiveShell.instance()
    with _grading_mode(tests_dir), _empty_namespace(shell) as names, capture_output():
        for cell in notebook.cells:
            settings = cell.metadata.get("otter", {})
            if "otter_ignore" in tags_of(cell) or settings.get("ignore"):
                continue
            if cell.cell_type == "code":
                with contextlib.suppress(Exception, SystemExit):
                    code = compile(as_python(cell.source), "<exported notebook>", "exec", dont_inherit=True)
                    mark(code, Kind.STUDENT)
                    exec(code, names)
                shell.events.trigger("post_execute")  # or the cell's figures would appear below the export
            for question in settings.get("tests", ()):
                with contextlib.suppress(Exception):
                    client.Notebook(notebook_path).check(question, names)
        for path in sorted(glob.glob(f"{tests_dir}/*.py")):
            Checker.check_if_not_already_checked(path, names)
        return GradingResults(Checker.get_results())


@contextlib.contextmanager
def _grading_mode(tests_dir: str) -> Iterator[None]:
    """In this mode, Otter collects the results of checks, and the notebook's own export does nothing."""
    client.Notebook.init_grading_mode(tests_dir)
    try:
        yield
    finally:
        leave_grading_mode(client.Notebook)
        Checker.disable_tracking()


@contextlib.contextmanager
def _empty_namespace(shell: InteractiveShell) -> Iterator[dict[str, Any]]:
    """Sets the student's variables aside. The dictionary stays the same, because magics use it."""
    names = shell.user_ns
    before = dict(names)
    try:
        for name in before.keys() - shell.user_ns_hidden.keys():
            if not name.startswith("__"):
                del names[name]
        names.update(input=_no_input, exit=sys.exit, quit=sys.exit)
        yield names
    finally:
        for name in names.keys() - before.keys():
            del names[name]
        names.update(before)


def _no_input(prompt: object = "") -> NoReturn:
    raise EOFError
