"""Parses the kernel's command line, and reads the policy that it selects."""

import os
from pathlib import Path

from traitlets import Bool, Unicode
from traitlets.config import Configurable
from traitlets.config.loader import KVArgParseConfigLoader

from ares_kernel.assignment.config import SandboxConfig
from ares_kernel.assignment.reading import config_or_refusal
from ares_kernel.debug_log import show_log
from ares_kernel.util.slow_imports import skip_format_checkers


class KernelOptions(Configurable):
    """These options come only from the command line, since a student could edit a configuration file."""

    connection_file = Unicode(help="The connection file that Jupyter wrote for this kernel").tag(config=True)
    policy = Unicode(help="The policy file. Overrides ARES_POLICY and the nearest ares.yaml").tag(config=True)
    room = Bool(True, help="Use the OS sandbox. If False, there is no security boundary").tag(config=True)
    debug = Bool(False, help="Write Ares's debug messages to the Jupyter server's log").tag(config=True)

    @classmethod
    def section_names(cls) -> list[str]:
        """Users write these options as `--AresKernel.policy=...`."""
        return ["AresKernel"]


def _follow_notebook(connection_file: Path) -> None:
    """Changes to the notebook's folder, in case the notebook has been moved since its first kernel started.

    Jupyter Server restarts a kernel in the old folder, but updates JPY_SESSION_NAME. A cell cannot change that
    variable for the server. Other programs inherit it, such as a grader that was started from a notebook, so it
    counts only if a server has started this kernel. A server keeps its own file beside the connection files.
    """
    notebook = Path(os.environ.get("JPY_SESSION_NAME", ""))
    launcher = os.environ.get("JPY_PARENT_PID", "") if os.name == "posix" else "*"  # on Windows, it is a handle
    is_from_server = any(connection_file.parent.glob(f"jpserver-{launcher}.json"))
    is_grading = "NBGRADER_EXECUTION" in os.environ
    if is_from_server and not is_grading and notebook.is_absolute() and os.path.isfile(notebook):
        os.chdir(notebook.parent)


def read(arguments: list[str]) -> tuple[KernelOptions, SandboxConfig]:
    skip_format_checkers()
    aliases = {"f": "AresKernel.connection_file", "policy": "AresKernel.policy"}
    flags = {"no-room": ({"AresKernel": {"room": False}}, ""), "debug": ({"AresKernel": {"debug": True}}, "")}
    loader = KVArgParseConfigLoader(arguments, aliases=aliases, flags=flags)  # type: ignore[arg-type]
    settings = KernelOptions(config=loader.load_config())
    if settings.debug:
        show_log()
    _follow_notebook(Path(settings.connection_file))
    config = config_or_refusal(Path.cwd(), Path(settings.policy) if settings.policy else None)
    return settings, config
