"""A Jupyter Server extension that opens and validates a course's notebooks in the sandbox.

It also saves released notebooks in a portable form.
"""

import asyncio
import importlib.util
from pathlib import Path
from typing import TYPE_CHECKING

from jupyter_client.kernelspec import KernelSpecManager
from jupyter_core.utils import ensure_async

from ares_kernel.hosts.jupyter_server import choose_kernels
from ares_kernel.nbgrader import kernel_choice, sandbox_validate

if TYPE_CHECKING:
    from jupyter_server.serverapp import ServerApp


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
        if await asyncio.to_thread(kernel_choice.is_submission, folder):
            return kernel_choice.KERNEL  # if it is not installed, no kernel starts
        if not kernel_choice.has_rules(folder):
            return asked
        notebook = await asyncio.to_thread(kernel_choice.readable_notebook, file)
        if not kernel_choice.is_released(notebook, folder):
            return asked
        manager = self._server.kernel_spec_manager
        assert manager is not None  # the server creates it before it loads extensions
        specs = await ensure_async(manager.get_all_specs())
        if asked in specs and kernel_choice.is_sandbox(asked, specs):
            return asked
        name = kernel_choice.sandbox_for(notebook, specs)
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
        if kernel_choice.is_released(notebook, self._file(path).parent.resolve()):
            # This hook cannot wait for the server's own manager, which may be asynchronous.
            kernel_choice.make_portable(notebook, KernelSpecManager(parent=self._server).get_all_specs())


def _jupyter_server_extension_points() -> list[dict[str, str]]:
    return [{"module": __name__}]


def _load_jupyter_server_extension(server: "ServerApp") -> None:
    notebooks = ReleasedNotebooks(server)
    choose_kernels(server.session_manager, notebooks.kernel_for)
    # An extension that loads later, such as Jupytext, can replace the contents manager.
    server.io_loop.add_callback(lambda: server.contents_manager.register_pre_save_hook(notebooks.before_saving))
    if importlib.util.find_spec("nbgrader"):  # both Validate buttons run in this process
        sandbox_validate()
