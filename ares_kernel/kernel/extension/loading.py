"""`%load_ext ares`: the sandbox inside a stock kernel or a terminal, with no supervisor."""

import atexit
import os
import sys
import tempfile
from functools import partial
from pathlib import Path

from IPython.core.async_helpers import get_asyncio_loop
from IPython.core.interactiveshell import InteractiveShell

from ares_kernel.assignment.reading import config_or_refusal
from ares_kernel.assignment.room_plan import thread_rules
from ares_kernel.hosts import ipykernel, ipython
from ares_kernel.kernel import requests, vscode
from ares_kernel.kernel.extension.hang_report import HangReport
from ares_kernel.kernel.extension.no_debugger import refuse_debugger
from ares_kernel.kernel.extension.session_output import SessionOutput
from ares_kernel.kernel.install import confirm_loading, install, note_policy_changes
from ares_kernel.kernel.sandbox import Options, Sandbox
from ares_kernel.kernel.shell import is_sandboxed
from ares_kernel.language import use_language
from ares_kernel.programs.api import follow_notebook
from ares_kernel.room.lifecycle import scratch_folders
from ares_kernel.room.lifecycle.scratch_folders import SCRATCH_PREFIX
from ares_kernel.violations import extension_wording
from ares_kernel.watch.watcher import WatcherOptions


def load_ipython_extension(shell: InteractiveShell) -> None:
    if is_sandboxed(shell):
        return  # installed once, and never replaced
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
    watcher = WatcherOptions(
        with_loop=kernel is not None,
        prepare=confine,
        other_loop=None if kernel else get_asyncio_loop(),
        last_resort=hang_report.descriptor,
    )
    layers = {"supervisor": "not active", "room": state, "examiner": "not active"}
    sandbox = Sandbox(shell, config, Options(writable, fetch, layers, watcher, "NBGRADER_EXECUTION" in os.environ))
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
    if not sandbox.options.unattended:
        note_policy_changes(sandbox)
    try:
        install(sandbox)
    except Exception as error:  # a partly installed sandbox must not run cells
        sandbox.refusal_cause = f"the sandbox could not be installed: {error!r}"
    if not getattr(sys, "_is_gil_enabled", lambda: True)():  # the watcher would wait for the cell that it watches
        sandbox.refusal_cause = extension_wording.needs_gil()
    if sandbox.refusal_cause:
        raise sandbox.refusal()
    confirm_loading(sandbox)


def _remove(scratch: str, owner: int) -> None:
    if os.getpid() == owner:
        scratch_folders.remove(scratch)
