"""Under `%load_ext ares`, the debugger's button would start debugpy. This refuses, and tells the user why."""

from collections.abc import Awaitable, Callable

from ipykernel.ipkernel import IPythonKernel

from ares_kernel.kernel.debugger.protocol import DebugRequest, Json, failure
from ares_kernel.language import _


def refuse_debugger(kernel: IPythonKernel) -> None:
    stock: Callable[[Json], Awaitable[object]] = kernel.do_debug_request

    async def do_debug_request(content: Json) -> object:
        """Handles a debug request on ipykernel's control thread."""
        request = DebugRequest(content)
        why_not = _(
            'The debugger does not work after %load_ext ares. Choose the kernel "Ares sandboxed" to use it, '
            "or run %debug after an error."
        )
        was_on = getattr(getattr(kernel, "debugger", None), "is_started", False)
        if was_on:  # it was started before Ares was loaded
            await stock({"type": "request", "seq": content.get("seq"), "command": "disconnect", "arguments": {}})
        if (was_on or request.command == "initialize") and kernel.session:
            # JupyterLab does not show why a request has failed, so this goes below the cell that ran last.
            notice = {"data": {"text/plain": why_not}, "metadata": {}}
            kernel.session.send(kernel.iopub_socket, "display_data", notice, kernel.get_parent("shell"))
        if request.command == "debugInfo":  # front ends send this to every kernel; it starts nothing
            return await stock(content)
        return request.response(failure(why_not))

    vars(kernel)["do_debug_request"] = do_debug_request
