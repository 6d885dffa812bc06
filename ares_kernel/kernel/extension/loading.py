"""`%load_ext ares`: the sandbox inside a stock kernel or a terminal, with no supervisor."""

import atexit
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from pathlib import Path

from ipykernel.ipkernel import IPythonKernel
from IPython.core.interactiveshell import InteractiveShell
from jupyter_client.session import Session

from ares_kernel.assignment.policy_changes import notebook_folder
from ares_kernel.assignment.reading import config_or_refusal
from ares_kernel.assignment.room_plan import thread_rules
from ares_kernel.hosts import ipykernel, ipython
from ares_kernel.kernel import requests, vscode
from ares_kernel.kernel.debugger.protocol import DebugRequest, Json, failure
from ares_kernel.kernel.extension import hang_reporter
from ares_kernel.kernel.extension.session_output import SessionOutput
from ares_kernel.kernel.install import confirm_loading, install, note_policy_changes
from ares_kernel.kernel.sandbox import Options, Sandbox
from ares_kernel.kernel.shell import is_sandboxed
from ares_kernel.language import _, use_language
from ares_kernel.programs.api import follow_notebook
from ares_kernel.room.lifecycle import scratch_folders
from ares_kernel.room.lifecycle.scratch_folders import SCRATCH_PREFIX
from ares_kernel.violations import wording
from ares_kernel.violations.errors import error_content, error_for
from ares_kernel.violations.record import as_bundle, as_text


class HangReport:
    """Reports why the kernel ended when it hung in native code. It is created before the guard is installed.

    Such code holds the interpreter lock, so no Python code can run in this process. Only faulthandler's timer still
    works: it writes to a descriptor and ends the process. That descriptor leads to a small process, `hang_reporter.py`,
    which then sends messages that were prepared and signed when the cell began.
    """

    def __init__(self, stderr: int, address: str | None, in_terminal: bool) -> None:
        """`address` is where the kernel publishes its output."""
        self._violation = wording.hung(in_terminal)
        self._messages, path = tempfile.mkstemp()
        os.unlink(path)
        reading, self.descriptor = os.pipe()
        arguments = [as_text(self._violation), str(self._messages), address or ""]
        subprocess.run(  # returns at once, because the reporter forks
            [sys.executable, "-I", "-S", hang_reporter.__file__, *arguments, *sys.path],
            stdin=reading,
            stdout=subprocess.DEVNULL,
            stderr=stderr,
            pass_fds=[self._messages],
            start_new_session=True,  # Interrupt goes to the kernel's whole group
            check=False,
        )
        os.close(reading)

    def prepare(self, session: Session, request: Mapping[str, object]) -> None:
        """Writes the messages to send if a request hangs. `request` is the header of the request that begins now."""
        contents: dict[str, Mapping[str, object]] = {
            "display_data": {"data": as_bundle(self._violation), "metadata": {}, "transient": {}},
            "error": error_content(self._violation.kind, self._violation.summary),
            "status": {"execution_state": "idle"},
        }
        messages = [session.msg(kind, dict(content), dict(request)) for kind, content in contents.items()]
        frames = [[frame.hex() for frame in session.serialize(message)] for message in messages]
        os.pwrite(self._messages, json.dumps(frames).encode() + b"\n", 0)


def refuse_debugger(kernel: IPythonKernel) -> None:
    """The debugger's button would start debugpy. This refuses, and tells the user why."""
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


def load_ipython_extension(shell: InteractiveShell) -> None:
    if is_sandboxed(shell):
        return  # installed once, and never replaced
    os.chdir(notebook_folder(Path.cwd(), shell.user_ns.get("__vsc_ipynb_file__")))
    config = config_or_refusal(Path.cwd())
    use_language(config.language)
    sys.path[:] = [entry for entry in sys.path if entry not in ("", ".", os.getcwd())]  # `sources` replaces these
    # The history file contains what was typed in other notebooks, so the watched thread may not access it.
    ipython.keep_history_in_memory(shell)
    scratch = os.path.realpath(tempfile.mkdtemp(prefix=SCRATCH_PREFIX))
    atexit.register(_remove, scratch, os.getpid())
    scratch_folders.make(scratch)
    scratch_folders.move_in(scratch)
    # The shell's profile contains start-up scripts, so only its small database is writable.
    assert shell.profile_dir
    writable = [scratch, os.path.realpath(os.path.join(shell.profile_dir.location, "db"))]
    # Without an examiner, the watched thread needs the rights of trusted code too.
    confine, state = thread_rules(config.with_isolation(False), writable)

    def fetch(path: str) -> bytes:
        return sandbox.watcher.call(Path(path).read_bytes)

    kernel = getattr(shell, "kernel", None)
    address = ipykernel.output_address(kernel) if kernel else None
    hang_report = HangReport(ipykernel.real_stderr(), address, in_terminal=kernel is None)
    layers = {"supervisor": "not active", "room": state, "examiner": "not active"}
    unattended = "NBGRADER_EXECUTION" in os.environ
    sandbox = Sandbox(shell, config, Options(writable, fetch, layers, unattended, confine, hang_report.descriptor))
    vscode.unwrap_run_cell(shell)
    sandbox.adopt_earlier_cells()
    follow_notebook(lambda path: fetch(str(path)))
    if kernel:
        requests.watch_kernel(kernel, sandbox, config.trust_of)
        refuse_debugger(kernel)
        on_request = partial(hang_report.prepare, kernel.session)
        SessionOutput(kernel.session, sandbox.output, not sandbox.is_lenient, on_request).install()
    else:
        requests.watch_terminal(sandbox)
    if not unattended:
        note_policy_changes(sandbox)
    try:
        install(sandbox)
    except Exception as error:  # a partly installed sandbox must not run cells
        sandbox.refusal_cause = f"the sandbox could not be installed: {error!r}"
    if not getattr(sys, "_is_gil_enabled", lambda: True)():  # the watcher would wait for the cell that it watches
        sandbox.refusal_cause = wording.needs_gil()
    if sandbox.refusal_cause:
        raise error_for(wording.refusal(sandbox.refusal_cause))
    confirm_loading(sandbox)


def _remove(scratch: str, owner: int) -> None:
    if os.getpid() == owner:
        scratch_folders.remove(scratch)
