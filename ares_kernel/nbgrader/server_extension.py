"""A Jupyter Server extension that opens and validates a course's notebooks in the sandbox.

A released notebook is saved with the standard kernel's name, because nbgrader fails on a kernel that is not installed.
Ares selects its own kernel when the notebook is opened or validated. This module does not need nbgrader.
"""

import asyncio
import importlib.util
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import nbformat
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_core.utils import ensure_async

from ares_kernel.assignment.notebook_file import read_notebook
from ares_kernel.assignment.policy_changes import MARK
from ares_kernel.course import is_course_source, source_of_submission
from ares_kernel.hosts.jupyter_server import choose_kernels
from ares_kernel.nbgrader import sandbox_validate
from ares_kernel.policy.discovery import SEAL_NAME, find_policy
from ares_kernel.room.suppression import suppress_and_log
from ares_kernel.util.errors import SetupError

if TYPE_CHECKING:
    from jupyter_server.serverapp import ServerApp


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
    cells = notebook.get("cells", ())
    if _section(notebook, "otter") or any("otter.Notebook(" in str(cell.get("source")) for cell in cells):
        return has_rules(folder)
    # Earlier versions released notebooks without the `ares` metadata.
    return (folder / SEAL_NAME).exists() and any(_section(cell, "nbgrader") for cell in cells)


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
    with suppress_and_log(SetupError, "The policy for %s cannot be found", folder):
        return os.path.lexists(folder / SEAL_NAME) or find_policy(folder) is not None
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
    with suppress_and_log(SetupError, "%s cannot be read", path):
        return read_notebook(path)
    return {}


class ReleasedNotebooks:
    """Selects kernels in the server process. Only new sessions are redirected, so *Change Kernel* still works."""

    def __init__(self, server: "ServerApp") -> None:
        self._server = server

    def _file(self, path: str) -> Path:
        return Path(self._server.contents_manager.root_dir, path.strip("/"))

    async def kernel_for(self, path: str, session_name: str, asked: str | None) -> str | None:
        file = self._file(path)
        # JupyterLab starts a session under a random name in the notebook's folder, and renames it afterwards.
        if file.suffix != ".ipynb" and session_name:
            file = file.parent / Path(session_name).name
        folder = file.parent.resolve()
        if await asyncio.to_thread(is_submission, folder):
            return KERNEL  # if it is not installed, no kernel starts
        notebook = await asyncio.to_thread(readable_notebook, file)
        if not is_released(notebook, folder):  # one that was moved gets the sandbox too, which says where it belongs
            return asked
        manager = self._server.kernel_spec_manager
        assert manager is not None  # the server creates it before it loads extensions
        specs = await ensure_async(manager.get_all_specs())
        if asked in specs and is_sandbox(asked, specs):
            return asked
        name = sandbox_for(notebook, specs)
        if name not in specs:
            self._server.log.warning(
                "Ares: %s opens without a sandbox, because this server has no kernel %r", file, name
            )
            return asked
        return name

    def before_saving(self, model: dict[str, object], path: str, **_: object) -> None:
        """Restores the standard kernel's name, because JupyterLab saves the running kernel's name in the notebook."""
        notebook = model.get("content")
        if model.get("type") != "notebook" or not isinstance(notebook, dict):
            return
        if is_released(notebook, self._file(path).parent.resolve()):
            # This hook cannot wait for the server's own manager, which may be asynchronous.
            make_portable(notebook, KernelSpecManager(parent=self._server).get_all_specs())


def _jupyter_server_extension_points() -> list[dict[str, str]]:
    return [{"module": __name__}]


def _load_jupyter_server_extension(server: "ServerApp") -> None:
    notebooks = ReleasedNotebooks(server)
    choose_kernels(server.session_manager, notebooks.kernel_for)
    # An extension that loads later, such as Jupytext, can replace the contents manager.
    server.io_loop.add_callback(lambda: server.contents_manager.register_pre_save_hook(notebooks.before_saving))
    if importlib.util.find_spec("nbgrader"):  # both Validate buttons run in this process
        sandbox_validate()
