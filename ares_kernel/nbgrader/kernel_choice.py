"""Decides which notebooks run in the sandbox, and on which kernel.

A released notebook names the standard kernel, because nbgrader fails on a kernel that is not installed. If Ares is
installed, it selects its own kernel when the notebook is opened or validated. This module does not need nbgrader.
"""

import logging
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import nbformat
from jupyter_client.kernelspec import KernelSpecManager

from ares_kernel.assignment.moved_notebooks import MARK
from ares_kernel.assignment.notebook_file import read_notebook
from ares_kernel.course import is_course_source, source_of_submission
from ares_kernel.policy.discovery import SEAL_NAME, find_policy
from ares_kernel.util.errors import SetupError

log = logging.getLogger(__name__)

KERNEL = "ares"
_STOCK = {"name": "python3", "display_name": "Python 3", "language": "python"}

Notebook = Mapping[str, Any]  # JSON from a file or from the browser
Specs = Mapping[str, Mapping[str, Mapping[str, Collection[str]]]]  # as from KernelSpecManager.get_all_specs


def _section(notebook: Notebook, key: str) -> dict[str, object]:
    """Returns a section of the metadata, or an empty one if it is malformed. A student can put anything there."""
    metadata = notebook.get("metadata")
    section = metadata.get(key) if isinstance(metadata, dict) else None
    return section if isinstance(section, dict) else {}


def is_python(notebook: Notebook) -> bool:
    return str(_section(notebook, "kernelspec").get("language", "python")).lower() == "python"


def is_marked(notebook: Notebook) -> bool:
    return bool(_section(notebook, MARK))


def is_released(notebook: Notebook, folder: Path) -> bool:
    if not is_python(notebook) or is_course_source(folder):
        return False
    if is_marked(notebook):
        return True
    # Earlier versions released notebooks without the `ares` metadata.
    return (folder / SEAL_NAME).exists() and any(_section(cell, "nbgrader") for cell in notebook.get("cells", ()))


def is_submission(folder: Path) -> bool:
    """Returns whether a folder contains a student's work on a Python assignment, as submitted or as graded.

    Such a notebook always runs on `KERNEL`. Its metadata comes from the student, so only the source is consulted.
    """
    source = source_of_submission(folder)
    if source is None:
        return False
    notebooks = list(source.glob("*.ipynb"))
    return not notebooks or any(is_python(readable_notebook(path)) for path in notebooks)


def has_rules(folder: Path) -> bool:
    """Returns whether a folder has a policy or a seal. A release with only a seal uses the default policy."""
    try:
        return os.path.lexists(folder / SEAL_NAME) or find_policy(folder) is not None
    except SetupError:
        log.debug("The policy for %s cannot be found", folder, exc_info=True)
        return True  # the kernel will report the error


def is_sandbox(name: object, specs: Specs) -> bool:
    if not isinstance(name, str):
        return False
    if name not in specs:
        return name == KERNEL
    return "ares_kernel.supervisor" in specs[name]["spec"].get("argv", ())


def sandbox_for(notebook: Notebook, specs: Specs) -> str:
    """Returns the sandbox kernel to use. A kernel with a pinned policy is kept if it is installed."""
    for name in (_section(notebook, "kernelspec").get("name"), _section(notebook, MARK).get("kernel")):
        if is_sandbox(name, specs):
            return str(name)
    return KERNEL


def make_portable(notebook: Notebook, specs: Specs) -> None:
    """Moves the name of a sandbox kernel from the kernelspec into the `ares` metadata."""
    name = _section(notebook, "kernelspec").get("name")
    if is_sandbox(name, specs):
        notebook["metadata"]["kernelspec"] = dict(_STOCK)
        notebook["metadata"][MARK] = _section(notebook, MARK) | {"kernel": name}


def mark_released(path: Path) -> None:
    """Adds the `ares` metadata to a notebook that is being released."""
    notebook = nbformat.read(path, 4)
    if is_python(notebook):
        notebook.metadata[MARK] = {"kernel": KERNEL, "folder": path.parent.name}
        make_portable(notebook, KernelSpecManager().get_all_specs())
        nbformat.write(notebook, path)


def readable_notebook(path: Path) -> Notebook:
    """Reads a notebook, or returns an empty one on failure. Jupyter and nbgrader report the error themselves."""
    try:
        return read_notebook(path)
    except SetupError:
        log.debug("%s cannot be read", path, exc_info=True)
        return {}
