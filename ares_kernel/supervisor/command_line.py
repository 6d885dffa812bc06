"""Parses the kernel's command line, and reads the policy that it selects."""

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


def read(arguments: list[str]) -> tuple[KernelOptions, SandboxConfig]:
    skip_format_checkers()
    aliases = {"f": "AresKernel.connection_file", "policy": "AresKernel.policy"}
    flags = {"no-room": ({"AresKernel": {"room": False}}, ""), "debug": ({"AresKernel": {"debug": True}}, "")}
    loader = KVArgParseConfigLoader(arguments, aliases=aliases, flags=flags)  # type: ignore[arg-type]
    settings = KernelOptions(config=loader.load_config())
    if settings.debug:
        show_log()
    config = config_or_refusal(Path.cwd(), Path(settings.policy) if settings.policy else None)
    return settings, config
