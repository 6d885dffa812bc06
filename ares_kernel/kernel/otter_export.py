"""Runs an exported notebook and Otter's checks in a new Python, which a kernel starts inside its own OS sandbox."""

import functools
import glob
import os
import pickle
import sys
import zipfile
from pathlib import Path

import nbformat
from IPython.core.interactiveshell import InteractiveShell
from otter.check.notebook import Notebook
from otter.execute import Checker
from otter.test_files import GradingResults
from traitlets.config import Config

from ares_kernel.assignment.cells import tags_of
from ares_kernel.kernel import install, requests
from ares_kernel.kernel.sandbox import Options, Sandbox


class _Shell(InteractiveShell):
    """Nobody sees its output, so it needs no event loop for figures."""

    def enable_gui(self, gui: str | None = None) -> None:
        pass


def main() -> None:
    """Reads its task from stdin, and writes Otter's summary to stdout. As in Otter, an error ends only its cell."""
    config, writable, zip_path, notebook_path, tests_dir = pickle.load(sys.stdin.buffer)
    result = open(os.dup(1), "wb")  # noqa: SIM115
    os.dup2(2, 1)
    with zipfile.ZipFile(zip_path) as archive:
        notebook = nbformat.reads(archive.read(archive.namelist()[0]).decode(), 4)  # Otter adds the notebook first
    shell = _Shell.instance(
        config=Config(HistoryManager={"enabled": False}), ipython_dir=os.path.join(writable[0], "export")
    )
    sandbox = Sandbox(shell, config, Options(writable, lambda path: Path(path).read_bytes(), {}, unattended=True))
    requests.watch_terminal(sandbox)
    install.install(sandbox)
    Notebook.init_grading_mode(tests_dir)  # Otter then collects the results, and the notebook's own export does nothing
    tests = sorted(glob.glob(f"{tests_dir}/*.py"))
    for cell in notebook.cells:
        settings = cell.metadata.get("otter", {})
        if "otter_ignore" in tags_of(cell) or settings.get("ignore"):
            continue
        if cell.cell_type == "code":
            shell.run_cell(cell.source, store_history=True)  # type: ignore[no-untyped-call]
        for question in settings.get("tests", ()):
            sandbox.run(functools.partial(Notebook(notebook_path).check, question, shell.user_ns))
    for path in tests:
        sandbox.run(functools.partial(Checker.check_if_not_already_checked, path, shell.user_ns))
    with result:
        result.write(GradingResults(Checker.get_results()).summary().encode(errors="replace"))
    os._exit(0)  # without waiting for the notebook's threads


if __name__ == "__main__":
    main()
